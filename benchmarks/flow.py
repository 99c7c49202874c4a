"""What graph forms do for `torch.compile`, and what they cost in eager.

    python benchmarks/flow.py

It uses the default backend, which needs a C++ compiler, and one thread.
"""

import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from sys import path as search_path
from types import ModuleType
from typing import Any

import flow_models
import torch
from torch._dynamo.utils import counters

import traceready

ROUNDS = 200
WITH_BREAKS = ("EarlyExit", "Experts", "FixedPoint")


def fixed_models(folder: Path) -> ModuleType:
    source = Path(flow_models.__file__).read_text(encoding="utf-8")
    code = traceready.rewrite(source, targets="export,compile", unsafe_fixes=True).code
    (folder / "fixed_flow_models.py").write_text(code, encoding="utf-8")
    search_path.append(str(folder))
    return import_module("fixed_flow_models")


def built(models: ModuleType, name: str) -> torch.nn.Module:
    torch.manual_seed(0)
    return getattr(models, name)().eval()


def milliseconds(runs: dict[str, Callable[..., Any]], x: torch.Tensor) -> dict[str, float]:
    """The median CPU time of a call. They take turns, so that a slow spell hits them all."""
    times: dict[str, list[float]] = {name: [] for name in runs}
    for turn in range(ROUNDS):
        for name in [*runs][:: 1 if turn % 2 else -1]:
            start = time.process_time()
            runs[name](x)
            times[name].append(time.process_time() - start)
    return {name: 1000 * statistics.median(all_of_them) for name, all_of_them in times.items()}


def show_compiled(name: str, fixed: ModuleType, inputs: list[torch.Tensor]) -> None:
    runs: dict[str, Callable[..., Any]] = {"eager": built(flow_models, name)}
    cells = []
    for label, models in ("before", flow_models), ("after", fixed):
        counters.clear()
        runs[label] = torch.compile(built(models, name), fullgraph=models is fixed)
        for x in inputs:
            torch.testing.assert_close(runs[label](x), runs["eager"](x), rtol=1e-4, atol=1e-4)
        # A break inside a loop makes Dynamo give up the whole function, which it counts apart.
        breaks = counters["graph_break"].total() or counters["unimplemented"].total()
        cells.append(f"{breaks} / {counters['stats']['unique_graphs']}")
    cells += (f"{spent:.2f}" for spent in milliseconds(runs, inputs[0]).values())
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def show_eager(fixed: ModuleType, x: torch.Tensor) -> None:
    original, rewritten = built(flow_models, "Recurrence"), built(fixed, "Recurrence")
    rewritten.load_state_dict(original.state_dict(), assign=True)  # The same memory.
    runs = {"original": original, "fixed": rewritten}
    runs["prepared"] = traceready.prepare(original, (x,), targets="export")
    times = milliseconds(runs, x)
    base = times.pop("original")
    changes = ", ".join(f"{label} {spent / base - 1:+.1%}" for label, spent in times.items())
    print(f"\nEager recurrence of {x.shape[1]} steps, {base:.2f} ms: {changes}")


@torch.no_grad()
def main() -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    inputs = [scale * torch.randn(4, 32, flow_models.WIDTH) for scale in (1, 0.1, 3, 10)]
    with tempfile.TemporaryDirectory() as folder:
        fixed = fixed_models(Path(folder))
        print("| Model | Breaks / graphs before | After | Eager ms | Compiled before | After |")
        print("|---" * 6 + "|")
        for name in WITH_BREAKS:
            show_compiled(name, fixed, inputs)
        show_eager(fixed, inputs[0])


if __name__ == "__main__":
    main()
