"""Replace size arithmetic by its value, for the axes that are declared fixed."""

from collections import Counter
from collections.abc import Callable, Mapping
from copy import copy
from itertools import chain
from typing import Any

import torch
from torch import fx
from torch.fx.passes.infra.pass_base import PassBase, PassResult

from traceready.log import swallowing
from traceready.passes.editing import PassError, editable, remove_dead_code
from traceready.passes.lifting import STATE
from traceready.runtime import Axes, Call, as_dims, load_buffers, quiet, summarise
from traceready.runtime.nodes import add_guard, graph_inputs, operation, proxy_of
from traceready.runtime.private import SymbolicSizes
from traceready.runtime.subgraphs import OPERANDS_AT, Subgraph, subgraphs, subgraphs_of

_SIZE_READS = ("size", "dim", "numel", "len", "sym_size", "sym_numel")
_CHECKS = ("_assert", "_assert_scalar", "_guards_fn")
_PLAIN = (bool, int, float)


class FoldSizes(PassBase):
    """Make every size that depends only on `fixed` axes a plain number.

    `args` and `kwargs` are an example call. `fixed` lists axes by input name, as in
    `{"x": (1, 2, 3)}`; None fixes all of them. Guards make the graph raise at other sizes of those.
    """

    def __init__(
        self, args: Any, kwargs: Mapping[str, Any] | None = None, *, fixed: Axes | None = None
    ) -> None:
        self.args, self.kwargs, self.fixed = args, kwargs, fixed

    def fixed_axes(self, call: Call) -> dict[str, set[int]]:
        """The fixed axes of each of the call's tensors."""
        if self.fixed is None:
            return {name: set(range(tensor.dim())) for name, tensor in call.tensors.items()}
        dims = as_dims(self.fixed, call)
        return {name: set(dims.get(name, ())) for name in call.tensors}

    def call(self, graph_module: Any) -> PassResult:
        module = editable(graph_module, "FoldSizes")
        if STATE in module.meta:
            raise PassError("FoldSizes", "it must run before LiftState, which adds inputs")
        call = Call.of(module, self.args, self.kwargs)
        fixed = self.fixed_axes(call)
        buffers = {name: buffer.clone() for name, buffer in module.named_buffers()}
        try:
            # A symbol stands for sizes from 2 up, so size 1 gets a run of its own.
            sizes = _Sizes(module, call, fixed, lambda size: max(size, 2))
        except Exception as error:
            reason = f"the graph's sizes cannot be worked out on {call}: {summarise(error)}"
            raise PassError("FoldSizes", reason) from error
        with swallowing("working out the sizes for a free size of 1"):
            at_one = _Sizes(module, call, fixed, lambda size: 1).values
            sizes.values = {n: v for n, v in sizes.values.items() if at_one.get(n) == v}
        load_buffers(module, buffers)  # Even a run on fake tensors counts a batch.
        for node, value in sizes.values.items():
            _fold(node, value, guarded=node in sizes.conditional)
        for name, node in sizes.inputs.items():
            _guard_input(node, name, call.tensors[name].shape, fixed[name])
        remove_dead_code(module)
        return PassResult(module, True)


