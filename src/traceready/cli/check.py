"""`traceready check`."""

import argparse
import sys

from traceready.batch import check_files
from traceready.cli.baselining import earlier_baseline, write_baseline
from traceready.cli.linting import add_options, exit_status, gather, reads_stdin, report
from traceready.errors import TracereadyError
from traceready.report.terminal import Printer, printable, with_progress
from traceready.report.totals import count


def configure(parser: argparse.ArgumentParser) -> None:
    add_options(parser)
    parser.add_argument(
        "--write-baseline", metavar="FILE", help="record the findings there instead, as accepted"
    )


def run(options: argparse.Namespace) -> int:
    if options.write_baseline is not None:
        return _record(options)
    tasks, problems = gather(options)
    results = check_files(tasks, jobs=options.jobs, progress=with_progress)
    return exit_status(report(results, problems, options, Printer(sys.stdout)), options)


def _record(options: argparse.Namespace) -> int:
    if options.baseline is not None or reads_stdin(options):
        raise TracereadyError("--write-baseline cannot be used with --baseline or standard input")
    baseline = earlier_baseline(options.write_baseline)
    tasks, problems = gather(options, accept_everything=True)
    results = check_files(tasks, jobs=options.jobs, progress=with_progress)
    write_baseline(baseline, results, options.paths or ["."])
    written = count(sum(len(result.accepted) for result in results), "finding")
    closing = f"Wrote {written} to {printable(options.write_baseline)}."
    return report(results, problems, options, None, closing=closing)
