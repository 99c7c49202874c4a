"""Cheap looks at files and folders on disk, for facts that no fix changes."""

import os
import re
import stat
from itertools import takewhile
from pathlib import Path

from traceready.source import MAX_BYTES, SourceError, decode

NOT_SOURCE = frozenset({"__pycache__", "node_modules", "site-packages", "venv", "build", "dist"})

_ROOT_MARKS = (".git", "pyproject.toml", "setup.py", "requirements.txt")
_IMPORT = re.compile(r"\n[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+(\([^)]*|(?:.*\\\n)*.*)")


def imports_in(path: Path) -> list[tuple[str, str]]:
    """For each import statement, the module after `from` or "", and the text after `import`."""
    text = _to_last_import(path)
    if path.suffix == ".ipynb":
        text = re.sub(r'"|\\n', "\n", text)
    return _IMPORT.findall("\n" + text)


def repository_of(folder: Path) -> Path | None:
    """The repository around a folder, or else the nearest project. Installed code has neither."""
    above = list(
        takewhile(
            lambda one: one.name != "site-packages" and one != Path.home(),
            [folder, *folder.parents][:-1],
        )
    )
    return next((one for one in above if (one / ".git").exists()), None) or next(
        filter(is_project_root, above), None
    )


def is_project_root(folder: Path) -> bool:
    return any((folder / mark).exists() for mark in _ROOT_MARKS)


def _to_last_import(path: Path) -> str:
    """A file's text up to its last import, since searching the rest would take long."""
    data = content(path)
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    last = data.rfind(b"import ")
    ends = [data.find(mark, last) for mark in (b")", b"\n\n")]
    head = b"" if last < 0 else data if -1 in ends else data[: max(ends) + 1]
    try:
        return head.decode() if head.isascii() else decode(head)[0]
    except SourceError:
        return ""


def content(path: Path) -> bytes:
    """A file's bytes; empty if it is unreadable, too large, or not a regular file."""
    try:
        status = os.stat(path)
        if status.st_size > MAX_BYTES or not stat.S_ISREG(status.st_mode):
            return b""
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def is_package(folder: Path) -> bool:
    return os.path.isfile(folder / "__init__.py")
