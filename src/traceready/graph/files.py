"""Save a graph in its kind's usual format."""

import sys
from pathlib import Path

import torch

from traceready.errors import TracereadyError
from traceready.graph.capturing import Captured
from traceready.graph.locations import summarise
from traceready.graph.sandbox import quiet
from traceready.targets import EXPORT, FX, ONNX

_ALWAYS_THERE = {"torch", *sys.stdlib_module_names}


def needed_modules(graph: Captured) -> list[str]:
    """What must be importable to load the saved graph. Only an FX graph calls Python code."""
    nodes = graph.program.graph.nodes if graph.target == FX else ()
    homes = {node.target.__module__ or "torch" for node in nodes if node.op == "call_function"}
    return sorted(home for home in homes if home.partition(".")[0] not in _ALWAYS_THERE)


def save_and_reload(graph: Captured, file: Path) -> Captured | None:
    """Return the graph as the file gives it back. None for ONNX, which always runs from a file."""
    try:
        with quiet():
            if graph.target == ONNX:
                graph.program.save(file)
                return None
            if graph.target == EXPORT:
                torch.export.save(graph.program, file)
                program = torch.export.load(file)
            elif graph.target == FX:
                torch.save(graph.program, file)
                program = torch.load(file, weights_only=False)
            else:
                torch.jit.save(graph.program, file)
                program = torch.jit.load(file)
    except Exception as error:
        problem = f"the {graph.target} graph is right, but torch cannot save and load it"
        raise TracereadyError(f"{problem}: {summarise(error)}") from error
    return Captured(graph.target, program, graph.example)
