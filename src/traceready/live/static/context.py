"""What the parts that help a tracer know about a prepared model."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from torch import nn

from traceready.graph.locations import Location, is_user_file
from traceready.live.example import Example
from traceready.live.patches import Patches
from traceready.live.references import roots
from traceready.live.report import Changes, Note


@dataclass(eq=False)
class Context:
    example: Example
    patches: Patches
    changes: Changes

    def guard_message(self, place: Location | None, claim: str) -> str:
        """Note a static value in the report, and return what its guard says when it fails."""
        if place is None:
            return f"this graph is valid only while {claim}"
        self.changes.add_guard(Note(place.path, place.line, "", claim))
        return f"{place.path}:{place.line}: this graph is valid only while {claim}: {place.code}"

    @contextmanager
    def builtins_replaced(self, model: nn.Module, new: Mapping[str, Any]) -> Iterator[None]:
        """Hide builtins from the model's files for the time of a capture, as `fx.wrap` does."""
        functions = [f for f in self.patches.reached(roots(model)) if isinstance(f, FunctionType)]
        added = []
        for function in functions:
            if is_user_file(function.__code__.co_filename):
                for name in new.keys() - function.__globals__.keys():
                    function.__globals__[name] = new[name]
                    added.append((function.__globals__, name))
        try:
            yield
        finally:
            for namespace, name in added:
                del namespace[name]
