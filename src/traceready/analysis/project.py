"""The files around the one being analysed, read from disk when a query needs them.

What is read depends on where a file lies and never on which files were named, so a file has the
same findings in a hook, alone and in a run over the whole tree.
"""

import os
import re
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from traceready.analysis import reading
from traceready.analysis.programs import Programs
from traceready.analysis.scopes import Module
from traceready.source import SourceError, decode, normalised

T = TypeVar("T")

LIBRARIES = frozenset({"torch", "numpy", "math", "typing", "builtins", "logging", "warnings"})
"""Modules that are never read, even where their source lies nearby."""

_WORD = re.compile(r"\w+|\*")
_RECENT = 8
_KEPT_CHARACTERS = 10_000_000
_KEPT_ANSWERS = 100_000
_PARSED_CHARACTERS = 1_600_000  # Syntax trees take about 50 bytes for each character.

_Imports = dict[str, list[tuple[Path, str]]]
"""For each imported word, the files that import it, each with the module that it names."""


class Project:
    """Finds and parses the files that a file imports, and those that import it."""

    def __init__(self) -> None:
        self._modules: OrderedDict[Path, Module | None] = OrderedDict()
        self._held = self._trims = 0
        self._used: dict[Path, int] = {}
        self._texts: dict[Path, str] = {}
        self._text_held = 0
        self._answers: dict[tuple[object, Path, str], Any] = {}
        self._located: dict[tuple[Path, str], Path | None] = {}
        self._roots: dict[Path, tuple[Path, bool]] = {}
        self._imports: dict[tuple[Path, bool], _Imports] = {}
        self._importers: dict[tuple[tuple[Path, bool], str], list[Path]] = {}
        self._module_users: dict[Path, list[Path]] = {}
        self.programs = Programs(self)

    def text(self, path: Path) -> str:
        """A neighbour's text; empty if it cannot be read, which its own check reports."""
        if path not in self._texts:
            if self._text_held > _KEPT_CHARACTERS:
                self._texts, self._text_held = {}, 0
            try:
                self._texts[path] = normalised(decode(reading.content(path))[0])
            except SourceError:
                self._texts[path] = ""
            self._text_held += len(self._texts[path])
        return self._texts[path]

    def ask(self, query: Callable[[str, str], T], path: Path, name: str) -> T:
        """`query(text, name)` for a neighbour's text. The answer is cached beyond the text."""
        key = query, path, name
        if key not in self._answers:
            if len(self._answers) > _KEPT_ANSWERS:
                self._answers = {}
            self._answers[key] = query(self.text(path), name)
        answer: T = self._answers[key]
        return answer

    def module(self, path: Path) -> Module | None:
        if path not in self._modules:
            try:
                self._keep(path, Module(self.text(path), path))
            except SourceError:
                self._modules[path] = None
        self._modules.move_to_end(path)
        self._used[path] = self._trims
        return self._modules[path]

    def parsed(self, text: str, path: Path | None) -> Module:
        """Parse `text`, unless it is a file that was parsed already."""
        known = self._modules.get(path) if path else None
        if known and known.source.text == text:
            return known
        module = Module(text, path)
        if path and path not in self._modules and self.text(path) == text:
            self._keep(path, module)
        return module

    def _keep(self, path: Path, module: Module) -> None:
        self._modules[path] = module
        self._held += len(module.source.text)

    def trim(self) -> None:
        """Free the files that were used longest ago. No analysis may be under way.

        What the last few files needed stays in any case: the next will have the same base classes.
        """
        self._trims += 1
        while self._held > _PARSED_CHARACTERS:
            if self._used.get(next(iter(self._modules)), -_RECENT) > self._trims - _RECENT:
                break
            if oldest := self._modules.popitem(last=False)[1]:
                self._held -= len(oldest.source.text)
                oldest.release()

    def may_have_run(self, path: Path) -> bool:
        """Whether a file may have been imported. Source alone cannot rule that out."""
        return True

    def locate(self, importer: Path, dotted: str) -> Path | None:
        """The file that `importer` means by a module name, which may start with dots."""
        key = importer.parent, dotted
        if key not in self._located:
            self._located[key] = next(filter(Path.is_file, self._candidates(*key)), None)
        return self._located[key]

    def _candidates(self, folder: Path, dotted: str) -> Iterator[Path]:
        name = dotted.lstrip(".")
        if level := len(dotted) - len(name):
            bases = [folder, *folder.parents][level - 1 : level]
        else:
            root = self.root(folder)[0]
            top = root.parent if reading.is_package(root) else root
            inside = [f for f in (folder, *folder.parents) if f.is_relative_to(top)]
            bases = [*(f for f in inside if not reading.is_package(f)), top / "src"]
        for base in bases:
            stem = base.joinpath(*name.split("."))
            yield stem / "__init__.py"
            if name:
                yield stem.parent / f"{stem.name}.py"

    def root(self, folder: Path) -> tuple[Path, bool]:
        """The folder that holds the code that can import this one's, and whether to go deeper."""
        if folder not in self._roots:
            top = folder
            while above := next((f for f in top.parents[:2] if reading.is_package(f)), None):
                top = above
            nearby = [top, *top.parents[: 1 if reading.is_package(top) else 2]]
            marked = [f for f in nearby if reading.is_project_root(f)]
            self._roots[folder] = (marked[0], True) if marked else (top, reading.is_package(top))
        return self._roots[folder]

    def users(self, path: Path, name: str) -> Iterator[Path]:
        """The other files that may import `name` from `path`, judged by their import lines."""
        if path not in self._module_users:
            stem = path.parent.name if path.name == "__init__.py" else path.stem
            words = (stem, f"{stem}.*", path.parent.name, f"{path.parent.name}.*")
            self._module_users[path] = [user for w in words for user in self._importing(path, w)]
        by_name, by_module = self._importing(path, name), self._module_users[path]
        named = (user for user in by_module if self.ask(str.__contains__, user, name))
        return (user for user in sorted({*by_name, *named}, key=str) if user != path)

    def _importing(self, path: Path, word: str) -> list[Path]:
        """The files near `path` that import `word`, unless from somebody else's package."""
        key = self.root(path.parent), word
        if key not in self._importers:
            self._importers[key] = [
                user
                for user, module in self._import_words(key[0]).get(word, ())
                if module[:1] in ("", ".")
                or self.locate(user, module)
                or self.locate(user, f"{module}.{word}")
            ]
        return self._importers[key]

    def _import_words(self, root: tuple[Path, bool]) -> _Imports:
        if root not in self._imports:
            words = self._imports[root] = defaultdict(list)
            for path in self.files(*root):
                for module, names in reading.imports_in(path):
                    if module.partition(".")[0] not in LIBRARIES:
                        for word in _WORD.findall(names):
                            key = f"{module.rpartition('.')[2]}.*" if word == "*" else word
                            words[key].append((path, module))
        return self._imports[root]

    def files(self, root: Path, deep: bool, suffixes: tuple[str, ...] = (".py",)) -> Iterator[Path]:
        """The Python files in a folder and, if `deep`, in those below it."""
        for folder, folders, files in os.walk(root):
            if "pyvenv.cfg" in files:
                folders.clear()
                continue
            folders[:] = [
                f for f in folders if deep and f[0] != "." and f not in reading.NOT_SOURCE
            ]
            home = Path(folder)
            yield from (home / name for name in files if name.endswith(suffixes))
