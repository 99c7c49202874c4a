"""A loop that makes one turn for each position along an axis, as `scan`."""

import ast
from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

from traceready.analysis import liveness
from traceready.analysis.liveness import Liveness, jumps_out
from traceready.rules import Facts, Kind, Traced, syntax
from traceready.rules.shared import arithmetic, conditions
from traceready.rules.shared.graph_forms.counters import Counter
from traceready.rules.shared.graph_forms.translation import Block, Exits, Translator
from traceready.rules.shared.graph_forms.writing import (
    Lines,
    NoGraphForm,
    as_operand,
    definition,
    helper,
    packed,
    parsed,
)

_JOINS = {"torch.stack": "_stacked", "torch.cat": "_joined", "torch.concat": "_joined"}


class Turns(NamedTuple):
    """How many turns a loop makes, and the lines that give its targets their values in one."""

    total: str
    start: Lines
    counters: list[str]
    follows_input: bool
    before: Sequence[str] = ()
    """The lines that have to run once, ahead of the loop."""


def turns_of(writer: Translator, target: ast.expr, source: ast.expr, turn: str) -> Turns | None:
    """For a loop over a `range` or over the rows of tensors. `turn` counts from 0."""
    facts, text = writer.facts, writer.text
    if facts.calls(source, "builtins.range") and isinstance(target, ast.Name):
        given = [_bound(writer, one) for one in source.args]
        start, stop = given[:2] if given[1:] else ("0", given[0])
        stride = syntax.number(source.args[2]) if given[2:] else 1
        if not stride or syntax.unpacks(source):
            return None
        span = _minus(stop, start) if stride > 0 else _minus(start, stop)
        count = span if abs(stride) == 1 else f"({span} + {abs(stride) - 1}) // {abs(stride)}"
        step = turn if abs(stride) == 1 else f"{turn} * {abs(stride)}"
        place = f"{start} {'+' if stride > 0 else '-'} {step}".removeprefix("0 + ")
        follows = any(arithmetic.follows_size(one, facts) is Traced.INPUT for one in source.args)
        return Turns(count, [f"{target.id} = {place}"], [target.id], follows)
    if inner := facts.cast_of(source, "builtins.reversed"):
        found = turns_of(writer, target, inner, turn)
        if not found or found.before:
            return None
        return turns_of(writer, target, inner, f"({found.total} - 1 - {turn})")
    inner = facts.cast_of(source, "builtins.enumerate")
    if inner and isinstance(target, ast.Tuple) and isinstance(first := target.elts[0], ast.Name):
        found = turns_of(writer, target.elts[-1], inner, turn)
        return found and found._replace(
            start=[f"{first.id} = {turn}", *found.start], counters=[first.id, *found.counters]
        )
    if facts.calls(source, "builtins.zip") and isinstance(target, ast.Tuple):
        pairs = zip(target.elts, source.args, strict=False)
        parts = [one for pair in pairs if (one := turns_of(writer, *pair, turn))]
        if not len(parts) == len(target.elts) == len(source.args) or source.keywords:
            return None
        count = parts[0].total
        for part in parts[1:]:
            count = helper("_size_min", count, part.total)
        lines = [line for part in parts for line in part.start]
        counters = [name for part in parts for name in part.counters]
        before = [line for part in parts for line in part.before]
        return Turns(count, lines, counters, any(part.follows_input for part in parts), before)
    axis = "0"
    if isinstance(source, ast.Call) and (inner := syntax.method_call(source, "unbind")):
        given_axis = syntax.argument(source, 0, "dim")
        source, axis = inner, text(given_axis) if given_axis else axis
    value = facts.value(source)
    is_tensor = source is inner or (value.is_tensor and not value.presumed)
    if not is_tensor or conditions.is_selection(
        facts.definitions.assigned(source) or source, facts
    ):
        return None
    rows, before = as_operand(text(source)), []
    if not facts.uses.is_pure(source):
        before = [f"{(rows := writer.name('rows'))} = {text(source)}"]
    line = f"{text(target)} = {helper('_at', rows, axis, turn)}"
    return Turns(f"{rows}.shape[{axis}]", [line], [], value.traced is Traced.INPUT, before)


