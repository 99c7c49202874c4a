"""Where a traced size would not act like the Python number that it replaces.

In a trace a size is a 0-dim tensor: it hashes by identity, `+=` changes it in place, and it has
none of an int's methods.
"""

import ast

from traceready.analysis.scopes import Function
from traceready.rules import NUMBERS, SEQUENCES, Facts, Kind, syntax

_MAX_DEPTH = 2
_FUNCTIONS = {f"builtins.{name}" for name in ("isinstance", "str", "divmod", "type")}
_FUNCTIONS |= {"torch.nn.functional.unfold", "torch.nn.functional.fold"}


def python_use(node: ast.AST, facts: Facts, depth: int = 0) -> str | None:
    """One such use of this number: here, in a function that gets it, or in one that calls this."""

    def carrier(inner: ast.AST, parent: ast.AST) -> ast.AST | None:
        if isinstance(parent, ast.BinOp):
            other = facts.value(parent.left if inner is parent.right else parent.right)
            is_number = other.kind is not Kind.STR and not other.is_tensor
            return parent if is_number and not _is_negative_power(parent, facts) else None
        return parent if isinstance(parent, ast.UnaryOp | syntax.Display) else None

    for end in facts.uses.ends(node, carrier):
        if found := _here(end, facts):
            return found
        for other, owner in _elsewhere(end, facts) if depth < _MAX_DEPTH else ():
            if found := python_use(other, owner, depth + 1):
                return found
    return None


def _is_negative_power(operation: ast.BinOp, facts: Facts) -> bool:
    """Whether an int exponent may be negative: Python gives a float, torch an int or an error."""
    exponent = facts.value(operation.right)
    return isinstance(operation.op, ast.Pow) and exponent.kind is Kind.INT and not exponent.natural


def _here(end: ast.AST, facts: Facts) -> str | None:
    use, call = facts.parent(end), facts.uses.consumer(end)
    match use:
        case ast.keyword(arg="scale_factor" | "p" | "value" as name):
            return f"`{name}=`"
        case ast.Dict() | ast.Set():
            return "a key"
        case ast.Subscript(value=owner) if end is not owner:
            held = facts.value(owner)
            if not held.traced and held.kind not in (*SEQUENCES, Kind.TENSOR):
                return "a key"
        case ast.Subscript() if isinstance(outer := facts.parent(use), ast.AugAssign):
            return "an update in place" if use is outer.target else None
        case ast.Compare(ops=[ast.In() | ast.NotIn()], comparators=[among]) if end is not among:
            return None if isinstance(among, syntax.Display) else "a key"
        case ast.AugAssign(target=target) if end is target or facts.value(target).kind in NUMBERS:
            return "an update in place"
        case ast.Attribute(attr=name) if facts.value(end).kind in NUMBERS:
            return f"`.{name}`"
        case ast.BinOp(left=left) if _is_negative_power(use, facts) or syntax.string(left):
            return "`%`" if syntax.string(left) else "`**`"
    if facts.function.own_attribute(syntax.only_target(use)):
        return "an attribute"
    if call is None:
        return None
    dotted = facts.dotted(call.func)
    has_digits = dotted == "builtins.round" and len(call.args) > 1
    if dotted in _FUNCTIONS or dotted.startswith("numpy.") or has_digits:
        return f"`{dotted.rpartition('.')[2]}`"
    if syntax.method_call(call, "get"):
        return "a key"
    return "a layer's constructor" if facts.value(call).kind is Kind.MODULE else None


def _elsewhere(end: ast.AST, facts: Facts) -> list[tuple[ast.AST, Facts]]:
    """Where the number turns up in another function."""
    if isinstance(facts.parent(end), ast.Return) and facts.function.name != "forward":
        sites = facts.analysis.inference.callers.sites(facts.function)
        return [(call, facts.of(scope)) for scope, call in sites if isinstance(scope, Function)]
    call = facts.uses.consumer(end)
    if call and (passed := facts.passed_as(end, call)) and not passed[0].function.is_helper:
        callee, parameter = passed
        return [(read, callee) for read in callee.definitions.readers(parameter)]
    return []
