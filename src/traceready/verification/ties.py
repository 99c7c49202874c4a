"""Run a model with the ties in `topk`, `sort`, `argmax` and their like broken in another way."""

from typing import Any

import torch

from traceready.runtime.modes import EagerMode
from traceready.verification.comparison import TOLERANCES, magnitude

# For each function that returns indices: the position of its `dim`, and the default.
_DIMS: dict[str, tuple[int, int | None]] = {
    **dict.fromkeys(("topk", "kthvalue"), (2, -1)),
    **dict.fromkeys(("sort", "argsort"), (1, -1)),
    **dict.fromkeys(("argmax", "argmin", "max", "min", "median"), (1, None)),
}
_ANY_ORDER = ("topk", "kthvalue", "sort", "argsort", "median")  # The others promise the first.
_SATURATING = ("sigmoid", "tanh", "erf", "softmax")


class OtherTies(EagerMode):
    """While active, indices are chosen as if values that only rounding tells apart were nudged.

    Attempts 0 and 1 between them swap each pair of tied neighbours. Later ones are random.
    """

    def __init__(self, attempt: int) -> None:
        super().__init__()
        self.attempt, self.generator = attempt, torch.Generator().manual_seed(attempt)
        self.has_changed = False
        """Whether any index came out otherwise."""
        self._may_saturate = False
        self._tolerance = 0.0  # That of the least precise type so far, as under autocast.

    def handle(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = getattr(func, "__name__", "")
        result = func(*args, **kwargs)
        self._may_saturate |= name.rstrip("_") in _SATURATING
        if isinstance(result, torch.Tensor):
            self._tolerance = max(self._tolerance, TOLERANCES.get(result.dtype, 0.0))
        has_values = isinstance(result, tuple)
        is_choice = name in _DIMS or name.endswith("_with_indices")
        if not is_choice or not (has_values or name.startswith("arg")) or "out" in kwargs:
            return result
        values = args[0] if args else kwargs["input"]
        widths = self._widths(values.detach(), name in _ANY_ORDER and not kwargs.get("stable"))
        if not widths.any():
            return result
        position, dim = _DIMS.get(name, (len(args), None))
        dim = args[position] if position < len(args) else kwargs.get("dim", kwargs.get("axis", dim))
        keys = values.detach().double()
        keys = keys + widths * self._nudges(keys, dim)
        other = func(keys, *args[1:], **{k: v for k, v in kwargs.items() if k != "input"})
        old, new = (result[1], other[1]) if has_values else (result, other)
        self.has_changed |= not torch.equal(old, new)
        return type(result)((result[0], new)) if has_values else new

    def _nudges(self, keys: torch.Tensor, dim: int | None) -> torch.Tensor:
        """A number from -1 to 1 for each key."""
        if self.attempt > 1:
            return 2 * torch.rand(keys.shape, generator=self.generator).to(keys) - 1
        rows, dim = (keys.flatten(), 0) if dim is None else (keys, dim)
        ranks = rows.argsort(dim=dim, stable=True).argsort(dim=dim).reshape(keys.shape)
        return 2.0 * ((ranks + self.attempt) % 2) - 1

    def _widths(self, values: torch.Tensor, is_any_order: bool) -> torch.Tensor:
        """How far each value may be nudged.

        A whole number was not rounded, unless a function saturated at it. So it keeps its place
        among its equals where torch promises one.
        """
        is_whole = values.double() == values.double().round()
        if is_whole.all():
            return torch.tensor(0.25 * is_any_order)
        width = max(self._tolerance, TOLERANCES.get(values.dtype, 0.0)) / 10 * magnitude(values)
        return width * (~is_whole | (is_any_order or self._may_saturate)).double()
