"""Reads a file, and replaces it so that it is at all times either wholly old or wholly new."""

import os
import stat
from contextlib import suppress
from pathlib import Path

from traceready.source import MAX_BYTES, SourceError

MAX_NOTEBOOK_BYTES = 10 * MAX_BYTES  # Nearly all of a large notebook is its outputs.


def size_limit(name: str) -> int:
    return MAX_NOTEBOOK_BYTES if name.endswith(".ipynb") else MAX_BYTES


def refuse_if_over(size: int, limit: int) -> None:
    if size > limit:
        raise SourceError(f"is over {limit // 1_000_000} MB, which is too large to analyse")


def read(path: Path) -> bytes:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise SourceError("is not a regular file; `-` reads standard input")
        refuse_if_over(status.st_size, size_limit(path.name))
        return path.read_bytes()
    except OSError as error:
        raise SourceError(f"cannot be read: {error.strerror}") from None


def write(path: Path, data: bytes, *, expected: bytes | None) -> None:
    """Replace the file at `path`, or behind that link, if it still holds `expected`.

    With None, the file is created. Raises `SourceError`, and then the file is as it was.
    """
    try:
        if expected is None:
            _create(path, data)
        else:
            _replace(Path(os.path.realpath(path)), data, expected)
    except OSError as error:
        raise SourceError(f"was left as it is: {error.strerror or error}") from None


def _create(path: Path, data: bytes) -> None:
    path.touch(exist_ok=False)
    try:
        _replace(path, data, b"")
    except BaseException:
        path.unlink()
        raise


def _replace(path: Path, data: bytes, expected: bytes) -> None:
    status = path.stat()
    if not status.st_mode & 0o222 or not os.access(path, os.W_OK):
        raise SourceError("was left as it is: it is read-only")
    draft = path.with_name(f".traceready-{os.urandom(8).hex()}.tmp")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        _copy_ownership(path, draft, status)
        os.chmod(draft, stat.S_IMODE(status.st_mode))
        if path.read_bytes() != expected:
            raise SourceError("was left as it is: it changed while it was being fixed")
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def _copy_ownership(path: Path, draft: Path, status: os.stat_result) -> None:
    """The group, the owner and the access lists, as far as the system and our rights allow."""
    for owner, group in (-1, status.st_gid), (status.st_uid, -1):
        with suppress(OSError, AttributeError):
            os.chown(draft, owner, group)
    with suppress(OSError, AttributeError):
        for name in os.listxattr(path):
            os.setxattr(draft, name, os.getxattr(path, name))
