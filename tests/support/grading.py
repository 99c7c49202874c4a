"""Runs source code, and grades its captures with stock torch against the original in eager."""

import importlib.util
import itertools
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from capture_grading import Reference, copied, outputs, reseed

from traceready.runtime import unavailable

MISSING = {target for target in ("trace", "script") if unavailable(target)}
"""torch 2.16 has removed these."""
TARGETS = ("fx", "trace", "script", "export", "onnx")
QUICK_TARGETS = tuple(target for target in TARGETS[:4] if target not in MISSING)
ANY_TRACER = "export" if MISSING else "trace"
"""For tests of something else than the target. A trace is the quickest."""
CONSUMERS = ("legacy-onnx", "strict-export", "compile")
"""No fix may make these worse either, although the usual targets do not include them."""
RANK = {"wrong": 0, "fails": 1, "static": 2, "ok": 3}

_FOLDER = tempfile.TemporaryDirectory(prefix="traceready-tests-")
_NUMBERS = itertools.count()


def present(*targets):
    """Those of the targets that this torch has."""
    return [target for target in targets if target not in MISSING]


def or_skipped(**verdicts):
    """The verdicts that `verify` must give on this torch."""
    return {name: "skipped" if name in MISSING else one for name, one in verdicts.items()}


def load(source):
    """Import source code from a file, since TorchScript reads it back."""
    path = Path(_FOLDER.name, f"example_{next(_NUMBERS)}.py")
    path.write_text(source, encoding="utf-8")
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def reference(build, inputs):
    reseed()
    model = build().eval()
    weights = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    return Reference(weights, inputs, [outputs(model, arguments) for arguments in inputs])


def verdict(original, build, check):
    """How a model that loads the original's weights does in one check."""
    if check.split()[-1] in MISSING:
        pytest.skip(f"torch {torch.__version__} has no torch.jit.{check.split()[-1]}")
    model = original.restored(build)
    if check not in _OTHER_CHECKS:
        return original.grade(model, check).verdict
    try:
        return _OTHER_CHECKS[check](model, original)
    except RuntimeError:
        return "fails"


def made_worse(original, before, after, checks=CONSUMERS):
    """The checks on which the models from `after` do worse than those from `before`."""
    found = {}
    for check in checks:
        new = verdict(original, after, check)
        if new != "ok" and RANK[new] < RANK[old := verdict(original, before, check)]:
            found[check] = f"{old}, then {new}"
    return found


def _on_meta(model, original):
    """The meta device stands in for a GPU: it too refuses to mix with the CPU."""
    with torch.no_grad():
        model.to("meta")(*(tensor.to("meta") for tensor in original.inputs[0]))
    return "ok"


def _traced_then_moved(model, original):
    return _on_meta(torch.jit.trace(model, copied(original.inputs[0])), original)


def _constants(model, original):
    program = torch.export.export(model, copied(original.inputs[0]))
    return "fails" if program.graph_signature.lifted_tensor_constants else "ok"


def _mode(model, original):
    return original.replay(torch.fx.symbolic_trace(model.train()).eval(), 1e-6).verdict


def nine_sizes(build, inputs):
    """A reference for `compile`, whose ninth graph raises: two inputs, and seven more in line."""
    ((first,), (second,)), generator = inputs, torch.Generator().manual_seed(1)
    steps = [abs(a - b) for a, b in zip(first.shape, second.shape, strict=True)]
    last = [*map(max, first.shape, second.shape)]
    shapes = ([n + k * step for n, step in zip(last, steps, strict=True)] for k in range(1, 8))
    model, accepted = build().eval(), list(inputs)
    for shape in shapes:
        with suppress(RuntimeError):  # The model itself refuses this size.
            outputs(model, more := (torch.randn(shape, generator=generator),))
            accepted.append(more)
    return reference(build, accepted)


_OTHER_CHECKS = {
    "moved": _on_meta,
    "moved trace": _traced_then_moved,
    "constants": _constants,
    "mode": _mode,
}
