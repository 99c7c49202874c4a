"""What to verify, and how thoroughly."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, Self

import torch

from traceready.errors import TracereadyError
from traceready.verification.inputs import Dynamic
from traceready.verification.structure import Outputs


@dataclass(frozen=True, kw_only=True)
class Options:
    """The keyword arguments of `verify`."""

    targets: str | Iterable[str] | None = None
    """The captures to try. None means the default targets; an empty list compares in eager only."""
    inputs: Sequence[Any] = ()
    """Real calls, as from a data loader: each a tuple of arguments, or a dict of keywords."""
    dynamic: Dynamic = "auto"
    """The axes to vary: all that the original lets vary, "batch", "none", or axes by name."""
    dynamic_shapes: Any = None
    """The same in the form that `torch.export.export` takes."""
    fixed_shapes: bool = False
    """Capture for the example's shape, and let a graph pass that raises at any other."""
    samples: int | None = None
    """The most inputs to derive."""
    weights: Literal["both", "own", "perturbed"] = "both"
    """Compare with the weights as they are, with the constant ones perturbed, or both."""
    mode: Literal["eval", "train", "both"] | None = None
    """None compares graphs in eval mode, and the candidate in eager in both modes."""
    gradients: bool | None = None
    """None compares gradients in eager only."""
    device: str | torch.device = "auto"
    dtype: torch.dtype | None = None
    """Cast the models and the floating-point inputs first."""
    tolerance: float | None = None
    """The largest error allowed, as a share of each reference tensor's magnitude."""
    checkpoint: Any = None
    """The path of a `state_dict` to load into copies of both models."""
    eager: bool = True
    """Compare the candidate with the original before any capture."""
    placement: bool = True
    """Check that the model, and each graph, runs after a move to another device."""
    locate: bool = True
    """Search for the line at which a graph goes wrong."""
    seed: int = 0
    input_names: Sequence[str] = ()
    """For an ONNX graph with names of its own: its name for each tensor of the call, in order."""
    outputs: Outputs | None = None
    """For a graph whose results have another structure: a function that gives the model's from
    them, or for each path in the model's result, the path in the graph's."""

    @classmethod
    def of(cls, keywords: Mapping[str, Any], others: Iterable[str] = ()) -> Self:
        """`others` are the further options that the caller takes, for the error to list."""
        known = [*(option.name for option in fields(cls)), *sorted(others)]
        if unknown := [name for name in keywords if name not in known]:
            raise TracereadyError(f"unknown option {unknown[0]!r}: choose from {', '.join(known)}")
        return cls(**keywords)

    def __post_init__(self) -> None:
        if self.weights not in ("both", "own", "perturbed"):
            raise TracereadyError(f"weights must be both, own or perturbed, got {self.weights!r}")
        if self.mode not in (None, "eval", "train", "both"):
            raise TracereadyError(f"mode must be eval, train or both, got {self.mode!r}")
        if self.tolerance is not None and not 0 <= self.tolerance < float("inf"):
            raise TracereadyError(f"tolerance must be zero or more, got {self.tolerance}")
        if self.samples is not None and self.samples < 0:
            raise TracereadyError(f"samples must be zero or more, got {self.samples}")
        if self.dtype is not None and not getattr(self.dtype, "is_floating_point", False):
            raise TracereadyError(f"dtype must be a floating-point torch.dtype, got {self.dtype!r}")
        if self.dynamic_shapes is not None and self.dynamic != "auto":
            raise TracereadyError("give either dynamic or dynamic_shapes, not both")
        if not 0 <= self.seed < 2**31:
            raise TracereadyError(f"seed must be from 0 to 2**31 - 1, got {self.seed}")
