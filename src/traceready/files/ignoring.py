"""What git ignores. git itself is asked; where it cannot answer, its ignore files are read."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple, Protocol

_GIT_SECONDS = 60
# A hook inherits GIT_DIR, GIT_INDEX_FILE and others, which would point git at the wrong repository.
_KEPT_VARIABLES = ("GIT_CONFIG", "GIT_EXEC_PATH")


class Ignores(Protocol):
    """The answers for the entries of one folder."""

    def has(self, path: Path, is_folder: bool) -> bool:
        """Whether this entry is ignored."""

    def inside(self, folder: Path) -> "Ignores":
        """The answers for a subfolder that is in the same repository."""


def ignores_in(folder: Path) -> Ignores:
    """The answers for a folder that is to be searched, even if git ignores it as a whole."""
    top = next((above for above in (folder, *folder.parents) if is_repository(above)), None)
    if top is None:
        return _Files(()).inside(folder)
    return _ask_git(folder, top) or _Files(tuple(_files_above(folder, top))).inside(folder)


def is_repository(folder: Path) -> bool:
    return os.path.exists(folder / ".git")


class _Listed(NamedTuple):
    """The untracked files and whole folders that git says it ignores."""

    paths: frozenset[Path]

    def has(self, path: Path, is_folder: bool) -> bool:
        return path in self.paths or path.parent in self.paths

    def inside(self, folder: Path) -> Ignores:
        return self


def _ask_git(folder: Path, top: Path) -> _Listed | None:
    """None if git is missing, refuses the repository, or ignores the folder itself."""
    name = folder.relative_to(top).as_posix()
    if folder != top and _git(top, "check-ignore", "--no-index", f"./{name}"):
        return None
    options = "-z", "--others", "--ignored", "--exclude-standard", "--directory"
    listing = _git(top, "--literal-pathspecs", "ls-files", *options, "--", name)
    if listing is None:
        return None
    return _Listed(frozenset(top / os.fsdecode(one) for one in listing.split(b"\0") if one))


def _git(top: Path, *arguments: str) -> bytes | None:
    """What a git command prints; None if it fails."""
    import subprocess  # It would slow the start of `check` on a file.

    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("GIT_") or name.startswith(_KEPT_VARIABLES)
    }
    try:
        done = subprocess.run(
            # A repository may name any program as its file system monitor.
            ["git", "-C", top, "-c", "core.fsmonitor=", *arguments],
            env={**environment, "GIT_CEILING_DIRECTORIES": str(top.parent)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_GIT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else done.stdout


class _Pattern(NamedTuple):
    """A line of an ignore file. It matches a path itself, and not what is under that path."""

    parts: list[str]
    ignores: bool
    needs_folder: bool

    @classmethod
    def read(cls, line: str) -> "_Pattern":
        text = re.sub(r"(?<!\\) +$", "", line).removeprefix("!")
        body = text.removesuffix("/")
        body = body.removeprefix("/") if "/" in body else f"**/{body}"
        body = re.sub(r"\\(.)", lambda found: glob.escape(found[1]), body.replace("[^", "[!"))
        body = f"{body}/*" if body.endswith("/**") else body
        return cls(body.split("/"), line[0] != "!", text.endswith("/"))

    def matches(self, names: Sequence[str], is_folder: bool) -> bool:
        reached = {0}  # How many of the names the parts so far can stand for.
        for part in self.parts:
            left = [at for at in reached if at < len(names)]
            if part == "**":
                reached = set(range(min(left, default=len(names)), len(names)))
            else:
                reached = {at + 1 for at in left if fnmatchcase(names[at], part)}
        return len(names) in reached and (is_folder or not self.needs_folder)


class _File(NamedTuple):
    folder: Path
    patterns: list[_Pattern]

    @classmethod
    def read(cls, folder: Path, name: str = ".gitignore") -> "_File":
        try:
            lines = (folder / name).read_text("utf-8-sig", "surrogateescape").split("\n")
        except OSError:
            lines = []
        return cls(folder, [_Pattern.read(one) for one in lines if one.strip() and one[0] != "#"])

    def ignores(self, path: Path, is_folder: bool) -> bool | None:
        """What the last pattern that matches says; None if none does."""
        names = path.parts[len(self.folder.parts) :]
        matching = (one for one in reversed(self.patterns) if one.matches(names, is_folder))
        return next((pattern.ignores for pattern in matching), None)


class _Files(NamedTuple):
    """The ignore files that apply in a folder."""

    nearest_first: tuple[_File, ...]

    def has(self, path: Path, is_folder: bool) -> bool:
        answers = (file.ignores(path, is_folder) for file in self.nearest_first)
        return next((answer for answer in answers if answer is not None), False)

    def inside(self, folder: Path) -> Ignores:
        return _Files((_File.read(folder), *self.nearest_first))


def _files_above(folder: Path, top: Path) -> Iterator[_File]:
    """The repository's ignore files above a folder, nearest first, but for those that ignore it."""
    files = [_File.read(above) for above in folder.parents if above.is_relative_to(top)]
    for file in (*files, _File.read(top, ".git/info/exclude")):
        steps = (one for one in (folder, *folder.parents) if file.folder in one.parents)
        if not any(file.ignores(step, True) for step in steps):
            yield file
