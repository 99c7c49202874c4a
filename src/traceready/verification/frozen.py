"""Find the Python values that a capture froze, by tracing on two inputs."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from torch import nn
from torch.overrides import TorchFunctionMode

from traceready.graph import Call, Location, copy_model, seeded
from traceready.graph.locations import Locator, enter
from traceready.graph.private import tracer_state_restored
from traceready.graph.torchscript import trace

# Under `jit.trace` sizes are tensors too, so one of these sees each value that leaves the graph.
_EXITS = {
    "__bool__": "the outcome of a test",
    "__int__": "an int",
    "__index__": "an int",
    "__len__": "a length",
    "__float__": "a float",
    "item": "a number",
    "tolist": "a list",
    "numpy": "an array",
    "__array__": "an array",
}


@dataclass(frozen=True)
class Frozen:
    kind: str
    location: Location
    value: str
    needed: str


class _Exits(TorchFunctionMode):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.locator = Locator(model)
        self.seen: dict[tuple[Location, str], list[str]] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if kind := _EXITS.get(getattr(func, "__name__", "")):
            location, _ = self.locator.here()
            if location:
                value = int(result) if kind == "a length" else result
                text = f"{value:.6g}" if isinstance(value, float) else " ".join(str(value).split())
                self.seen.setdefault((location, kind), []).append(text)
        return result


def _exits(model: nn.Module, call: Call) -> dict[tuple[Location, str], list[str]]:
    model = copy_model(model)
    exits = _Exits(model)
    # What was seen before a failure still counts: tracers often reject only the output's type.
    with suppress(Exception), seeded(0), tracer_state_restored(), exits:
        enter(trace, model, call.clone())
    return exits.seen


def frozen_values(model: nn.Module, example: Call, other: Call) -> Iterator[Frozen]:
    """Each line, in the order run, that takes another value out of a tensor on `other`."""
    before, after = _exits(model, example), _exits(model, other)
    lines = set()
    for (location, kind), values in before.items():
        pairs = zip(values, after.get((location, kind), []), strict=False)
        changed = next(((old, new) for old, new in pairs if old != new), None)
        if changed and (location.path, location.line) not in lines:
            lines.add((location.path, location.line))
            yield Frozen(kind, location, *(text[:40] for text in changed))
