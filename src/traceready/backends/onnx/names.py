"""The names of a graph's inputs, outputs and axes, and the arguments and results behind them."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, OutputKind

from traceready.errors import TracereadyError
from traceready.runtime.call import as_name
from traceready.runtime.private import flatten

_USUAL = "pkg.torch.onnx.original_node_name"  # The name that a chosen one has replaced.


def _of_results(paths: Sequence[str]) -> list[str]:
    """Each is named after its field, if that tells it apart. The paths start with `output`."""
    fields = [as_name(re.sub(r"^output(\[\d+\])*", "", path)) for path in paths]
    counts = Counter(fields)
    return [f if f and counts[f] == 1 else as_name(p) for f, p in zip(fields, paths, strict=True)]


def _distinct(names: Iterable[str], taken: Collection[str] = ()) -> list[str]:
    found: dict[str, None] = {}
    for name in names:
        while name in found or name in taken:
            name += "_"
        found[name] = None
    return list(found)


def name_values(
    model: Any,
    exported: ExportedProgram,
    inputs: Mapping[str, Any],
    chosen: Sequence[Sequence[str]],
    successors: Iterable[tuple[str, str]],
) -> None:
    """`inputs` are by path. `chosen` has the user's names for the first inputs and outputs.

    For `successors`, see `Call`.
    """
    from onnx_ir.passes.common import NameFixPass

    graph, paths = model.graph, {value: path for path, value in inputs.items()}
    given = _distinct(as_name(paths.get(value, value.name)) for value in graph.inputs)
    places = _result_paths(exported)
    results = _of_results(places)
    for argument, place in successors:
        for index, path in enumerate(places):
            if (rest := path.removeprefix(f"output{place}")) != path and rest[:1] in ".[":
                results[index] = as_name(argument + rest)
    if len(results) != len(graph.outputs):
        results = [f"output_{number}" for number in range(len(graph.outputs))]
    results = _distinct((f"next_{name}" if name in given else name for name in results), given)
    _separate_outputs(graph)
    taken = [name for names in chosen for name in names]
    for kind, values, usual, names in zip(
        ("input", "output"), (graph.inputs, graph.outputs), (given, results), chosen, strict=True
    ):
        if len(names) > len(values):
            raise TracereadyError(f"{kind}_names has {len(names)}, for only: {', '.join(usual)}")
        final = [*names, *_distinct(usual[len(names) :], taken)]
        for value, old, new in zip(values, usual, final, strict=True):
            value.metadata_props[_USUAL] = value.meta[_USUAL] = old
            if new in graph.initializers:
                graph.initializers[new].name = _distinct([new], graph.initializers)[0]
            value.name = new
    NameFixPass()(model)  # An inner value may have had one of these names.


def _result_paths(exported: ExportedProgram) -> list[str]:
    """Of the results that ONNX has, which are not the constants."""
    specs = [s for s in exported.graph_signature.output_specs if s.kind is OutputKind.USER_OUTPUT]
    marks = [s.arg.value if isinstance(s.arg, ConstantArgument) else torch.empty(0) for s in specs]
    leaves = flatten(exported.call_spec.out_spec.unflatten(marks))[0]
    return ["output" + path for path, leaf in leaves if isinstance(leaf, torch.Tensor)]


def _separate_outputs(graph: Any) -> None:
    """A value has one name, so an output that is also an input or a weight needs a copy."""
    import onnx_ir

    for index, value in enumerate(graph.outputs):
        if value.producer() is None or value in graph.outputs[:index]:
            graph.append(node := onnx_ir.node("Identity", [value]))
            node.outputs[0].type, node.outputs[0].shape = value.type, value.shape
            graph.outputs[index] = node.outputs[0]


def name_sizes(graph: Any, names: Mapping[tuple[Any, int], str]) -> None:
    """Name these axes of the inputs, also where the shape of another value refers to them."""
    import onnx_ir

    symbols: dict[str, str] = {}
    for (value, axis), name in names.items():
        symbols.setdefault(str(value.shape[axis]), name)

    def renamed(size: Any) -> Any:
        if isinstance(size, int) or size.value is None:
            return size
        text = str(size.value)
        return symbols.get(text) or re.sub(r"\w+", lambda w: symbols.get(w[0], w[0]), text)

    graphs = [graph, *graph.subgraphs()]
    values = [v for one in graphs for node in one for v in node.outputs]
    for value in (*values, *(v for one in graphs for v in one.inputs)):
        if value.shape is not None:
            sizes = enumerate(value.shape)
            value.shape = onnx_ir.Shape([names.get((value, i)) or renamed(n) for i, n in sizes])


def arguments_for(inputs: Sequence[Any], paths: Collection[str]) -> list[str]:
    """The path for each input, or nothing unless each name picks one argument of its own."""

    def spellings(name: str) -> list[str]:
        # torch's exporter may put `kwargs_` before a name, and a number after it.
        return [name, name.removeprefix("kwargs_"), re.sub(r"_\d+$", "", name)]

    known = [(as_name(path), path) for path in paths]
    return _matched(inputs, known, spellings)


def results_for(outputs: Sequence[Any], paths: Sequence[str]) -> list[str]:
    """The same for the outputs, and the paths of the model's results."""
    known = {*zip(_of_results(paths), paths, strict=True), *((as_name(p), p) for p in paths)}
    return _matched(outputs, known, lambda name: [name, name.removeprefix("next_")])


def _matched(values: Sequence[Any], known: Iterable[tuple[str, str]], spellings: Any) -> list[str]:
    paths: dict[str, list[str]] = {}
    for name, path in known:
        paths.setdefault(name.lower(), []).append(path)
    # A file is fed by the names that it has. `meta` is not saved, so only a new graph has it.
    own = [value.meta.get(_USUAL, value.name) for value in values]
    for names in (own, [value.metadata_props.get(_USUAL, value.name) for value in values]):
        options = ((paths.get(one, []) for one in spellings(as_name(n).lower())) for n in names)
        found = [next(filter(None, each), []) for each in options]
        if all(len(one) == 1 for one in found) and len({one[0] for one in found}) == len(found):
            return [one[0] for one in found]
    return []
