"""Finds the statements that a graph form has to cover, and puts it beside them."""

import ast
from collections.abc import Callable, Sequence
from functools import partial

from traceready.analysis import liveness, vocabulary
from traceready.analysis.liveness import Liveness, jumps_out
from traceready.analysis.scopes import Function, bound_by
from traceready.editing.edits import Code, Copied, Define, Edit, Fix, Insert, Nest, chain
from traceready.helpers import GRAPH_FORMS, IN_EXPORT, IN_GRAPH
from traceready.rules import Cause, Facts, Kind, syntax
from traceready.rules.shared.branches import has_own_lines
from traceready.rules.shared.graph_forms import exits, scans
from traceready.rules.shared.graph_forms.translation import Exits, LoopForm, Translator
from traceready.rules.shared.graph_forms.writing import (
    Lines,
    NoGraphForm,
    assigned,
    indented,
    parsed,
    several,
)

_LOOP_FORMS = (exits.as_while_loop, scans.as_scan, exits.with_jumps_in_cond)
_SEE_THE_FRAME = vocabulary.words("super locals vars eval exec __class__")
_STAY_IN_PLACE = (
    *(ast.Yield, ast.YieldFrom, ast.Await, ast.NamedExpr, ast.Global, ast.Nonlocal, ast.Delete),
    *(ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Match, ast.AsyncFor, ast.AsyncWith),
)
PURE_LAYERS = (
    "the arms or turns give tensors of one rank and dtype, and in eval mode, what they call "
    "changes no state or argument, draws no random numbers and has no graph break"
)


def graph_form(
    node: ast.AST,
    facts: Facts,
    cures: Cause,
    *,
    gate: str = IN_GRAPH,
    assuming: str = PURE_LAYERS,
    until: ast.AST | None = None,
    loop_form: LoopForm | None = None,
    adapt: Callable[[Translator], None] | None = None,
) -> Fix | None:
    """A fix that gives captures a copy of the code around `node`, with that node translated.

    The copy runs where the helper `gate` is true, and reaches at least `until` that node.
    `loop_form` is tried first on each loop, and `adapt` may add respellings.
    """
    if (
        facts.gate
        or facts.targets_at(node).isdisjoint(facts.targets_passing(gate))
        or facts.is_in_try(node)
    ):
        return None
    writer = Translator(facts, node, [*filter(None, [loop_form]), *_LOOP_FORMS])
    writer.respellings.append(partial(scans.comprehension_as_scan, writer))
    try:
        if adapt:
            adapt(writer)
        region = _region(node, until or node, facts)
        edits = _edits(region, writer, gate)
    except NoGraphForm:
        return None
    claims = [f"{facts.function.key}: graph form", _name(facts)]
    change = Fix(edits, assuming, claims, cures, copies=True, targets=facts.targets_passing(gate))
    return change if node in writer.translated else None


def storing_form(branch: ast.AST, facts: Facts) -> Fix | None:
    """A graph form for a branch whose arms store tensors on modules."""
    if not facts.analysis.in_memory or not isinstance(branch, ast.If):
        return None

    def adapt(writer: Translator) -> None:
        writer.effects.may_store = True

    assuming = "what this block calls draws no random numbers in eval mode"
    return graph_form(
        branch, facts, Cause.TENSOR_BRANCH, gate=IN_EXPORT, assuming=assuming, adapt=adapt
    )


def respelled_form(
    node: ast.expr,
    spell: Callable[[Translator], str],
    facts: Facts,
    cures: Cause,
    gate: str,
    assuming: str,
) -> Fix | None:
    """A graph form of one statement, in which an expression has another spelling."""

    def adapt(writer: Translator) -> None:
        text = spell(writer)
        writer.respellings.append(lambda part: text if part is node else None)
        writer.translated.add(node)

    return graph_form(node, facts, cures, gate=gate, assuming=assuming, adapt=adapt)


def _region(node: ast.AST, until: ast.AST, facts: Facts) -> list[ast.stmt]:
    """The fewest statements of one block that nothing jumps out of, or that end by returning."""
    function = facts.function
    first: ast.AST | None = function.statement(node)
    while isinstance(first, ast.stmt) and first is not function.node:
        block = function.block(first)
        lists = scans.appends_in(first).values() if isinstance(first, ast.For) else ()
        ends = [first, until, *(r for name in lists for r in function.index.reads[name])]
        last = max(map(syntax.position, ends))
        region = [s for s in block[block.index(first) :] if syntax.position(s) <= last]
        if any(jumps_out(*region)):
            region = block[block.index(first) :]
        jumps = set(map(type, jumps_out(*region)))
        ends_function = block is function.node.body or syntax.exits(block)
        is_closed = not jumps or (jumps == {ast.Return} and ends_function)
        reaches = syntax.position(until) <= syntax.end_position(region[-1])
        if is_closed and reaches and not facts.is_elif(first):
            return region
        first = function.parent(first)
    raise NoGraphForm


