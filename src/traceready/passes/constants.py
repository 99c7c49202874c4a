"""Give tensor constants names, and make them buffers."""

import re
from collections.abc import Container, Iterator
from itertools import count
from operator import attrgetter
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx.passes.infra.pass_base import PassBase, PassResult

from traceready.passes.editing import PassError, as_module, at, editable
from traceready.passes.hoisting import hoist_constants, hoist_into_inputs
from traceready.runtime import Location
from traceready.runtime.copying import copy_program
from traceready.runtime.locations import module_of_node, of_node
from traceready.runtime.nodes import CONSTANT, operation
from traceready.runtime.subgraphs import subgraphs

_ANONYMOUS = re.compile(r"(^|\.)(_tensor_constant|lifted_tensor_)\d+$")
_ASSIGNED = re.compile(r"(\w+)\s*=\s*(torch\.\w+|\w*[tT]ensor)\(")
_PLUMBING = ("lift_fresh_copy", "detach", "detach_", "to", "_assert_tensor_metadata")


class NameConstants(PassBase):
    """Turn each tensor constant into a named, non-persistent buffer, which follows `.to()`.

    Takes a GraphModule or an ExportedProgram, and returns the same kind.
    With `strict`, any tensor constant raises PassError, with its source line.
    """

    def __init__(self, *, strict: bool = False) -> None:
        self.strict = strict

    def call(self, graph_module: Any) -> PassResult:
        if isinstance(graph_module, ExportedProgram):
            return self._in_program(copy_program(graph_module))
        source = as_module(graph_module, "NameConstants")
        if any(subgraphs(source)):
            hoist_constants(source := editable(source, "NameConstants"))
        constants = {str(node.target): node for node in _constant_reads(source)}
        self._ban(constants)
        module = editable(source, "NameConstants")
        for target, node in constants.items():
            tensor = attrgetter(target)(module)
            delattr(*_owner(module, target))
            name = _name(target, node, dir(module))
            owner, attribute = _owner(module, name)
            owner.register_buffer(attribute, tensor, persistent=False)
            for read in module.graph.find_nodes(op="get_attr", target=target):
                with module.graph.inserting_before(read):
                    named = module.graph.get_attr(name)
                named.meta = {key: value for key, value in read.meta.items() if key != CONSTANT}
                read.replace_all_uses_with(named)
                module.graph.erase_node(read)
        module.recompile()
        return PassResult(module, bool(constants))

    def _in_program(self, program: Any) -> PassResult:
        hoist_into_inputs(program)
        inputs = {node.name: node for node in program.graph.find_nodes(op="placeholder")}
        specs = [
            s for s in program.graph_signature.input_specs if s.kind is InputKind.CONSTANT_TENSOR
        ]
        self._ban({str(spec.target): inputs[spec.arg.name] for spec in specs})
        for spec in specs:
            taken = {key.partition(".")[0] for key in (*program.constants, *program.state_dict)}
            old = str(spec.target)
            name = _name(old, inputs[spec.arg.name], taken | set(dir(fx.GraphModule)))
            program.constants[name] = program.constants.pop(old)
            spec.kind, spec.target, spec.persistent = InputKind.BUFFER, name, False
        program.validate()
        return PassResult(program, bool(specs))

    def _ban(self, constants: dict[str, fx.Node]) -> None:
        if self.strict and constants:
            lines = [f"\n  {name} {at(_location(node))}" for name, node in constants.items()]
            raise PassError("NameConstants", "the graph has tensor constants:" + "".join(lines))


def _owner(module: fx.GraphModule, target: str) -> tuple[torch.nn.Module, str]:
    path, _, attribute = target.rpartition(".")
    return module.get_submodule(path), attribute


def _constant_reads(module: fx.GraphModule) -> Iterator[fx.Node]:
    buffers = dict(module.named_buffers(remove_duplicate=False))
    for node in module.graph.find_nodes(op="get_attr"):
        value = attrgetter(node.target)(module)
        if not isinstance(value, torch.Tensor) or isinstance(value, torch.nn.Parameter):
            continue
        if node.target not in buffers or node.meta.get(CONSTANT) or _ANONYMOUS.search(node.target):
            yield node


def _location(node: fx.Node) -> Location | None:
    return next(filter(None, map(of_node, (node, *node.users))), None)


def _name(target: str, node: fx.Node, taken: Container[str]) -> str:
    """A name for a constant: that of its attribute, of its variable, or of its first use."""
    if not _ANONYMOUS.search(target):
        return target
    location, user = _location(node), next(iter(node.users), node)
    while operation(user) in _PLUMBING and user.users:
        user = list(user.users)[-1]
    assigned = _ASSIGNED.match(location.code) if location else None
    made_here = assigned and (node.op == "placeholder" or operation(user) not in assigned[2])
    stem = assigned[1] if assigned and made_here else f"{operation(user).strip('_')}_constant"
    stem = re.sub(r"\W", "_", f"{module_of_node(user)}_{stem}").lstrip("_")
    stem = f"layer_{stem}" if stem[0].isdigit() else stem
    return next(name for i in count(1) if (name := stem if i == 1 else f"{stem}_{i}") not in taken)
