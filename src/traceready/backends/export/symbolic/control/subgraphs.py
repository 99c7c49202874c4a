"""Records an arm, or the body of a loop, as a graph of its own."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from traceready.backends.export.symbolic.arms import Unfaithful
from traceready.backends.export.symbolic.control import private
from traceready.backends.export.symbolic.numbers import Numbers
from traceready.backends.export.symbolic.operators import tensors_in
from traceready.backends.export.symbolic.private import Recorder, is_random
from traceready.backends.export.symbolic.recording import Recording
from traceready.backends.export.symbolic.snapshot import Snapshot
from traceready.runtime import overridden
from traceready.runtime.private import written_tensors
from traceready.runtime.reachable import Walk, captured, is_a, parts

_TYPES = {bool: torch.bool, int: torch.int64, float: torch.float64}
_TYPES |= {torch.SymBool: torch.bool, torch.SymInt: torch.int64, torch.SymFloat: torch.float64}


class Subgraph:
    """What `function` does to tensors like its `parameters`, and to those that it finds outside."""

    def __init__(
        self, recording: Recording, function: Callable[..., Any], parameters: Sequence[Any] = ()
    ) -> None:
        self._recording = recording
        self.leaves: list[Any] = []
        self.structure: Any = None
        with private.unrecorded(), recording.sizes.as_in_the_example():
            own = [tensor.new_empty(tensor.shape) for tensor in parameters]
        outer, state = private.recorded_values(), Snapshot(_held_by(function))
        self._foreign = set(map(recording.memory.home, tensors_in([*own, *outer])))
        with recording.sizes.as_in_the_example():  # torch describes the layout of each input.
            self._module = private.subgraph(lambda: self._run(function, own), [*own, *outer])
        memos = {id(vars(one)) for one in state.objects.values() if is_a(one, torch.Tensor)}
        changes = [change for key, change in state.changed().items() if key not in memos]
        found = [recording.state.slots_in(*change) for change in changes]
        if None in found or state.has_drawn() or (parameters and any(found)):
            raise Unfaithful("an arm or a loop changes state, which its graph would not repeat")
        self.stored = {slot: slot.value for slots in found for slot in slots or ()}
        """What it has stored on modules, which is undone."""
        state.restore()  # A fake tensor remembers the symbols that were made from its contents.
        graph = self._module.graph
        inputs = graph.find_nodes(op="placeholder")
        self._parameters = inputs[: len(own)]
        self._outer = dict(zip(inputs[len(own) :], outer, strict=True))
        for node in graph.find_nodes(op="get_attr"):  # ONNX takes no constant inside an operator.
            if torch.is_tensor(constant := getattr(self._module, node.target, None)):
                self._outer[node] = constant
        held = (at for at, leaf in enumerate(self.leaves) if _has_a_node(leaf))
        results: Any = graph.output_node().args[0]
        self.outputs: dict[int, Any] = dict(zip(held, results, strict=True))
        """For each leaf that is a tensor or a number, the node that gives it as a tensor."""
        self._result: Any = tuple(self.outputs.values())

    def _run(self, function: Callable[..., Any], own: list[Any]) -> list[Any]:
        recording, recorder = self._recording, Recorder.current()
        assert recorder

        def handle(op: Any, args: Any, kwargs: Any) -> Any:
            written = map(recording.memory.home, written_tensors(op, args, kwargs))
            if not self._foreign.isdisjoint(written):
                raise Unfaithful("an arm or a loop changes a tensor from outside it in place")
            if hasattr(op, "tags") and is_random(op, args, kwargs):
                raise Unfaithful("an arm or a loop draws random numbers, which spoils gradients")
            return recording.handle(op, args, kwargs)

        numbers = Numbers(recording.sizes, recorder)
        with overridden(recording, recorder=recorder, numbers=numbers, arms=[]):
            with recorder.intercepted(handle), recording.sizes.answered_by(None):
                self.leaves, self.structure = private.flatten(function(*own))
                tensors = [_as_tensor(leaf) for leaf in self.leaves if _has_a_node(leaf)]
            recorder.sweep(tensors)
        return tensors

    def keep(self, leaves: Sequence[int]) -> None:
        """Give only these of the leaves."""
        self._result = tuple(self.outputs[at] for at in leaves)

    def keep_one(self) -> None:
        """Give the only leaf by itself."""
        (self._result,) = self._result

    @property
    def is_detached(self) -> bool:
        """Whether no gradient passes through any of its results."""
        detach = torch.ops.aten.detach.default
        return all(getattr(node, "target", None) is detach for node in self._result)

    def needs(self) -> list[Any]:
        """The values from outside that it reads."""
        graph = self._module.graph
        graph.output_node().args = (self._result,)
        graph.eliminate_dead_code()
        return [value for node, value in self._outer.items() if node.users]

    def module(self, outer: Sequence[Any]) -> fx.GraphModule:
        """A module that takes the parameters, and then these values from outside."""
        graph = fx.Graph()
        nodes = {node: graph.placeholder(f"own_{at}") for at, node in enumerate(self._parameters)}
        given = {id(value): graph.placeholder(f"outer_{at}") for at, value in enumerate(outer)}
        nodes |= {node: given.get(id(value), node) for node, value in self._outer.items()}
        with private.unrecorded():  # FX copies the example values of the results.
            graph.output(graph.graph_copy(self._module.graph, nodes))
        return fx.GraphModule(self._module, graph)


def applied(
    recording: Recording,
    subgraphs: Sequence[Subgraph],
    operator: Callable[[list[fx.GraphModule], tuple[Any, ...]], Any],
) -> Any:
    """Record `operator(modules, values from outside)`."""
    outer = list({id(value): value for one in subgraphs for value in one.needs()}.values())
    modules, homes, operands = [one.module(outer) for one in subgraphs], set[int](), []
    for value in outer:
        if torch.is_tensor(value):  # An operator refuses inputs that share memory.
            home = recording.memory.home(value)
            value = value.clone() if home in homes else value
            homes.add(home)
        operands.append(value)
    with recording.sizes.as_in_the_example():  # The first recording has added the guards.
        return operator(modules, tuple(operands))


def _held_by(function: Callable[..., Any]) -> list[Any]:
    """What a function has in its closure, and those that it holds in theirs."""

    def onwards(value: Any) -> Any:
        is_code = callable(value) and not isinstance(value, torch.nn.Module)
        return [*captured(value), *(parts(value) if is_code or type(value) is tuple else ())]

    return list(Walk([("", function)], onwards))


def _has_a_node(leaf: Any) -> bool:
    return torch.is_tensor(leaf) or type(leaf) in _TYPES


def _as_tensor(leaf: Any) -> torch.Tensor:
    return leaf if torch.is_tensor(leaf) else torch.scalar_tensor(leaf, dtype=_TYPES[type(leaf)])
