"""`[tool.traceready]` in pyproject.toml, and the command-line options that override it."""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from traceready.baseline import Accepted
from traceready.baseline.stored import Baseline
from traceready.engine import Selection, rules_named
from traceready.errors import TracereadyError
from traceready.targets import parse_targets

T = TypeVar("T")
Names = str | Iterable[str] | None

_KEYS = ("targets", "select", "ignore", "exclude", "per-file-ignores", "baseline")
_FORMATTER_LINE_LENGTH = 88  # The default of both ruff and black.
_LOWER_BOUND = re.compile(r"(?:^|,)\s*(?:>=?|~=?|===?|\^)?\s*(\d+)(?:\.(\d+))?")


class Patterns:
    """Patterns as in .gitignore, for the paths under one folder."""

    def __init__(self, folder: Path, lines: Iterable[str]) -> None:
        from pathspec import GitIgnoreSpec

        self.folder = folder
        self._spec = GitIgnoreSpec.from_lines(lines)

    def matches(self, path: Path, is_folder: bool = False) -> bool | None:
        """True if a pattern matches, False if a `!` pattern takes that back, or else None."""
        if path == self.folder or not path.is_relative_to(self.folder):
            return None
        name = path.relative_to(self.folder).as_posix()
        return self._spec.check_file(f"{name}/" if is_folder else name).include


@dataclass(frozen=True)
class Settings:
    """What applies to the files of one folder."""

    selection: Selection
    exclude: Patterns | None = None
    per_file_ignores: tuple[tuple[Patterns, frozenset[str]], ...] = ()
    baseline: Path | None = None


@dataclass(frozen=True)
class Overrides:
    """What the command line says. None leaves a choice to the settings."""

    targets: tuple[str, ...] | None = None
    select: frozenset[str] | None = None
    ignore: frozenset[str] = frozenset()
    unsafe_fixes: bool = False
    baseline: Baseline | None = None
    reads_baseline: bool = True
    """False to leave out the baseline of the settings."""
    accepts_everything: bool = False
    """True while a baseline is being written, when no other is read."""

    @classmethod
    def read(cls, targets: Names, select: Names, ignore: Names, unsafe_fixes: bool) -> "Overrides":
        return cls(
            None if targets is None else parse_targets(targets),
            None if select is None else rules_named(select),
            rules_named(ignore or ()),
            unsafe_fixes,
        )


class Configuration:
    """Finds the settings of each file, reading each pyproject.toml once. Paths are absolute."""

    def __init__(self, overrides: Overrides | None = None) -> None:
        self._overrides = overrides or Overrides()
        self._folders: dict[Path, Settings | str] = {}
        self._baselines: dict[Path, Baseline | str] = {}
        self._line_lengths: dict[Path, int | None] = {}

    def settings(self, folder: Path) -> Settings:
        return _remembered(self._folders, folder, self._read)

    def selection(self, file: Path) -> Selection:
        settings, given = self.settings(file.parent), self._overrides
        chosen = settings.selection
        if given.select is not None:
            chosen = replace(chosen, select=given.select, ignore=frozenset())
        here = [rules for patterns, rules in settings.per_file_ignores if patterns.matches(file)]
        return replace(
            chosen,
            targets=given.targets or chosen.targets,
            are_targets_named=bool(given.targets) or chosen.are_targets_named,
            ignore=chosen.ignore.union(given.ignore, *here),
            unsafe_fixes=given.unsafe_fixes,
            line_length=self._line_length(file.parent),
            baseline=self._accepted(file, settings),
        )

    def excludes(self, path: Path, is_folder: bool = False) -> bool:
        patterns = self.settings(path.parent).exclude
        return bool(patterns and patterns.matches(path, is_folder))

    def _accepted(self, file: Path, settings: Settings) -> Accepted | None:
        if self._overrides.accepts_everything:
            return Accepted(everything=True)
        baseline = self._overrides.baseline
        if baseline is None and settings.baseline and self._overrides.reads_baseline:
            baseline = _remembered(self._baselines, settings.baseline, Baseline.read)
        entries = baseline.files.get(file) if baseline else None
        return Accepted(entries) if entries else None

    def _line_length(self, folder: Path) -> int | None:
        if folder not in self._line_lengths:
            found = _line_length_in(folder)
            if found is None and not _is_top(folder):
                found = self._line_length(folder.parent)
            self._line_lengths[folder] = found
        return self._line_lengths[folder]

    def _read(self, folder: Path) -> Settings:
        file = folder / "pyproject.toml"
        document = _document(file)
        table = _lookup(document, "tool", "traceready")
        python = _oldest_python(document)
        is_top = _is_top(folder)
        if table is None:
            found = (
                Settings(Selection(are_targets_named=False))
                if is_top
                else self.settings(folder.parent)
            )
        else:
            try:
                found = _parsed(table, folder)
            except TracereadyError as error:
                raise TracereadyError(f"{file}: [tool.traceready]: {error}") from None
            python = python or (None if is_top else self.settings(folder.parent).selection.python)
        return (
            replace(found, selection=replace(found.selection, python=python)) if python else found
        )


