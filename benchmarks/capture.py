"""Measure how many models capture correctly: untouched, after `fix`, and through `prepare`.

    python benchmarks/capture.py paritybench CHECKOUT --rows rows.jsonl --jobs 2
    python benchmarks/capture.py published --rows rows.jsonl
    python benchmarks/capture.py report --rows rows.jsonl --chart docs/capture-rates.svg

ParityBench is unreviewed code from 2,000 projects, and this runs it: use a container, or at least
`unshare -n`. Needs `fork`, so not Windows. Exit status 1 means that a model was harmed.
"""

import argparse
import sys
from pathlib import Path

from capture_chart import draw
from capture_results import ROUTES, UNTOUCHED, Results, read_rows

from traceready import TracereadyError
from traceready.targets import parse_targets


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def routes(text: str) -> list[str]:
    if not {*text.split(",")} <= {*ROUTES}:
        raise argparse.ArgumentTypeError(f"choose from {', '.join(ROUTES)}")
    return [route for route in ROUTES if route in (UNTOUCHED, *text.split(","))]


def parse_arguments() -> argparse.Namespace:
    showing = argparse.ArgumentParser(add_help=False)
    add = showing.add_argument
    add("--rows", type=Path, required=True, help="the results, a JSON line per model and route")
    add("--chart", type=Path, help="draw the rates into this SVG file")
    add("--causes", type=positive, default=10, help="how many causes to list for each route")

    running = argparse.ArgumentParser(add_help=False, parents=[showing])
    add = running.add_argument
    add("--baseline", type=Path, help="reuse the untouched rows of an earlier run")
    add("--routes", type=routes, default=ROUTES, help="some of untouched,fix,prepare")
    add("--targets", default="fx,trace,script,export", help="as for traceready's --target")
    add("--only", default="*", help="a glob of file names, or of the published models' names")
    add("--jobs", type=positive, default=1, help="how many files to measure at once")
    add("--timeout", type=positive, default=60, help="seconds for one capture")

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    suites = parser.add_subparsers(dest="suite", required=True)
    add = suites.add_parser("paritybench", parents=[running], help="a corpus checkout").add_argument
    add("checkout", type=Path, help="a clone of jansel/pytorch-jit-paritybench")
    add("--part", type=int, choices=range(4), default=1, help="which quarter of the files")
    add("--files", type=positive, default=300, help="how many files of that quarter")
    suites.add_parser("published", parents=[running], help="models from the pinned test packages")
    suites.add_parser("report", parents=[showing], help="show the rows of an earlier run")
    return parser.parse_args()


def measure(options: argparse.Namespace) -> None:
    from capture_paritybench import ParityBench
    from capture_published import Published
    from capture_running import Plan, run

    if options.suite == "published":
        suite = Published(options.only)
    else:
        suite = ParityBench(options.checkout, options.part, options.files, options.only)
    earlier = read_rows(options.baseline) if options.baseline else []
    baseline = {row.model: row for row in earlier if row.route == UNTOUCHED}
    plan = Plan(suite, options.routes, parse_targets(options.targets), options.timeout, baseline)
    if options.baseline and options.rows.exists() and options.rows.samefile(options.baseline):
        raise TracereadyError("--rows would overwrite the baseline: give it another name")
    with options.rows.open("w") as file:
        for row in run(plan, options.jobs):
            print(row.to_json(), file=file, flush=True)


def main() -> int:
    options = parse_arguments()
    try:
        if options.suite != "report":
            measure(options)
        results = Results(read_rows(options.rows))
        print(results.markdown(options.causes))
        if options.chart:
            options.chart.write_text(draw(results))
    except (TracereadyError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return int(any(map(results.harmed, results.routes)))


if __name__ == "__main__":
    sys.exit(main())
