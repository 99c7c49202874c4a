"""The files that can run in one program with a file, and the signs of hazards in them.

A class does not show how it is built, loaded or changed. Another file does, and need not import
the class to do so. These files are only searched as text, once for each project.
"""

from __future__ import annotations

import re
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING

from traceready.analysis import reading

if TYPE_CHECKING:
    from traceready.analysis.project import Project


_ASSIGNMENT = re.compile(rb"\.(\w+) ?= ?(?!=| ?torch\.| ?None| ?nn\.)")
_OWNER = re.compile(rb"\W")
_NO_MODEL = re.compile("^(self|cls|ctx)$|args|opt|cfg|conf|params|settings", re.IGNORECASE)


def may_be_a_model(name: str) -> bool:
    """Whether a variable of this name may hold somebody else's model, and not just settings."""
    return not _NO_MODEL.search(name)


class Sign(Enum):
    """Something that a file does: words of which it must have one, and a pattern."""

    PRETRAINED = (
        b"transformers diffusers PreTrainedModel ModelMixin",
        rb"class \w+\([^)]*(Model\b|ModelMixin|transformers\.|diffusers\.|\wFor[A-Z])"
        rb"|(transformers|diffusers)\.models\b|(Model|ModelMixin|\wFor[A-Z]\w+) as [A-Z_]",
    )
    META_DEVICE = (
        b"to_empty skip_init init_empty_weights meta",
        rb"to_empty\(|skip_init|init_empty_weights"
        rb"""|((?i:device)\w*(\s*:\s*\w+)?\s*[(=]|\.to\()\s*\\?["']meta\\?["']""",
    )
    LOOP_OVER_BUFFERS = (b"buffers", rb"\.(named_)?buffers\(|\._buffers\b")
    CAST_OF_A_MODEL = (b".type(", rb"(?i)(model|net|module)\w*(\([^()]*\))?\.type\([^)]")
    SET_BY_NAME = (b"setattr( vars( __dict__ patch", rb"setattr\(|vars\(|__dict__|patch[.(]")
    VMAP = (b"vmap", rb"vmap")
    STAR_IMPORT = (b"import", rb"import \*")
    CHANGES_IMPORTS = (
        b"sys.path import_module __import__",
        rb"sys\.path\b|import_module\(|__import__\(",
    )
    LOADED_BY_PATH = (
        b"from_file_location run_path FileLoader",
        rb"spec_from_file_location|run_path\(|SourceFileLoader",
    )

    def is_in(self, data: bytes) -> bool:
        words, pattern = self.value
        return any(word in data for word in words.split()) and bool(re.search(pattern, data))


class Programs:
    """In a project or a package every file counts. Among loose files, those joined by imports."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._listed: dict[tuple[Path, bool], list[Path]] = {}
        self._roots: dict[Path, tuple[Path, bool]] = {}
        self._assigned: dict[Path, set[str]] = {}
        self._around: dict[Path, list[Path]] = {}
        self._imported: dict[Path, set[str]] = {}
        self._showing: dict[tuple[Path, Sign], list[Path]] = {}

    def showing(self, path: Path | None, sign: Sign) -> list[Path]:
        """The files around `path` that have this sign."""
        if path is None:
            return []
        key = self._key(path)
        if (key, sign) not in self._showing:
            files = self.around(path)
            self._showing[key, sign] = [one for one in files if sign.is_in(reading.content(one))]
        return self._showing[key, sign]

    def assigned_attributes(self, path: Path | None) -> set[str]:
        """Each `name` in a statement around `path` such as `model.name = 0.5`."""
        if path and (key := self._key(path)) not in self._assigned:
            self._assigned[key] = {
                found[1].decode()
                for data in map(reading.content, self.around(path))
                for found in _ASSIGNMENT.finditer(data)
                if may_be_a_model(
                    _OWNER.split(data[max(found.start() - 40, 0) : found.start()])[-1].decode()
                )
            }
        return self._assigned[key] if path else set()

    def around(self, path: Path) -> list[Path]:
        """The files that can run in one program with this one."""
        if (key := self._key(path)) not in self._around:
            root, deep = self._root(path.parent)
            inside = self._list(root, True) if deep else [path]
            loose = [] if deep else self._list(root, False)
            if not reading.is_project_root(root):
                loose = [*loose, *self._list(root.parent, False)]
            names = {root.name} if deep else {root.name, path.stem}
            self._around[key] = sorted({*inside, *self._joined(names, inside, loose)})
        return self._around[key]

    def imported_by(self, path: Path) -> set[str]:
        """The top-level modules that a file imports."""
        if path not in self._imported:
            self._imported[path] = {
                re.split(r"\W", name.strip())[0]
                for module, names in reading.imports_in(path)
                for name in ([module] if module else names.split(","))
            } - {""}
        return self._imported[path]

    def _key(self, path: Path) -> Path:
        root, deep = self._root(path.parent)
        return root if deep else path

    def _root(self, folder: Path) -> tuple[Path, bool]:
        if folder not in self._roots:
            top = reading.repository_of(folder)
            self._roots[folder] = (top, True) if top else self._project.root(folder)
        return self._roots[folder]

    def _list(self, folder: Path, deep: bool) -> list[Path]:
        if (folder, deep) not in self._listed:
            self._listed[folder, deep] = list(self._project.files(folder, deep, (".py", ".ipynb")))
        return self._listed[folder, deep]

    def _joined(self, names: set[str], inside: list[Path], loose: list[Path]) -> set[Path]:
        """The loose files that lead to one of these modules, and what those files import."""
        found: set[Path] = set()
        while new := {one for one in loose if names & self.imported_by(one)} - found:
            found |= new
            names = {one.stem for one in new}
        new = found | set(inside).intersection(loose)
        while new:
            found |= new
            names = set[str]().union(*map(self.imported_by, new))
            new = {one for one in loose if one.stem in names} - found
        return found
