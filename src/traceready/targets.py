"""The ways in which PyTorch captures a model. Each is one record here, and one backend."""

from collections.abc import Iterable
from typing import NamedTuple

from traceready.errors import TracereadyError


class Target(NamedTuple):
    """What can be said of a target without importing torch."""

    name: str
    backend: str
    """Its `Backend` class, as `module:Class` under `traceready.backends`."""
    is_default: bool = True
    is_in_all: bool = True
    """False for a target that runs only when it is named."""
    suffix: str | None = None
    """The end of a file name that implies this target."""


TARGETS = {
    target.name: target
    for target in (
        Target("fx", "fx:Fx"),
        Target("trace", "torchscript:Trace"),
        # torch has removed TorchScript, and the fixes for its compiler add the most clutter.
        Target("script", "torchscript:Script", is_default=False),
        Target("export", "export:Export", suffix=".pt2"),
        Target("onnx", "onnx:Onnx", suffix=".onnx"),
    )
}

ALL_TARGETS = tuple(name for name, target in TARGETS.items() if target.is_in_all)
DEFAULT_TARGETS = tuple(name for name, target in TARGETS.items() if target.is_default)
FX, TRACE, SCRIPT, EXPORT, ONNX = ALL_TARGETS


def parse_targets(targets: str | Iterable[str]) -> tuple[str, ...]:
    """Read "all", "fx,trace" or a collection of names, and return them in their usual order."""
    parts = [targets] if isinstance(targets, str) else list(targets)
    names = {name.strip() for part in parts for name in str(part).split(",")} - {""}
    choices = f"choose from {', '.join(TARGETS)}, or all"
    if unknown := sorted(names - {*TARGETS, "all"}):
        raise TracereadyError(f"unknown target {unknown[0]!r}: {choices}")
    if not names:
        raise TracereadyError(f"no target given: {choices}")
    if "all" in names:
        names.update(ALL_TARGETS)
    return tuple(target for target in TARGETS if target in names)
