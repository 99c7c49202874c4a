"""How a prepared model helps `jit.trace` and `jit.script`."""

import functools
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import FunctionType
from typing import Any

import torch
from torch import fx, nn

from traceready.backends.fx.tracing import without_dead_code
from traceready.backends.torchscript.guards import Guards
from traceready.backends.torchscript.private import (
    is_scripted_as_child,
    is_trace_root,
)
from traceready.preparation import Adapter
from traceready.runtime import copy_model, quiet, sandbox, working_on
from traceready.runtime.backend import (
    CAPTURE_SEED,
    Captured,
    backend_of,
)
from traceready.runtime.copying import match_persistence
from traceready.runtime.nodes import add_guard, proxy_of
from traceready.verification import Verdict
from traceready.verification.judging import Fault, Judge


class TraceAdapter(Adapter):
    """Guards each value that Python takes from the trace."""

    def forward(self, function: FunctionType, instance: nn.Module | None) -> Any:
        is_tracing = torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
        if instance is None or not is_tracing or torch.onnx.is_in_onnx_export():
            return None

        @functools.wraps(function)
        def guarded(model: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            with Guards(model, self.preparation).active():
                output = function(model, *args, **kwargs)
            return _without_last_nones(output) if is_trace_root(model) else output

        return guarded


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


@dataclass(eq=False)
class ScriptAdapter(Adapter):
    """Has TorchScript compile the model's FX graph, if only that gives the right result."""

    is_rehearsal: bool = False
    fallback: str | None = None
    """Why the last script was of the FX graph, if it was."""

    def members(self, base: type) -> dict[str, Any]:
        if hasattr(base, "__prepare_scriptable__"):
            return {}
        return {"__prepare_scriptable__": lambda model: self._scriptable(model)}

    def judged(self, attempt: Callable[[], Judge]) -> Judge:
        judge = attempt()
        if self.fallback and judge.trial:  # That script raises in the other mode.
            judge.faults.append(Fault(Verdict.STATIC, self.fallback, judge.trial))
        return judge

    def _scriptable(self, model: nn.Module) -> nn.Module:
        # A parent would keep the graph in place of its child.
        if self.is_rehearsal or is_scripted_as_child(sys._getframe(2)):
            return model
        with working_on(self.preparation.example.call, model):
            self.fallback = self._reason_to_fall_back(model)
        if self.fallback is None:
            return model
        self.preparation.changes.script_fallback = self.fallback
        with quiet():  # Tracing leaves Proxies and constants on a model, so it gets a copy.
            graph = _graph_in_one_mode(copy_model(model, share_weights=True))
        warnings.warn(
            f"scripting the model's FX graph instead, because {self.fallback}", stacklevel=6
        )
        return graph

    def _reason_to_fall_back(self, model: nn.Module) -> str | None:
        example = self.preparation.example
        trial = example.trial_of_values(model)

        def scripted(convert: Callable[[nn.Module], nn.Module]) -> Judge:
            def capture() -> Captured:
                with sandbox(CAPTURE_SEED):
                    subject = convert(replace(self, is_rehearsal=True).rehearsal(model))
                    program = backend_of(self.target).program_of(subject, example.call, {})
                return Captured(self.target, program, example.call)

            return Judge().attempt(trial, capture)

        direct = scripted(lambda subject: subject)
        if direct.verdict_on_outputs is Verdict.OK or not any(trial.expected):
            return None
        is_wrong = direct.verdict_on_outputs is Verdict.WRONG
        if scripted(_graph_in_one_mode).verdict_on_outputs is Verdict.OK:
            return f"its direct script {'is wrong' if is_wrong else 'fails'}: {direct.reason}"
        if is_wrong:
            raise RuntimeError(f"the script of this model is wrong: {direct.reason}")
        return None


def _graph_in_one_mode(model: nn.Module) -> fx.GraphModule:
    """The model's FX graph with a guard on the mode, since it cannot follow `train()`."""
    module = without_dead_code(fx.symbolic_trace(model))
    graph, mode = module.graph, "train" if module.training else "eval"
    with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
        flag = proxy_of(graph.create_node("get_attr", "training"))
        add_guard(flag, module.training, f"it is in {mode} mode")
    module.recompile()
    match_persistence(module, model)
    return module
