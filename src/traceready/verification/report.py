"""What `verify` found: as objects, as a table and as JSON."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from traceready.runtime import Location
from traceready.runtime.conditions import Condition
from traceready.runtime.tables import plain, table
from traceready.verification.arms import Arm

EAGER, PLACEMENT = "eager", "placement"
_MOST_SHOWN = 6


class Verdict(StrEnum):
    """How a model or a graph fared in one check."""

    OK = "ok"
    STATIC = "static"
    """Right at the example's shape, and raises at another."""
    WRONG = "wrong"
    """Runs, and silently gives another result."""
    FAILS = "fails"
    INCONCLUSIVE = "inconclusive"
    """Nothing differed, but the comparison could not have shown it."""
    SKIPPED = "skipped"

    @property
    def rank(self) -> int:
        """Its place from worst to best. A skipped check has none, and raises ValueError."""
        return ("wrong", "fails", "inconclusive", "static", "ok").index(self)


_COLOURS = {Verdict.OK: "green", Verdict.WRONG: "bold red", Verdict.FAILS: "red"}


@dataclass(frozen=True)
class Clue:
    """A place that explains a verdict."""

    text: str
    location: Location | None = None
    module: str | None = None
    node: str | None = None

    @classmethod
    def at(cls, location: Location | None, text: str) -> tuple["Clue", ...]:
        """One clue, or none if the place is not known."""
        return (cls(text, location, location.module),) if location else ()


@dataclass(frozen=True)
class Result:
    """The verdict of one check: a target, `eager` or `placement`."""

    name: str
    verdict: Verdict
    detail: str = ""
    compared: int = 0
    """How many runs were compared with the original."""
    absolute_error: float | None = None
    relative_error: float | None = None
    """The largest error, as a share of the magnitude of the tensor that has it."""
    fixed_axes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """Axes at which the graph raised when they alone were changed."""
    clues: tuple[Clue, ...] = ()
    rules: tuple[str, ...] = ()
    """The rules that `traceready check` reports at those lines."""
    notes: tuple[str, ...] = ()
    moved: "Result | None" = None
    """How the graph fares when captured on the CPU and then moved. It does not affect `ok`."""
    conditions: tuple[Condition, ...] = ()
    """What the graph needs of its inputs."""

    @property
    def validity(self) -> str:
        """The conditions that limit the graph, in one line. Empty if there are none."""
        limits = [str(condition) for condition in self.conditions if condition.is_limit]
        return "; ".join(_first_of(limits))

    @property
    def location(self) -> Location | None:
        """The line most likely to be the cause."""
        return next((clue.location for clue in self.clues if clue.location), None)


class VerificationError(AssertionError):
    """Raised by `Report.raise_on_failure`. Its message has the causes, and then the table."""

    def __init__(self, report: "Report") -> None:
        super().__init__(f"verification failed: {report._causes_first()}")
        self.report = report

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.report,)


