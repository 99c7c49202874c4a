import ast

from traceready.analysis import placement
from traceready.analysis.placement import Fate
from traceready.editing.edits import Code, Replace, call_of, fix
from traceready.rules import Cause, Facts, Hit, rule, syntax

_FACTORIES = ("torch.rand", "torch.randn")
_FILLS = ("normal_", "uniform_", "bernoulli_")


@rule(
    Cause.CONSTANT_FOLDING,
    names={"rand", "randn", *_FILLS},
    remedy="draw with `torch.rand_like` or `torch.randn_like`, of a tensor that follows the input",
)
def frozen_random(call: ast.Call, facts: Facts) -> Hit | None:
    """FX draws random numbers once if no argument is traced, and keeps them."""
    filled = syntax.method_call(call, *_FILLS)
    if not (filled or facts.calls(call, *_FACTORIES)) or not placement.fx_constant(call, facts):
        return None
    message = "FX draws these numbers once, and every call gets the same"
    source, options = placement.traced_input(call, facts, certain=False), syntax.keywords(call)
    fates = placement.fates(call, facts).keys()
    if not source or not fates or not fates <= {Fate.MEETS, Fate.MOVED}:
        return Hit(call, message)
    if filled and placement.borrows_memory(filled, facts):
        return Hit(call, message)
    if filled:
        new = Code("_traced_with(tensor, x).clone()", tensor=filled, x=source)
        return Hit(call, message, fix(Replace(filled, new)))
    if options.keys() - {"dtype"}:
        return Hit(call, message)
    empty = call_of(Code("torch.empty"), call.args, options)
    new = Code(
        f"torch.{facts.called_name(call)}_like(_traced_with(empty, x))", empty=empty, x=source
    )
    return Hit(call, message, fix(Replace(call, new)))
