"""Loops that the contents of a tensor end, or cut a turn of short."""

import ast
from contextlib import ExitStack

from traceready.analysis import liveness
from traceready.analysis.liveness import Liveness, is_endless, jumps_out
from traceready.rules import NUMBERS, Kind, syntax
from traceready.rules.shared.graph_forms.counters import Counter
from traceready.rules.shared.graph_forms.scans import (
    check_state,
    counting,
    has_count_from_contents,
    turns_of,
)
from traceready.rules.shared.graph_forms.translation import (
    NOT_OVER,
    OVER,
    Block,
    Exits,
    Translator,
    rebound_inputs,
)
from traceready.rules.shared.graph_forms.writing import (
    Lines,
    NoGraphForm,
    assigned,
    definition,
    helper,
    indented,
    packed,
    several,
)

_NUMBERS = (*NUMBERS, Kind.BOOL)


def _state(writer: Translator, loop: ast.For | ast.While, also: frozenset[str]) -> list[str]:
    """The variables that a turn hands on. `also` are read after the loop, besides the live ones."""
    at_head = Liveness([loop]).at_start | writer.live_after[loop] | also
    if isinstance(loop, ast.For) and syntax.names_in(loop.target) & (
        writer.live_after[loop] | also
    ):
        raise NoGraphForm
    return sorted(writer.changed_by(loop.body) & at_head)


def _first_values(writer: Translator, loop: ast.stmt, state: list[str]) -> Lines:
    """Stand-ins for the variables that only the loop assigns."""
    bindings = writer.facts.function.index.bindings
    new = (n for n in state if syntax.position(bindings[n][0]) >= syntax.position(loop))
    return [f"{name} = 0" for name in new]


def as_while_loop(
    writer: Translator, loop: ast.For | ast.While, rest: Block, exits: Exits
) -> Lines | None:
    """For a `while` on contents, and for a `break` on contents in a `while` or over a `range`."""
    decided = [j for j in writer.jumps_from_cond(*loop.body) if not isinstance(j, ast.Continue)]
    is_open = isinstance(loop, ast.While) and writer.is_open(loop.test)
    if not decided and not is_open and not has_count_from_contents(loop, writer.facts):
        return None
    endings = [jump for jump in jumps_out(*loop.body) if not isinstance(jump, ast.Continue)]
    returns = [jump for jump in endings if isinstance(jump, ast.Return)]
    if loop.orelse or (returns and endings[1:]):
        return None
    turn, is_over = writer.name("turn"), writer.name("is_over")
    if isinstance(loop, ast.For):
        turns = turns_of(writer, loop.target, loop.iter, turn)
        if syntax.names_in(loop.target) & liveness.reads(*returns):
            return None
        if not turns or not (counted := counting(writer, loop, turns)):
            return None
        state = _state(writer, loop, liveness.reads(*returns))
        own, first, start = {turn: f"{turn} + 1"}, ["0"], turns.start
        count = writer.name("count")
        before, terms = [*turns.before, f"{count} = {turns.total}"], [f"{turn} < {count}"]
    else:
        state, counted = _state(writer, loop, liveness.reads(*returns)), ExitStack()
        own, first, start, before, terms = {}, [], [], [], []
    check_state(writer, loop, state)
    with counted:
        for counter in _counters(writer, loop, state):
            counted.enter_context(counter.in_use())
        if isinstance(loop, ast.While) and not is_endless(loop):
            terms.append(writer.test(loop.test))
        terms += [f"{is_over} == 0"] * bool(endings)
        test = " & ".join(helper("_truth", term) for term in terms) if terms[1:] else terms[0]
        on, off = (
            [f"return {packed([*[flag] * bool(endings), *own.values(), *state])}"]
            for flag in (NOT_OVER, OVER)
        )
        body = start + writer.inside_operator(loop.body, Exits(on, on, off, off))
    carried = [*[is_over] * bool(endings), *own, *state]
    goes_on, step = writer.name("goes_on"), writer.name("step")
    given = [*[NOT_OVER] * bool(endings), *first, *state]
    lines = [
        *_first_values(writer, loop, state),
        *before,
        *definition(goes_on, carried, [f"return {test}"]),
        *definition(step, carried, body),
        f"{packed(carried)} = {helper('_while', goes_on, step, *given)}",
    ]
    if not returns:
        return lines + writer.block(rest, exits)
    if is_endless(loop):
        return lines + writer.block(returns, exits)
    return lines + _either(writer, is_over, returns, rest, exits)


