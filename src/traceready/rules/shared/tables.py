"""A table on the module that is built again whenever a longer input arrives."""

import ast
from typing import NamedTuple

from traceready.analysis import liveness
from traceready.editing.edits import Fix
from traceready.rules import Cause, Facts, syntax
from traceready.rules.shared.graph_forms import graph_form
from traceready.rules.shared.graph_forms.translation import Translator
from traceready.rules.shared.graph_forms.writing import Lines, helper, respelled

_IS_A_PREFIX = "a table that is built for a length holds the first rows of any longer one"
_NOTHING: tuple[str, ast.expr] = "", ast.Constant(None)


class _Filling(NamedTuple):
    """The code that builds the tables: the arm of the branch, or the method that it calls."""

    facts: Facts
    steps: list[ast.stmt]
    given: dict[str, ast.expr]
    """For a method, what each parameter is given."""


def built_afresh(branch: ast.If | ast.IfExp | ast.While, facts: Facts) -> Fix | None:
    """Have a graph build the table on each call, in variables, and leave the module as it is."""
    if not isinstance(branch, ast.If) or branch.orelse or not facts.cls:
        return None
    match branch.test:
        case ast.Compare(length, [ast.Gt()], [limit]) | ast.Compare(limit, [ast.Lt()], [length]):
            filling = _filling(branch, facts)
        case _:
            return None
    stores = filling and [_store(step, filling.facts) for step in filling.steps]
    if not filling or not stores or None in stores or not facts.value(length).is_size:
        return None
    stored = {store[0].removeprefix(".") for store in stores if store and store[0][0] == "."}
    if not any(facts.function.own_attribute(part) in stored for part in ast.walk(limit)):
        return None
    reads = [
        (user, read)
        for name in stored
        for user, read in facts.attribute_reads(name)
        if facts.analysis.runs_in_forward(user.function)
        and not any(syntax.contains(part, read) for part in (branch, *filling.steps))
    ]
    is_later = (u.function is facts.function and r.lineno > branch.lineno for u, r in reads)
    if not reads or not all(is_later) or not _only_counts_rows(length, filling):
        return None
    is_cut = all(_is_cut_to(length, read, facts) for _, read in reads)

    def adapt(writer: Translator) -> None:
        rows = writer.text(length)
        rows = rows if is_cut else helper("_size_max", rows, writer.text(limit))
        names: dict[str, str] = {}
        lines = _as_variables(filling, length, rows, names, writer)
        later = {read: names[f".{read.attr}"] for _, read in reads}
        writer.respellings.append(lambda node: later.get(node))  # type: ignore[call-overload]
        writer.restatements.append(lambda statement: lines if statement is branch else None)
        writer.translated.add(branch)

    last = max((read for _, read in reads), key=syntax.position)
    cures = Cause.SIZE_BRANCH | Cause.SIZE_AS_CONSTANT
    return graph_form(branch, facts, cures, assuming=_IS_A_PREFIX, until=last, adapt=adapt)


def _filling(branch: ast.If, facts: Facts) -> _Filling | None:
    only = syntax.only_statement(branch.body)
    call = only.value if isinstance(only, ast.Expr) else None
    if not isinstance(call, ast.Call) or not (method := facts.callee(call)):
        return _Filling(facts, branch.body, {})
    given = {
        parameter.arg: syntax.argument(call, at, parameter.arg) or method.defaults.get(parameter)
        for at, parameter in enumerate(method.parameters)
    }
    known = {name: value for name, value in given.items() if value}
    is_own = facts.function.own_attribute(call.func) and method.module is facts.function.module
    is_plain = not method.decorators and method.self_name == facts.function.self_name
    heirs = facts.classes.subclasses(facts.cls) if facts.cls else ()
    if not is_own or not is_plain or known != given or any(method.name in c.methods for c in heirs):
        return None
    steps = [step for step in method.node.body if not syntax.is_docstring(step)]
    return _Filling(facts.of(method), steps, known)


def _store(step: ast.stmt, facts: Facts) -> tuple[str, ast.expr] | None:
    """What a step assigns, and the value. An attribute has a dot before its name."""
    target, value = syntax.only_target(step), getattr(step, "value", None)
    if isinstance(value, ast.Call) and syntax.method_call(value, "register_buffer"):
        name, tensor = (
            syntax.string(syntax.argument(value, 0, "name")),
            syntax.argument(value, 1, "tensor"),
        )
        return (
            (f".{name}", tensor)
            if name and tensor and facts.function.own_attribute(value.func)
            else None
        )
    if value and (name := facts.function.own_attribute(target)):
        return f".{name}", value
    return (target.id, value) if value and isinstance(target, ast.Name) else None


def _only_counts_rows(length: ast.expr, filling: _Filling) -> bool:
    """Whether the length is stored and given to `arange`, and enters no value in another way."""
    lengths = {name for name, value in filling.given.items() if syntax.same(value, length)}
    lengths = lengths if filling.given else {ast.unparse(length)}
    counts = 0
    for step in filling.steps:
        name, value = _store(step, filling.facts) or _NOTHING
        if ast.unparse(value) in lengths:
            lengths.add(f"{filling.facts.function.self_name}{name}" if name[0] == "." else name)
            continue
        for use in (part for part in ast.walk(value) if ast.unparse(part) in lengths):
            call = filling.facts.parent(use)
            if not filling.facts.calls(call, "torch.arange") or use not in call.args[:2][-1:]:
                return False
            counts += 1
    return counts > 0


def _is_cut_to(length: ast.expr, read: ast.AST, facts: Facts) -> bool:
    use = facts.parent(read)
    use = facts.parent(use) if isinstance(use, ast.Call) else use  # A helper for FX.
    parts = syntax.indices(use) if isinstance(use, ast.Subscript) else []
    return any(isinstance(p, ast.Slice) and p.upper and syntax.same(p.upper, length) for p in parts)


def _as_variables(
    filling: _Filling, length: ast.expr, rows: str, names: dict[str, str], writer: Translator
) -> Lines:
    """The steps, with a new variable for each name that they assign. `names` collects those."""
    own, is_method = filling.facts.function.own_attribute, filling.facts is not writer.facts
    lines = []
    for name, value in filling.given.items():
        names[name] = writer.name(name)
        lines.append(
            f"{names[name]} = {rows if syntax.same(value, length) else writer.text(value)}"
        )

    def respell(node: ast.AST) -> str | None:
        if not is_method and syntax.same(node, length):
            return rows
        return names.get(f".{own(node)}" if own(node) else getattr(node, "id", ""))

    for step in filling.steps:
        name, value = _store(step, filling.facts) or _NOTHING
        text = respelled(value, respell)
        is_kept = not is_method and name in liveness.assigned([step])
        names[name] = name if is_kept else writer.name(name.lstrip("._") or "table")
        lines.append(f"{names[name]} = {text}")
    return lines
