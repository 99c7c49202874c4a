"""Find the Python values that a trace froze, by tracing on two inputs."""

from typing import Any

from torch import nn
from torch.overrides import TorchFunctionMode

from traceready.backends.torchscript.tracing import trace
from traceready.log import swallowing
from traceready.runtime import Call, Location, Locator, copy_model, sandbox
from traceready.runtime.backend import FrozenValues
from traceready.runtime.locations import enter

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
    with swallowing("a trace in search of frozen values"), sandbox(0), exits:
        enter(trace, model, call.clone())
    return exits.seen


def frozen_values(model: nn.Module, example: Call, other: Call) -> FrozenValues:
    """Each line, in the order run, that takes another value out of a tensor on `other`."""
    before, after = _exits(model, example), _exits(model, other)
    lines = set()
    for (location, kind), values in before.items():
        for old, new in zip(values, after.get((location, kind), []), strict=False):
            if old != new and (location.path, location.line) not in lines:
                lines.add((location.path, location.line))
                yield f"{kind} is frozen at {old[:40]}; this input needs {new[:40]}", location