@dataclass(frozen=True)
class Report:
    """The results of `verify`. `report["trace"]` is one of them."""

    results: tuple[Result, ...]
    device: str
    torch_version: str
    inputs: tuple[str, ...] = ()
    axes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """The axes that were varied, by input."""
    notes: tuple[str, ...] = ()
    fixed_shapes: bool = False
    required: tuple[str, ...] = ()
    """The targets that were asked for by name, which do not pass by being skipped."""
    unreached: tuple[Arm, ...] = ()
    """The arms of the model's branches that no input took, so that the verdicts omit them."""

    def __getitem__(self, name: str) -> Result:
        return {result.name: result for result in self.results}[name]

    def __iter__(self) -> Iterator[Result]:
        return iter(self.results)

    def __bool__(self) -> bool:
        return self.ok

    @property
    def verdicts(self) -> dict[str, Verdict]:
        return {result.name: result.verdict for result in self.results}

    @property
    def failures(self) -> tuple[Result, ...]:
        return tuple(result for result in self.results if self._blocks(result))

    @property
    def ok(self) -> bool:
        """Whether something was compared, and no check stands against it."""
        return not self.failures and any(r.compared for r in self.results if r.name != PLACEMENT)

    def _blocks(self, result: Result) -> bool:
        if result.verdict is Verdict.SKIPPED:
            return result.name in self.required
        if result.verdict is Verdict.STATIC:
            return not self.fixed_shapes
        return result.verdict is not Verdict.OK

    def raise_on_failure(self) -> None:
        """Raise VerificationError, an AssertionError, unless the report is `ok`."""
        if not self.ok:
            raise VerificationError(self)

    def to_dict(self) -> dict[str, Any]:
        return {"ok": self.ok, **asdict(self)}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2)

    def __rich__(self) -> RenderableType:
        explanations = (part for result in self.results for part in _explanation(result))
        return Group(self._table(), *explanations, "", *map(Text, self._footer()))

    def _causes_first(self) -> str:
        """The same text for an error message, in which no line of a cause is broken."""
        ordered = sorted(self.results, key=lambda result: not self._blocks(result))
        texts = (
            f"{result.name}: " + "\n  ".join([result.detail or result.verdict, *_lines(result)])
            for result in ordered
            if result.detail or _lines(result) or self._blocks(result)
        )
        return "\n\n".join([*texts, plain(Group(self._table(), "", *map(Text, self._footer())))])

    def _table(self) -> RenderableType:
        rows = table("check", "verdict", "runs", "max error", "relative")
        for result in self.results:
            figures = (result.absolute_error, result.relative_error)
            rows.add_row(
                result.name,
                Text(result.verdict, _COLOURS.get(result.verdict, "yellow")),
                str(result.compared or "-"),
                *("-" if figure is None else f"{figure:.1e}" for figure in figures),
            )
        return rows

    def _footer(self) -> Iterator[str]:
        axes = [f"{name} {list(axes)}" for name, axes in self.axes.items()]
        varied = "; ".join(_first_of(axes)) or "none"
        yield (
            f"{len(self.inputs)} input{'s' * (len(self.inputs) != 1)} on {self.device}, "
            f"torch {self.torch_version}. "
            f"Axes varied: {varied}."
        )
        yield from self.notes
        if self.unreached:
            yield "No input reached these branches:"
            yield from (f"  {line}" for line in _first_of([*map(str, self.unreached)]))
        skipped = ", ".join(r.name for r in self.results if r.verdict is Verdict.SKIPPED)
        if self.ok:
            yield "Passed." + (f" Not run: {skipped}." if skipped else "")
        else:
            names = ", ".join(result.name for result in self.failures)
            yield f"Not passed: {names or 'nothing was compared'}."

    def __str__(self) -> str:
        return plain(self)

    __repr__ = __str__


def _first_of(lines: list[str]) -> list[str]:
    if len(lines) <= _MOST_SHOWN + 1:
        return lines
    return [*lines[:_MOST_SHOWN], f"and {len(lines) - _MOST_SHOWN} more, which the JSON lists"]


def _lines(result: Result) -> list[str]:
    lines = []
    for clue in result.clues:
        lines.append(f"{clue.location}: {clue.text}" if clue.location else clue.text)
        if clue.location and clue.location.code:
            lines.append(f"    {clue.location.code}")
    lines += [f"see `traceready rule {rule}`" for rule in result.rules]
    if result.validity:
        lines.append(f"valid only while {result.validity}")
    lines += result.notes
    if result.moved and result.moved.verdict in (Verdict.FAILS, Verdict.WRONG):
        lines.append(
            f"captured on the CPU, then moved: {result.moved.verdict}: {result.moved.detail}"
        )
    return lines


def _explanation(result: Result) -> list[RenderableType]:
    if not (lines := _lines(result)) and not result.detail:
        return []
    heading = Text.assemble((f"{result.name}: ", "bold"), result.detail or result.verdict)
    return ["", heading, *(Padding(Text(line), (0, 0, 0, 2), expand=False) for line in lines)]
