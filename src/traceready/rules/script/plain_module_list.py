import ast

from traceready.analysis import vocabulary
from traceready.editing.edits import Code, Fix, Replace, call_of, fix
from traceready.rules import Cause, Facts, Hit, Kind, rule
from traceready.rules.shared.layers import FUNCTIONALS


@rule(
    Cause.PROXY | Cause.UNSCRIPTABLE | Cause.STAYS_ON_CPU,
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
    change = _unrolled(node, facts) or _wrapped(node, facts) or _children(node, facts)
    has_weights = vocabulary.layer_name(value.item().cls) in vocabulary.SIZED_LAYERS
    causes = None if has_weights else Cause.PROXY | Cause.UNSCRIPTABLE
    return Hit(node, message, change, Cause.UNSCRIPTABLE if is_registered else causes)


def _only_list(node: ast.Attribute, facts: Facts) -> tuple[Facts, ast.expr] | None:
    """The expression that makes the list, if nothing in sight changes the list afterwards."""
    stores = facts.stores(node)
    if len(stores) != 1 or not stores[0].in_constructor or not stores[0].value:
        return None
    for owner, read in facts.attribute_reads(node.attr):
        use = owner.parent(read)
        is_stored = isinstance(getattr(use, "ctx", 0), ast.Store | ast.Del)
        if is_stored or isinstance(use, ast.Attribute):
            return None
    return facts.of(stores[0].function), stores[0].value


def _unrolled(node: ast.Attribute, facts: Facts) -> Fix | None:
    """`for step in self.steps: x = step(x)`, where the list holds attributes of the module."""
    loop, made = facts.parent(node), _only_list(node, facts)
    if not isinstance(loop, ast.For) or loop.orelse or not made:
        return None
    names = [made[0].function.own_attribute(e) or "" for e in getattr(made[1], "elts", [None])]
    match loop.target, loop.body:
        case ast.Name(id=step), [
            ast.Assign([target], ast.Call(ast.Name(id=called), given, []))
        ] if step == called and all(names) and len(facts.function.index.reads[step]) == 1:
            calls = [call_of(Code("self.NAME", self=node.value, NAME=n), given) for n in names]
            steps = [Code("target = call", target=target, call=call) for call in calls]
            return fix(
                Replace(loop, steps), assuming="neither the list nor a layer is replaced later"
            )
    return None


def _wrapped(node: ast.Attribute, facts: Facts) -> Fix | None:
    """`nn.ModuleList`, where it adds no key to `state_dict` and no layer minds the mode."""
    made = _only_list(node, facts)
    if not made or made[0].function.module is not facts.function.module:
        return None
    owner, value = made
    parts = [value.elt] if isinstance(value, ast.ListComp) else getattr(value, "elts", [])
    layers = [vocabulary.layer_name(owner.dotted(getattr(part, "func", part))) for part in parts]
    if not layers or not all(name in FUNCTIONALS and not name.endswith("Loss") for name in layers):
        return None
    if any(name.startswith("Dropout") for name in layers):
        return None
    edit = Replace(value, Code("nn.ModuleList(layers)", layers=value))
    return fix(edit, assuming="nothing needs a Python list there, and new submodules are harmless")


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
