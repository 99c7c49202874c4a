import ast

from traceready.analysis import syntax
from traceready.analysis import vocabulary as torch_words
from traceready.analysis.facts import Facts
from traceready.editing.edits import Code, Fix, Replace, fix
from traceready.rules.registry import Hit, rule
from traceready.targets import SCRIPT


@rule(
    "next-parameter",
    on=ast.Call,
    names={"next"},
    breaks={SCRIPT},
    remedy="name one parameter, as in `self.embed.weight`",
)
def next_parameter(call: ast.Call, facts: Facts) -> Hit | None:
    """TorchScript has no `parameters()`."""
    owner = syntax.method_call(facts.cast_of(call, "builtins.next"), "parameters")
    if not owner:
        return None
    return Hit(
        call, "TorchScript cannot compile `next(...parameters())`", _named(call, owner, facts)
    )


def _named(call: ast.Call, owner: ast.expr, facts: Facts) -> Fix | None:
    constructor = facts.cls.methods.get("__init__") if facts.cls else None
    if not constructor or not syntax.is_name(owner, facts.function.self_name):
        return None
    if syntax.last_name(facts.parent(call) or call) not in ("device", "dtype", "is_cuda"):
        return None
    for statement in constructor.node.body:
        name = constructor.own_attribute(syntax.only_target(statement))
        built = getattr(statement, "value", None)
        if name and isinstance(built, ast.Call):
            layer = torch_words.layer_name(facts.of(constructor).dotted(built.func))
            if layer == "Parameter" or layer.startswith(("Linear", "Conv", "Embedding")):
                template = "self.NAME" if layer == "Parameter" else "self.NAME.weight"
                edit = Replace(call, Code(template, self=owner, NAME=name))
                return fix(edit, assuming="all parameters have one device and one type")
    return None