def _counters(writer: Translator, loop: ast.stmt, state: list[str]) -> list[Counter]:
    """The variables that hold Python numbers in each turn. Raises if one cannot be a tensor."""
    facts, found = writer.facts, []
    for name in state:
        inside = [b for b in facts.function.index.bindings[name] if syntax.contains(loop, b)]
        values = (getattr(facts.function.statement(b), "value", None) for b in inside)
        is_number = (v and (facts.value(v).kind in _NUMBERS or syntax.number(v)) for v in values)
        if inside and all(is_number) and not any(facts.bound(b).is_tensor for b in inside):
            counter = Counter(writer, name)
            is_counted = all(isinstance(facts.parent(b), ast.AugAssign) for b in inside)
            if not is_counted or name in writer.live_after[loop]:
                raise NoGraphForm
            if not counter.can_be_a_tensor(loop):
                raise NoGraphForm
            found.append(counter)
    return found


def _either(writer: Translator, test: str, then: Block, otherwise: Block, exits: Exits) -> Lines:
    if not exits.end:
        raise NoGraphForm
    names = writer.name("then"), writer.name("otherwise")
    bodies = [writer.inside_operator(block, exits) for block in (then, otherwise)]
    given = sorted(rebound_inputs(bodies[0]) | rebound_inputs(bodies[1]))
    return [
        *definition(names[0], given, bodies[0]),
        *definition(names[1], given, bodies[1]),
        f"return {helper('_cond', test, *names, *given)}",
    ]


def with_jumps_in_cond(
    writer: Translator, loop: ast.For | ast.While, rest: Block, exits: Exits
) -> Lines | None:
    """For a loop that a capture unrolls, as one over layers."""
    if not isinstance(loop, ast.For) or not writer.jumps_from_cond(*loop.body):
        return None
    kinds = set(map(type, jumps_out(*loop.body)))
    writer.effects.check_results(loop)
    if ast.Return in kinds or loop.orelse:
        return _recursion(writer, loop, rest, exits)
    state, step = _state(writer, loop, frozenset()), writer.name("step")
    is_over = [writer.name("is_over")] if ast.Break in kinds else []
    writer.check_tensors(loop.body, state)
    on, off = ([f"return {several([*[flag] * len(is_over), *state])}"] for flag in (NOT_OVER, OVER))
    body = writer.inside_operator(loop.body, Exits(on, on, off))
    given = [*state, *sorted(rebound_inputs(body) - {*state})]
    call = f"{step}({', '.join(given)})"
    if is_over:
        skip = f"lambda {', '.join(given)}: {packed([OVER, *state])}"
        call = helper("_cond", *is_over, skip, step, *given)
    return [
        *_first_values(writer, loop, state),
        *(f"{name} = False" for name in is_over),
        writer.header(loop),
        *indented([*definition(step, given, body), assigned([*is_over, *state], call)]),
        *writer.block(rest, exits),
    ]


def _recursion(writer: Translator, loop: ast.For, rest: Block, exits: Exits) -> Lines:
    """Each turn calls the next, so an arm that returns leaves out all the later ones."""
    if not exits.end:
        raise NoGraphForm
    state = _state(writer, loop, liveness.reads(*loop.orelse))
    turn, items = writer.name("turns"), writer.name("items")
    lines, leave = writer.continuation(rest, exits)
    finished = writer.inside_operator(loop.orelse, exits._replace(end=[leave]))
    onward = [f"return {turn}({', '.join([f'{items}[1:]', *state])})"]
    body = [
        f"if not {items}:",
        *indented(finished),
        f"{writer.text(loop.target)} = {items}[0]",
        *writer.inside_operator(loop.body, Exits(onward, onward, [leave], exits.on_return)),
    ]
    if not rebound_inputs(body) <= {*state}:
        raise NoGraphForm
    return [
        *_first_values(writer, loop, state),
        *lines,
        *definition(turn, [items, *state], body),
        f"return {turn}({', '.join([f'[*{writer.text(loop.iter)}]', *state])})",
    ]
