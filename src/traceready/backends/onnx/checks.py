"""Keep a program's asserts in ONNX, each in the arm or the loop that it stands in.

torch's exporter drops them. So each becomes an operator of ours that a result of its graph passes
through, which no optimiser knows. After those have run, it is written as a guard is.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind, TensorArgument

from traceready.backends.export.conditions import content_checks
from traceready.backends.export.private import ASSERT_CONTENTS, ASSERT_SIZES, expressions
from traceready.backends.onnx.arithmetic import BOOL, Arithmetic
from traceready.backends.onnx.guards import passed_through, zero_unless
from traceready.runtime import Location
from traceready.runtime.locations import of_node
from traceready.runtime.subgraphs import subgraphs

_DOMAIN, _MARK = "traceready", "traceready.check"
_LONGEST = 200


@torch.library.custom_op("traceready::checked", mutates_args=())
def _checked(value: torch.Tensor, holds: torch.Tensor, message: str) -> torch.Tensor:
    if not holds:
        raise RuntimeError(message)
    return value.clone()


_checked.register_fake(lambda value, holds, message: torch.empty_like(value))
_checked.register_autograd(lambda context, gradient: (gradient, None, None))  # `scan` asks for it.


def _translated(value: Any, holds: Any, message: str) -> Any:
    from onnxscript import opset18

    result: Any = opset18.Where(holds, value, value)
    node = result.producer()
    node.domain, node.op_type, node.version = _DOMAIN, "Checked", None
    node.attributes["message"] = ir.AttrString("message", message)
    return result


_CHECKED = torch.ops.traceready.checked.default
TRANSLATIONS = {_CHECKED: _translated}


def checks_of(program: ExportedProgram) -> list[tuple[fx.Node, Location | None]]:
    """The asserts that no guard on the sizes of the inputs stands for, each with its line."""
    places = list(content_checks(program))
    found = [
        (node, of_node(node))
        for node in program.graph.nodes
        if node.target in ASSERT_CONTENTS
        or (node.target is ASSERT_SIZES and of_node(node) and of_node(node) in places)
    ]
    for part in subgraphs(program.graph_module):
        nodes = part.module.graph.nodes
        found += [(n, of_node(n) or of_node(part.caller)) for n in nodes if _is_needed_inside(n)]
    return found


def _is_needed_inside(node: fx.Node) -> bool:
    """The line of a node in a subgraph may be unknown, so export's own asserts stay too.

    The exception is that `nms` keeps two boxes, which torchvision only claims for tracers.
    """
    if node.target is not ASSERT_SIZES:
        return node.target in ASSERT_CONTENTS
    if not isinstance(test := getattr(node.args[0], "meta", {}).get("val"), torch.SymBool):
        return False
    claim = expressions(test)[1]
    kept = (n.meta.get("val") for n in node.graph.nodes if "torchvision.nms" in str(n.target))
    counts = [t.shape[0] for t in kept if isinstance(t, torch.Tensor)]
    symbols = [expressions(count)[1] for count in counts if isinstance(count, torch.SymInt)]
    return not any(claim == (symbol >= 2) for symbol in symbols)


def thread_checks(program: ExportedProgram) -> Iterator[Location | None]:
    """Change `program` in place. Yields the line of each assert whose graph has no result."""
    for node, place in checks_of(program):
        graph = node.graph
        output = graph.output_node()
        results: list[fx.Node] = []
        fx.node.map_arg(output.args, results.append)
        specs = program.graph_signature.output_specs if graph is program.graph else []
        hidden = {spec.arg.name for spec in specs if spec.kind is not OutputKind.USER_OUTPUT}
        fit = (n for n in results if _can_carry(n.meta.get("val")) and n.name not in hidden)
        if (result := next(fit, None)) is None or not isinstance(node.args[0], fx.Node):
            yield place
            continue
        with graph.inserting_before(output):
            holds = node.args[0]
            if node.target is ASSERT_SIZES:
                holds = _call(node, torch.ops.aten.scalar_tensor.default, holds, dtype=torch.bool)
            checked = _call(node, _CHECKED, result, holds, _message(node, place))
        output.replace_input_with(result, checked)
        for spec in (spec for spec in specs if spec.arg.name == result.name):
            spec.arg = TensorArgument(checked.name)
        assert graph.owning_module
        graph.owning_module.recompile()


def _can_carry(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and not value.is_complex()


def _call(like: fx.Node, function: Any, first: fx.Node, *args: Any, **kwargs: Any) -> fx.Node:
    node: fx.Node = like.graph.call_function(function, (first, *args), kwargs)
    node.meta = {k: like.meta[k] for k in like.meta.keys() & {"stack_trace", "nn_module_stack"}}
    node.meta["val"] = first.meta["val"] if args else None
    return node


def _message(node: fx.Node, place: Location | None) -> str:
    """It names the file without its folder, as the graph is meant to be passed on."""
    text = str(node.args[1]) if len(node.args) > 1 else "a check has failed"
    if place:
        text = f"{Path(place.path).name}:{place.line}: {text.removeprefix(f'{place.path}:')}"
    return text[:_LONGEST]


def write_checks(model: ir.Model) -> None:
    """Replace our operator by ONNX's own."""
    marked = [node for node in model.graph.all_nodes() if node.domain == _DOMAIN]
    for number, node in enumerate(marked):
        arithmetic, (holds, value, _), old = (
            Arithmetic(f"check_{number}"),
            node.inputs,
            node.outputs[0],
        )
        assert holds and value and node.graph is not None
        truth = arithmetic.op(
            "Reshape", BOOL, arithmetic.cast(holds, BOOL), arithmetic.constant([1])
        )
        zero = zero_unless(truth, f"{node.attributes['message'].value} ({number})", arithmetic)
        value.type = value.type or old.type
        new = passed_through(value, zero, arithmetic)
        arithmetic.nodes[-1].meta[_MARK] = True
        node.graph.insert_before(node, arithmetic.nodes)
        _exchange(old, new)
    for graph in (model.graph, *model.graph.subgraphs()):
        graph.opset_imports.pop(_DOMAIN, None)


def drop_checks(model: ir.Model) -> None:
    """Undo `write_checks`, for a graph that is to have no guards."""
    from onnx_ir.passes.common import RemoveUnusedNodesPass

    for node in [node for node in model.graph.all_nodes() if node.meta.get(_MARK)]:
        plain = ir.node("Identity", node.inputs[:1], name=node.name)
        assert node.graph is not None
        node.graph.insert_before(node, plain)
        _exchange(node.outputs[0], plain.outputs[0])
    RemoveUnusedNodesPass()(model)


def _exchange(old: ir.Value, new: ir.Value) -> None:
    node = old.producer()
    assert node is not None and node.graph is not None
    old.replace_all_uses_with(new, replace_graph_outputs=True)
    new.name, new.shape, new.type = old.name, old.shape, old.type
    node.graph.remove(node, safe=True)
