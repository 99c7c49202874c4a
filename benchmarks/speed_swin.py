"""The timings that need torch, on timm 0.4.12's Swin-T. speed.py runs each in a new process."""

import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

import torch

import traceready

ROUNDS = 60


def swin() -> torch.nn.Module:
    torch.manual_seed(0)
    return import_module("timm").create_model("swin_tiny_patch4_window7_224").eval()


def fixed_swin(folder: Path) -> torch.nn.Module:
    shutil.copytree(Path(import_module("timm").__file__).parent, folder / "timm")
    command = [sys.executable, "-m", "traceready", "fix", folder / "timm"]
    if subprocess.run(command, capture_output=True).returncode not in (0, 1):
        sys.exit("`traceready fix` failed on timm")
    for name in [name for name in sys.modules if name.partition(".")[0] == "timm"]:
        del sys.modules[name]
    sys.path.insert(0, str(folder))
    return swin()


def seconds(function, *arguments) -> float:
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


@torch.no_grad()
def eager(original: torch.nn.Module, example: torch.Tensor) -> dict[str, float]:
    """The median time of the original, and the median ratio of each other model to it."""
    with tempfile.TemporaryDirectory() as folder:
        models = {"original": original, "prepared": traceready.prepare(original, (example,))}
        models["fixed"] = fixed_swin(Path(folder))
    # On the same weights in memory, so that where they happen to lie plays no part.
    models["fixed"].load_state_dict(original.state_dict(), assign=True)
    for model in models.values():
        torch.testing.assert_close(model(example), original(example), rtol=0, atol=0)
    names, times = list(models), {name: [] for name in models}
    for turn in range(ROUNDS):
        for name in names[turn % 3 :] + names[: turn % 3]:
            times[name].append(seconds(models[name], example))
    base = times.pop("original")
    return {"original": statistics.median(base)} | {
        name: statistics.median(one / other for one, other in zip(runs, base, strict=True))
        for name, runs in times.items()
    }


def main(work: str) -> None:
    torch.set_num_threads(1)
    model, example = swin(), torch.randn(2, 3, 224, 224)
    if work == "eager":
        print(json.dumps(eager(model, example[:1])))
    elif work == "prepare":  # A first call, as a user makes it: with the imports that it causes.
        print(seconds(lambda: traceready.prepare(model, (example,))))
    else:
        print(seconds(lambda: torch.export.export(model, (example,))))


if __name__ == "__main__":
    main(sys.argv[1])
