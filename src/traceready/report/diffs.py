"""A fix as a unified diff, exact enough for `git apply` and `patch`."""

import difflib
import io
import os
from collections.abc import Iterator

from traceready.report.terminal import Printer

_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def unified_diff(label: str, old: bytes, new: bytes) -> Iterator[bytes]:
    name = os.path.normpath(label).replace(os.sep, "/")
    a, b = (_header(name if os.path.isabs(label) else f"{side}/{name}") for side in "ab")
    a = a if old else b"/dev/null"  # No fix changes an empty file, so this one is new.
    before, after = io.BytesIO(old).readlines(), io.BytesIO(new).readlines()
    for line in difflib.diff_bytes(difflib.unified_diff, before, after, a, b):
        yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"


def _header(name: str) -> bytes:
    """Quoted as git quotes it."""
    data = os.fsencode(name)
    if name.isprintable() and '"' not in name and "\\" not in name:
        return data + b"\t" * (" " in name)
    plain = set(range(32, 127)) - set(b'"\\')
    return b'"%s"' % b"".join(bytes([one]) if one in plain else b"\\%03o" % one for one in data)


def print_diff(label: str, old: bytes, new: bytes, out: Printer) -> None:
    """Byte for byte into a file or a pipe; as safe, coloured text on a terminal."""
    diff = b"".join(unified_diff(label, old, new))
    if not out.stream.isatty():
        out.raw(diff)
        return
    for line in diff.decode(errors="backslashreplace").split("\n")[:-1]:
        out.line(out.styled(line.removesuffix("\r"), _STYLES.get(line[:1])))
