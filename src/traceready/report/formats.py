"""Findings in each output format."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict

from traceready.batch import Excerpt, location
from traceready.causes import AFTER_A_MOVE
from traceready.findings import Finding
from traceready.report.terminal import Printer, printable, width
from traceready.rules import all_rules
from traceready.targets import minding

_MAX_LINES = 3
_MAX_COLUMNS = 160


def print_findings(excerpts: Sequence[Excerpt], output_format: str, out: Printer) -> None:
    """Silently wrong results come first; within each kind, the order is that of the files."""
    FORMATS[output_format](sorted(excerpts, key=lambda one: not one.finding.silent), out)


def print_json(value: object, out: Printer) -> None:
    import json

    out.line(json.dumps(value, indent=2))


def listed(words: Sequence[str]) -> str:
    return f"{', '.join(words[:-1])} and {words[-1]}" if words[1:] else words[0]


def _full(excerpts: Sequence[Excerpt], out: Printer) -> None:
    for finding, lines in excerpts:
        out.line(_headline(finding, out))
        shown = lines[:_MAX_LINES]
        margin = " " * len(str(finding.line + len(shown) - 1))
        bar = out.styled(f"{margin} |", "blue")
        out.line(bar)
        for number, line in enumerate(shown, start=finding.line):
            code, underline = _underlined(line, number, finding)
            out.line(f"{out.styled(f'{number:>{len(margin)}} |', 'blue')} {code}".rstrip())
            if underline.strip():
                out.line(f"{bar} {out.styled(underline, _colour(finding))}")
        if len(lines) > len(shown):
            out.line(f"{bar} ...")
        for note in _notes(finding):
            out.line(f"{out.styled(f'{margin} =', 'blue')} {printable(note)}")
        out.line()


def _underlined(line: str, number: int, finding: Finding) -> tuple[str, str]:
    start = finding.column - 1 if number == finding.line else len(line) - len(line.lstrip())
    end = finding.end_column - 1 if number == finding.end_line else len(line.rstrip())
    before, inside, after = line[:start], line[start:end], line[end:]
    before = before if len(before) <= _MAX_COLUMNS else f"...{before[-_MAX_COLUMNS // 4 :]}"
    if len(inside + after) > _MAX_COLUMNS:
        inside, after = inside[:_MAX_COLUMNS], f"{after[: max(_MAX_COLUMNS - len(inside), 0)]}..."
    before, inside, after = (printable(p).replace("\t", "    ") for p in (before, inside, after))
    return before + inside + after, " " * width(before) + "^" * width(inside)


def _concise(excerpts: Sequence[Excerpt], out: Printer) -> None:
    for finding, _ in excerpts:
        fix = f" [{finding.fix} fix]" if finding.fix else ""
        out.line(_headline(finding, out) + out.styled(fix, "dim"))


def _json(excerpts: Sequence[Excerpt], out: Printer) -> None:
    print_json([asdict(finding) for finding, _ in excerpts], out)


def _github(excerpts: Sequence[Excerpt], out: Printer) -> None:
    """Workflow commands, which GitHub Actions shows as annotations on the diff."""
    for finding, _ in excerpts:
        fields: dict[str, object] = {"title": f"traceready ({finding.rule})", "file": finding.path}
        if finding.cell is None:  # A notebook's lines are not those of its file.
            fields |= {"line": finding.line, "endLine": finding.end_line}
            if finding.line == finding.end_line:
                fields |= {"col": finding.column, "endColumn": finding.end_column}
        head = ",".join(f"{key}={_escaped(str(value), ':,')}" for key, value in fields.items())
        text = "\n".join([f"{_place(finding)}: {finding.message}", *_notes(finding)])
        out.line(f"::error {head}::{_escaped(text)}")


def _escaped(text: str, separators: str = "") -> str:
    for character in f"%\r\n{separators}":
        text = text.replace(character, f"%{ord(character):02X}")
    return printable(text)


def _place(finding: Finding) -> str:
    return location(finding.path, finding.cell, finding.line, finding.column)


def _headline(finding: Finding, out: Printer) -> str:
    place, rule = out.styled(_place(finding), "bold"), out.styled(finding.rule, _colour(finding))
    return f"{place}: {rule}: {printable(finding.message)}"


def _colour(finding: Finding) -> str:
    return "red" if finding.silent else "yellow"


def _notes(finding: Finding) -> Iterator[str]:
    silent = finding.silent
    loud = [target for target in finding.targets if target not in silent]
    moved = minding(all_rules()[finding.rule].causes & AFTER_A_MOVE, loud)
    loud = [target for target in loud if target not in moved]
    harms = [f"{listed(silent)} {'are' if silent[1:] else 'is'} silently wrong"] if silent else []
    harms += [f"{listed(loud)} {'fail' if loud[1:] else 'fails'}"] if loud else []
    harms += [f"{listed(moved)} can fail after a move to another device"] if moved else []
    yield "; ".join(harms) or "no capture fails because of this"
    if finding.fix == "safe":
        yield "fix (safe): `traceready fix` applies it"
    elif finding.fix:
        yield f"fix (unsafe): `--unsafe-fixes` applies it, assuming {finding.assumption}"
    elif finding.remedy:
        yield f"remedy: {finding.remedy}"


FORMATS: dict[str, Callable[[Sequence[Excerpt], Printer], None]] = {
    "full": _full,
    "concise": _concise,
    "json": _json,
    "github": _github,
}
