"""Record the tensors that a model or a graph computes on its way, each with its source line."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import fx, nn

from traceready.runtime.call import Call
from traceready.runtime.locations import Location, Locator, module_of_node, of_node
from traceready.runtime.modes import EagerMode
from traceready.runtime.nodes import graph_inputs, writes_in_place
from traceready.runtime.private import flatten, with_bodies
from traceready.runtime.subgraphs import subgraphs_of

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
    with EagerMode():
        _NodeRecorder(module, steps).flat(*graph_inputs(module, call))
    return steps


class _NodeRecorder(fx.Interpreter):
    """A node of a subgraph is named after that, and has its operator's line if it has none."""

    def __init__(
        self,
        module: fx.GraphModule,
        steps: list[Step],
        path: str = "",
        outer: Location | None = None,
    ) -> None:
        super().__init__(module)
        self.steps, self.path, self.outer = steps, path, outer

    def flat(self, *inputs: Any) -> Any:
        return self.run(*inputs, enable_io_processing=False)

    def run_node(self, n: fx.Node) -> Any:
        place = of_node(n) or self.outer
        inner = {part.module: part.path for part in subgraphs_of(n)}

        def recorded(body: Any) -> Any:
            return partial(
                _NodeRecorder(body, self.steps, f"{self.path}{inner[body]}.", place).flat
            )

        if inner and callable(n.target):
            args, kwargs = self.fetch_args_kwargs_from_env(n)
            value = n.target(*with_bodies(args, recorded), **kwargs)
        else:
            value = super().run_node(n)
        if n.op not in ("placeholder", "output"):
            self.steps.extend(steps_in(self.path + n.name, place, module_of_node(n), value))
        return value
