import ast
from itertools import permutations

from traceready.analysis import axes
from traceready.editing.edits import Code, Fix, Hole, Quoted, Replace, chain, fix
from traceready.rules import NUMBERS, SEQUENCES, Cause, Facts, Hit, Kind, rule, syntax
from traceready.rules.shared import conditions


@rule(Cause.TENSOR_CHECK | Cause.PROXY, remedy="use `torch._assert`, with a constant message")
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
    if isinstance(message, ast.JoinedStr) and _shows_a_free_size(message, terms, facts):
        return None
    if isinstance(message, ast.JoinedStr) and terms[1:] and _are_independent(terms, message, facts):
        return fix(
            Replace(
                statement, Code("torch._assert(test, text)", test=chain("&", terms), text=message)
            )
        )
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


def _shows_a_free_size(message: ast.JoinedStr, terms: list[ast.expr], facts: Facts) -> bool:
    """Whether the message holds a size that the test does not fix. Dynamo fixes it to format it."""
    pinned = {
        ast.dump(side)
        for term in terms
        if isinstance(term, ast.Compare) and [*map(type, term.ops)] == [ast.Eq]
        for side, other in permutations([term.left, term.comparators[0]])
        if axes.is_constant(other, facts)
    }
    shown = (field.value for field in message.values if isinstance(field, ast.FormattedValue))
    return any(ast.dump(one) not in pinned and not axes.is_constant(one, facts) for one in shown)


def _are_independent(terms: list[ast.expr], message: ast.JoinedStr, facts: Facts) -> bool:
    """Whether each term compares numbers that the message evaluates anyway, so none can raise."""
    shown = {ast.dump(part) for part in ast.walk(message)}
    return all(
        isinstance(term, ast.Compare)
        and conditions.needs_value(term, facts)
        and conditions.checks(term, facts) == [term]
        and {ast.dump(term.left), ast.dump(term.comparators[0])} <= shown
        for term in terms
    )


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
