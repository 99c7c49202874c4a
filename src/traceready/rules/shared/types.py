"""Annotations for the values that the analysis has worked out."""

import ast

from traceready.editing.edits import Code
from traceready.rules import SEQUENCES, Facts, Kind, Value, syntax

_PLAIN = {
    Kind.INT: "int",
    Kind.FLOAT: "float",
    Kind.BOOL: "bool",
    Kind.STR: "str",
    Kind.TENSOR: "torch.Tensor",
}


def annotation(value: Value) -> Code | None:
    """The type in the words that TorchScript knows, if it has one."""
    if value.optional:
        inner = annotation(value._replace(optional=False))
        return inner and Code("Optional[inner]", inner=inner)
    if value.kind in _PLAIN:
        return Code(_PLAIN[value.kind])
    if value.kind not in SEQUENCES:
        return None
    if value.items and value.kind in (Kind.TUPLE, Kind.SEQUENCE):
        parts = [part for item in value.items if (part := annotation(item))]
        return Code("Tuple[parts]", parts=parts) if len(parts) == len(value.items) else None
    element = annotation(value.item())
    return element and Code("List[element]", element=element)


def can_annotate(facts: Facts) -> bool:
    """False where TorchScript has compiled the function as it is, or takes its types elsewhere."""
    compiled = facts.function.decorators & {"script", "script_method", "overload", "_overload"}
    return not compiled and not facts.mentions("# type: (")


def is_checked_for_none(parameter: ast.arg, facts: Facts) -> bool:
    """Whether each use of the parameter would compile if its type were Optional."""
    reads = facts.definitions.readers(parameter)
    tests = [read for read in reads if syntax.is_none_test(facts.parent(read))]
    return all(
        read in tests or _is_refined(read, tests, facts) or _is_passed_on(read, facts)
        for read in reads
    )


def _is_refined(read: ast.Name, tests: list[ast.Name], facts: Facts) -> bool:
    for test in tests:
        statement = facts.function.statement(test)
        is_earlier = syntax.position(test) < syntax.position(read)
        if is_earlier or statement is facts.function.statement(read):
            operator = getattr(facts.parent(test), "ops", [None])[0]
            settles = isinstance(statement, ast.Assert) or isinstance(operator, ast.Is)
            if settles or syntax.contains(statement, read):
                return True
    return False


def _is_passed_on(read: ast.Name, facts: Facts) -> bool:
    call = facts.uses.consumer(read)
    if call and (passed := facts.passed_as(read, call)):
        callee, parameter = passed
        return callee.bound(parameter).optional
    return call is not None and bool(facts.dotted(call.func) or facts.value(call.func).cls)
