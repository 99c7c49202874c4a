import ast

from traceready.analysis import placement
from traceready.analysis.placement import Fate
from traceready.editing.edits import Code, Replace, call_of, fix
from traceready.rules import Cause, Facts, Hit, Kind, rule, syntax

_FACTORIES = ("torch.rand", "torch.randn")
_FILLS = ("normal_", "uniform_", "bernoulli_")
_OTHER_DRAWS = ("randperm", "randint", "normal", "bernoulli", "multinomial", "sample", "rsample")
_MESSAGE = "FX draws these numbers once, and every call gets the same"


@rule(
    Cause.CONSTANT_FOLDING,
    names={"rand", "randn", *_FILLS, *_OTHER_DRAWS},
    remedy="draw with `torch.rand_like` or `torch.randn_like`, of a tensor that follows the input",
)
def frozen_random(call: ast.Call, facts: Facts) -> Hit | None:
    """FX draws random numbers once if no argument is traced, and keeps them."""
    filled = syntax.method_call(call, *_FILLS)
    if facts.called_name(call) in _OTHER_DRAWS or facts.dotted(call.func).startswith(
        "torch.nn.init"
    ):
        return Hit(call, _MESSAGE) if _draws_from_constants(call, facts) else None
    if not (filled or facts.calls(call, *_FACTORIES)) or not placement.fx_constant(call, facts):
        return None
    source, options = placement.traced_input(call, facts, certain=False), syntax.keywords(call)
    fates = placement.fates(call, facts).keys()
    if not source or not fates or not fates <= {Fate.MEETS, Fate.MOVED}:
        return Hit(call, _MESSAGE)
    if filled and placement.borrows_memory(filled, facts):
        return Hit(call, _MESSAGE)
    if filled:
        new = Code("_traced_with(tensor, x).clone()", tensor=filled, x=source)
        return Hit(call, _MESSAGE, fix(Replace(filled, new)))
    if options.keys() - {"dtype"}:
        return Hit(call, _MESSAGE)
    empty = call_of(Code("torch.empty"), call.args, options)
    new = Code(
        f"torch.{facts.called_name(call)}_like(_traced_with(empty, x))", empty=empty, x=source
    )
    return Hit(call, _MESSAGE, fix(Replace(call, new)))


def _draws_from_constants(call: ast.Call, facts: Facts) -> bool:
    """Whether this is a draw of torch's, and each of its arguments is known not to be traced."""
    owner = syntax.method_call(call, "sample", "rsample")
    built = [(facts.of(s.function), s.value) for s in facts.stores(owner)] if owner else []
    makers = [f.dotted(value.func) if isinstance(value, ast.Call) else "" for f, value in built]
    if not all(name.startswith("torch.") for name in makers or [facts.dotted(call.func)]):
        return False
    values = map(facts.value, [*call.args, *syntax.keywords(call).values()])
    is_constant = all(one.kind is not Kind.UNKNOWN and not one.traced for one in values)
    return is_constant and not facts.is_only_for_training(call)
