"""How a prepared model helps `torch.compile`."""

from types import FunctionType
from typing import Any

import torch

from traceready.backends.compile import private
from traceready.backends.compile.sizes import reason_about_sizes
from traceready.engine import rules_named
from traceready.preparation import Adapter
from traceready.runtime.functions import with_own_code
from traceready.runtime.private import compiles_one_graph, run_while_tracing


class CompileAdapter(Adapter):
    """Steers the compilation that enters the model. No call of a compiled graph meets it."""

    def for_dynamo(self, function: FunctionType) -> FunctionType:
        ignored = self.preparation.ignored
        minds_sizes = not (ignored and rules_named("sizes") <= ignored)

        def forward(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_dynamo_compiling():  # Not where it has given up on this frame.
                _begin(minds_sizes)
            return function(*args, **kwargs)

        return with_own_code(forward)


@run_while_tracing
def _begin(minds_sizes: bool) -> None:
    if torch.compiler.is_exporting():  # Strict export has neither the guards nor the recompiles.
        return
    compilation = private.Compilation()
    compilation.while_tracing(private.script_type_tests_traced())
    if compiles_one_graph():  # Otherwise a graph break runs such a layer, at full speed.
        from traceready.backends.compile.recurrent import STAND_INS  # It registers operators.

        compilation.while_tracing(private.recurrent_layers_allowed())
        compilation.while_tracing(compilation.calls_replaced(STAND_INS))
    if minds_sizes:
        reason_about_sizes(compilation.env, compilation.fakes)
