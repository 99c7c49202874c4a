import ast

from traceready.analysis import vocabulary
from traceready.editing.edits import Code, Fix, Replace, fix
from traceready.rules import Cause, Facts, Hit, rule, syntax

_WEIGHTED = ("Linear", "Conv", "Embedding")
_ALIKE = "all parameters have one device and one type"


@rule(Cause.UNSCRIPTABLE, names={"next"}, remedy="name one parameter, as in `self.embed.weight`")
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
    uses = (facts.parent(end) or end for end in facts.uses.ends(call))
    if not all(
        syntax.last_name(use).startswith(("device", "dtype", "is_cuda", "new")) for use in uses
    ):
        return None
    if vocabulary.layer_name(facts.value(owner).cls).startswith(_WEIGHTED):
        return fix(Replace(call, Code("layer.weight", layer=owner)), assuming=_ALIKE)
    if not constructor or not syntax.is_name(owner, facts.function.self_name):
        return None
    for statement in constructor.node.body:
        name = constructor.own_attribute(syntax.only_target(statement))
        built = getattr(statement, "value", None)
        if name and isinstance(built, ast.Call):
            layer = vocabulary.layer_name(facts.of(constructor).dotted(built.func))
            if layer == "Parameter" or layer.startswith(_WEIGHTED):
                template = "self.NAME" if layer == "Parameter" else "self.NAME.weight"
                edit = Replace(call, Code(template, self=owner, NAME=name))
                return fix(edit, assuming=_ALIKE)
    return None
