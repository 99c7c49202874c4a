"""`traceready verify`."""

import argparse
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from traceready.cli.model import (
    ModelSpec,
    add_model_options,
    load_example,
    load_model,
    load_pair,
    parse_dtype,
)
from traceready.cli.showing import add_format_option, show
from traceready.cli.sources import locate_original
from traceready.errors import TracereadyError
from traceready.targets import parse_targets

if TYPE_CHECKING:
    from traceready.verification import Verifier


def configure(parser: argparse.ArgumentParser) -> None:
    add_model_options(parser)
    add = parser.add_argument
    add("--against", metavar="REV|PATH", help="the original: a git revision, a file or a folder")
    add(
        "--target", help="fx, trace, script, export, onnx, a list, or all (default: all but script)"
    )
    add(
        "--also",
        action="append",
        nargs="+",
        default=[],
        metavar="SHAPE",
        help="another input to replay, with one value for each --input",
    )
    add(
        "--dynamic",
        default="auto",
        metavar="AXES",
        help="the axes to vary: auto (default), batch, none, or by name, as in 'x=0,2 mask=0'",
    )
    add("--fixed-shapes", action="store_true", help="pass a graph that raises at other shapes")
    add("--samples", type=int, metavar="N", help="derive at most N inputs")
    add(
        "--weights",
        choices=["both", "own", "perturbed"],
        default="both",
        help="use the model's own weights, perturb the constant ones, or both (default)",
    )
    add("--mode", choices=["eval", "train", "both"], help="the mode of the graphs (default: eval)")
    add("--gradients", action="store_true", help="compare the graphs' gradients too")
    add("--device", default="auto", help="auto (default: CUDA if present), cpu, cuda or cuda:N")
    add("--no-placement", action="store_true", help="do not check a move to another device")
    add("--dtype", help="cast the model and its float inputs, for example to bfloat16")
    add("--tolerance", type=float, help="the largest error, as a share of an output's magnitude")
    add("--seed", type=int, default=0, help="the seed of the inputs")
    add(
        "--timeout",
        type=float,
        default=300,
        metavar="SECONDS",
        help="the time allowed for each target (default: 300)",
    )
    add_format_option(parser)


def run(options: argparse.Namespace) -> int:
    if not 0 < options.timeout <= 1e6:
        raise TracereadyError(
            f"--timeout must be from 0 to 1000000 seconds, got {options.timeout:g}"
        )
    if options.target is not None:
        parse_targets(options.target)
    source = ModelSpec.parse(options.model).source

    from traceready.cli.worker import supervise

    with tempfile.TemporaryDirectory() as scratch:
        place = options.against and locate_original(
            source, options.against, Path(scratch).resolve()
        )
        with _progress() as progress:
            report = supervise(partial(_verifier, options, place), options.timeout, progress)
        show(report, options.output_format)
    return 0 if report.ok else 1


def _verifier(options: argparse.Namespace, place: Path | None) -> "Verifier":
    from traceready.verification import Options, Verifier

    if place:
        original, candidate = load_pair(options.model, place, options.checkpoint)
    else:
        original, candidate = load_model(options.model, options.checkpoint), None
    chosen = Options(
        targets=options.target,
        inputs=[load_example(original, also, options.seed + 1) for also in options.also],
        dynamic=parse_dynamic(options.dynamic),
        fixed_shapes=options.fixed_shapes,
        samples=options.samples,
        weights=options.weights,
        mode=options.mode,
        gradients=options.gradients or None,
        device=options.device,
        placement=not options.no_placement,
        dtype=parse_dtype(options.dtype) if options.dtype else None,
        tolerance=options.tolerance,
        seed=options.seed,
    )
    return Verifier(
        original, candidate, load_example(original, options.input, options.seed), chosen
    )


def parse_dynamic(text: str) -> Any:
    """Read `--dynamic` as the option of `verify` with that name."""
    if text in ("auto", "batch", "none"):
        return text
    parts = [re.fullmatch(r"(.+)=(-?\d+(?:,-?\d+)*)", part) for part in text.split()]
    if not parts or not all(parts):
        raise TracereadyError(f"--dynamic takes auto, batch, none or 'x=0,2 mask=0', got {text!r}")
    return {part[1]: [int(axis) for axis in part[2].split(",")] for part in parts if part}


@contextmanager
def _progress() -> Iterator[Callable[[str, int, int], None]]:
    """A spinner on a terminal, and a line for each check in a log."""
    from rich.console import Console

    if not sys.stderr.isatty():
        yield lambda name, done, total: print(f"[{done + 1}/{total}] {name}", file=sys.stderr)
        return
    with Console(stderr=True).status("loading the model") as status:
        yield lambda name, done, total: status.update(f"checking {name} ({done + 1} of {total})")