def has_count_from_contents(loop: ast.For | ast.While, facts: Facts) -> bool:
    source = getattr(loop, "iter", None)
    values = map(facts.value, source.args if facts.calls(source, "builtins.range") else ())
    return any(v.traced is Traced.INPUT and (v.contents or v.is_tensor) for v in values)


def _bound(writer: Translator, bound: ast.expr) -> str:
    """An argument of `range`, which stays a tensor if it comes from one."""
    inner = writer.facts.cast_of(bound, "builtins.int") or bound
    tensor = syntax.method_call(inner, "item") or inner
    if tensor is not inner or writer.facts.value(tensor).is_tensor:
        return f"{as_operand(writer.text(tensor))}.long().reshape(())"
    return as_operand(writer.text(bound))


def _minus(a: str, b: str) -> str:
    return a if b == "0" else f"{a} - {b}"


def counting(writer: Translator, loop: ast.For, turns: Turns) -> ExitStack | None:
    """A context in which the loop's counters are tensors. None if their uses forbid that."""
    counters = [Counter(writer, name) for name in turns.counters]
    changed = liveness.assigned(loop.body)
    is_read_each_turn = (
        not writer.facts.calls(loop.iter, "builtins.range") or len(loop.iter.args) > 1
    )
    if changed & {*turns.counters, *(liveness.reads(loop.iter) if is_read_each_turn else ())}:
        return None
    if not all(counter.can_be_a_tensor(*loop.body) for counter in counters):
        return None
    stack = ExitStack()
    for counter in counters:
        stack.enter_context(counter.in_use())
    return stack


def check_state(writer: Translator, loop: ast.stmt, state: Sequence[str]) -> None:
    """Raises if a variable that an operator would carry from turn to turn may be None, or grows."""
    function = writer.facts.function
    for binding in (one for name in state for one in function.index.bindings.get(name, ())):
        value = function.assigned_value(binding)
        joined = value.args if writer.facts.calls(value, "torch.cat", "torch.concat") else []
        parts = getattr(joined[0], "elts", []) if joined else []
        grows = any(getattr(part, "id", "") == getattr(binding, "id", None) for part in parts)
        if syntax.is_none(value) or (grows and syntax.contains(loop, binding)):
            raise NoGraphForm
    writer.effects.check_results(loop)


def as_scan(
    writer: Translator, loop: ast.For | ast.While, rest: Block, exits: Exits
) -> Lines | None:
    if not isinstance(loop, ast.For) or loop.orelse or has_count_from_contents(loop, writer.facts):
        return None
    if not all(isinstance(jump, ast.Continue) for jump in jumps_out(*loop.body)):
        return None
    turn = writer.name("turn")
    turns = turns_of(writer, loop.target, loop.iter, turn)
    if not turns or not turns.follows_input or not (counted := counting(writer, loop, turns)):
        return None
    appends = appends_in(loop)
    items = {call: writer.name(f"{name}_item") for call, name in appends.items()}
    if any(_is_a_selection(call.args[0], writer.facts) for call in appends):
        raise NoGraphForm
    changed = writer.changed_by(loop.body, but=[*appends]) | syntax.names_in(loop.target)
    if writer.effects.changed_in_place(loop.body, [*appends]) & liveness.reads(loop.iter):
        raise NoGraphForm
    needed = changed & writer.live_after[loop]
    read_first = Liveness(loop.body, needed).at_start - syntax.names_in(loop.target)
    state, last = sorted(changed & read_first), sorted(needed - read_first)
    check_state(writer, loop, state)

    def restate(statement: ast.stmt) -> Lines | None:
        call = getattr(statement, "value", None)
        return [f"{items[call]} = {writer.text(call.args[0])}"] if call in items else None

    writer.restatements.append(restate)
    end = [f"return {packed(state)}, {packed([*items.values(), *last])}"]
    with counted:
        body = turns.start + writer.inside_operator(loop.body, Exits(end, end), [*appends])
    if not Liveness(parsed(body)).at_start.isdisjoint(items.values()):
        raise NoGraphForm  # Some turns append nothing.
    step, columns = writer.name("step"), writer.name("columns")
    width = str(len(items) + len(last))
    lines = [
        *turns.before,
        *definition(step, [turn, *state], body),
        f"{packed(state)}, {columns} = {helper('_scan', step, turns.total, width, *state)}",
    ]
    for at, name in enumerate(appends.values()):
        lines.append(f"{name} = {helper('_extended', name, f'{columns}[{at}]')}")
        _as_rows(writer, name, loop, rest)
    for at, name in enumerate(last, len(appends)):
        lines.append(f"{name} = {helper('_row', f'{columns}[{at}]', '-1')}")
    return lines + writer.block(rest, exits)


