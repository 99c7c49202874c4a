"""Measure traceready's speed beside other tools, and print the table in docs/benchmarks.md.

Run it with `make speed`, on a machine that is otherwise idle. It installs its pinned inputs into
build/speed. traceready keeps no cache, so every run does all the work.
"""

import argparse
import compileall
import json
import os
import platform
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from speed_measuring import Command, package, side_by_side, tool

TIMM, PYUPGRADE, TORCHFIX = "timm==1.0.32", "pyupgrade==3.22.0", "torchfix==0.7.0"
TRACEREADY = [sys.executable, "-m", "traceready"]
PARSE = """
import ast, pathlib, sys
for file in pathlib.Path(sys.argv[1]).rglob("*.py"):
    ast.parse(file.read_bytes())
"""
BLOCK = """

class Block{0}(nn.Module):
    def __init__(self, dim, window_size=4):
        super().__init__()
        self.window_size = window_size
        self.scale = torch.tensor([1.0, 2.0])
        self.linear = nn.Linear(dim, dim)

    def forward(self, x):
        assert x.shape[1] % 2 == 0, "odd length"
        half = int(x.shape[1] / 2)
        return self.linear(x.reshape(len(x), half, 2, -1)) * self.scale[:, None]
"""


class Row(NamedTuple):
    work: str
    measured: str
    target: str
    met: bool | None
    """None if it was not measured."""


def at_most(work: str, ours: float, theirs: float, limit: float, other: str) -> Row:
    measured = f"{ours:.2f} s, {ours / theirs:.2f} times {other} ({theirs:.2f} s)"
    return Row(work, measured, f"at most {limit:g} times", ours <= limit * theirs)


def faster(work: str, ours: float, theirs: float | None, limit: float, other: str) -> Row:
    target = f"at least {limit:g} times"
    if theirs is None:
        return Row(work, f"{ours:.2f} s; {other} was not run", target, None)
    measured = f"{ours:.2f} s, {theirs / ours:.2f} times as fast as {other} ({theirs:.2f} s)"
    return Row(work, measured, target, theirs >= limit * ours)


