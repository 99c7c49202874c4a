"""What one run of a model showed about a file. It adds to what the source shows."""

from dataclasses import dataclass, field
from pathlib import Path

from traceready.analysis.values import Value


@dataclass
class Evidence:
    """Functions and classes are named by their `key`."""

    variables: dict[str, dict[str, Value]] = field(default_factory=dict)
    """For each function that ran, what its local names held over the whole run."""
    arguments: dict[str, dict[str, Value]] = field(default_factory=dict)
    """For each function that ran, what it was called with."""
    attributes: dict[str, dict[str, Value]] = field(default_factory=dict)
    """For each class that the model has instances of, what they hold."""
    lines: set[int] = field(default_factory=set)
    """The lines that ran."""
    elsewhere: set[tuple[Path | None, str]] = field(default_factory=set)
    """The functions that ran in any file, each after its file's path."""
