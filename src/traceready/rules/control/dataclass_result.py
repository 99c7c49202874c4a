import ast

from traceready.analysis.scopes import Class
from traceready.rules import Cause, Facts, Hit, rule, syntax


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
    return Hit(statement.value, f"a graph cannot return the dataclass `{result.name}`")
