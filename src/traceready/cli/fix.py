"""`traceready fix`."""

import argparse
import sys
from dataclasses import replace

from traceready.batch import Result, Task, fix_files, save
from traceready.cli.linting import add_options, exit_status, gather, reads_stdin, report
from traceready.cli.model import add_model_options, add_timeout_option, model_setup
from traceready.cli.showing import progress
from traceready.errors import TracereadyError
from traceready.report.diffs import print_diff
from traceready.report.terminal import Printer, printable, with_progress
from traceready.report.totals import count


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--diff", action="store_true", help="print the changes and write nothing")
    add("--unsafe-fixes", action="store_true", help="also apply fixes that rest on an assumption")
    add("--fix-only", action="store_true", help="neither report nor fail on what is left")
    add_options(parser)
    guided = parser.add_argument_group("let a run of the model decide the fixes, and verify them")
    add_model_options(guided, "--model")
    guided.add_argument(
        "--static", action="store_true", help="also write the sizes seen, each behind an assert"
    )
    add_timeout_option(guided, 300)


def run(options: argparse.Namespace) -> int:
    written: list[Result] = []
    try:
        return exit_status(_fix(options, written), options)
    except (KeyboardInterrupt, MemoryError) as error:
        labels = ", ".join(printable(result.file.label) for result in written)
        changed = f"{count(len(written), 'file')} had been changed: {labels}"
        error.add_note(changed if written else "no file was changed")
        raise


def _fix(options: argparse.Namespace, written: list[Result]) -> int:
    if not options.model and (options.input or options.checkpoint or options.static):
        raise TracereadyError("--input, --checkpoint and --static need --model")
    if options.model and reads_stdin(options):
        raise TracereadyError("--model runs files on disk, so it cannot fix standard input")
    tasks, problems = gather(options)
    if not options.model:
        results = fix_files(tasks, jobs=options.jobs, progress=with_progress)
        return _finish(results, tasks, problems, options, written)
    if problems or not tasks:
        raise TracereadyError(problems[0] if problems else "found no Python file to fix")
    from traceready.workflows.fix_model import fix_with_model  # It imports torch.

    with progress() as tell:
        fixes = fix_with_model(
            model_setup(options), tasks, static=options.static, timeout=options.timeout, tell=tell
        )
    print(fixes.report, *fixes.remarks, sep="\n", file=sys.stderr)
    return _finish(fixes.results, tasks, problems, options, written) or int(not fixes.passed)


def _finish(
    results: list[Result],
    tasks: list[Task],
    problems: list[str],
    options: argparse.Namespace,
    written: list[Result],
) -> int:
    out = Printer(sys.stdout)
    if options.diff:
        changes = [(one.file.label, one.old, one.new) for one in results if one.new is not None]
        for label, old, new in changes:
            print_diff(label, old, new, out)
        return _report(results, problems, options, None, "Would fix") or int(bool(changes))
    if reads_stdin(options):
        # An editor replaces its buffer with this, so code that cannot be fixed comes back too.
        out.raw(results[0].new or tasks[0].data or b"")
        return _report(results, problems, options, Printer(sys.stderr), "Fixed")
    results = save(results, written.append)
    for label in (one.file.label for one in results if one.is_new):
        print(
            f"traceready: wrote {printable(label)}, which has to be committed too", file=sys.stderr
        )
    return _report(results, problems, options, out, "Fixed")


def _report(
    results: list[Result],
    problems: list[str],
    options: argparse.Namespace,
    out: Printer | None,
    verb: str,
) -> int:
    if not options.fix_only:
        return report(results, problems, options, out, verb)
    quiet = [replace(result, findings=[]) for result in results]
    return report(quiet, problems, options, None, verb, closing="")
