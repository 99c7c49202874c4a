"""Find the copy of a project that `--against` names: a path, or a git revision."""

import io
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from traceready.errors import TracereadyError
from traceready.workflows.sources import Source

if TYPE_CHECKING:
    from torch import nn


class Original(NamedTuple):
    place: Path
    """A folder, or the copy of the model's own file."""
    roots: tuple[Path, ...] = ()
    """The copy of each folder of the project that is on `sys.path`."""
    committed: frozenset[Path] = frozenset()
    """The revision's own files, if it has had to borrow others from the working tree."""
    lack: str = ""
    """What it has had to borrow, in words."""

    def require_code_of(self, model: "nn.Module") -> None:
        """Raise if all of the model is borrowed, so that it would be compared with itself."""
        classes = {cls for layer in model.modules() for cls in type(layer).__mro__}
        homes = (getattr(sys.modules.get(cls.__module__), "__file__", None) for cls in classes)
        if self.lack and self.committed.isdisjoint(Path(home) for home in homes if home):
            raise TracereadyError(f"{self.lack}, and no other file with a layer of the model")


def locate_original(source: Source, against: str, scratch: Path) -> Original:
    """A git revision is unpacked into `scratch`. It may lack the file that builds the model."""
    if Path(against).exists():
        return Original(Path(against).resolve())
    try:
        top = _project(source.file.parent) or _project(Path.cwd()) or source.file.parent
        commit = _git(top, "rev-parse", "--verify", "--end-of-options", f"{against}^{{commit}}")
        archive = _git(top, "archive", commit.decode().strip())
        present = _git(top, "ls-files", "-z", "--cached", "--others", "--exclude-standard", "*.py")
    except (subprocess.CalledProcessError, OSError):
        raise TracereadyError(
            f"--against {against}: neither a path nor a git revision for {source.file}"
        ) from None
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        for member in files:
            if member.isfile() and (content := files.extractfile(member)):
                (scratch / member.name).parent.mkdir(parents=True, exist_ok=True)
                (scratch / member.name).write_bytes(content.read())
    is_inside = source.file.is_relative_to(top)
    own = source.file.relative_to(top) if is_inside else Path(".outside", source.file.name)
    if (scratch / own).is_file():
        return Original(scratch)
    committed = frozenset(scratch.rglob("*.py"))
    # Each new file is copied, as one that both versions shared would import only one's layers.
    new = {Path(name): top / name for name in os.fsdecode(present).split("\0") if name}
    new |= {own.with_name(file.name): file for file in source.file.parent.glob("*.py")}
    for name, file in new.items():
        if file.is_file() and not (scratch / name).exists():
            (scratch / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, scratch / name)
    folders = (Path(entry).resolve() for entry in (".", *sys.path))
    roots = (scratch / one.relative_to(top) for one in folders if one.is_relative_to(top))
    existing = tuple(dict.fromkeys(root for root in roots if root.is_dir()))
    name = own if is_inside else source.file
    return Original(scratch / own, existing, committed, f"revision {against} has no {name}")


def _git(folder: Path, *arguments: str) -> bytes:
    return subprocess.run(["git", *arguments], cwd=folder, capture_output=True, check=True).stdout


def _project(folder: Path) -> Path | None:
    try:
        return Path(os.fsdecode(_git(folder, "rev-parse", "--show-toplevel")).strip()).resolve()
    except subprocess.CalledProcessError:
        return None
