"""The door through which FX, `jit.trace` and `jit.script` enter a prepared model."""

import functools
import inspect
import sys
import warnings
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

import torch
from torch import fx, nn
from torch.fx.proxy import TraceError

from traceready.graph import quiet
from traceready.graph.private import (
    is_fx_tracing,
    is_scripted_as_child,
    is_trace_root,
    ones_not_special,
    outside_tracers,
)
from traceready.live.grading import Grade
from traceready.live.static import rehearsals
from traceready.live.static.context import Context
from traceready.live.static.guards import Guards, Leeway
from traceready.live.static.symbolic import Style, traced_forward
from traceready.targets import FX, SCRIPT, TRACE


class Entry:
    """The methods that only the class of the whole model has. Copies of a model share it."""

    def __init__(self, context: Context, targets: tuple[str, ...]) -> None:
        self.context, self.targets = context, targets
        self.frees_ones = False
        """Whether export is told that a size which the example makes 1 need not stay 1."""
        self._rehearsal = rehearsals.Rehearsal()
        # What rehearsals have shown, for each arrangement of training modes.
        self._styles: dict[tuple[bool, ...], Style] = {}
        self._leeways: dict[tuple[bool, ...], Leeway] = {}

    def members(self, base: type) -> dict[str, Any]:
        members: dict[str, Any] = {}
        if isinstance(inspect.getattr_static(base, "forward"), FunctionType):
            members["forward"] = _Forward(self, inspect.getattr_static(base, "forward"))
        if SCRIPT in self.targets and not hasattr(base, "__prepare_scriptable__"):
            members["__prepare_scriptable__"] = lambda model: self._scriptable(model)
        return members

    def for_fx(self, forward: FunctionType) -> FunctionType:
        return traced_forward(forward, self.context, self._style) if FX in self.targets else forward

    def _style(self, model: nn.Module, tracer: fx.Tracer) -> Style:
        if self._rehearsal.style:
            return self._rehearsal.style
        modes = _modes(model)
        if modes not in self._styles:
            with outside_tracers():
                style, verdict = rehearsals.best_style(model, self.context, self._rehearsal)
            if verdict.grade is Grade.WRONG:
                problem = f"the FX graph of this model is wrong: its {verdict.reason}"
                if type(tracer).is_leaf_module is fx.Tracer.is_leaf_module:
                    raise TraceError(problem)
                warnings.warn(f"with the stock leaves, {problem}", stacklevel=2)
            if verdict.grade <= Grade.FAILS:
                return style
            self._styles[modes] = style
        return self._styles[modes]

    def for_export(self, forward: MethodType) -> Callable[..., Any]:
        @functools.wraps(forward.__func__)
        def freed(model: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            with ones_not_special():
                return forward(*args, **kwargs)

        return MethodType(freed, forward.__self__)

    def for_trace(self, forward: MethodType) -> Callable[..., Any]:
        if TRACE not in self.targets or torch.onnx.is_in_onnx_export():
            return forward

        @functools.wraps(forward.__func__)
        def guarded(model: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            guards = Guards(model, self.context, lambda: self._leeway(model))
            self._rehearsal.guards = guards if self._rehearsal.is_unguarded else None
            with guards.active():
                output = forward(*args, **kwargs)
            return _without_last_nones(output) if is_trace_root(model) else output

        return MethodType(guarded, forward.__self__)

    def _leeway(self, model: nn.Module) -> Leeway:
        if self._rehearsal.is_unguarded:
            return rehearsals.NO_GUARDS
        modes = _modes(model)
        if modes not in self._leeways:
            with outside_tracers():
                self._leeways[modes] = rehearsals.leeway(model, self.context, self._rehearsal)
        return self._leeways[modes]

    def _scriptable(self, model: nn.Module) -> nn.Module:
        # A parent would keep the graph in place of its child.
        if self._rehearsal.is_scripting or is_scripted_as_child(sys._getframe(2)):
            return model
        with quiet():
            graph, reason = rehearsals.script_fallback(model, self.context, self._rehearsal)
        if graph is None:
            return model
        self.context.changes.script_fallback = reason
        warnings.warn(f"scripting the model's FX graph instead, because {reason}", stacklevel=6)
        return graph


class _Forward:
    """`forward` itself, unless a tracer asks. FX takes it from the class, all others from the
    instance, so no wrapper stands between an eager call or TorchScript and the code."""

    def __init__(self, entry: Entry, function: FunctionType) -> None:
        self.entry, self.function = entry, function

    def __get__(self, instance: nn.Module | None, owner: type | None = None) -> Any:
        if torch.compiler.is_compiling():
            if instance is None:
                return self.function
            if torch.compiler.is_dynamo_compiling():
                return functools.partial(self.function, instance)  # It cannot bind a method.
            method = MethodType(self.function, instance)
            return self.entry.for_export(method) if self.entry.frees_ones else method
        if instance is None:
            return self.entry.for_fx(self.function) if is_fx_tracing() else self.function
        method = MethodType(self.function, instance)
        is_tracing = torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
        return self.entry.for_trace(method) if is_tracing else method


def _modes(model: nn.Module) -> tuple[bool, ...]:
    return tuple(module.training for module in model.modules())


def _without_last_nones(output: Any) -> Any:
    """A trace cannot return None or an empty list. At the end, leaving it out moves no result."""
    if type(output) not in (tuple, list) or all(map(_is_nothing, output)):
        return output
    kept = output
    while _is_nothing(kept[-1]):
        kept = kept[:-1]
    if kept is not output:
        warnings.warn("a trace cannot return None or [], so it returns fewer results", stacklevel=2)
    return kept


def _is_nothing(value: Any) -> bool:
    return value is None or (type(value) in (list, dict) and not value)
