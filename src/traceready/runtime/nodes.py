"""What a node of an FX graph does, and the one way to write a guard into such a graph."""

import operator
import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import fx

from traceready.analysis.vocabulary import is_in_place
from traceready.runtime.call import Call
from traceready.runtime.conditions import Condition, Reason
from traceready.runtime.locations import Location
from traceready.runtime.private import is_mutable_operator

CONSTANT = "tensor_constant"
"""Marks, in `node.meta`, a tensor that was neither parameter nor buffer in the model."""

_MESSAGE = re.compile(
    r"([\w.]+Error: )*((?P<path>.*?):(?P<line>\d+): )?this graph is valid only while (?P<rest>.*)"
)
_SYMBOLS = {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}
_OPPOSITES: dict[Any, Any] = {
    operator.lt: operator.ge,
    operator.le: operator.gt,
    operator.eq: operator.ne,
}
_OPPOSITES |= {second: first for first, second in _OPPOSITES.items()}
_UPDATES = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")
_ASSIGNMENTS = {"setitem", "setattr", *(f"i{name}" for name in _UPDATES)}


def eager_kind(value: Any) -> Any:
    """For a symbolic number, a Python number of the type that eager has. Otherwise `value`."""
    return _SYMBOLS.get(type(value), value)


def operation(node: fx.Node) -> str:
    """The plain name of what a node calls: `add` for `operator.add`, `.add` and `aten.add`."""
    name = node.target if isinstance(node.target, str) else node.target.__name__
    return name.rpartition(".")[2] if node.op == "call_module" else name.partition(".")[0]


def writes_in_place(callee: Any, kwargs: Mapping[str, Any]) -> bool:
    """Whether a call of a function, a layer or a method (given by name) changes an argument."""
    if isinstance(callee, torch.nn.Module):
        return vars(callee).get("inplace") is True
    name = callee if isinstance(callee, str) else getattr(callee, "__name__", "")
    by_name = is_in_place(name.removeprefix("_")) and name not in vars(operator)
    by_flag = kwargs.get("inplace") is True or kwargs.get("out") is not None
    return by_name or by_flag or name.strip("_") in _ASSIGNMENTS or is_mutable_operator(callee)


def graph_inputs(module: fx.GraphModule, call: Call, skip: int = 0) -> list[Any]:
    """The call's value for each placeholder after the first `skip`, in their order."""
    nodes = module.graph.find_nodes(op="placeholder")[skip:]
    given = call.arguments
    known = given.keys() <= {node.target for node in nodes}
    if known and all(node.target in given or node.args for node in nodes):
        return [given[node.target] if node.target in given else node.args[0] for node in nodes]
    return list(call.leaves.values())  # Export has one input for each leaf.


def proxy_of(node: fx.Node) -> Any:
    """A Proxy whose operations are added to the node's graph, at its insertion point."""
    return fx.Proxy(node, fx.proxy.GraphAppendingTracer(node.graph))


def guard_message(claim: str, place: Location | None = None) -> str:
    """What a graph raises when `claim`, such as "a length is 3", no longer holds."""
    message = f"this graph is valid only while {claim}"
    return f"{place.path}:{place.line}: {message}: {place.code}" if place else message


def guarded_claim(message: str) -> Condition | None:
    """Read a `guard_message` back. None for any other text."""
    if not (match := _MESSAGE.match(message)):
        return None
    place = Location(match["path"], int(match["line"])) if match["path"] else None
    claim = match["rest"].removesuffix(f": {place.code}") if place else match["rest"]
    return Condition(claim, place, Reason.TEST if claim.startswith("a test") else Reason.NUMBER)


def add_guard(value: fx.Proxy, seen: Any, claim: str, place: Location | None = None) -> None:
    """Make the graph raise unless `value` equals `seen`."""
    node, record = value.node, value.tracer.create_proxy
    test: Any = operator.is_ if seen is None else operator.eq
    operands: Any = value, seen
    if isinstance(seen, bool) and node.target in _OPPOSITES:  # Other tracers refuse `test == True`.
        test = node.target if seen else _OPPOSITES[node.target]
        as_proxy: Any = partial(fx.Proxy, tracer=value.tracer)
        operands = fx.node.map_arg(node.args, as_proxy)
    same = record("call_function", test, operands, {})
    # Loading a saved graph traces it again, and `is` would then be applied to the Proxy.
    same.node.meta["is_wrapped"] = seen is None
    record("call_function", torch._assert, (same, guard_message(claim, place)), {})