def _is_a_selection(item: ast.expr, facts: Facts) -> bool:
    """Whether its length is likely to differ from one turn to the next."""
    item = facts.expanded(item)
    if isinstance(item, ast.Call) and item.args and facts.value(item.func).kind is Kind.MODULE:
        return _is_a_selection(item.args[0], facts)
    return conditions.is_selection(item, facts)


def appends_in(loop: ast.For) -> dict[ast.Call, str]:
    """Each `name.append(value)` that stands directly in the loop, for a list from outside it."""
    found = {}
    for statement in loop.body:
        match statement:
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "append"), [_], []) as call):
                uses = [node for node in ast.walk(loop) if syntax.is_name(node, name)]
                if len(uses) == 1:
                    found[call] = name
    return found


def _as_rows(writer: Translator, name: str, loop: ast.For, rest: Block) -> None:
    """After the loop, the list may be one tensor. Raises unless each use can do with that."""
    facts = writer.facts
    appended = next(node for node in ast.walk(loop) if syntax.is_name(node, name))
    bindings = facts.definitions.reaching(appended)
    if len(bindings) != 1 or not isinstance(made := bindings[0], ast.Name):
        raise NoGraphForm
    if facts.function.statement(made) not in facts.function.block(loop):
        raise NoGraphForm
    joins: dict[ast.AST, ast.Call] = {}
    picks: dict[ast.AST, str] = {}
    for read in facts.definitions.readers(made):
        use = facts.parent(read)
        if read is appended or syntax.position(read) < syntax.position(loop):
            if not syntax.method_call(facts.parent(use or read), "append"):
                raise NoGraphForm
        elif not any(syntax.contains(statement, read) for statement in rest):
            raise NoGraphForm
        elif facts.calls(use, *_JOINS) and use.args[:1] == [read]:
            joins[use] = use
        elif isinstance(use, ast.Subscript) and syntax.number(use.slice) is not None:
            if writer.effects.is_changed(use) or not isinstance(use.ctx, ast.Load):
                raise NoGraphForm
            picks[use] = helper("_row", name, ast.unparse(use.slice))
        else:
            raise NoGraphForm
    writer.respellings.append(
        lambda node: _joined(writer, joins[node], name) if node in joins else picks.get(node)
    )


def _joined(writer: Translator, join: ast.Call, rows: str) -> str:
    axis = syntax.argument(join, 1, "dim") or syntax.keyword(join, "axis")
    if len(join.args) + len(join.keywords) != 1 + bool(axis):
        raise NoGraphForm
    return helper(
        _JOINS[writer.facts.dotted(join.func)], rows, *[writer.text(axis)] if axis else []
    )


def comprehension_as_scan(writer: Translator, join: ast.AST) -> str | None:
    """For `torch.stack([... for row in x])` and its kind."""
    if not writer.facts.calls(join, *_JOINS) or not join.args:
        return None
    match join.args[0]:
        case ast.ListComp(item, [ast.comprehension(target, source, [])]) as whole:
            loop = ast.For(target, source, [ast.copy_location(ast.Expr(item), item)], [])
        case _:
            return None
    turn = writer.name("turn")
    turns = turns_of(writer, target, source, turn)
    if not turns or not turns.follows_input or not (counted := counting(writer, loop, turns)):
        return None
    if turns.before or _is_a_selection(item, writer.facts):
        raise NoGraphForm
    if writer.effects.changed_in_place(loop.body):
        raise NoGraphForm
    writer.translated.add(whole)
    names, values = zip(*(line.split(" = ", 1) for line in turns.start), strict=True)
    if not all(map(str.isidentifier, names)):
        raise NoGraphForm
    with counted:
        row = f"(lambda {', '.join(names)}: {writer.text(item)})({', '.join(values)})"
    scan = helper("_scan", f"lambda {turn}: ((), [{row}])", turns.total, "1")
    return _joined(writer, join, f"{scan}[1][0]")
