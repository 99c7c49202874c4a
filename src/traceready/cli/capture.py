"""`traceready capture`."""

import argparse
import ast
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from traceready.cli.comparing import add_comparison_options, add_names_option, comparison_options
from traceready.cli.model import add_model_options, add_timeout_option, model_setup
from traceready.cli.showing import add_format_option, progress, show
from traceready.errors import TracereadyError
from traceready.targets import ALL_TARGETS, TARGETS
from traceready.workflows.drafts import draft_of, require_writable
from traceready.workflows.models import ModelSpec

if TYPE_CHECKING:
    from traceready.verification import Report

_SUFFIXES = {target.suffix: name for name, target in TARGETS.items()}
_FOR_TORCH = ("opset_version", "input_names", "output_names", "external_data")


def configure(parser: argparse.ArgumentParser) -> None:
    add_model_options(parser)
    add = parser.add_argument
    add("-o", "--output", required=True, type=Path, metavar="FILE", help="where to save the graph")
    add("--target", choices=ALL_TARGETS, help="(default: onnx for FILE.onnx, export for FILE.pt2)")
    add("--ignore", action="append", default=[], metavar="RULES", help="leave out these rules")
    add("--device", help="where to capture: cpu, cuda or cuda:N (default: where the model is)")
    add("--train", action="store_true", help="capture in train mode")
    add("--no-guards", action="store_true", help="leave the guards out of an ONNX graph")
    add("--opset-version", "--opset", type=int, metavar="N", help="the ONNX opset")
    add_names_option(parser, "--input-names", "names for the first inputs of an ONNX graph")
    add_names_option(parser, "--output-names", "names for its first outputs")
    add(
        "--external-data",
        action=argparse.BooleanOptionalAction,
        help="put its weights into a second file (default: only if they need it)",
    )
    add(
        "--option",
        action="append",
        default=[],
        type=_option,
        metavar="NAME=VALUE",
        help="a further option of torch's exporter, such as optimize=False",
    )
    add("--no-first-step", action="store_true", help="take an encoder's keys as inputs too")
    add_comparison_options(parser)
    add_timeout_option(parser, 900)
    add_format_option(parser)


def _option(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    try:
        return name, ast.literal_eval(value)
    except (SyntaxError, ValueError, TypeError):
        raise TracereadyError(f"--option takes NAME=a Python literal, got {text!r}") from None


def run(options: argparse.Namespace) -> int:
    output: Path = options.output
    target = options.target or _SUFFIXES.get(output.suffix)
    if target is None:
        raise TracereadyError(f"{output.name} does not show the kind of graph: add --target")
    require_writable(output)
    ModelSpec.parse(options.model)

    from traceready.workflows.worker import Lost, run_apart

    try:
        with draft_of(output) as draft:
            work = partial(_capture, options, target, draft.file)
            with progress() as tell:
                report: Report = run_apart(work, options.timeout, tell)
            files = draft.keep() if report.ok else []
    except Lost as reason:
        print(f"traceready: the capture {reason}; nothing was written", file=sys.stderr)
        return 1
    show(report, options.output_format)
    names = ", ".join(map(str, files))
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
    chosen["device"] = options.device or example.device_with(model)
    chosen |= {name: value for name in _FOR_TORCH if (value := vars(options)[name]) is not None}
    capturer = Capturer(
        model,
        example,
        target,
        options.ignore,
        chosen | dict(options.option),
        guards=not options.no_guards,
        first_step=not options.no_first_step,
    )
    yield f"capturing for {target}"
    try:
        outcome = capturer.run()
    except VerificationError as refusal:
        yield refusal.report
        return
    yield "checking the saved file"
    yield capturer.save(outcome, file)
