"""What `check` and `fix` share: their options, their files and their report."""

import argparse
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from traceready.baseline.stored import Baseline
from traceready.batch import Result, Task
from traceready.errors import TracereadyError
from traceready.files.discovery import File, discover
from traceready.files.storage import size_limit
from traceready.report.formats import FORMATS, print_findings
from traceready.report.terminal import Printer, printable
from traceready.report.totals import print_statistics, summary
from traceready.settings import Configuration, Overrides
from traceready.targets import ALL_TARGETS, DEFAULT_TARGETS, TARGETS


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="*", metavar="PATH", help="files or folders (default: .); - is stdin")
    choices = f"{', '.join(TARGETS)}, several with commas, or all for {','.join(ALL_TARGETS)}"
    add("--target", action="append", help=f"{choices} (default: {','.join(DEFAULT_TARGETS)})")
    add("--select", action="append", metavar="RULES", help="run only these rules or topics")
    add("--ignore", action="append", metavar="RULES", help="leave out these rules or topics")
    add("--output-format", choices=FORMATS, default="full", help="(default: full)")
    add("--statistics", action="store_true", help="count the findings of each rule instead")
    either = parser.add_mutually_exclusive_group().add_argument
    either("--baseline", metavar="FILE", help="neither report nor fix the findings in this file")
    either("--no-baseline", action="store_true", help="leave out the baseline of the settings")
    add("--exit-zero", action="store_true", help="exit with 0 even if findings remain")
    add("--force-exclude", action="store_true", help="apply `exclude` to named paths too")
    add("--stdin-filename", metavar="PATH", help="where the code on standard input belongs")
    add("--jobs", type=_positive, metavar="N", help="processes (default: all cores on large trees)")


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 1 up")
    return int(text)


def reads_stdin(options: argparse.Namespace) -> bool:
    is_named = "-" in options.paths or options.stdin_filename is not None
    if is_named and set(options.paths) - {"-"}:
        raise TracereadyError("standard input cannot be read together with other paths")
    return is_named


def gather(
    options: argparse.Namespace, *, accept_everything: bool = False
) -> tuple[list[Task], list[str]]:
    """The files that the options name, and the problems met in finding them."""
    unsafe_fixes = getattr(options, "unsafe_fixes", False)
    overrides = Overrides.read(options.target, options.select, options.ignore, unsafe_fixes)
    baseline = None if options.baseline is None else Baseline.read(Path(options.baseline))
    overrides = replace(
        overrides,
        baseline=baseline,
        reads_baseline=not options.no_baseline,
        accepts_everything=accept_everything,
    )
    configuration, problems = Configuration(overrides), list[str]()
    if reads_stdin(options):
        label = options.stdin_filename or "<stdin>"
        path = Path(os.path.realpath(label))
        data = sys.stdin.buffer.read(size_limit(label) + 1)
        tasks = [Task(File(label, path, configuration.selection(path)), data)]
    else:
        files, problems = discover(
            options.paths or ["."], configuration, force_exclude=options.force_exclude
        )
        tasks = [Task(file) for file in files]
    selections = {replace(task.file.selection, baseline=None) for task in tasks}
    running = {rule.name for one in selections for rule in one.rules()}
    if (options.select or options.ignore) and selections and not running:
        raise TracereadyError(
            "no rule is left to run: those selected are ignored, or for another --target"
        )
    wanted = {name for one in selections for name in (one.select or frozenset()) - one.ignore}
    if options.select and (idle := sorted(wanted - running)):
        problem = f"not run, as they are for another --target: {', '.join(idle)}"
        print(f"traceready: warning: {problem}", file=sys.stderr)
    return tasks, problems


def report(
    results: Sequence[Result],
    problems: Sequence[str],
    options: argparse.Namespace,
    out: Printer | None,
    verb: str | None = None,
    *,
    closing: str | None = None,
) -> int:
    """Print the findings to `out`, and errors and totals to stderr. Return the exit status.

    `closing` takes the place of the count of what is left.
    """
    excerpts = [excerpt for result in results for excerpt in result.findings]
    if out and options.statistics:
        print_statistics([finding for finding, _ in excerpts], options.output_format, out)
    elif out:
        print_findings(excerpts, options.output_format, out)
    sys.stdout.flush()
    errors = Printer(sys.stderr)
    problems = [*problems, *(result.problem for result in results if result.problem)]
    problems += (problem for result in results for problem in result.unchecked)
    for problem in problems:
        errors.line(f"traceready: {errors.styled('error', 'red')}: {printable(problem)}")
    if any(not result.problem or result.findings for result in results):
        errors.line(summary(results, verb, closing))
    elif not problems:
        errors.line("traceready: warning: found no Python file or notebook, so nothing was checked")
    return 2 if problems else 1 if excerpts else 0


def exit_status(status: int, options: argparse.Namespace) -> int:
    return 0 if status == 1 and options.exit_zero else status
