"""What the parts that help a tracer know about a prepared model."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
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
        """Hide builtins from the model's files for the time of a capture, as `fx.wrap` does.

        A file's own name stays. That of an outer capture gives way to its rehearsal.
        """
        functions = [f for f in self.patches.reached(roots(model)) if isinstance(f, FunctionType)]
        homes = {
            id(f.__globals__): f.__globals__
            for f in functions
            if is_user_file(f.__code__.co_filename)
        }
        with ExitStack() as stack:
            for namespace in homes.values():
                for name, stand_in in new.items():
                    if name not in namespace:
                        stack.callback(namespace.pop, name)
                    elif _is_stand_in(namespace[name]):
                        stack.callback(namespace.update, {name: namespace[name]})
                    else:
                        continue
                    namespace[name] = stand_in
            yield


def _is_stand_in(value: object) -> bool:
    return str(getattr(value, "__module__", "")).startswith(f"{__package__}.")
