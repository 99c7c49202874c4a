"""Where a Python number would not act like the numpy scalar that it replaces."""

import ast

from traceready.rules import NUMBERS, Facts, syntax

ALIKE = "a Python number can stand in for the numpy one"


def root_doubt(call: ast.Call, facts: Facts) -> str | None:
    """What `math.sqrt` in place of `np.sqrt` assumes."""
    if not only_scales_tensors(call, facts):
        return ALIKE
    if not facts.value(call.args[0]).natural:
        return "the number is not negative, where numpy gives nan and `math` raises"
    return zero_doubt(call, facts)


def zero_doubt(node: ast.AST, facts: Facts) -> str | None:
    """The assumption for code that may reach `1 / 0` or `0 ** -1`, where only Python raises."""
    steps: list[tuple[ast.AST, ast.AST]] = []

    def carrier(inner: ast.AST, parent: ast.AST) -> ast.AST | None:
        if step := _among_numbers(inner, parent, facts):
            steps.append((inner, step))
        return step

    ends = [(end, facts.parent(end)) for end in facts.uses.ends(node, carrier)]
    steps += ((end, use) for end, use in ends if isinstance(use, ast.AugAssign))
    if any(_may_raise(inner, step, facts) for inner, step in steps):
        return "nothing is divided by zero, where numpy gives inf and Python raises"
    return None


def _may_raise(operand: ast.AST, operation: ast.AST, facts: Facts) -> bool:
    match operation:
        case ast.BinOp(op=ast.Div() | ast.FloorDiv() | ast.Mod(), right=divisor):
            return not _is_constant(divisor, facts)
        case ast.BinOp(op=ast.Pow(), left=base, right=exponent):
            power = facts.value(exponent)
            is_tame = power.natural and (power.is_int or facts.value(base).natural)
            return not is_tame and not _is_constant(base, facts)
        case ast.AugAssign(op=ast.Div() | ast.FloorDiv() | ast.Mod() | ast.Pow(), target=target):
            return target is operand or not _is_tensor(target, facts)
    return False


def _is_constant(node: ast.expr, facts: Facts) -> bool:
    """Whether this is made of literals alone, so that its author has seen its value."""
    names = (part for part in ast.walk(node) if isinstance(part, ast.Name))
    return all(facts.dotted(name) for name in names)


def only_scales_tensors(node: ast.AST, facts: Facts) -> bool:
    """Whether nothing but tensor arithmetic and casts sees this number, or asks for its type."""
    for end in facts.uses.ends(node, lambda inner, parent: _among_numbers(inner, parent, facts)):
        parent, call = facts.parent(end), facts.uses.consumer(end)
        name = facts.called_name(call) if call else ""
        cast = name.removeprefix("_size_") in ("int", "float")
        if not (isinstance(parent, ast.BinOp | ast.AugAssign | ast.Compare) or cast):
            if not call or not facts.uses.operation(call):
                return False
            if name in ("tensor", "as_tensor") and not syntax.keyword(call, "dtype"):
                return False  # It takes its type from the number.
    return True


def _among_numbers(node: ast.AST, parent: ast.AST, facts: Facts) -> ast.AST | None:
    """A `Carrier` for arithmetic, up to where it meets a tensor."""
    if isinstance(parent, ast.BinOp):
        other = parent.left if node is parent.right else parent.right
        return None if _is_tensor(other, facts) else parent
    return parent if isinstance(parent, ast.UnaryOp) else None


def _is_tensor(node: ast.expr, facts: Facts) -> bool:
    value = facts.value(node)
    return value.kind not in NUMBERS and (value.is_tensor or bool(value.traced))
