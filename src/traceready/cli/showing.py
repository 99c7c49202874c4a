"""Print a report on a graph, as a table or as JSON."""

import argparse
import sys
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
