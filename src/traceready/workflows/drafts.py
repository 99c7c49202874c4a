"""A graph is saved beside its place, and takes that place once it has passed."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from traceready.errors import TracereadyError
from traceready.files.scratch import scratch_folder
from traceready.interrupts import uninterrupted


class Draft(NamedTuple):
    file: Path
    place: Path

    def keep(self) -> list[Path]:
        """Move the file, and the one with the weights that an ONNX graph may have."""
        files = {file: self.place.with_name(file.name) for file in self.file.parent.iterdir()}
        with uninterrupted():  # A new graph beside old weights would be silently wrong.
            for file, place in files.items():
                os.replace(file, place)
        return sorted(files.values())


def require_writable(place: Path) -> None:
    if place.is_dir() or not place.parent.is_dir():
        problem = "it is a folder" if place.is_dir() else f"there is no folder {place.parent}"
        raise TracereadyError(f"cannot write {place}: {problem}")


@contextmanager
def draft_of(place: Path) -> Iterator[Draft]:
    try:
        with scratch_folder(place.parent) as folder:
            yield Draft(folder / place.name, place)
    except OSError as error:
        raise TracereadyError(f"cannot write {place}: {error.strerror}") from None
