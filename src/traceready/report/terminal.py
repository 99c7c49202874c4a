"""Text for a terminal: colour where it is wanted, and no control codes from users' files."""

import os
import re
import sys
import time
from collections.abc import Iterable, Iterator
from typing import TextIO, TypeVar

T = TypeVar("T")

_STYLES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "blue": 34, "cyan": 36}
# Control codes, line and paragraph separators, direction overrides and undecodable bytes.
_UNPRINTABLE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_QUIET_SECONDS = 1.0


def printable(text: str) -> str:
    """`text` on one line, with whatever could steer a terminal spelled as an escape."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def width(text: str) -> int:
    """The number of columns that the text takes in a terminal."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


class Printer:
    def __init__(self, stream: TextIO) -> None:
        self.stream = stream
        is_capable = stream.isatty() and os.environ.get("TERM") != "dumb"
        self.has_colour = is_capable and not os.environ.get("NO_COLOR")

    def styled(self, text: str, style: str | None = None) -> str:
        text = printable(text)
        return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if style and self.has_colour else text

    def line(self, text: str = "") -> None:
        """Print what `styled` has made safe."""
        encoding = self.stream.encoding or "utf-8"
        self.stream.write(text.encode(encoding, "backslashreplace").decode(encoding) + "\n")

    def raw(self, data: bytes) -> None:
        self.stream.flush()
        self.stream.buffer.write(data)
        self.stream.buffer.flush()


def with_progress(items: Iterable[T], total: int) -> Iterator[T]:
    """Pass `items` through, with a bar on a terminal once they have taken a while."""
    remaining, start = iter(items), time.monotonic()
    for count, item in enumerate(remaining, start=1):
        yield item
        if count < total and time.monotonic() - start > _QUIET_SECONDS and sys.stderr.isatty():
            from rich.console import Console
            from rich.progress import track

            console = Console(stderr=True)
            yield from track(remaining, "Files", total, count, console=console, transient=True)
