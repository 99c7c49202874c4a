import ast

from traceready.editing.edits import Code, Fix, Hole, Quoted, Replace, fix
from traceready.rules import NUMBERS, SEQUENCES, Cause, Facts, Hit, Kind, rule, syntax
from traceready.rules.shared import conditions


@rule(Cause.TENSOR_CHECK | Cause.PROXY, remedy="use `torch._assert(condition, message)`")
def shape_assert(statement: ast.Assert, facts: Facts) -> Hit | None:
    """`assert` needs a Python bool, which FX does not have."""
    test = statement.test
    if not conditions.needs_value(test, facts) and not conditions.asks_for_tensor(test, facts):
        return None
    change = _recorded(statement, facts)
    if not change:
        edits = conditions.expecting(test, True, syntax.string(statement.msg), facts)
        change = fix(*edits) if edits else None
    if change and facts.is_in_try(statement):
        change = fix(*change.edits, assuming="the handler is not meant to catch this failure")
    if conditions.reads_contents(test, facts):
        return Hit(statement, "this `assert` needs the contents of a tensor", change)
    return Hit(statement, "FX cannot decide this `assert`", change, Cause.PROXY)


def _recorded(statement: ast.Assert, facts: Facts) -> Fix | None:
    """One `torch._assert` for each term. Terms that Python can decide stay as they are."""
    message, new = statement.msg, []
    terms = syntax.operands(statement.test, ast.And)
    if message and not _can_format(message, terms[0], facts):
        return None
    for term in terms:
        if conditions.asks_for_tensor(term, facts):
            return None
        if not conditions.needs_value(term, facts):
            template = "assert term, message" if message else "assert term"
            new.append(Code(template, term=term, message=message or ""))
            continue
        parts = conditions.checks(term, facts)
        if not parts:
            return None
        text: Hole = message or Quoted(conditions.one_line(term, facts))
        new += (Code("torch._assert(part, text)", part=part, text=text) for part in parts)
    return fix(Replace(statement, new))


def _can_format(message: ast.expr, test: ast.expr, facts: Facts) -> bool:
    """Whether the message is a string that costs little and cannot raise when the test passes."""
    if syntax.string(message) is not None:
        return True
    if not isinstance(message, ast.JoinedStr):
        return False
    fields = [field for field in message.values if isinstance(field, ast.FormattedValue)]
    evaluated = {ast.dump(part) for part in ast.walk(test)}
    return all(
        not field.format_spec
        and field.conversion == -1
        and _is_harmless(field.value, evaluated, facts)
        for field in fields
    )


def _is_harmless(node: ast.expr, evaluated: set[str], facts: Facts) -> bool:
    value = facts.value(node)
    is_small = value.kind in (*NUMBERS, *SEQUENCES, Kind.STR) and not value.item().is_tensor
    if value.is_tensor or (value.traced and not is_small) or not facts.uses.is_pure(node):
        return False
    if ast.dump(node) in evaluated:
        return True
    if isinstance(node, ast.Name):
        return facts.definitions.is_bound(node)
    if isinstance(node, ast.Subscript) and syntax.number(node.slice) in (0, 1):
        size = facts.value(node.value).items
        return size is not None and len(size) > 1 and _is_harmless(node.value, evaluated, facts)
    if facts.stores(node):
        return not facts.may_be_unset(node)
    owner = node.value if isinstance(node, ast.Attribute) and node.attr == "shape" else None
    return owner is not None and ast.dump(owner) in evaluated and not facts.value(owner).optional
