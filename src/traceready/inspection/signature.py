"""A graph's inputs and outputs, each with its kind, name and shape."""

import json
import operator
import os
from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from rich.console import Group, RenderableType
from rich.text import Text
from torch import fx
from torch.export import ExportedProgram

from traceready.errors import TracereadyError
from traceready.runtime import quiet
from traceready.runtime.call import shape_text
from traceready.runtime.nodes import operation
from traceready.runtime.subgraphs import Subgraph, subgraphs
from traceready.runtime.tables import plain, table

PARAMETER, BUFFER, CONSTANT, USER_INPUT = "parameter", "buffer", "constant", "user input"
LOSS, USER_OUTPUT, GRADIENT = "loss", "user output", "gradient"
BUFFER_UPDATE, INPUT_UPDATE = "buffer update", "input update"

_KINDS = {
    "CONSTANT_TENSOR": CONSTANT,
    "LOSS_OUTPUT": LOSS,
    "BUFFER_MUTATION": BUFFER_UPDATE,
    "USER_INPUT_MUTATION": INPUT_UPDATE,
    "GRADIENT_TO_PARAMETER": GRADIENT,
    "GRADIENT_TO_USER_INPUT": GRADIENT,
}


@dataclass(frozen=True)
class Entry:
    """One input or output. A gradient or an update is named after the tensor it belongs to."""

    kind: str
    name: str
    node: str
    shape: tuple[int | str, ...] | None
    dtype: str
    matches: bool | None = None
    """Whether it equals eager's value. None where it was not compared."""
    error: float | None = None
    """The largest error, as a share of the magnitude of eager's value."""

    @classmethod
    def of(cls, kind: str, name: str, node: Any) -> "Entry":
        value = node.meta.get("val") if isinstance(node, fx.Node) else node
        if not isinstance(value, torch.Tensor):
            return cls(kind, name, str(node), None, type(value).__name__)
        shape = tuple(size if isinstance(size, int) else str(size) for size in value.shape)
        return cls(kind, name, str(node), shape, str(value.dtype).removeprefix("torch."))


@dataclass(frozen=True)
class Part:
    """A graph inside the graph, such as an arm of `cond` or the body of a loop."""

    name: str
    operator: str
    role: str
    nodes: int
    """How many operators it calls itself."""
    calls: dict[str, int]
    """The same by their names."""
    constants: int
    """How many tensors it holds, which are no inputs."""

    @classmethod
    def of(cls, found: Subgraph) -> "Part":
        nodes = (node for node in found.module.graph.nodes if node.op.startswith("call"))
        calls = Counter(map(operation, nodes))
        held = count_constants(found.module)
        return cls(found.path, found.operator, found.role, calls.total(), dict(calls), held)


def count_constants(module: fx.GraphModule) -> int:
    """How many tensors a graph reads from itself, without those of its subgraphs."""
    reads = module.graph.find_nodes(op="get_attr")
    return sum(torch.is_tensor(operator.attrgetter(read.target)(module)) for read in reads)


@dataclass(frozen=True)
class Inspection:
    """What `inspect` found. It prints as two tables, and a third if there are subgraphs."""

    inputs: tuple[Entry, ...]
    outputs: tuple[Entry, ...]
    graph: fx.GraphModule = field(compare=False)
    notes: tuple[str, ...] = ()

    @property
    def counts(self) -> dict[str, int]:
        """How many inputs and outputs there are of each kind."""
        return dict(Counter(entry.kind for entry in (*self.inputs, *self.outputs)))

    @property
    def subgraphs(self) -> tuple[Part, ...]:
        """The graphs inside the graph, however deep."""
        return tuple(map(Part.of, subgraphs(self.graph)))

    @property
    def ok(self) -> bool:
        """False if an output was compared with eager and differs."""
        return all(entry.matches is not False for entry in self.outputs)

    def to_json(self) -> str:
        sides: dict[str, Any] = {
            "inputs": self.inputs,
            "outputs": self.outputs,
            "subgraphs": self.subgraphs,
        }
        entries = {side: list(map(asdict, found)) for side, found in sides.items()}
        summary = {"ok": self.ok, "counts": self.counts, "notes": self.notes}
        return json.dumps(summary | entries, indent=2)

    def save(self, folder: str | Path) -> list[Path]:
        """Write the graph as a Python package, `forward`; and for a joint graph also `backward`."""
        count = sum(entry.kind != GRADIENT for entry in self.outputs)
        parts = _split(self.graph, count) if count < len(self.outputs) else {"forward": self.graph}
        try:
            for name, part in parts.items():
                Path(folder, name).mkdir(parents=True, exist_ok=True)
                with quiet():
                    part.to_folder(Path(folder, name), name.title())
                _make_movable(Path(folder, name))
        except OSError as error:
            raise TracereadyError(f"cannot write to {folder}: {error.strerror}") from None
        return [Path(folder, name) for name in parts]

    def __rich__(self) -> RenderableType:
        summary = [_total("input", self.inputs), _total("output", self.outputs)]
        for kind in dict.fromkeys(e.kind for e in self.outputs if e.matches is not None):
            found = [entry.matches for entry in self.outputs if entry.kind == kind]
            summary.append(f"Equal to eager: {found.count(True)} of {_count(len(found), kind)}.")
        tables = [_table("input", self.inputs), "", _table("output", self.outputs), ""]
        if parts := self.subgraphs:
            tables += [_table_of_parts(parts), ""]
            nodes, held = sum(one.nodes for one in parts), sum(one.constants for one in parts)
            more = f" and {_count(held, 'tensor constant')}" if held else ""
            summary.append(f"{_count(len(parts), 'subgraph')}, with {_count(nodes, 'node')}{more}.")
        return Group(*tables, *map(Text, (*summary, *self.notes)))

    def __str__(self) -> str:
        return plain(self)

    __repr__ = __str__


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}" + ("" if number == 1 else "es" if noun.endswith("s") else "s")


