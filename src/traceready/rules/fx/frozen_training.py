import ast

from traceready.analysis import vocabulary
from traceready.editing.edits import Code, Fix, Insert, Replace, call_of, fix
from traceready.rules import Cause, Facts, Hit, rule, syntax

_DROPOUTS = {f"dropout{rank}": f"Dropout{rank}" for rank in ("", "1d", "2d", "3d")}


@rule(
    Cause.FROZEN_MODE | Cause.UNRECORDED,
    names={"training"},
    remedy="capture the model in the mode that it will run in, or use a layer such as `nn.Dropout`",
)
def frozen_training(node: ast.Attribute, facts: Facts) -> Hit | None:
    """A graph keeps the value of `self.training`, so `eval()` no longer turns its noise off."""
    if not facts.function.own_attribute(node):
        return None
    call, statement = facts.uses.consumer(node), facts.function.statement(node)
    if call and facts.dotted(call.func) and facts.uses.operation(call) in _DROPOUTS:
        message = "this dropout ignores `train()` and `eval()` in a graph"
        return Hit(call, message, _as_layer(call, facts), Cause.FROZEN_MODE)
    if isinstance(statement, ast.If) and syntax.contains(statement.test, node):
        calls = (part for part in ast.walk(statement) if isinstance(part, ast.Call))
        if any(facts.uses.operation(inner) in vocabulary.RANDOM for inner in calls):
            return Hit(node, "this noise ignores `train()` and `eval()` in a graph")
    return None


def _as_layer(call: ast.Call, facts: Facts) -> Fix | None:
    constructor = facts.cls.methods.get("__init__") if facts.cls else None
    rate, inplace = syntax.argument(call, 1, "p"), syntax.argument(call, 3, "inplace")
    if not constructor or constructor.index.of(ast.Return) or not call.args:
        return None
    options = {name: given for name, given in (("p", rate), ("inplace", inplace)) if given}
    if not all(
        isinstance(given, ast.Constant) or facts.stores(given) for given in options.values()
    ):
        return None
    name, self_name = facts.fresh_attribute("drop"), facts.function.self_name or ""
    if constructor.self_name != self_name:
        return None
    layer = call_of(Code(f"nn.{_DROPOUTS[facts.uses.operation(call)]}"), [], options)
    built = Code("self.NAME = layer", self=self_name, NAME=name, layer=layer)
    return fix(
        Insert(constructor.node.body[-1], [built], after=True),
        Replace(call, Code("self.NAME(x)", self=self_name, NAME=name, x=call.args[0])),
        assuming="the rate does not change after construction, and a new submodule is harmless",
        claims=[name],
    )
