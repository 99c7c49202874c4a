"""Show the progress of work on a model, and print its report as a table or as JSON."""

import argparse
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


def add_format_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--output-format", choices=["text", "json"], default="text")


def show(report: Any, output_format: str) -> None:
    if output_format == "json":
        print(report.to_json())
    elif sys.stdout.isatty():
        from rich.console import Console

        Console().print(report)
    else:
        print(report)


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """A spinner on a terminal, and a line for each step in a log."""
    from rich.console import Console
    from rich.text import Text

    if not sys.stderr.isatty():
        yield lambda step: print(step, file=sys.stderr)
        return
    with Console(stderr=True).status("loading the model") as status:
        yield lambda step: status.update(Text(step))
