"""Make a graph a pure function of its parameters, its buffers and its inputs."""

import re
from itertools import takewhile
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import fx, nn
from torch.fx.passes.infra.pass_base import PassBase, PassResult

from traceready.log import swallowed
from traceready.passes.editing import PassError, editable, remove_dead_code
from traceready.passes.hoisting import hoist_constants
from traceready.runtime import copy_model
from traceready.runtime.nodes import operation
from traceready.runtime.private import skip_rank_check

STATE = "lifted_state"
"""The key in `GraphModule.meta` of the lifted tensors, by dotted name and in input order."""

_COUNTER = "num_batches_tracked"
# Loading a saved graph traces it again, and only `is_wrapped` keeps a function a leaf then.
_KEPT_META = {"stack_trace", "nn_module_stack", "is_wrapped"}


class Lifted(NamedTuple):
    """Call it as `graph(*state.values(), *inputs)`."""

    graph: fx.GraphModule
    state: dict[str, torch.Tensor]


def lift_state(graph: Any) -> Lifted:
    """Return a copy of `graph` that holds no tensor, and the tensors that it takes first.

    `graph` is a GraphModule or an ExportedProgram. The copy keeps its present mode for good.
    In eval mode the tensors are detached.
    """
    source = editable(graph, "LiftState")
    if STATE in source.meta:
        raise PassError("LiftState", "the graph's state is lifted already")
    drop_batch_counters(source)
    hoist_constants(source)
    lifter = _Lifter(source)
    module = lifter.lift()
    remove_dead_code(module)
    state = {}
    for name, tensor, node in lifter.lifted.values():
        if node.users:
            state[name] = tensor if source.training else tensor.detach()
        else:
            module.graph.erase_node(node)
    module.recompile()
    module.training = source.training
    module.meta[STATE] = state
    return Lifted(module, state)


class LiftState(PassBase):
    """`lift_state` as a pass. The tensors are in the result's `meta["lifted_state"]`."""

    def call(self, graph_module: Any) -> PassResult:
        return PassResult(lift_state(graph_module).graph, True)


def drop_batch_counters(module: fx.GraphModule) -> None:
    """Stop counting batches, except where a batch norm with no momentum needs the count."""
    for layer in module.modules():
        if hasattr(layer, _COUNTER) and getattr(layer, "momentum", None) is not None:
            setattr(layer, _COUNTER, None)
    for read in module.graph.find_nodes(op="get_attr"):
        users = list(read.users)
        only_counts = all(operation(u) in ("add_", "iadd") and not u.users for u in users)
        if read.target.endswith(_COUNTER) and only_counts:
            for node in (*users, read):
                module.graph.erase_node(node)
    module.recompile()


def _state_of(module: nn.Module) -> dict[str, torch.Tensor]:
    state: dict[str, torch.Tensor] = dict(module.named_parameters(remove_duplicate=False))
    return state | dict(module.named_buffers(remove_duplicate=False))


class Stateless(nn.Module):
    """A module that a symbolic tracer cannot enter, called with its tensors as an argument."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.hidden = (copy_model(module).to("meta"),)  # In a tuple, it is not a submodule.

    def forward(self, state: dict[str, torch.Tensor], /, *args: Any, **kwargs: Any) -> Any:
        module = self.hidden[0]
        return torch.func.functional_call(module, dict(state), args, kwargs, tie_weights=False)


class _Lifter(fx.Interpreter):
    """Replays a graph on proxies, and so writes the new one."""

    def __init__(self, module: fx.GraphModule) -> None:
        super().__init__(module)
        self.source = module
        self.new = fx.Graph()
        self.tracer = fx.proxy.GraphAppendingTracer(self.new)
        self.kept: dict[str, Any] = {}
        self.lifted: dict[int, tuple[str, torch.Tensor, fx.Node]] = {}
        reads = [str(node.target) for node in module.graph.find_nodes(op="get_attr")]
        tensors = _state_of(module) | {name: attrgetter(name)(module) for name in reads}
        taken = {node.target for node in module.graph.find_nodes(op="placeholder")}
        for name, tensor in tensors.items():
            if isinstance(tensor, torch.Tensor) and id(tensor) not in self.lifted:  # Tied: once.
                identifier = re.sub(r"^(?=\d)|\W", "_", name)
                while identifier in taken:
                    identifier += "_"
                taken.add(identifier)
                node = self.new.placeholder(identifier)
                node.meta["state_name"] = name
                self.lifted[id(tensor)] = name, tensor, node

    def lift(self) -> fx.GraphModule:
        outputs = self.source.graph.process_outputs(self.run(enable_io_processing=False))
        self.new.output(self.tracer.create_arg(outputs))
        return fx.GraphModule(self.kept, self.new, type(self.source).__name__)

    def run_node(self, n: fx.Node) -> Any:
        args, kwargs = self.fetch_args_kwargs_from_env(n)
        last = next(iter(reversed(self.new.nodes)), None)
        if n.op == "output":
            return args[0]
        if n.op == "get_attr":
            return self._read(str(n.target))
        if n.op == "call_module":
            result = self._inline(str(n.target), args, kwargs)
        else:
            result = self.tracer.create_proxy(n.op, n.target, args, kwargs, type_expr=n.type)
        for node in self._after(last):
            node.meta |= {key: n.meta[key] for key in n.meta.keys() & _KEPT_META}
        return result

    def _after(self, last: fx.Node | None) -> list[fx.Node]:
        """The nodes made since `last`, the newest first."""
        return list(takewhile(lambda node: node is not last, reversed(self.new.nodes)))

    def _input(self, tensor: torch.Tensor) -> fx.Proxy:
        return fx.Proxy(self.lifted[id(tensor)][2], self.tracer)

    def _read(self, target: str) -> Any:
        value = attrgetter(target)(self.source)
        if isinstance(value, torch.Tensor):
            return self._input(value)
        if isinstance(value, bool | None):  # `training`, or a bias that is switched off
            return value
        self.kept[target] = value
        return self.tracer.create_proxy("get_attr", target, (), {})

    def _inline(self, target: str, args: Any, kwargs: Any) -> Any:
        layer = self.source.get_submodule(target)
        state = {name: self._input(tensor) for name, tensor in _state_of(layer).items()}
        if type(layer).__module__.startswith("torch.nn"):
            last = next(iter(reversed(self.new.nodes)), None)
            try:
                return _with_proxies(layer, state)(*args, **kwargs)
            except Exception as error:  # Attention and recurrent layers test their inputs.
                swallowed(f"inlining {target}, which stays one node", error)
                for node in self._after(last):
                    self.new.erase_node(node)
        self.kept[target] = Stateless(layer) if state else layer
        return self.tracer.create_proxy(
            "call_module", target, (state, *args) if state else args, kwargs
        )


def _with_proxies(layer: nn.Module, state: dict[str, fx.Proxy]) -> nn.Module:
    twin = copy_model(layer, share_weights=True)
    skip_rank_check(twin)
    for name, proxy in state.items():
        owner, _, attribute = name.rpartition(".")
        vars(twin.get_submodule(owner))[attribute] = proxy  # Found before the registered tensor.
    return twin
