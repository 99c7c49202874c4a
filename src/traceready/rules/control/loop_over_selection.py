import ast
from typing import NamedTuple

from traceready.analysis import liveness
from traceready.rules import Cause, Facts, Hit, rule, syntax
from traceready.rules.shared.graph_forms import graph_form
from traceready.rules.shared.graph_forms.translation import Block, Exits, Translator
from traceready.rules.shared.graph_forms.writing import Lines, NoGraphForm, helper, indented
from traceready.rules.shared.shortcuts import TAKES_NO_ROWS, changes_only_rows

_SAME_VALUES = ("tolist", "flatten", "squeeze", "view", "cpu")


class _Hits(NamedTuple):
    """What a loop visits: the values that `source` has, or the rows in which it has any."""

    source: ast.expr
    is_mask: bool
    has_axis: bool
    """Whether each item is a tensor with one element, as those of `nonzero()` are."""


@rule(
    Cause.TENSOR_BRANCH | Cause.PROXY | Cause.UNRECORDED,
    remedy="loop over every candidate, and let those that were not chosen work on no rows",
)
def loop_over_selection(loop: ast.For, facts: Facts) -> Hit | None:
    """A loop over what `unique` or `nonzero` finds makes the turns that the example needed."""
    found = _selection(loop.iter, facts)
    if not found or not facts.value(found).traced:
        return None
    hits, change = _hits(found, loop.iter, facts), None
    if hits and isinstance(loop.target, ast.Name) and not loop.orelse:

        def form(writer: Translator, other: ast.stmt, rest: Block, exits: Exits) -> Lines | None:
            return (
                _over_all(writer, loop, hits) + writer.block(rest, exits) if other is loop else None
            )

        change = graph_form(
            loop, facts, Cause.TENSOR_BRANCH, assuming=TAKES_NO_ROWS, loop_form=form
        )
    return Hit(loop.iter, "a graph makes only the turns that the example needed", change)


def _selection(source: ast.expr, facts: Facts) -> ast.Call | None:
    """The call of `unique`, `nonzero` or `where` that a loop goes over."""
    source = facts.definitions.assigned(source) or source
    if isinstance(source, ast.Subscript) and syntax.number(source.slice) == 0:
        found = source.value
        is_tuple = facts.cast_of(found, "torch.where") or "as_tuple=True" in ast.unparse(found)
        return found if is_tuple and isinstance(found, ast.Call) else None
    if inner := syntax.method_call(source, *_SAME_VALUES):
        return _selection(inner, facts)
    is_found = isinstance(source, ast.Call) and facts.uses.operation(source) in (
        "unique",
        "nonzero",
    )
    return source if is_found and isinstance(source, ast.Call) else None


def _operand(call: ast.Call, facts: Facts) -> tuple[ast.expr, list[ast.expr]]:
    """The tensor that a function or a method works on, and the other positional arguments."""
    if isinstance(call.func, ast.Attribute) and not facts.dotted(call.func):
        return call.func.value, call.args
    return call.args[0], call.args[1:]


def _hits(found: ast.Call, source: ast.expr, facts: Facts) -> _Hits | None:
    tensor, more = _operand(found, facts)
    if more or syntax.keywords(found).keys() - {"as_tuple"}:
        return None
    if facts.uses.operation(found) == "unique":
        hits = _Hits(tensor, is_mask=False, has_axis=False)
    elif mask := _reduced(facts.expanded(tensor), facts):
        has_axis = (facts.definitions.assigned(source) or source) is found
        hits = _Hits(mask, is_mask=True, has_axis=has_axis)
    else:
        return None
    is_same = isinstance(hits.source, ast.Name) and facts.definitions.unchanged(
        hits.source, found, source
    )
    return hits if is_same else None


def _reduced(test: ast.expr, facts: Facts) -> ast.expr | None:
    """`mask` in `mask.sum(...) > 0` or `mask.any(...)`, over axes that leave the first."""
    match test:
        case ast.Compare(total, [ast.Gt() | ast.NotEq()], [ast.Constant(0)]):
            return _reduced(total, facts)
        case ast.Call(args=[total, ast.Constant(0)]) if facts.calls(
            test, "torch.greater", "torch.gt"
        ):
            return _reduced(total, facts)
        case ast.Call(ast.Attribute(mask, "sum" | "any")) if axes := syntax.argument(
            test, 0, "dim"
        ):
            numbers = map(syntax.number, getattr(axes, "elts", [axes]))
            return mask if all(numbers) else None
    return None


def _over_all(writer: Translator, loop: ast.For, hits: _Hits) -> Lines:
    """The loop over every candidate, each as an int."""
    facts, name, source = writer.facts, ast.unparse(loop.target), ast.unparse(hits.source)

    def is_item(node: ast.AST | None) -> bool:
        inner = syntax.method_call(node, "item") or facts.cast_of(node, "builtins.int")
        if hits.has_axis and isinstance(node, ast.Subscript) and syntax.number(node.slice) == 0:
            inner = node.value
        return is_item(inner) if inner else syntax.is_name(node, name)

    def is_seed(node: ast.expr) -> bool:
        match node:
            case ast.Compare(left, [ast.Eq()], [right]) if not hits.is_mask:
                return syntax.is_name(left, source) and is_item(right)
            case ast.Subscript(mask, index) if hits.is_mask:
                return syntax.is_name(mask, source) and is_item(index)
        return False

    def respell(node: ast.AST) -> str | None:
        if hits.has_axis and (row := syntax.method_call(node, "squeeze")) and is_seed(row):
            return writer.text(row)
        return name if is_item(node) else None

    body = [
        s
        for s in loop.body
        if not (is_item(syntax.only_target(s)) and is_item(getattr(s, "value", None)))
    ]
    if {name, source} & liveness.assigned(body) or name in writer.live_after[loop]:
        raise NoGraphForm
    if not changes_only_rows(body, is_seed, facts):
        raise NoGraphForm
    picks = (n for n in syntax.walk(*body) if isinstance(n, ast.Subscript) and is_item(n.slice))
    holders = [pick.value for pick in picks if facts.function.own_attribute(pick.value)]
    if not hits.is_mask and not holders:
        raise NoGraphForm
    turns = f"range({source}.shape[0])"
    if not hits.is_mask:
        turns = helper("_every_value", source, f"len({ast.unparse(holders[0])})")
    writer.respellings.append(respell)
    writer.plain.add(name)
    lines = [f"for {name} in {turns}:", *indented(writer.block(body, Exits([])))]
    writer.respellings.remove(respell)
    return lines
