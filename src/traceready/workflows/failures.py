"""Complete the report on a failed capture: every line in the way, and what to do about each."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from torch import nn

from traceready.log import swallowing
from traceready.preparation.report import Note
from traceready.runtime import Backend, Call, Dims, Location, copy_model, sandbox
from traceready.runtime.locations import enter
from traceready.runtime.preserving import preserved
from traceready.runtime.working import unwatched
from traceready.verification import Report
from traceready.verification.explaining import with_rules
from traceready.verification.report import Clue

_BY_HAND = "To go on, change the code there, or replace its function with `patches=`."


def blockers_of(backend: Backend, model: nn.Module, call: Call, dims: Dims) -> list[Clue]:
    with swallowing("the search for further blockers"), sandbox(0), preserved(model):
        subject = copy_model(model)
        with unwatched():
            found = enter(backend.blockers, subject, call.clone(), dims)
        return [clue for text, place in found for clue in Clue.at(place, text)]
    return []


def with_remedies(report: Report, blockers: Sequence[Clue], left: Sequence[Note]) -> Report:
    """`left` is what `prepare` has not fixed. Only that on a line to blame is of use."""
    result = report.results[0]
    by_line = {_line(clue.location) or clue.text: clue for clue in reversed(blockers)}
    clues = [by_line.pop(_line(clue.location) or clue.text, clue) for clue in result.clues]
    clues += (clue for clue in blockers if by_line.get(_line(clue.location) or "") is clue)
    result = with_rules(replace(result, clues=tuple(dict.fromkeys(clues))))
    remedies = tuple(_remedies([c.location for c in result.clues if c.location], left))
    return replace(report, results=(replace(result, notes=(*remedies, *result.notes)),))


def _line(place: Location | None) -> tuple[str, int] | None:
    return (place.path, place.line) if place else None


def _remedies(places: list[Location], left: Sequence[Note]) -> Iterator[str]:
    lines = set(map(_line, places))
    for note in dict.fromkeys(left):
        if (note.path, note.line) in lines:
            yield f"{Location(note.path, note.line)}: {note.reason}"
    if places:
        yield _BY_HAND
