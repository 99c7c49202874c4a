"""The command line. Each command is a module with `configure(parser)` and `run(options)`."""

import argparse
import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from traceready.errors import TracereadyError, lack_of_memory
from traceready.interrupts import interruptible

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
    """Run one command and return its exit status. Meanwhile, SIGTERM acts as Ctrl-C does."""
    with interruptible():
        try:
            return _run(sys.argv[1:] if arguments is None else arguments)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except (Exception, KeyboardInterrupt) as error:
            if (problem := _problem(error)) is None:
                raise
            notes = (" ".join(note.splitlines()) for note in getattr(error, "__notes__", ()))
            print(f"traceready: error: {problem}", *notes, sep="; ", file=sys.stderr)
    return 2


def _problem(error: BaseException) -> str | None:
    """What to tell the user, or None for a bug, which needs its traceback."""
    if isinstance(error, TracereadyError):
        return str(error)
    if isinstance(error, KeyboardInterrupt):
        return "interrupted"
    if isinstance(error, ModuleNotFoundError) and error.name == "torch":
        return "this command needs torch, which is not installed: pip install torch"
    if (lack := lack_of_memory(error)) is not None:
        return f"ran out of memory: {lack}".removesuffix(": ")
    return None


def console() -> NoReturn:
    """`main` as a process of its own, which need not collect garbage just before it ends."""
    if sys.argv[1:2] == ["check"]:
        gc.disable()  # `batch` collects between files.
    status = main()
    gc.freeze()
    sys.exit(status)