def _total(side: str, entries: tuple[Entry, ...]) -> str:
    kinds = Counter(entry.kind for entry in entries)
    parts = ", ".join(_count(number, kind) for kind, number in kinds.items())
    return _count(len(entries), side) + (f": {parts}." if parts else ".")


def _table(side: str, entries: tuple[Entry, ...]) -> RenderableType:
    checked = any(entry.matches is not None for entry in entries)
    rows = table(side, "kind", "name", "shape", "dtype", "node", *["against eager"] * checked)
    for index, entry in enumerate(entries):
        shape = "-" if entry.shape is None else shape_text(entry.shape)
        cells = [str(index), entry.kind, entry.name, shape, entry.dtype, entry.node]
        if entry.matches is not None:
            figure = "" if entry.error is None else f" ({entry.error:.1e})"
            cells.append(("equal" if entry.matches else "DIFFERS") + figure)
        rows.add_row(*map(Text, cells))
    return rows


def _table_of_parts(parts: tuple[Part, ...]) -> RenderableType:
    rows = table("subgraph", "operator", "role", "nodes", "calls")
    for part in parts:
        calls = ", ".join(name + f" x{n}" * (n > 1) for name, n in part.calls.items())
        rows.add_row(*map(Text, (part.name, part.operator, part.role, str(part.nodes), calls)))
    return rows


def graph_outputs(module: fx.GraphModule) -> list[Any]:
    return list(module.graph.find_nodes(op="output")[0].args[0])


def _split(joint: fx.GraphModule, count: int) -> dict[str, fx.GraphModule]:
    """Cut a joint graph whose first `count` outputs are not gradients.

    The forward graph returns those outputs and then what it saves, which the backward graph takes.
    """
    results = graph_outputs(joint)
    nodes = [node for node in joint.graph.nodes if node.op != "output"]
    early = {*results[:count], *joint.graph.find_nodes(op="placeholder")}
    for node in reversed(nodes):
        if node in early:
            early.update(node.all_input_nodes)
    early |= {n for n in nodes if n.target is operator.getitem and n.args[0] in early}
    late = [node for node in nodes if node not in early]
    used = {*results[count:], *(source for node in late for source in node.all_input_nodes)}
    saved = [node for node in nodes if node in early and node in used]

    def part(inputs: list[fx.Node], body: list[fx.Node], outputs: list[Any]) -> fx.GraphModule:
        graph = fx.Graph()
        copies = {node: graph.placeholder(node.name) for node in inputs}
        for node in body:
            copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output(fx.node.map_arg(tuple(outputs), copies.__getitem__))
        return fx.GraphModule(joint, graph)

    forward = part([], [node for node in nodes if node in early], results[:count] + saved)
    return {"forward": forward, "backward": part(saved, late, results[count:])}


def inspect_program(program: ExportedProgram) -> Inspection:
    def entry(spec: Any, node: Any, name: str) -> Entry:
        kind = _KINDS.get(spec.kind.name, spec.kind.name.lower().replace("_", " "))
        return Entry.of(kind, spec.target or name, node)

    signature = program.graph_signature
    inputs = zip(signature.input_specs, program.graph.find_nodes(op="placeholder"), strict=True)
    outputs = zip(signature.output_specs, graph_outputs(program.graph_module), strict=True)
    first = sum(spec.target is not None for spec in signature.output_specs)  # Updates come first.
    return Inspection(
        tuple(entry(spec, node, node.name) for spec, node in inputs),
        tuple(entry(spec, node, f"output {i - first}") for i, (spec, node) in enumerate(outputs)),
        program.graph_module,
    )


def _make_movable(package: Path) -> None:
    """torch writes the path of the tensors as it was given, relative to the working folder."""
    file = package / "module.py"
    code = file.read_text().replace(f"r'{package}{os.sep}", "Path(__file__).parent / r'")
    file.write_text(f"from pathlib import Path\n{code}")
