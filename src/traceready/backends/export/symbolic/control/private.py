"""The private parts of torch's control-flow operators."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import torch
from torch import fx
from torch._higher_order_ops.utils import reenter_make_fx
from torch.fx.experimental import proxy_tensor
from torch.utils._pytree import tree_flatten, tree_unflatten

SCAN_HOME = import_module("torch._higher_order_ops.scan")

cond = torch.ops.higher_order.cond
while_loop = torch.ops.higher_order.while_loop
scan = torch.ops.higher_order.scan
flatten = tree_flatten
unflatten = tree_unflatten
unrecorded = proxy_tensor.disable_proxy_modes_tracing


def recorded_values() -> list[Any]:
    """The symbols, and then the live tensors, for which the running tracer has a node."""
    mode: Any = proxy_tensor.get_proxy_mode()
    sizes = (
        one.value for formula, one in mode.tracer.sympy_expr_tracker.items() if formula.is_Symbol
    )
    return [*(size for size in sizes if type(size) is torch.SymInt), *mode.tracer.tensor_tracker]


def subgraph(run: Callable[[], Any], inputs: Sequence[Any]) -> fx.GraphModule:
    """What `run` computes. It reads the `inputs` themselves, and each becomes a placeholder."""
    with unrecorded():  # The outer tracer would see what torch does to finish the graph.
        graph: fx.GraphModule = reenter_make_fx(lambda *_: run())(*inputs)
    return graph
