"""`traceready inspect`."""

import argparse
import sys

from traceready.cli.model import add_model_options, model_setup
from traceready.cli.showing import add_format_option, show


def configure(parser: argparse.ArgumentParser) -> None:
    add_model_options(parser)
    add = parser.add_argument
    add("--joint", action="store_true", help="explain the forward-and-backward graph, and check it")
    add(
        "--loss-index",
        type=int,
        default=0,
        metavar="N",
        help="which output is the loss (default: 0)",
    )
    add("--train", action="store_true", help="capture in train mode")
    add("--save", metavar="FOLDER", help="write the forward and backward graphs there, as Python")
    add_format_option(parser)


def run(options: argparse.Namespace) -> int:
    from traceready.inspection import inspect

    model, call = model_setup(options).load()
    model.train(options.train)
    found = inspect(
        model, call.args, call.kwargs, joint=options.joint, loss_index=options.loss_index
    )
    show(found, options.output_format)
    for folder in found.save(options.save) if options.save else ():
        print(f"wrote {folder}", file=sys.stderr)
    return 0 if found.ok else 1
