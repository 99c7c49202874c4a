import ast

from traceready.analysis.facts import Facts
from traceready.analysis.values import Kind
from traceready.editing.edits import Code, Fix, Replace, fix
from traceready.rules.registry import Hit, rule
from traceready.targets import FX, SCRIPT


@rule(
    "plain-module-list",
    on=ast.Attribute,
    breaks={FX, SCRIPT},
    remedy="keep the layers in an `nn.ModuleList`, and rename the keys of old checkpoints",
)
def plain_module_list(node: ast.Attribute, facts: Facts) -> Hit | None:
    """A Python list hides its layers from TorchScript, and unregistered ones from `.to()`."""
    if not facts.cls or not facts.function.own_attribute(node):
        return None
    use = facts.parent(node)
    if isinstance(use, ast.Attribute | ast.Compare | ast.BinOp) or getattr(use, "func", 0) is node:
        return None
    value = facts.value(node)
    if value.kind is not Kind.LIST or value.item().kind is not Kind.MODULE:
        return None
    if facts.cast_of(facts.parent(node), "builtins.len"):
        return None
    stores = facts.classes.own_stores(facts.cls)
    constructor = facts.cls.methods.get("__init__")
    wraps = constructor and facts.of(constructor).mentions("Sequential(*", "ModuleList(")
    listed = [e for store in facts.stores(node) for e in getattr(store.value, "elts", ())]
    is_registered = "" in stores or wraps or any(isinstance(e, ast.Attribute) for e in listed)
    message = f"`self.{node.attr}` is a Python list of layers, which is no part of the model"
    return Hit(node, message, _children(node, facts), {SCRIPT} if is_registered else None)


def _children(node: ast.Attribute, facts: Facts) -> Fix | None:
    """`self.children()`, where the list holds just what the constructor registers by name."""
    assert facts.cls
    loop, stores = facts.parent(node), facts.classes.own_stores(facts.cls)
    if not isinstance(loop, ast.For) or len(stores.get("", ())) != 1:
        return None
    for name, found in stores.items():
        kinds = {facts.of(s.function).value(s.value).kind for s in found if s.value}
        if name and Kind.MODULE in kinds:
            return None
    edit = Replace(node, Code("owner.children()", owner=node.value))
    return fix(edit, assuming="the list holds all submodules, in the order of their registration")
