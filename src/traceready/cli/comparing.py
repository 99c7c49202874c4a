"""The options that `verify` and `capture` share: on which inputs to compare, and how closely."""

import argparse
import re
from typing import TYPE_CHECKING, Any

from traceready.errors import TracereadyError
from traceready.workflows.models import load_example, parse_dtype

if TYPE_CHECKING:
    from torch import nn


def add_comparison_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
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
        help="the axes to vary: auto (default), batch, none, or by input, as in 'x=0,2 mask=0'; "
        "'x=0:batch,2:height' also names them",
    )
    add("--fixed-shapes", action="store_true", help="pass a graph that raises at other shapes")
    add("--samples", type=int, metavar="N", help="derive at most N inputs")
    add(
        "--weights",
        choices=["both", "own", "perturbed"],
        default="both",
        help="use the model's own weights, perturb the constant ones, or both (default)",
    )
    add("--gradients", action="store_true", help="compare the graphs' gradients too")
    add("--dtype", help="cast the model and its float inputs, for example to bfloat16")
    add("--tolerance", type=float, help="the largest error, as a share of an output's magnitude")
    add("--seed", type=int, default=0, help="the seed of the inputs")


def comparison_options(options: argparse.Namespace, model: "nn.Module") -> dict[str, Any]:
    """Those options, and `--device`, as keywords of `verify`."""
    return {
        "inputs": [load_example(model, also, options.seed + 1) for also in options.also],
        "dynamic": _parse_dynamic(options.dynamic),
        "fixed_shapes": options.fixed_shapes,
        "samples": options.samples,
        "weights": options.weights,
        "gradients": options.gradients or None,
        "device": options.device,
        "dtype": parse_dtype(options.dtype) if options.dtype else None,
        "tolerance": options.tolerance,
        "seed": options.seed,
    }


def _parse_dynamic(text: str) -> Any:
    """Read `--dynamic` as the option of `verify` with that name."""
    if text in ("auto", "batch", "none"):
        return text
    axis = r"(-?\d+)(?::([^\W\d]\w*))?"
    parts = [re.fullmatch(rf"(.+)=({axis}(?:,{axis})*)", part) for part in text.split()]
    if not parts or not all(parts):
        raise TracereadyError(f"--dynamic takes auto, batch, none or 'x=0,2 mask=0', got {text!r}")

    from torch.export import Dim

    return {
        part[1]: {int(index): name or Dim.AUTO for index, name in re.findall(axis, part[2])}
        for part in filter(None, parts)
    }


def add_names_option(parser: argparse.ArgumentParser, flag: str, meaning: str) -> None:
    parser.add_argument(flag, type=_names, metavar="A,B", help=meaning)


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def parse_pairs(text: str) -> dict[str, str]:
    """Read `a=b c=d`."""
    pairs = [part.partition("=") for part in text.split()]
    if not pairs or not all(map(all, pairs)):
        raise TracereadyError(f"expected pairs such as 'logits=[1]', got {text!r}")
    return {name: value for name, _, value in pairs}
