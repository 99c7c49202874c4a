"""Say what each fix takes on trust from the run."""

import ast
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from traceready.analysis.evidence import Evidence
from traceready.analysis.values import Kind, Value
from traceready.engine import Applied, Outcome
from traceready.preparation.files import SourceFile
from traceready.source import SourceError, normalised

_WORDS = {
    Kind.BOOL: "a bool",
    Kind.INT: "an int",
    Kind.FLOAT: "a float",
    Kind.NUMBER: "a number",
    Kind.STR: "a string",
    Kind.TENSOR: "a tensor",
    Kind.NUMPY: "a numpy value",
    Kind.NUMPY_INT: "a numpy int",
    Kind.SHAPE: "a shape",
    Kind.TUPLE: "a tuple",
    Kind.LIST: "a list",
    Kind.SEQUENCE: "a sequence",
}


def with_assumptions(
    outcome: Outcome, file: SourceFile, fix: Callable[[Evidence], Outcome]
) -> list[Applied]:
    """The applied fixes, with an `assumption` also on each that is safe only by the run's values.

    `fix` fixes the file again as it did for `outcome`, but with other evidence.
    """
    if all(one.finding.assumption for one in outcome.applied):
        return outcome.applied
    by_source: dict[tuple[object, ...], str | None] = {}
    with suppress(SourceError):  # Then the source alone proves none of them.
        plain = fix(Evidence(arguments={key: {} for key in file.evidence.arguments}))
        by_source = {key: one.finding.assumption for key, one in _keyed(plain)}

    def explained(key: tuple[object, ...], one: Applied) -> Applied:
        assumption = by_source[key] if key in by_source else _as_seen(one, file)
        finding = replace(one.finding, assumption=one.finding.assumption or assumption)
        return one._replace(finding=finding)

    return [explained(*pair) for pair in _keyed(outcome)]


def _keyed(outcome: Outcome) -> Iterator[tuple[tuple[object, ...], Applied]]:
    """Each fix, after what tells it from another: its rule, its line, and what that has become."""
    texts: dict[int, list[str]] = {}
    for origin, text in zip(
        outcome.origins, normalised(outcome.rewrite.code).split("\n"), strict=False
    ):
        texts.setdefault(origin, []).append(text)
    for one in outcome.applied:
        finding = one.finding
        lines = (
            text for n in range(finding.line, finding.end_line + 1) for text in texts.get(n, ())
        )
        yield (finding.rule, finding.line, finding.message, *lines), one


def _as_seen(fix: Applied, file: SourceFile) -> str:
    known = {name: value for name, value in _values(fix, file) if value.kind in _WORDS}
    said = [f"`{name}` is always {_in_words(value)}" for name, value in known.items()]
    return f"{' and '.join(said) or 'the values here always have the same types'}, as in the run"


def _in_words(value: Value) -> str:
    length = f" of {len(value.items)}" if value.items else ""
    return _WORDS[value.kind] + length + " >= 0" * value.natural + " or None" * value.optional


def _values(fix: Applied, file: SourceFile) -> Iterator[tuple[str, Value]]:
    """The variables and attributes on the lines of a fix, with what the run showed of them."""
    evidence, finding = file.evidence, fix.finding
    for function in (one for one in file.module.functions if one.key == fix.function):
        variables = evidence.variables.get(function.key, {})
        attributes = evidence.attributes.get(function.cls.key, {}) if function.cls else {}
        for node in ast.walk(function.node):
            if not finding.line <= getattr(node, "lineno", 0) <= finding.end_line:
                continue
            if isinstance(node, ast.arg) and node.arg in variables:
                yield node.arg, evidence.arguments[function.key].get(node.arg, variables[node.arg])
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
                yield node.id, variables.get(node.id, Value())
            elif (name := function.own_attribute(node)) and name in attributes:
                yield f"self.{name}", attributes[name]
