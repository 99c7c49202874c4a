"""A file's bytes as the Python text that the engine reads, and the way back."""

from typing import Protocol

from traceready.source import SourceError, decode


class Document(Protocol):
    text: str
    unread: list[SourceError]
    """Why each notebook cell that could not be read was passed over, at a line of `text`."""

    def encode(self, text: str) -> bytes:
        """The file with `text` as its code, and every other byte as it was."""

    def place(self, line: int) -> tuple[int | None, int]:
        """For a line of `text`, its notebook cell if any, and the line as the user counts it."""

    def margin(self, line: int) -> str:
        """What stands in the file before a line of `text`, such as a cell's indentation."""


class Script:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self.text, self._encoding = decode(data)
        self.unread: list[SourceError] = []

    def encode(self, text: str) -> bytes:
        try:
            if self.text.encode(self._encoding) == self._data:
                return text.encode(self._encoding)
        except UnicodeError:
            pass
        raise SourceError(f"cannot be written back exactly as {self._encoding}: save it as UTF-8")

    def place(self, line: int) -> tuple[int | None, int]:
        return None, line

    def margin(self, line: int) -> str:
        return ""


def document(data: bytes, name: str) -> Document:
    """Read a script or a notebook, as its file name says. Raises `SourceError`."""
    if name.endswith(".ipynb"):
        from traceready.files.notebooks import Notebook

        return Notebook(data)
    return Script(data)
