"""Capture a whole Swin at one size, and run it at others beside the graph of stock torch.export."""

import time
import warnings
from collections.abc import Callable

import torch
from rich.console import Console
from rich.table import Table
from rich.text import Text
from torch import nn
from torch.export import Dim, ExportedProgram
from torchvision.models import SwinTransformer

import traceready

EXAMPLE = (2, 3, 64, 64)
SHAPES = [EXAMPLE, (2, 3, 96, 128), (3, 3, 75, 50), (2, 3, 33, 201), (2, 3, 12, 90), (1, 3, 9, 9)]
TOLERANCE = 1e-4
COLOURS = {"ok": "green", "wrong": "bold red", "raises": "red"}


def swin() -> nn.Module:
    """torchvision's Swin with two narrow stages, to save time. It has a shifted window."""
    torch.manual_seed(0)
    model = SwinTransformer([4, 4], 8, [2, 1], [2, 2], [4, 4], num_classes=5)
    for weight in model.parameters():  # With the default weights, attention hardly matters.
        nn.init.normal_(weight, std=0.5)
    return model.eval()


def timed(console: Console, call: str, capture: Callable[[], ExportedProgram]) -> nn.Module:
    console.print(f">>> {call}", style="bold", soft_wrap=True)
    start = time.perf_counter()
    with warnings.catch_warnings(record=True) as caught:
        program = capture()
    for text in (str(warning.message) for warning in caught):
        if text.startswith("traceready"):
            console.print(text)
    console.print(f"It took {time.perf_counter() - start:.0f} s.")
    return program.module()


@torch.no_grad()
def compared(graph: nn.Module, model: nn.Module, x: torch.Tensor) -> tuple[str, str]:
    """The verdict, and the largest error as a share of the largest output."""
    expected = model(x)
    try:
        got = graph(x)
    except (AssertionError, RuntimeError):
        return "raises", "-"
    error = (got - expected).abs().max() / expected.abs().max()
    return "ok" if error <= TOLERANCE else "wrong", f"{error:.1e}"


def show(console: Console) -> bool:
    """Print the comparison, and return whether traceready's graph was right at every shape."""
    model, x = swin(), torch.randn(EXAMPLE)
    axes = dict.fromkeys((0, 2, 3), Dim.AUTO)
    stock = timed(
        console,
        "torch.export.export(swin, (x,), dynamic_shapes=[dict.fromkeys((0, 2, 3), Dim.AUTO)])",
        lambda: torch.export.export(model, (x,), dynamic_shapes=[axes]),
    )
    ours = timed(console, "traceready.capture(swin, (x,))", lambda: traceready.capture(model, (x,)))
    rows, right = Table("input", "torch.export", "error", "traceready", "error"), 0
    for shape in SHAPES:
        x = torch.randn(shape)
        outcomes = [compared(graph, model, x) for graph in (stock, ours)]
        cells = [cell for said, error in outcomes for cell in (Text(said, COLOURS[said]), error)]
        rows.add_row("x".join(map(str, shape)) + " (the example)" * (shape == EXAMPLE), *cells)
        right += outcomes[-1][0] == "ok"
    console.print(rows)
    console.print("error: the largest difference from the model, relative to its largest output.")
    console.print(f"traceready's graph is right at {right} of {len(SHAPES)} shapes.")
    return right == len(SHAPES)
