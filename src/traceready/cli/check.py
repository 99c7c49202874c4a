"""`traceready check`."""

import argparse
import sys

from traceready.batch import check_files
from traceready.cli.linting import add_options, gather, report
from traceready.report.terminal import Printer, with_progress


def configure(parser: argparse.ArgumentParser) -> None:
    add_options(parser)


def run(options: argparse.Namespace) -> int:
    tasks, problems = gather(options)
    results = check_files(tasks, jobs=options.jobs, progress=with_progress)
    return report(results, problems, options, Printer(sys.stdout))