def timm_copy(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    return shutil.copytree(package(TIMM) / "timm", folder / "timm")


def whole_package(scratch: Path, options: argparse.Namespace) -> Iterator[Row]:
    timm, copy = timm_copy(scratch / "read"), scratch / "written"
    commands = {
        "ast.parse": Command([sys.executable, "-c", PARSE, timm]),
        "check": Command([*TRACEREADY, "check", "--jobs", "1", timm]),
        "two": Command([*TRACEREADY, "check", "--jobs", "2", timm]),
        "fix": Command([*TRACEREADY, "fix", "--jobs", "1", copy], lambda: timm_copy(copy)),
    }
    parse, check, two, fix = side_by_side(commands, options.repeats).values()
    torchfix = None
    if options.torchfix:  # Only its check, which its fix includes.
        torchfix = side_by_side({"TorchFix": Command([tool(TORCHFIX), "--jobs", "1", timm])}, 1)[
            "TorchFix"
        ].cpu
    yield at_most("`check`, whole package", check.cpu, parse.cpu, 4.5, "`ast.parse`")
    yield faster("`check`, whole package", check.cpu, torchfix, 40, "TorchFix")
    peak = max(check.megabytes, two.megabytes)
    yield Row("`check`, peak memory of a process", f"{peak:.0f} MB", "under 150 MB", peak < 150)
    yield faster("`fix`, whole package", fix.cpu, torchfix, 25, "TorchFix")
    yield faster("`check` on two cores, wall time", two.wall, check.wall, 1.6, "on one")


def one_file(scratch: Path, options: argparse.Namespace) -> Iterator[Row]:
    models = sorted((timm_copy(scratch / "package") / "models").glob("[!_]*.py"))
    file = min(models, key=lambda path: abs(path.read_bytes().count(b"\n") - 600))
    alone, copy = shutil.copy(file, scratch), scratch / "copy" / file.name
    copy.parent.mkdir()
    commands = {
        "pyupgrade": Command([tool(PYUPGRADE), copy], lambda: shutil.copy(file, copy)),
        "in its package": Command([*TRACEREADY, "check", file]),
        "on its own": Command([*TRACEREADY, "check", alone]),
    }
    costs = side_by_side(commands, 5 * options.repeats)
    pyupgrade = costs.pop("pyupgrade").cpu
    for place, cost in costs.items():
        work = f"`check`, cold start, 600 lines ({file.name}) {place}"
        yield at_most(work, cost.cpu, pyupgrade, 1.5, "pyupgrade")


def growth(scratch: Path, options: argparse.Namespace) -> Iterator[Row]:
    once, tenfold = timm_copy(scratch / "once"), timm_copy(scratch / "tenfold")
    for file in list(tenfold.rglob("*.py")):
        for number in range(9):
            shutil.copy(file, file.with_stem(f"{file.stem}_{number}"))
    commands = {
        f.parent.name: Command([*TRACEREADY, "check", "--jobs", "1", f]) for f in (once, tenfold)
    }
    small, large = side_by_side(commands, 1).values()
    yield at_most("`check`, ten times the files", large.cpu, small.cpu, 12, "the package")
    for name in ("check", "fix"):
        commands = {f"{name} {size}": _on_blocks(name, scratch, size) for size in (100, 1000)}
        small, large = side_by_side(commands, options.repeats).values()
        work = f"`{name}`, one file with ten times the lines and findings"
        yield at_most(work, large.cpu, small.cpu, 12, "1,300 lines")


def _on_blocks(command: str, scratch: Path, count: int) -> Command:
    file = scratch / str(count) / "blocks.py"
    file.parent.mkdir(exist_ok=True)
    text = "import torch\nfrom torch import nn\n" + "".join(map(BLOCK.format, range(count)))
    return Command([*TRACEREADY, command, file], lambda: file.write_text(text))


def swin(scratch: Path, options: argparse.Namespace) -> Iterator[Row]:
    def run(work: str):
        print(f"  Swin-T: {work}", file=sys.stderr)
        script = Path(__file__).with_name("speed_swin.py")
        return json.loads(subprocess.check_output([sys.executable, "-W", "ignore", script, work]))

    turns = [(run("prepare"), run("export")) for _ in range(options.repeats)]
    prepare, export = map(statistics.median, zip(*turns, strict=True))
    yield at_most("`prepare` on Swin-T, first call", prepare, export, 1, "`torch.export.export`")
    ratios = run("eager")
    original = ratios.pop("original")
    for name, ratio in ratios.items():
        measured = f"{ratio - 1:+.1%} time against the original ({original * 1000:.0f} ms)"
        yield Row(f"Eager Swin-T, {name}", measured, "within 2%", ratio <= 1.02)


GROUPS = {"package": whole_package, "file": one_file, "growth": growth, "swin": swin}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torchfix", action="store_true", help="run TorchFix too: over 5 minutes")
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--repeats", type=int, default=3, help="runs for each median (default: 3)")
    options = parser.parse_args()
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    # pip compiled the other tools when it installed them, but not an editable install.
    compileall.compile_dir(Path(find_spec("traceready").origin).parent, quiet=1)
    rows = []
    for group in options.only:
        with tempfile.TemporaryDirectory() as scratch:
            rows += GROUPS[group](Path(scratch), options)
    print("| Work | Measured | Target | Met |\n|---|---|---|---|")
    for work, measured, target, met in rows:
        verdict = "not measured" if met is None else "yes" if met else "no"
        print(f"| {work} | {measured} | {target} | {verdict} |")
    machine = f"{os.cpu_count()} cores, {platform.machine()}, {platform.system()}"
    print(f"\nCPU time unless stated. {TIMM}, Python {platform.python_version()}, {machine}.")


if __name__ == "__main__":
    main()
