"""`traceready capture`."""

import argparse
import os
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from traceready.cli.comparing import add_comparison_options, comparison_options
from traceready.cli.model import add_model_options, add_timeout_option, model_setup
from traceready.cli.showing import add_format_option, progress, show
from traceready.errors import TracereadyError
from traceready.targets import ALL_TARGETS, TARGETS
from traceready.workflows.models import ModelSpec

if TYPE_CHECKING:
    from traceready.verification import Report

_SUFFIXES = {target.suffix: name for name, target in TARGETS.items()}


def configure(parser: argparse.ArgumentParser) -> None:
    add_model_options(parser)
    add = parser.add_argument
    add("-o", "--output", required=True, type=Path, metavar="FILE", help="where to save the graph")
    add("--target", choices=ALL_TARGETS, help="(default: onnx for FILE.onnx, export for FILE.pt2)")
    add("--ignore", action="append", default=[], metavar="RULES", help="leave out these rules")
    add("--device", default="cpu", help="where to capture: cpu (default), cuda or cuda:N")
    add("--train", action="store_true", help="capture in train mode")
    add("--no-guards", action="store_true", help="leave the guards out of an ONNX graph")
    add_comparison_options(parser)
    add_timeout_option(parser, 900)
    add_format_option(parser)


def run(options: argparse.Namespace) -> int:
    output: Path = options.output
    target = options.target or _SUFFIXES.get(output.suffix)
    if target is None:
        raise TracereadyError(f"{output.name} does not show the kind of graph: add --target")
    if output.is_dir() or not output.parent.is_dir():
        problem = "it is a folder" if output.is_dir() else f"there is no folder {output.parent}"
        raise TracereadyError(f"cannot write {output}: {problem}")
    ModelSpec.parse(options.model)

    from traceready.workflows.worker import Lost, run_apart

    try:
        # The graph is saved beside its place, and takes that place once it has passed.
        with tempfile.TemporaryDirectory(prefix=".traceready-", dir=output.parent) as draft:
            work = partial(_capture, options, target, Path(draft, output.name).absolute())
            with progress() as tell:
                report: Report = run_apart(work, options.timeout, tell)
            files = sorted(Path(draft).iterdir()) if report.ok else []
            for file in files:  # Large ONNX models have their weights in a second file.
                os.replace(file, output.with_name(file.name))
    except OSError as error:
        raise TracereadyError(f"cannot write {output}: {error.strerror}") from None
    except Lost as reason:
        print(f"traceready: the capture {reason}; nothing was written", file=sys.stderr)
        return 1
    show(report, options.output_format)
    names = ", ".join(str(output.with_name(file.name)) for file in files)
    print(f"wrote {names}" if files else "nothing was written", file=sys.stderr)
    return 0 if report.ok else 1


def _capture(options: argparse.Namespace, target: str, file: Path) -> Iterator[Any]:
    """Yield each step's name and, last, the report on the saved file."""
    from traceready.verification import VerificationError
    from traceready.workflows.capturing import Capturer

    yield "loading the model"
    model, example = model_setup(options).load(options.seed)
    model.train(options.train)
    yield "preparing it"
    chosen = comparison_options(options, model)
    capturer = Capturer(model, example, target, options.ignore, chosen, not options.no_guards)
    yield f"capturing for {target}"
    try:
        outcome = capturer.run()
    except VerificationError as refusal:
        yield refusal.report
        return
    yield "checking the saved file"
    yield capturer.save(outcome, file)
