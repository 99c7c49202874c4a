"""Rewrite PyTorch models so that they capture as graphs, and prove that the graphs are right."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from traceready import stored  # noqa: F401  It makes the old names of modules importable.
from traceready.errors import TracereadyError

if TYPE_CHECKING:
    from traceready.engine import rewrite
    from traceready.inspection import inspect
    from traceready.preparation import changes, prepare
    from traceready.verification import VerificationError, verify
    from traceready.workflows.capturing import capture

__all__ = [
    "TracereadyError",
    "VerificationError",
    "capture",
    "changes",
    "inspect",
    "prepare",
    "rewrite",
    "verify",
]

# Loaded on first use, so that the codemod starts at once and needs no torch.
_HOMES = {
    "rewrite": "engine",
    "verify": "verification",
    "VerificationError": "verification",
    "capture": "workflows.capturing",
    "inspect": "inspection",
    "prepare": "preparation",
    "changes": "preparation",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'traceready' has no attribute {name!r}")
    try:
        return getattr(import_module(f"traceready.{_HOMES[name]}"), name)
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        raise TracereadyError(
            f"traceready.{name} needs torch, which is not installed: pip install torch"
        ) from None
