"""The ways in which PyTorch captures a model."""

from collections.abc import Iterable

from traceready.errors import TracereadyError

FX, TRACE, SCRIPT, EXPORT, ONNX = ALL_TARGETS = ("fx", "trace", "script", "export", "onnx")

# torch has deprecated TorchScript, and its fixes add the most clutter.
DEFAULT_TARGETS = (FX, TRACE, EXPORT, ONNX)


def parse_targets(targets: str | Iterable[str]) -> tuple[str, ...]:
    """Read "all", "fx,trace" or a collection of names, and return them in their usual order."""
    parts = [targets] if isinstance(targets, str) else list(targets)
    names = {name.strip() for part in parts for name in str(part).split(",")} - {""}
    choices = f"choose from {', '.join(ALL_TARGETS)}, or all"
    if unknown := sorted(names - {*ALL_TARGETS, "all"}):
        raise TracereadyError(f"unknown target {unknown[0]!r}: {choices}")
    if not names:
        raise TracereadyError(f"no target given: {choices}")
    return tuple(target for target in ALL_TARGETS if target in names or "all" in names)
