"""Code that is skipped where a selection is empty, and that would change nothing there anyway."""

import ast
from collections.abc import Callable, Sequence

from traceready.analysis import liveness
from traceready.analysis.liveness import Liveness
from traceready.editing.edits import Code, Fix, Replace
from traceready.helpers import IN_GRAPH
from traceready.rules import Cause, Facts, syntax
from traceready.rules.shared import conditions

TAKES_NO_ROWS = (
    "a mask holds bools, and the layers accept an empty selection and change no state in eval mode"
)
_ROW_UPDATES = ("index_add_", "index_copy_", "index_fill_")
_GIVE_INDICES = ("long", "int", "argmax", "argmin", "argsort", "arange", "randint")
_SAME_ROWS = ("squeeze", "flatten", "view", "reshape", "to", "long", "bool", "nonzero")

IsSeed = Callable[[ast.expr], bool]
"""Whether an expression is known to select nothing: a mask that is all false, or no indices."""


def without_shortcut(branch: ast.If | ast.IfExp | ast.While, facts: Facts) -> Fix | None:
    """Have a capture go the long way."""
    if not isinstance(branch, ast.If) or branch.orelse or facts.gate:
        return None
    found = emptiness(branch.test, facts)
    if not found or facts.targets_at(branch).isdisjoint(facts.targets_passing(IN_GRAPH)):
        return None
    selection, is_empty = found
    block, loop = facts.function.block(branch), facts.parent(branch)
    skipped: Sequence[ast.stmt] = branch.body
    if is_empty:
        is_skip = isinstance(syntax.only_statement(branch.body), ast.Continue)
        if not is_skip or not isinstance(loop, ast.For) or block is not loop.body:
            return None
        skipped = block[block.index(branch) + 1 :]
    twins = _as_long_as(selection, facts)
    if liveness.assigned(skipped) & (twins | liveness.reads(selection)):
        return None
    if not changes_only_rows(skipped, lambda e: ast.unparse(e) in twins, facts):
        return None
    gate = Code("_in_graph(module)", module=facts.function.self_name or "None")
    template = "not gate and test" if is_empty else "gate or test"
    edit = Replace(branch.test, Code(template, gate=gate, test=branch.test))
    return Fix(
        [edit], TAKES_NO_ROWS, cures=Cause.TENSOR_BRANCH, targets=facts.targets_passing(IN_GRAPH)
    )


def emptiness(test: ast.expr, facts: Facts) -> tuple[ast.expr, bool] | None:
    """The selection that a test asks about, and the outcome that means it is empty."""
    match test:
        case ast.UnaryOp(ast.Not(), operand):
            found = emptiness(operand, facts)
            return found and (found[0], not found[1])
        case ast.Compare(count, [ast.Eq() | ast.NotEq() | ast.Gt() as op], [ast.Constant(0)]):
            found = emptiness(count, facts)
            return found and (found[0], isinstance(op, ast.Eq) != found[1])
        case ast.Subscript(ast.Attribute(tensor, "shape"), ast.Constant(0)):
            return tensor, False
        case ast.Call(ast.Attribute(tensor, "size"), [ast.Constant(0)], []):
            return tensor, False
        case ast.Call(ast.Attribute(inner, "item"), [], []):
            return emptiness(inner, facts)
        case ast.Call(ast.Attribute(tensor, "numel" | "nelement"), [], []):
            return tensor, False
        case ast.Call(ast.Attribute(mask, "any" | "sum" as name), [], []):
            is_mask = isinstance(facts.expanded(mask), ast.Compare)
            return (
                (mask, False)
                if is_mask or (name == "any" and _holds_no_indices(mask, facts))
                else None
            )
    if tested := facts.cast_of(test, "torch.any"):
        return (tested, False) if isinstance(facts.expanded(tested), ast.Compare) else None
    counted = facts.cast_of(test, "builtins.len")
    return (counted, False) if counted else None


def _holds_no_indices(mask: ast.expr, facts: Facts) -> bool:
    """`any` of indices would be false for a selection of row 0, so this has to be a mask."""
    sources = conditions.sources(mask, facts) if isinstance(mask, ast.Name) else [mask]
    if facts.called_name(facts.expanded(mask)) in _GIVE_INDICES:
        return False
    return not any(conditions.is_selection(part, facts) for part in syntax.walk(*sources))


def _as_long_as(selection: ast.expr, facts: Facts) -> set[str]:
    """The selection, and the other results of the same `torch.where(mask)`."""
    found = {ast.unparse(selection)}
    reaching = facts.definitions.reaching(selection) if isinstance(selection, ast.Name) else []
    statement = facts.function.statement(reaching[0]) if len(reaching) == 1 else None
    if isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Call):
        if conditions.is_selection(statement.value, facts):
            found |= liveness.assigned([statement])
    return found


def changes_only_rows(block: Sequence[ast.stmt], is_seed: IsSeed, facts: Facts) -> bool:
    """Whether all that a block leaves behind is written to the places of an empty selection."""
    empty, scratch = set[str](), set[str]()

    def is_empty(node: ast.expr) -> bool:
        if is_seed(node) or getattr(node, "id", "") in empty:
            return True
        inner = facts.cast_of(node, "torch.where") or syntax.method_call(node, *_SAME_ROWS)
        if facts.calls(node, "torch.nonzero"):
            inner = node.args[0]
        is_part = isinstance(node, ast.Subscript) and conditions.is_selection(node.value, facts)
        inner = node.value if is_part and isinstance(node, ast.Subscript) else inner
        return inner is not None and is_empty(inner)

    for statement in block:
        place = getattr(statement, "target", None) or syntax.only_target(statement)
        value = getattr(statement, "value", None)
        updated = syntax.method_call(value, *_ROW_UPDATES)
        if place and updated and isinstance(statement, ast.Assign) and syntax.same(place, updated):
            statement = ast.Expr(statement.value)  # As `out = out.index_add_(...)`.
        else:
            scratch |= liveness.assigned([statement])
        calls = [node for node in ast.walk(statement) if isinstance(node, ast.Call)]
        changing = [
            c for c in calls if facts.called_name(c).endswith("_") or "rand" in facts.called_name(c)
        ]
        if isinstance(statement, ast.If):
            if statement.orelse or [*map(type, statement.body)] != [ast.Continue] or changing:
                return False
        elif isinstance(statement, ast.Expr) and changing == [value]:
            rows = syntax.argument(changing[0], 1, "index")
            if not syntax.method_call(value, *_ROW_UPDATES) or not rows or not is_empty(rows):
                return False
        elif changing or not place or not value:
            return False
        elif isinstance(place, ast.Subscript):
            if not any(map(is_empty, syntax.indices(place))):
                return False
        elif isinstance(statement, ast.AugAssign) or not isinstance(place, ast.Name | ast.Tuple):
            return False
        else:
            names = syntax.names_in(place)
            empty = empty | names if is_empty(value) else empty - names
    live = Liveness(facts.function.node.body).after
    return bool(block) and not scratch & live[block[-1]]
