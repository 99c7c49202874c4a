"""Choose how FX traces a prepared model, by rehearsing each style on a copy."""

import warnings
from dataclasses import dataclass, field, replace
from functools import partial
from types import FunctionType

from torch import fx, nn
from torch.fx.proxy import TraceError

from traceready.backends.fx.forward import Style, traced_forward
from traceready.backends.fx.tracing import without_dead_code
from traceready.preparation import Adapter
from traceready.runtime import Captured, sandbox, working_on
from traceready.runtime.backend import CAPTURE_SEED
from traceready.runtime.private import is_fx_tracing, outside_fx
from traceready.verification import Verdict
from traceready.verification.judging import Judge


@dataclass(eq=False)
class FxAdapter(Adapter):
    style: Style | None = None
    """The style of a rehearsal."""
    chosen: dict[tuple[bool, ...], Style] = field(default_factory=dict)
    """The best style for each arrangement of training modes so far."""

    def forward(self, function: FunctionType, instance: nn.Module | None) -> FunctionType | None:
        if instance is None and is_fx_tracing():
            return traced_forward(function, self.preparation, self._style)
        return None

    def _style(self, model: nn.Module, tracer: fx.Tracer) -> Style:
        """The style to trace in. Raises if even the best gives wrong outputs."""
        modes = tuple(module.training for module in model.modules())
        if known := self.style or self.chosen.get(modes):
            return known
        with outside_fx(), working_on(self.preparation.example.call, model):
            style, judge = self._best_style(model)
        verdict = judge.verdict_on_outputs
        if judge.verdict is Verdict.WRONG:
            problem = f"the FX graph of this model is wrong: {judge.reason}"
            is_stock = type(tracer).is_leaf_module is fx.Tracer.is_leaf_module
            if is_stock and verdict is Verdict.WRONG:
                raise TraceError(problem)
            warnings.warn(
                problem if is_stock else f"with the stock leaves, {problem}", stacklevel=2
            )
        elif verdict is Verdict.OK and not judge.compared:
            problem = "the FX graph was not compared with the model, which cannot run the example"
            warnings.warn(problem, stacklevel=2)
        elif verdict is Verdict.OK:
            self.chosen[modes] = style
        return style

    def _best_style(self, model: nn.Module) -> tuple[Style, Judge]:
        """The first style whose graph is right; failing that, the first with the right outputs."""
        trial, judges = self.preparation.example.trial_of_values(model), {}
        for style in Style:
            judges[style] = Judge().attempt(trial, partial(self._rehearsed, model, style))
            if judges[style].verdict is Verdict.OK:
                return style, judges[style]
        # If none has them, the error of `STATIC` names what really is in the way.
        right = (style for style in Style if judges[style].verdict_on_outputs is Verdict.OK)
        style = next(right, Style.STATIC)
        return style, judges[style]

    def _rehearsed(self, model: nn.Module, style: Style) -> Captured:
        with sandbox(CAPTURE_SEED):
            graph = fx.symbolic_trace(replace(self, style=style).rehearsal(model))
        return Captured(self.target, without_dead_code(graph), self.preparation.example.call)
