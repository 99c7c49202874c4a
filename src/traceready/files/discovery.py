"""Turns the paths on a command line into the files to work on."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from traceready.analysis.reading import NOT_SOURCE
from traceready.engine import Selection
from traceready.errors import TracereadyError
from traceready.files.ignoring import Ignores, ignores_in, is_repository
from traceready.settings import Configuration, Patterns

_SUFFIXES = (".py", ".ipynb")


class File(NamedTuple):
    label: str
    """The path as the user would write it."""
    path: Path
    """Absolute, with links resolved."""
    selection: Selection


def discover(
    names: Iterable[str], configuration: Configuration, *, force_exclude: bool = False
) -> tuple[list[File], list[str]]:
    """The files named and those in the folders named, sorted by path; and the problems met.

    What is named is taken even if it is ignored or, without `force_exclude`, excluded.
    """
    collector = _Collector(configuration)
    for name in names:
        path = Path(os.path.abspath(name))
        with collector:
            if not name or not os.path.exists(name):
                raise TracereadyError(f"{name or repr(name)}: no such file or folder")
            is_folder = os.path.isdir(name)
            path = Path(os.path.realpath(name)) if is_folder or ".." in name else path
            is_excluded = configuration.excludes(path, is_folder)
            if force_exclude and is_excluded:
                continue
            if is_folder:
                overruled = configuration.settings(path.parent).exclude if is_excluded else None
                collector.walk(name, path, ignores_in(path), overruled)
            else:
                collector.add(name, path)
    return [collector.files[path] for path in sorted(collector.files)], list(collector.problems)


class _Collector:
    """Collects files. As a context, it notes a problem with one path and goes on."""

    def __init__(self, configuration: Configuration) -> None:
        self.configuration = configuration
        self.files: dict[Path, File] = {}
        self.problems: dict[str, None] = {}

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, OSError):
            self.problems[f"{error.filename}: cannot be read: {error.strerror}"] = None
        elif isinstance(error, TracereadyError):
            self.problems[str(error)] = None
        return isinstance(error, OSError | TracereadyError)

    def add(self, label: str, path: Path) -> None:
        real = Path(os.path.realpath(path))
        if real not in self.files or not os.path.islink(path):
            self.files[real] = File(label, real, self.configuration.selection(real))

    def walk(self, label: str, folder: Path, ignores: Ignores, overruled: Patterns | None) -> None:
        exclude = self.configuration.settings(folder).exclude
        skips = None if exclude is overruled else exclude
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            with self:
                is_folder = entry.is_dir(follow_symlinks=False)
                if not (_holds_source(entry.path) if is_folder else _is_source(entry)):
                    continue
                path = folder / entry.name
                if ignores.has(path, is_folder) or (skips and skips.matches(path, is_folder)):
                    continue
                inner = entry.name if label in (".", "./") else os.path.join(label, entry.name)
                if is_folder:
                    within = ignores_in(path) if is_repository(path) else ignores.inside(path)
                    self.walk(inner, path, within, overruled)
                else:
                    self.add(inner, path)


def _is_source(entry: os.DirEntry[str]) -> bool:
    return entry.name.endswith(_SUFFIXES) and entry.name[0] != "." and entry.is_file()


def _holds_source(folder: str) -> bool:
    name = os.path.basename(folder)
    if name[0] == "." or any(os.path.exists(f"{folder}/{m}") for m in ("pyvenv.cfg", "conda-meta")):
        return False
    return name not in NOT_SOURCE or os.path.isfile(f"{folder}/__init__.py")
