"""The capture benchmark's rows, and the rates, harm and causes that follow from them."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

from traceready import TracereadyError

UNTOUCHED, FIX, PREPARE = ROUTES = ("untouched", "fix", "prepare")
WRONG, FAILS, STATIC, OK = WORST_FIRST = ("wrong", "fails", "static", "ok")
EAGER = "eager"

_NAMES = re.compile(r"'[^']*'|\"[^\"]*\"|`[^`]*`|\([^()]*\)|\[[^\[\]]*\]")
_PARTICULARS = re.compile(r":? File \".*|(?<=Guard failed):.*")


class Grade(NamedTuple):
    verdict: str
    cause: str = ""
    line: str = ""
    """The model's own line at which the error was raised."""
    flagged: bool | None = None
    """For a wrong capture: whether `traceready.verify`, given only the example, refuses it too."""


@dataclass(frozen=True)
class Row:
    """One model by one route. Routes other than `untouched` also have a grade for `eager`."""

    model: str
    route: str
    grades: dict[str, Grade]

    def to_json(self) -> str:
        return json.dumps(asdict(self))


def read_rows(path: Path) -> list[Row]:
    try:
        entries = map(json.loads, path.read_text().splitlines())
        return [
            Row(e["model"], e["route"], {name: Grade(*g) for name, g in e["grades"].items()})
            for e in entries
        ]
    except (ValueError, KeyError, TypeError) as error:
        raise TracereadyError(f"{path} does not hold this benchmark's rows: {error!r}") from None


def kind_of(grade: Grade) -> str:
    """A cause without the names and numbers that belong to one model."""
    if grade.verdict == WRONG:
        return "runs, and gives other values"
    sentence = _PARTICULARS.sub("", grade.cause).partition(". ")[0]
    words = re.sub(r"\d+", "N", _NAMES.sub("…", sentence)).split()
    return ("at another shape: " if grade.verdict == STATIC else "") + " ".join(words[:12])


class Results:
    def __init__(self, rows: Sequence[Row]) -> None:
        self.grades: dict[str, dict[str, dict[str, Grade]]] = defaultdict(dict)
        """By route, model and target."""
        for row in rows:
            self.grades[row.route][row.model] = row.grades
        self.models = list(self.grades[UNTOUCHED])
        if not self.models:
            raise TracereadyError("no model was measured")
        self.routes = [route for route in ROUTES if route in self.grades]
        self.targets = list(self.grades[UNTOUCHED][self.models[0]])

    def rate(self, route: str, targets: Sequence[str]) -> float:
        """The percentage of models that are `ok` on each of these targets."""
        graded = self.grades[route].values()
        passing = sum(all(grades[t].verdict == OK for t in targets) for grades in graded)
        return 100 * passing / len(self.models)

    def harmed(self, route: str) -> dict[str, str]:
        """The models whose eager result changed or whose verdict got worse, each with the cause."""
        found = {}
        for model, grades in self.grades[route].items():
            before = {EAGER: Grade(OK), **self.grades[UNTOUCHED][model]}
            for target, grade in grades.items():
                if WORST_FIRST.index(grade.verdict) < WORST_FIRST.index(before[target].verdict):
                    change = f"{target} went from {before[target].verdict} to {grade.verdict}"
                    found.setdefault(model, f"{change}: {grade.cause}")
        return found

    def causes(self, route: str) -> list[tuple[int, str, str]]:
        """The number of models, the target and the kind of each cause; the commonest first."""
        counts: dict[tuple[str, str], int] = defaultdict(int)
        for grades in self.grades[route].values():
            for target in self.targets:
                if grades[target].verdict != OK:
                    counts[target, kind_of(grades[target])] += 1
        return sorted(((n, *key) for key, n in counts.items()), key=lambda c: (-c[0], c[1:]))

    def markdown(self, most_causes: int) -> str:
        headings = ["", *self.targets, "all", "wrong", "of those, flagged", "harmed"]
        parts = [f"Percent ok of {len(self.models)} models"]
        parts.append(_table(headings, map(self._summary, self.routes)))
        for route in self.routes[1:] or self.routes:
            parts += [f"Harmed by {route}: {m}: {why}" for m, why in self.harmed(route).items()]
            if causes := self.causes(route)[:most_causes]:
                parts.append(f"Remaining causes: {route}")
                parts.append(_table(["models", "target", "cause"], causes))
        return "\n\n".join(parts)

    def _summary(self, route: str) -> list[object]:
        groups = [*([target] for target in self.targets), self.targets]
        graded = self.grades[route].values()
        flags = ([g.flagged for g in grades.values() if g.verdict == WRONG] for grades in graded)
        wrong = [all(of_model) for of_model in flags if of_model]
        rates = [f"{self.rate(route, group):.1f}" for group in groups]
        harmed = "" if route == UNTOUCHED else len(self.harmed(route))
        return [route, *rates, len(wrong), sum(wrong), harmed]


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = (headings, ["---"] * len(headings), *rows)
    cells = ([str(cell).replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)