class _Sizes(fx.Interpreter):
    """Runs the graph on fake tensors, with a symbol for each axis that is not fixed."""

    def __init__(
        self,
        module: fx.GraphModule,
        call: Call,
        fixed: dict[str, set[int]],
        resize: Callable[[int], int],
    ) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self.values: dict[fx.Node, Any] = {}
        self.inputs: dict[str, fx.Node] = {}
        self.conditional: set[fx.Node] = set()
        """Nodes whose sizes hold only for free sizes like the example's, as after `x[:6]`."""
        self._sizes: set[fx.Node] = set()
        self._symbols = SymbolicSizes()
        self._outermost = module.graph
        self._uses = Counter(part.module for part in subgraphs(module))
        self._fakes = {}
        for name, tensor in call.tensors.items():
            shape = [n if i in fixed[name] else resize(n) for i, n in enumerate(tensor.shape)]
            free = set(range(tensor.dim())) - fixed[name]
            self._fakes[name] = self._symbols.fake(tensor.new_empty(shape), free)
        inputs = graph_inputs(module, call.with_leaves(self._fakes))
        with quiet(), self._symbols.mode, torch.no_grad():
            self.run(*inputs, enable_io_processing=False)

    def run_node(self, n: fx.Node) -> Any:
        if n.op.startswith("call") and operation(n) in _CHECKS:
            return None
        assumed = self._symbols.assumptions()
        for part in subgraphs_of(n):
            self._enter(part)
        value = super().run_node(n)
        if self._symbols.assumptions() > assumed or self.conditional.intersection(
            n.all_input_nodes
        ):
            self.conditional.add(n)
        for name, fake in self._fakes.items():
            if value is fake and n.graph is self._outermost:
                self.inputs.setdefault(name, n)
        if self._is_size(n) or n in self._sizes:
            self._sizes.add(n)
            if (plain := self._plain(value)) is not None:
                self.values[n] = plain
        return value

    def _enter(self, part: Subgraph) -> None:
        """Work out the sizes in a subgraph too. A number that a loop carries is no size."""
        if part.operator not in OPERANDS_AT or self._uses[part.module] > 1:
            return
        arguments: Any = part.caller.args[: OPERANDS_AT[part.operator] + 1]
        groups = [one for one in arguments if isinstance(one, tuple | list)]
        found: Any = self.map_nodes_to_values(groups, part.caller)
        *own, outer = found
        if not all(torch.is_tensor(value) for group in own for value in group):
            return
        if part.operator == "scan":  # It gets one row of each tensor that is scanned.
            own[1] = [tensor.new_empty(tensor.shape[1:]) for tensor in own[1]]
        given, values = chain(*groups), chain(*own, outer)
        inner = copy(self)
        fx.Interpreter.__init__(inner, part.module)
        inner.extra_traceback = False
        for node, source in zip(part.module.graph.find_nodes(op="placeholder"), given, strict=True):
            self.conditional.update([node] if source in self.conditional else [])
            self._sizes.update([node] if source in self._sizes else [])
        inner.run(*values, enable_io_processing=False)

    def _is_size(self, node: fx.Node) -> bool:
        if node.op not in ("call_function", "call_method") or not node.all_input_nodes:
            return False
        if node.target is getattr:
            return node.args[1] in ("shape", "ndim")
        if operation(node) in _SIZE_READS:
            return isinstance(self.env[node.all_input_nodes[0]], torch.Tensor)
        return self._sizes.issuperset(node.all_input_nodes)

    def _plain(self, value: Any) -> Any:
        if isinstance(value, tuple):
            parts = tuple(map(self._symbols.known, value))
            return parts if all(isinstance(part, _PLAIN) for part in parts) else None
        value = self._symbols.known(value)
        return value if isinstance(value, _PLAIN) else None


def _fold(node: fx.Node, value: Any, guarded: bool) -> None:
    graph, users = node.graph, list(node.users)
    if guarded and node.all_input_nodes:
        with graph.inserting_before(node.next):
            add_guard(proxy_of(node), value, f"{node.name} is {value}")
    for user in users:
        if user.op == "call_method" and user.args[0] is node:
            continue  # A method such as `Size.numel` needs the object itself.
        user.args, user.kwargs = fx.node.map_arg(
            (user.args, user.kwargs), lambda used: value if used is node else used
        )
        if operation(user) in _CHECKS[:2] and user.args[0] is True:
            graph.erase_node(user)


def _guard_input(node: fx.Node, name: str, shape: torch.Size, axes: set[int]) -> None:
    first = node
    while first.next.op == "placeholder":
        first = first.next
    tensor = proxy_of(node)
    with node.graph.inserting_before(first.next):
        add_guard(tensor.dim(), len(shape), f"{name} has {len(shape)} axes")
        for axis in sorted(axes):
            add_guard(
                tensor.size(axis), shape[axis], f"axis {axis} of {name} is fixed at {shape[axis]}"
            )
