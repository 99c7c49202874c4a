import ast

from traceready.editing.edits import Code, Decorate, Fix, first_helpful, fix
from traceready.helpers import IN_EXPORT
from traceready.rules import Cause, Facts, Hit, Traced, rule, syntax
from traceready.rules.shared import arithmetic
from traceready.rules.shared.graph_forms import graph_form


@rule(
    Cause.SIZE_LOOP | Cause.PROXY | Cause.UNRECORDED,
    remedy="work on the whole tensor at once, or export the model for one size",
)
def loop_over_size(loop: ast.For | ast.ListComp | ast.GeneratorExp, facts: Facts) -> Hit | None:
    """A loop is unrolled, so the graph makes as many steps as the example needed."""
    source = loop.iter if isinstance(loop, ast.For) else loop.generators[0].iter
    traced = _steps(source, facts)
    if not traced:
        return None
    message = "a graph makes as many steps as the example needed"
    change = first_helpful(
        graph_form(loop, facts, Cause.SIZE_LOOP, gate=IN_EXPORT), _as_one_step(facts)
    )
    return Hit(source, message, change, arithmetic.causes(traced))


def _steps(source: ast.expr, facts: Facts) -> Traced:
    if facts.calls(source, "builtins.range"):
        return max((arithmetic.follows_size(a, facts) for a in source.args), default=Traced.NO)
    if facts.calls(source, "builtins.enumerate", "builtins.zip", "builtins.reversed"):
        return max((_steps(given, facts) for given in source.args), default=Traced.NO)
    if tensor := syntax.method_call(source, "unbind"):
        return facts.value(tensor).traced
    value = facts.value(source)
    return value.traced if value.is_tensor and not value.presumed else Traced.NO


def _as_one_step(facts: Facts) -> Fix | None:
    """Make a plain function a leaf for FX, and let a trace compile it with its loop."""
    function = facts.function
    if not function.is_at_top or function.decorators:
        return None
    if function.name == "forward" or function.is_variadic:
        return None
    for parameter in function.parameters:
        if not parameter.annotation and not facts.bound(parameter).is_tensor:
            return None
    decorators = [Code("torch.fx.wrap"), Code("torch.jit.script_if_tracing")]
    return fix(
        Decorate(function.node, decorators),
        assuming=f"TorchScript can compile `{function.name}`",
        claims=[function.key],
        cures=Cause.PROXY | Cause.UNRECORDED,
    )
