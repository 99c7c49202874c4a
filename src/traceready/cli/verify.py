"""`traceready verify`."""

import argparse
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from traceready.cli.comparing import (
    add_comparison_options,
    add_names_option,
    comparison_options,
    parse_pairs,
)
from traceready.cli.model import add_model_options, add_timeout_option
from traceready.cli.showing import add_format_option, progress, show
from traceready.errors import TracereadyError
from traceready.files.scratch import scratch_folder
from traceready.targets import DEFAULT_TARGETS, TARGETS, parse_targets
from traceready.workflows.models import ModelSpec, load_example, load_model, load_pair
from traceready.workflows.revisions import Original, locate_original

if TYPE_CHECKING:
    from traceready.verification import Verifier


def configure(parser: argparse.ArgumentParser) -> None:
    add_model_options(parser)
    add = parser.add_argument
    add("--against", metavar="REV|PATH", help="the original: a git revision, a file or a folder")
    add("--graph", metavar="FILE", help="a saved .onnx, .pt2 or TorchScript file to compare with")
    add_names_option(parser, "--input-names", "that file's name for each tensor, in order")
    add(
        "--outputs",
        type=parse_pairs,
        metavar="PATHS",
        help="for each result of the model, that of the file, as in 'logits=[1] boxes=out_0'",
    )
    add(
        "--target",
        help=f"{', '.join(TARGETS)}, a list, or all (default: {','.join(DEFAULT_TARGETS)})",
    )
    add("--mode", choices=["eval", "train", "both"], help="the mode of the graphs (default: eval)")
    add("--device", default="auto", help="auto (default: CUDA if present), cpu, cuda or cuda:N")
    add("--no-placement", action="store_true", help="do not check a move to another device")
    add_comparison_options(parser)
    add_timeout_option(parser, 300)
    add_format_option(parser)


def run(options: argparse.Namespace) -> int:
    if options.target is not None:
        parse_targets(options.target)
    if options.graph and options.against:
        raise TracereadyError("give either --graph or --against, not both")
    if options.graph and not Path(options.graph).is_file():
        raise TracereadyError(f"no such file: {options.graph}")
    source = ModelSpec.parse(options.model).source

    from traceready.workflows.worker import supervise

    with scratch_folder() as scratch:
        place = options.against and locate_original(source, options.against, scratch)
        with progress() as tell:
            report = supervise(partial(_verifier, options, place), options.timeout, tell)
        show(report, options.output_format)
    return 0 if report.ok else 1


def _verifier(options: argparse.Namespace, place: Original | None) -> "Verifier":
    from traceready.verification import Options, Verifier

    if place:
        original, candidate = load_pair(options.model, place, options.checkpoint)
    else:
        original, candidate = load_model(options.model, options.checkpoint), options.graph
    chosen = Options(
        targets=options.target,
        mode=options.mode,
        placement=not options.no_placement,
        input_names=options.input_names or (),
        outputs=options.outputs,
        **comparison_options(options, original),
    )
    return Verifier(
        original, candidate, load_example(original, options.input, options.seed), chosen
    )
