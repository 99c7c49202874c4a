"""The baseline file: JSON with one sorted line for each finding, under the path of its file."""

import json
import os
from pathlib import Path
from typing import Any

from traceready.baseline.matching import Entry
from traceready.errors import TracereadyError

FORMAT = 1
_FORMAT_KEY = "traceready-baseline"


class Baseline:
    """The entries of all files. Their paths are stored relative to the baseline's own folder."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.files: dict[Path, tuple[Entry, ...]] = {}
        self._folder = Path(os.path.realpath(path)).parent

    @classmethod
    def read(cls, path: Path) -> "Baseline":
        """Raises `TracereadyError` if the file is missing or is no baseline."""
        baseline = cls(path)
        try:
            for name, entries in _files(json.loads(path.read_bytes()), path).items():
                file = Path(os.path.normpath(baseline._folder / name))
                baseline.files[file] = tuple(map(_entry, entries))
        except FileNotFoundError:
            remedy = f"`traceready check --write-baseline {path}` writes it"
            raise TracereadyError(f"{path}: there is no such baseline: {remedy}") from None
        except OSError as error:
            raise TracereadyError(f"{path}: cannot be read: {error.strerror}") from None
        except (ValueError, RecursionError) as error:
            raise TracereadyError(f"{path}: is not a baseline: broken JSON ({error})") from None
        except (AttributeError, KeyError, TypeError):
            problem = "is not a baseline: its entries are damaged. Delete it and write it again"
            raise TracereadyError(f"{path}: {problem}") from None
        return baseline

    def encode(self) -> bytes:
        named = {Path(os.path.relpath(file, self._folder)).as_posix(): file for file in self.files}
        blocks = []
        for name, file in sorted(named.items()):
            lines = [f"      {json.dumps(entry._asdict())}" for entry in sorted(self.files[file])]
            if lines:
                blocks.append(f"\n    {json.dumps(name)}: [\n" + ",\n".join(lines) + "\n    ]")
        files = "{" + ",".join(blocks) + "\n  }"
        return f'{{\n  "{_FORMAT_KEY}": {FORMAT},\n  "files": {files}\n}}\n'.encode()


def _files(document: Any, path: Path) -> Any:
    if not isinstance(document, dict) or _FORMAT_KEY not in document:
        raise TracereadyError(f'{path}: is not a baseline: it has no "{_FORMAT_KEY}" key')
    if document[_FORMAT_KEY] != FORMAT:
        problem = f"has format {document[_FORMAT_KEY]!r}, and this traceready reads format {FORMAT}"
        raise TracereadyError(f"{path}: {problem}: upgrade traceready")
    return document["files"]


def _entry(fields: Any) -> Entry:
    entry = Entry(**fields)
    if not all(isinstance(value, str) for value in entry):
        raise TypeError
    return entry
