"""The command line. Each command is a module with `configure(parser)` and `run(options)`."""

import argparse
import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from traceready.errors import TracereadyError

COMMANDS = {
    "check": "report what blocks or corrupts capture; never edits",
    "fix": "rewrite files in place",
    "verify": "capture a model, replay it and compare with eager",
    "capture": "prepare, capture, verify and save a model",
    "inspect": "say what each input and output of a captured graph is",
    "rule": "list the rules, or show one's page",
}


def _parser(arguments: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="traceready",
        description="Rewrite PyTorch models so that they capture as graphs, and prove the result.",
        epilog="Exit status: 0 nothing left to report, 1 findings remain or verification failed, "
        "2 the tool could not do its job.",
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if name in arguments[:1]:  # Only the chosen command is imported.
            module = import_module(f"traceready.cli.{name}")
            module.configure(command)
            command.add_argument(
                "--verbose", action="store_true", help="show the errors that were passed over"
            )
            command.set_defaults(run=module.run)
    return parser


def _run(arguments: Sequence[str]) -> int:
    parser = _parser(arguments)
    options = parser.parse_args(arguments)
    if options.version:
        print("traceready", import_module("importlib.metadata").version("traceready"))
        return 0
    if not options.command:
        parser.print_help(sys.stderr)
        return 2
    if options.verbose:
        import_module("traceready.log").show_log()
    status: int = options.run(options)
    sys.stdout.flush()
    return status


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    try:
        return _run(sys.argv[1:] if arguments is None else arguments)
    except TracereadyError as error:
        problem = str(error)
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        problem = "this command needs torch, which is not installed: pip install torch"
    except KeyboardInterrupt:
        problem = "interrupted"
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 2
    print(f"traceready: error: {problem}", file=sys.stderr)
    return 2


def console() -> NoReturn:
    """`main` as a process of its own, which need not collect garbage just before it ends."""
    if sys.argv[1:2] == ["check"]:
        gc.disable()  # `batch` collects between files.
    status = main()
    gc.freeze()
    sys.exit(status)
