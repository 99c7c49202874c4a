"""`[tool.traceready]` in pyproject.toml, and the command-line options that override it."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from traceready.engine import Selection, rules_named
from traceready.errors import TracereadyError
from traceready.targets import parse_targets

T = TypeVar("T")
Names = str | Iterable[str] | None

_KEYS = ("targets", "select", "ignore", "exclude", "per-file-ignores")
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


@dataclass(frozen=True)
class Overrides:
    """What the command line says. None leaves a choice to the settings."""

    targets: tuple[str, ...] | None = None
    select: frozenset[str] | None = None
    ignore: frozenset[str] = frozenset()
    unsafe_fixes: bool = False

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

    def settings(self, folder: Path) -> Settings:
        if folder not in self._folders:
            try:
                self._folders[folder] = self._read(folder)
            except TracereadyError as error:
                self._folders[folder] = str(error)
        found = self._folders[folder]
        if isinstance(found, str):
            raise TracereadyError(found)
        return found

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
        )

    def excludes(self, path: Path, is_folder: bool = False) -> bool:
        patterns = self.settings(path.parent).exclude
        return bool(patterns and patterns.matches(path, is_folder))

    def _read(self, folder: Path) -> Settings:
        file = folder / "pyproject.toml"
        document = _document(file)
        table = _lookup(document, "tool", "traceready")
        python = _oldest_python(document)
        is_top = folder == folder.parent or (folder / ".git").exists()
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