def _name(facts: Facts) -> str:
    return facts.fresh_global(f"_{facts.function.name.strip('_')}_graph")


def _edits(region: list[ast.stmt], writer: Translator, gate: str) -> list[Edit]:
    facts, function = writer.facts, writer.facts.function
    _check_movable(region, facts)
    returns = any(jumps_out(*region))
    after = frozenset() if returns else writer.live_after[region[-1]]
    written = {
        n.id for n in syntax.walk(*region) if isinstance(n, ast.Name) and _is_changed(n, writer)
    }
    results = sorted((liveness.assigned(region) | written & _locals(function)) & after)
    body = writer.block(region, Exits(["return None" if returns else f"return {several(results)}"]))
    given = _inputs(body, region[0], facts)
    name = _name(facts)
    docstring = f'"""{GRAPH_FORMS[gate]} a block in `{function.key}`. Keep the two alike."""'
    text = _tidied([f"def {name}({', '.join(given)}):", *indented([docstring, *body])])
    call = f"{name}({', '.join(given)})"
    is_on = chain(
        "and",
        [Code(f"{gate}(module)", module=m) for m in _modules(region, given, facts)]
        or [Code(f"{gate}()")],
    )
    define = Define(function.node, Copied(text))
    if returns:
        template = "if not torch.jit.is_scripting() and is_on:\n    return call"
        return [define, Insert(region[0], [Code(template, is_on=is_on, call=Copied(call))])]
    test = Code("torch.jit.is_scripting() or not is_on", is_on=is_on)
    return [define, Nest(region, test, Copied(assigned(results, call)))]


def _is_changed(name: ast.Name, writer: Translator) -> bool:
    """Whether a tensor is changed in place here. An operator gives a new one for it."""
    return name.id != writer.facts.function.self_name and writer.effects.is_changed(name)


def _check_movable(region: list[ast.stmt], facts: Facts) -> None:
    """Raises if the code would mean something else in a function of its own."""
    for node in syntax.walk(*region):
        name = syntax.last_name(node)
        is_private = name.startswith("__") and not name.endswith("__")
        is_bound = isinstance(node, ast.Name) and name in _SEE_THE_FRAME
        if is_private or is_bound or isinstance(node, _STAY_IN_PLACE):
            raise NoGraphForm
    function, changed = facts.function, liveness.assigned(region)
    lambdas = (
        one for one in function.index.of(ast.Lambda) if function.statement(one) not in region
    )
    shared = {*function.nonlocals, *function.module.rebound, *liveness.reads(*lambdas)}
    if changed & shared or any(map(facts.uses.closure_reads, changed)):
        raise NoGraphForm
    if not has_own_lines(region[0], facts) or not has_own_lines(region[-1], facts):
        raise NoGraphForm


def _locals(function: Function) -> set[str]:
    outer = _locals(function.outer) if isinstance(function.outer, Function) else set()
    own = {one.arg for one in ast.walk(function.node.args) if isinstance(one, ast.arg)}
    return outer | own | liveness.assigned(function.node.body)


def _inputs(body: Lines, first: ast.stmt, facts: Facts) -> list[str]:
    """The variables that the graph form needs. Raises if one may have no value yet."""
    function = facts.function
    needed = Liveness(parsed(body)).at_start & _locals(function)
    unset = set(liveness.assigned(function.node.body)) - {
        one.arg for one in ast.walk(function.node.args) if isinstance(one, ast.arg)
    }
    for outer in (first, *function.ancestors(first)):
        if isinstance(outer, ast.stmt) and outer is not function.node:
            block = function.block(outer)
            unset -= liveness.surely_assigned(block[: block.index(outer)])
            unset -= set() if outer is first else set(bound_by(outer))
    if needed & unset:
        raise NoGraphForm
    return sorted(needed, key=lambda name: (name != function.self_name, name))


def _modules(region: Sequence[ast.stmt], given: list[str], facts: Facts) -> list[str]:
    """The variables that may hold the layers which the code calls."""
    if name := facts.function.self_name:
        return [name]
    uses = (n for n in syntax.walk(*region) if isinstance(n, ast.Name) and n.id in given)
    return sorted(
        {
            use.id
            for use in uses
            if facts.value(use).kind in (Kind.MODULE, Kind.UNKNOWN) and not facts.value(use).traced
        }
    )


def _tidied(lines: Lines) -> str:
    """With one blank line around each nested function, and none at the start of a block."""
    kept: Lines = []
    for line in lines:
        if line.strip() or (kept[-1] and not kept[-1].endswith(":")):
            kept.append(line.rstrip())
    return "\n".join(kept).rstrip() + "\n"
