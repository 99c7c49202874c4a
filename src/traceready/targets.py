"""The ways in which PyTorch captures a model. Each is one record here, and one backend."""

from collections.abc import Iterable
from typing import NamedTuple

from traceready.causes import CHANGES_BETWEEN_CALLS, MASKED, NO_CAUSE, Cause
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
    loud: Cause = NO_CAUSE
    """The causes that make it raise, in the capture or on another input."""
    silent: Cause = NO_CAUSE
    """The causes that make it give wrong values without an error."""
    true_tests: tuple[str, ...] = ()
    """The calls, such as `is_tracing()`, that are true while it captures."""
    hidden_by: tuple[str, ...] = ()
    """The decorators that keep it out of a function."""

    def minds(self, causes: Cause) -> bool:
        return bool(causes & (self.loud | self.silent))


_SCRIPTED = ("script", "script_method")  # Compiled already, so its Python never runs.
_DEVICES = Cause.NAMED_GPU | Cause.STAYS_ON_CPU
_BRANCHES = Cause.SIZE_BRANCH | Cause.TENSOR_BRANCH
_CONTENTS = Cause.TENSOR_CHECK | Cause.TENSOR_TO_TEXT | Cause.NUMPY
_NUMBERS = Cause.SIZE_MATH | Cause.TENSOR_TO_NUMBER
_SIZES = Cause.SIZE_CAST | Cause.SIZE_MIN_MAX | Cause.CONDITIONAL_PAD
_CASTS = Cause.SIZE_CAST | Cause.SIZE_SPECIALISED
_EXPORTERS = Cause.SIZE_LOOP | Cause.SIZE_AS_KERNEL | Cause.DATA_ATTRIBUTE
_EXPORTERS |= Cause.UNKNOWN_CONTAINER | Cause.PACKED_SEQUENCE | Cause.SIZE_CAST_IN_CHECK
_EXPORTERS |= Cause.UNCHECKED_BOUND | Cause.FEW_BOXES | Cause.MODULE_CAST
_LOST_GUARDS = Cause.CONDITIONAL_PAD | Cause.SIZE_BRANCH | Cause.SIZE_AS_KERNEL
_NOT_LOWERED = Cause.SIZE_AS_SPLIT | Cause.NEW_PARAMETER
_FORGOTTEN = Cause.STATE | Cause.PYTHON_RANDOM
_EXPORTING = ("is_exporting", "is_compiling", "_is_symbolic", "_in_graph", "_in_export")
_GRAPH_BREAKS = Cause.TENSOR_BRANCH | Cause.TENSOR_RAISE | Cause.OUTPUT
_GRAPH_BREAKS |= Cause.VARIABLE | Cause.NEW_PARAMETER | Cause.DATA_ASSIGNMENT
_GRAPH_BREAKS |= Cause.PACKED_SEQUENCE | Cause.NUMPY_RANDOM | Cause.FEW_BOXES
_MANY_GRAPHS = Cause.SIZE_LOOP | Cause.SIZE_AS_CONSTANT | Cause.COUNTER
"""With `fullgraph=True`, the ninth graph is an error."""

TARGETS = {
    target.name: target
    for target in (
        Target(
            "fx",
            "fx:Fx",
            loud=Cause.PROXY | _SIZES | _BRANCHES | _CONTENTS | _DEVICES,
            silent=MASKED | Cause.FROZEN_MODE,
            true_tests=("is_fx_tracing", "_is_proxy", "_is_symbolic"),
            hidden_by=(*_SCRIPTED, "wrap"),
        ),
        Target(
            "trace",
            "torchscript:Trace",
            loud=Cause.COPIED_DEVICE | Cause.UNKNOWN_CONTAINER | _DEVICES,
            silent=Cause.UNRECORDED | Cause.NUMPY | _SIZES | _NUMBERS | _BRANCHES | _FORGOTTEN,
            true_tests=("is_tracing",),
            hidden_by=(*_SCRIPTED, "script_if_tracing", "_script_if_tracing"),
        ),
        Target(
            "script",
            "torchscript:Script",
            is_default=False,  # torch has removed it, and its fixes add the most clutter.
            loud=Cause.UNSCRIPTABLE | Cause.NUMPY | Cause.NAMED_GPU,
            true_tests=("is_scripting",),
            hidden_by=(*_SCRIPTED, "unused", "ignore"),
        ),
        Target(
            "export",
            "export:Export",
            suffix=".pt2",
            loud=_CASTS
            | Cause.SIZE_MIN_MAX
            | _EXPORTERS
            | _NUMBERS
            | _BRANCHES
            | _CONTENTS
            | _DEVICES,
            silent=Cause.CONDITIONAL_PAD | _FORGOTTEN,
            true_tests=_EXPORTING,
            hidden_by=_SCRIPTED,
        ),
        Target(
            "onnx",
            "onnx:Onnx",
            suffix=".onnx",
            loud=_NOT_LOWERED | _EXPORTERS | _NUMBERS | _BRANCHES | _CONTENTS | _DEVICES,
            silent=_CASTS | _LOST_GUARDS | CHANGES_BETWEEN_CALLS,
            true_tests=_EXPORTING,
            hidden_by=_SCRIPTED,
        ),
        Target(
            "compile",
            "compile:Compile",
            is_default=False,
            is_in_all=False,
            loud=_GRAPH_BREAKS | _MANY_GRAPHS,
            true_tests=("is_compiling", "is_dynamo_compiling", "_in_graph"),
            hidden_by=("assume_constant_result",),
        ),
    )
}

ALL_TARGETS = tuple(name for name, target in TARGETS.items() if target.is_in_all)
DEFAULT_TARGETS = tuple(name for name, target in TARGETS.items() if target.is_default)
FX, TRACE, SCRIPT, EXPORT, ONNX = ALL_TARGETS


def minding(causes: Cause, targets: Iterable[str]) -> tuple[str, ...]:
    """Those of the targets that suffer from one of the causes."""
    return tuple(name for name in targets if TARGETS[name].minds(causes))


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


def passing(test: str) -> set[str]:
    """The targets under which a call of this name is true."""
    return {target.name for target in TARGETS.values() if test in target.true_tests}
