"""An argument that is a tensor at some sizes and None at others, as an attention mask may be."""

from dataclasses import dataclass
from typing import Any

import torch

from traceready.backends.export.symbolic.knowledge import Knowledge
from traceready.backends.export.symbolic.private import formula_of


@dataclass(eq=False, slots=True)
class Optional:
    """Only a rewritten `if ... is None` can open it. Any other use raises."""

    is_given: torch.SymBool
    tensor: torch.Tensor
    was_opened: bool = False

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        raise TypeError("`isinstance` has no one answer for a value that is None at some sizes")

    def __bool__(self) -> bool:
        raise TypeError("this is a tensor at some sizes and None at others")


def opened(variables: dict[str, Any], known: Knowledge) -> dict[str, Any]:
    """The optional variables of which it is known what they hold, with that."""
    found = {}
    for name, value in variables.items():
        if (
            type(value) is Optional
            and (has := known.decide(formula_of(value.is_given))) is not None
        ):
            found[name], value.was_opened = value.tensor if has else None, True
    return found
