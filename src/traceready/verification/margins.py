"""How far each element of a boolean tensor is from the other value."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

Margin = Callable[[], torch.Tensor]
"""Computes a float for each element: positive where it is True, and 1 at about its own size."""

_DIRECTIONS = dict.fromkeys(("gt", "ge", "greater", "greater_equal"), 1)
_DIRECTIONS |= dict.fromkeys(("lt", "le", "less", "less_equal"), -1)
_EQUALITIES = {"eq": -1, "ne": 1}
_NEGATIONS = ("invert", "logical_not", "bitwise_not")
_JOINS = dict.fromkeys(("and", "logical_and", "bitwise_and"), torch.minimum)
_JOINS |= dict.fromkeys(("or", "logical_or", "bitwise_or"), torch.maximum)
_REDUCTIONS = {"any": torch.amax, "all": torch.amin}
_MOVES = ("view", "reshape", "flatten", "squeeze", "unsqueeze", "getitem", "permute", "transpose")


def plain_name(func: Any) -> str:
    """`gt` for `torch.gt`, `Tensor.__gt__` and `aten.gt.Scalar`."""
    return str(getattr(func, "__name__", "")).partition(".")[0].strip("_")


class Margins:
    """Follows the results of comparisons through logic, `any` and `all`. It computes on demand."""

    def __init__(self) -> None:
        self._known: Any = WeakIdKeyDictionary()

    def of(self, tensor: Any) -> Margin | None:
        margin: Margin | None = self._known.get(tensor) if torch.is_tensor(tensor) else None
        return margin

    def follow(self, name: str, func: Any, args: Any, kwargs: Any, result: torch.Tensor) -> None:
        """Take note of a call that has returned a boolean tensor."""
        if args and result is not args[0] and (margin := self._margin(name, func, args, kwargs)):
            self._known[result] = margin

    def _margin(self, name: str, func: Any, args: Any, kwargs: Any) -> Margin | None:
        if name in _DIRECTIONS and len(args) == 2:
            return lambda: _DIRECTIONS[name] * _difference(*args)
        if name in _EQUALITIES and len(args) == 2:
            return lambda: _EQUALITIES[name] * _difference(*args).abs()
        if name in _JOINS and len(args) == 2 and any(known := list(map(self.of, args))):
            a, b = (margin or _settled(side) for margin, side in zip(known, args, strict=True))
            return lambda: _JOINS[name](a(), b())
        if (inner := self.of(args[0])) is None:
            return None
        rest = args[1:]
        if name in _NEGATIONS:
            return lambda: -inner()
        if name in _REDUCTIONS:
            return lambda: _REDUCTIONS[name](inner(), *rest, **kwargs)
        return (lambda: func(inner(), *rest, **kwargs)) if name in _MOVES else None


def _difference(a: Any, b: Any) -> torch.Tensor:
    a, b = (torch.as_tensor(side).double() for side in (a, b))
    scale = max(float(side.detach().abs().nan_to_num(0, 0, 0).mean()) for side in (a, b))
    difference: torch.Tensor = (a - b) / (scale or 1.0)
    return difference


def _settled(truth: Any) -> Margin:
    return lambda: 2 * torch.as_tensor(truth).double() - 1
