"""The options that name a model and its example."""

import argparse
from contextlib import suppress

from traceready.errors import TracereadyError
from traceready.workflows.models import MODEL_HELP, ModelSetup


def model_setup(options: argparse.Namespace) -> ModelSetup:
    return ModelSetup(options.model, options.input, options.checkpoint)


def add_model_options(parser: "argparse._ActionsContainer", flag: str = "model") -> None:
    """Add MODEL, as an argument or under `flag` such as "--model", and the example's options."""
    parser.add_argument(flag, metavar="MODEL", help=MODEL_HELP)
    parser.add_argument(
        "--input",
        action="append",
        default=[],
        metavar="SHAPE",
        help="one argument of forward: 2x3x64x64, 2x16:int64:1000 (values below 1000), a literal "
        "such as True or '(4, 4)', a call such as 'DynamicCache()', or a .pt file; with NAME= in "
        "front, a keyword argument",
    )
    parser.add_argument("--checkpoint", metavar="FILE", help="a state_dict to load into the model")


def add_timeout_option(parser: "argparse._ActionsContainer", default: int) -> None:
    parser.add_argument(
        "--timeout",
        type=_seconds,
        default=default,
        metavar="SECONDS",
        help=f"the time allowed for each step (default: {default})",
    )


def _seconds(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) <= 1e6:
            return float(text)
    raise TracereadyError(f"--timeout must be from 0 to 1000000 seconds, got {text}")
