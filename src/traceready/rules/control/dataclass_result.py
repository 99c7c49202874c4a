import ast

from traceready.analysis.scopes import Class
from traceready.editing.edits import Code, Fix, Insert, Quoted, fix
from traceready.rules import Cause, Facts, Hit, rule, syntax

_NOT_FROM_FIELDS = ("__post_init__", "init=False", "__init__", "InitVar")


@rule(
    Cause.UNKNOWN_CONTAINER | Cause.UNSCRIPTABLE,
    remedy="return a `NamedTuple`, or call `torch.export.register_dataclass` on the class",
)
def dataclass_result(statement: ast.Return, facts: Facts) -> Hit | None:
    """A capture cannot take a dataclass apart to find the tensors that the model returns."""
    if facts.function.name != "forward" or not facts.cls or not statement.value:
        return None
    built = facts.definitions.assigned(statement.value) or statement.value
    result = facts.resolve(built.func) if isinstance(built, ast.Call) else None
    if not isinstance(result, Class) or facts.classes.foreign_bases(result):
        return None
    names = {syntax.last_name(getattr(d, "func", d)) for d in result.node.decorator_list}
    users = facts.analysis.names.users(result.module, result.name, "register_")
    if names != {"dataclass"} or any(
        u.mentions("register_dataclass", "_pytree_node") for u in users
    ):
        return None
    if facts.analysis.inference.callers.is_part_of_a_model(facts.cls):
        return None
    message = f"a graph cannot return the dataclass `{result.name}`"
    return Hit(statement.value, message, _registered(result, facts))


def _registered(result: Class, facts: Facts) -> Fix | None:
    module = facts.function.module
    if facts.analysis.in_memory:  # A prepared model registers the class when it is exported.
        return None
    is_rebuilt_alike = not any(w in result.module.source.of(result.node) for w in _NOT_FROM_FIELDS)
    if result.module is not module or result.node not in module.tree.body or not is_rebuilt_alike:
        return None
    call = Code(
        "\n\ntorch.export.register_dataclass(cls, serialized_type_name=__name__ + name)",
        cls=result.name,
        name=Quoted(f".{result.name}"),
    )
    return fix(
        Insert(result.node, [call], after=True),
        assuming=f"the code around the model may see `{result.name}` as a container of tensors",
        claims=[f"register {result.name}"],
    )
