"""A graph from elsewhere may return the model's results in another structure."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import torch

from traceready.errors import TracereadyError
from traceready.runtime.call import shape_text
from traceready.verification.comparison import Leaves, leaves

Outputs = Callable[[Any], Any] | Mapping[str, str]

_MOST_SHOWN = 6


def _steps(path: str) -> tuple[str, ...]:
    """The same for a key and an attribute, and with or without `output` in front."""
    steps = re.findall(r"[^\[\].'\"]+", path)
    return tuple(steps[steps[:1] == ["output"] :])


def as_function(outputs: Outputs) -> Callable[[Any], Any]:
    """A mapping gives, for a path in the model's result, the path in the graph's."""
    if callable(outputs):
        return outputs
    if not isinstance(outputs, Mapping):
        raise TracereadyError(f"outputs must be a function or a dict of paths, got {outputs!r}")

    def picked(result: Any) -> dict[str, Any]:
        found, own = dict[str, Any](), leaves(result, "output")
        for ours, theirs in outputs.items():
            starts = _steps(theirs), _steps(f"output.{theirs}")
            inside = {
                ".".join(("output", *_steps(ours), *_steps(path)[len(start) :])): value
                for start in reversed(starts[: 1 + ("output['output']" in own)])
                for path, value in own.items()
                if _steps(path)[: len(start)] == start
            }
            if not inside:
                raise TracereadyError(f"the graph has no result {theirs}, but {described(own)}")
            found |= inside
        return found

    return picked


def mapped(got: Leaves, want: Leaves) -> tuple[Leaves, Leaves]:
    """The results that the user's mapping gives, and only those of the model."""
    paths = {steps: path for path in want for steps in (_steps(path), ("output", *_steps(path)))}
    got = {paths.get(_steps(path), path): value for path, value in got.items()}
    for path, value in got.items():  # ONNX has only tensors.
        if torch.is_tensor(value) and isinstance(want.get(path), int | float) and not value.dim():
            got[path] = value.item()
    return got, {path: value for path, value in want.items() if path in got}


def described(results: Leaves) -> str:
    """Each tensor with its shape."""
    texts = [f"{n} ({shape_text(t.shape)})" for n, t in results.items() if torch.is_tensor(t)]
    more = f" and {len(texts) - _MOST_SHOWN} more" if len(texts) > _MOST_SHOWN else ""
    return (", ".join(texts[:_MOST_SHOWN]) or "no tensor") + more
