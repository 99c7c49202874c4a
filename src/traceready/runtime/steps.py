"""Record the tensors that a model or a graph computes on its way, each with its source line."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import fx, nn

from traceready.runtime.call import Call
from traceready.runtime.locations import Location, Locator, module_of_node, of_node
from traceready.runtime.modes import EagerMode
from traceready.runtime.nodes import graph_inputs, writes_in_place
from traceready.runtime.private import flatten

_SAMPLE = 512


@dataclass(frozen=True, eq=False)
class Step:
    """One intermediate tensor, reduced to a sample so that a whole run fits in memory."""

    name: str
    location: Location | None
    module: str | None
    shape: tuple[int, ...]
    sample: torch.Tensor
    writes: int | None = None
    """The address of the storage that the step changed in place."""

    def matches(self, other: "Step", tolerance: float) -> bool:
        if self.shape != other.shape:
            return False
        error = (self.sample - other.sample).abs().max()
        return bool(error <= tolerance * other.sample.abs().max())


def steps_in(
    name: str, location: Location | None, module: str | None, value: Any
) -> Iterator[Step]:
    """A step for each tensor in `value` that an eager run and a graph can have in common."""
    for _, leaf in flatten(value)[0]:
        if not isinstance(leaf, torch.Tensor) or leaf.layout != torch.strided or leaf.is_complex():
            continue
        # Graphs do their size arithmetic in small integer tensors, which eager code lacks.
        if leaf.numel() and (leaf.is_floating_point() or leaf.dim() > 1):
            flat = leaf.detach().flatten()
            count = min(flat.numel(), _SAMPLE)
            picks = torch.arange(count) * (flat.numel() - 1) // max(count - 1, 1)
            sample = flat[picks].to("cpu", torch.float64).nan_to_num(0, 0, 0)
            yield Step(name, location, module, tuple(leaf.shape), sample)


class _Recorder(EagerMode):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.locator = Locator(model)
        self.steps: list[Step] = []

    def handle(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result = func(*args, **kwargs)
        name = getattr(func, "__name__", str(func))
        in_place = writes_in_place(func, kwargs)
        value = args[0] if name == "__setitem__" else result
        if isinstance(value, torch.Tensor | tuple | list) and name != "__get__":
            location, module = self.locator.here()
            steps = list(steps_in(name, location, module, value))
            if in_place and isinstance(value, torch.Tensor):  # Counters are integer scalars.
                step = steps[0] if steps else Step(name, location, module, (-1,), torch.zeros(1))
                steps = [replace(step, writes=address(value))]
            self.steps += steps
        return result


def address(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def eager_steps(model: nn.Module, call: Call) -> list[Step]:
    with _Recorder(model) as recorder:
        call.apply(model)
    steps: list[Step] = recorder.steps
    return steps


def given_steps(model: nn.Module, call: Call) -> list[Step]:
    """What a run starts from: inputs, weights and buffers."""
    tensors = [*call.tensors.values(), *model.parameters(), *model.buffers()]
    return list(steps_in("given", None, None, tensors))


def module_steps(module: nn.Module, call: Call) -> list[Step]:
    """The steps of a graph that is a module: its nodes if it has any, else its eager calls."""
    if not isinstance(module, fx.GraphModule):
        return eager_steps(module, call)
    steps: list[Step] = []

    class Recorder(fx.Interpreter):
        def run_node(self, node: fx.Node) -> Any:
            value = super().run_node(node)
            if node.op not in ("placeholder", "output"):
                steps.extend(steps_in(node.name, of_node(node), module_of_node(node), value))
            return value

    Recorder(module).run(*graph_inputs(module, call), enable_io_processing=False)
    return steps
