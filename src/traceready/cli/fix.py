"""`traceready fix`."""

import argparse
import sys

from traceready.batch import fix_files, save
from traceready.cli.linting import add_options, gather, reads_stdin, report
from traceready.report.diffs import print_diff
from traceready.report.terminal import Printer, with_progress


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--diff", action="store_true", help="print the changes and write nothing")
    add("--unsafe-fixes", action="store_true", help="also apply fixes that rest on an assumption")
    add_options(parser)


def run(options: argparse.Namespace) -> int:
    tasks, problems = gather(options)
    results = fix_files(tasks, jobs=options.jobs, progress=with_progress)
    out = Printer(sys.stdout)
    if options.diff:
        changes = [(one.file.label, one.old, one.new) for one in results if one.new is not None]
        for label, old, new in changes:
            print_diff(label, old, new, out)
        return report(results, problems, options, None, "Would fix") or int(bool(changes))
    if reads_stdin(options):
        # An editor replaces its buffer with this, so code that cannot be fixed comes back too.
        out.raw(results[0].new or tasks[0].data or b"")
        return report(results, problems, options, Printer(sys.stderr), "Fixed")
    return report([save(result) for result in results], problems, options, out, "Fixed")
