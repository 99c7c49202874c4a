"""Times commands side by side, and installs what they need into the build folder."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

BUILD = Path(__file__).resolve().parents[1] / "build" / "speed"


class Cost(NamedTuple):
    cpu: float
    """User and system seconds, with those of worker processes."""
    wall: float
    megabytes: float
    """The peak resident memory of the largest process."""


class Command(NamedTuple):
    words: list
    before: Callable[[], object] = lambda: None
    """Runs untimed before each measurement."""


def measure(command: Command) -> Cost:
    command.before()
    with tempfile.TemporaryFile() as errors:
        start = time.perf_counter()
        process = subprocess.Popen(command.words, stdout=subprocess.DEVNULL, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        errors.seek(0)
        said = errors.read().decode(errors="replace")
    # 1 means findings. A run that gave up early must not be reported as a fast one.
    if process.returncode not in (0, 1) or "Traceback (most recent call last)" in said:
        sys.exit(f"{' '.join(map(str, command.words))} failed:\n{said[-2000:]}")
    unit = 1 if sys.platform == "darwin" else 1024
    return Cost(usage.ru_utime + usage.ru_stime, wall, usage.ru_maxrss * unit / 1e6)


def side_by_side(commands: dict[str, Command], repeats: int) -> dict[str, Cost]:
    """The median cost of each command. They take turns, so that a slow spell hits them all."""
    costs = {name: [] for name in commands}
    for turn in range(repeats):
        for name, command in commands.items():
            costs[name].append(cost := measure(command))
            print(f"  {name} ({turn + 1}/{repeats}): {cost.cpu:.2f} s CPU", file=sys.stderr)
    return {
        name: Cost(*map(statistics.median, zip(*runs, strict=True))) for name, runs in costs.items()
    }


def package(pin: str) -> Path:
    """A folder that holds one pinned package, without its dependencies."""
    folder = BUILD / pin.replace("==", "-")
    _install(folder, sys.executable, "--no-deps", "--no-compile", "--target", folder, pin)
    return folder


def tool(pin: str) -> Path:
    """The command of a pinned package, in a virtual environment of its own."""
    folder = BUILD / pin.replace("==", "-")
    if not folder.exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    _install(folder, folder / "bin" / "python", pin)
    return folder / "bin" / pin.partition("==")[0]


def _install(folder: Path, python: str | Path, *arguments: str | Path) -> None:
    if not (folder / ".ready").exists():
        pip = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        subprocess.run([*pip, *arguments], check=True, stdout=sys.stderr)
        (folder / ".ready").touch()