def _remembered(known: dict[Path, T | str], path: Path, read: Callable[[Path], T]) -> T:
    """`read(path)`, which runs only once. Its error is remembered too, and raised each time."""
    if path not in known:
        try:
            known[path] = read(path)
        except TracereadyError as error:
            known[path] = str(error)
    found = known[path]
    if isinstance(found, str):
        raise TracereadyError(found)
    return found


def _is_top(folder: Path) -> bool:
    return folder == folder.parent or (folder / ".git").exists()


def _line_length_in(folder: Path) -> int | None:
    """The line length of the formatter that is set up in this folder. Bad settings do not count."""
    tables: list[Any] = []
    for name in (".ruff.toml", "ruff.toml", "pyproject.toml"):
        if os.path.isfile(folder / name):
            with suppress(TracereadyError):
                document = _document(folder / name)
                tools = [_lookup(document, "tool", tool) for tool in ("ruff", "black")]
                tables += tools if name == "pyproject.toml" else [document]
    lengths = [
        table.get("line-length", table.get("line_length"))  # black takes both spellings.
        for table in tables
        if isinstance(table, dict)
    ]
    valid = (length for length in lengths if type(length) is int and length > 0)
    return next(valid, _FORMATTER_LINE_LENGTH if None in lengths else None)


def _document(file: Path) -> dict[str, Any]:
    try:
        data = file.read_bytes()
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return {}
    except OSError as error:
        raise TracereadyError(f"{file}: cannot be read: {error.strerror}") from None
    import tomllib

    try:
        return tomllib.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise TracereadyError(f"{file}: is not UTF-8, as TOML has to be") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise TracereadyError(f"{file}: is not valid TOML: {error}") from None


def _lookup(table: Any, *keys: str) -> Any:
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table


def _oldest_python(document: dict[str, Any]) -> tuple[int, int] | None:
    """The lower bound of `requires-python`, or of Poetry's spelling of it."""
    required = _lookup(document, "project", "requires-python")
    required = required or _lookup(document, "tool", "poetry", "dependencies", "python")
    if not isinstance(required, str):
        return None
    choices = [
        max(((int(a), int(b or 0)) for a, b in _LOWER_BOUND.findall(choice)), default=None)
        for choice in required.split("||")
    ]
    return min(filter(None, choices), default=None)


def _parsed(table: Any, folder: Path) -> Settings:
    if not isinstance(table, dict):
        raise TracereadyError("must be a table")
    if unknown := next((key for key in table if key not in _KEYS), None):
        raise TracereadyError(f"unknown key {unknown!r}: the keys are {', '.join(_KEYS)}")
    per_file = table.get("per-file-ignores", {})
    if not isinstance(per_file, dict):
        raise TracereadyError('per-file-ignores must be a table, as in { "old/*.py" = ["fx"] }')
    baseline = table.get("baseline")
    if baseline is not None and not (isinstance(baseline, str) and baseline):
        raise TracereadyError(f"baseline must be the path of a file, not {baseline!r}")
    default = Selection()
    selection = Selection(
        _value(table, "targets", parse_targets) or default.targets,
        _value(table, "select", rules_named),
        _value(table, "ignore", rules_named) or default.ignore,
        are_targets_named="targets" in table,
    )
    if selection.select is not None and not selection.select:
        raise TracereadyError("select: names no rule")
    return Settings(
        selection,
        _value(table, "exclude", lambda lines: _patterns(folder, lines)),
        tuple(
            (_patterns(folder, [pattern]), _value(per_file, pattern, rules_named) or frozenset())
            for pattern in per_file
        ),
        folder / baseline if baseline else None,
    )


def _value(table: dict[str, Any], key: str, read: Callable[[list[str]], T]) -> T | None:
    if key not in table:
        return None
    words = [table[key]] if isinstance(table[key], str) else table[key]
    if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
        raise TracereadyError(f"{key} must be a list of strings, not {table[key]!r}")
    try:
        return read(words)
    except TracereadyError as error:
        raise TracereadyError(f"{key}: {error}") from None


def _patterns(folder: Path, lines: list[str]) -> Patterns:
    try:
        return Patterns(folder, [re.sub(r"^\./", "/", line) for line in lines])
    except (ValueError, re.error) as error:
        raise TracereadyError(f"bad pattern: {error}") from None
