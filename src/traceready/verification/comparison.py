"""Compare two results strictly: structure, shapes, dtypes and integers exactly; floats to scale."""

import dataclasses
import enum
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy
import torch

from traceready.runtime.call import shape_text
from traceready.runtime.reachable import slots

TOLERANCES = {torch.float64: 1e-6, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}
"""The largest error allowed, as a share of the reference's largest magnitude."""

_MASK_VALUE = 9e3  # Attention masks fill in -1e4 or less.
_PLAIN = (bool, int, float, complex, str, bytes, type(None), torch.dtype, enum.Enum)

Leaves = dict[str, Any]


@dataclass(frozen=True)
class Difference:
    """One value that differs. `error` is infinite unless rounding could be the cause."""

    name: str
    text: str
    error: float = math.inf

    def __str__(self) -> str:
        return f"{self.name} {self.text}"


@dataclass
class Comparison:
    """The outcome of `compare`."""

    differences: list[Difference] = field(default_factory=list)
    absolute: float = 0.0
    """The largest absolute error."""
    errors: dict[str, float] = field(default_factory=dict)
    """Each tensor's largest error, as a share of the reference's magnitude."""

    @property
    def relative(self) -> float:
        return max(self.errors.values(), default=0.0)

    @property
    def equal(self) -> bool:
        return not self.differences

    def __str__(self) -> str:
        return str(self.differences[0]) if self.differences else "equal"


def compare(got: Any, want: Any, tolerance: float | None = None) -> Comparison:
    """Compare any two outputs of a model. `want` is the reference."""
    mine, theirs = (leaves(value, "output", types=True) for value in (got, want))
    return compare_leaves(mine, theirs, tolerance)


def leaves(value: Any, name: str, *, types: bool = False) -> Leaves:
    """A snapshot of each value inside `value`, by its path. `types` adds the containers' types."""
    return dict(_walk(value, name, types, ()))


def is_type_entry(name: str) -> bool:
    return name.startswith("the type of ")


def _walk(value: Any, name: str, types: bool, above: tuple[int, ...]) -> Iterator[tuple[str, Any]]:
    if isinstance(value, numpy.ndarray | numpy.generic) and value.dtype.kind in "biufc":
        value = torch.from_numpy(numpy.array(value))
    if isinstance(value, torch.Tensor):
        yield name, snapshot(value)
    elif isinstance(value, _PLAIN):
        yield name, value.name if isinstance(value, enum.Enum) else value
    elif id(value) not in above:
        if types:  # By name, as the two sides may come from two copies of one package.
            yield f"the type of {name}", type(value).__name__
        for step, part in _parts(value):
            yield from _walk(part, name + step, types, (*above, id(value)))


def _parts(value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, Mapping):
        return [(f"[{key!r}]", part) for key, part in value.items()]
    if isinstance(value, list | tuple):
        return [(f"[{index}]", part) for index, part in enumerate(value)]
    if isinstance(value, set | frozenset):
        return [("", repr(sorted(map(repr, value))))]
    if isinstance(value, type | torch.nn.Module):
        return []
    if dataclasses.is_dataclass(value):
        return [(f".{f.name}", getattr(value, f.name, None)) for f in dataclasses.fields(value)]
    if callable(value):
        return []
    held = getattr(value, "__dict__", {}) | slots(value)
    return [(f".{key}", part) for key, part in held.items()]


def snapshot(tensor: torch.Tensor) -> torch.Tensor:
    """A dense copy on the CPU, which nothing else can change."""
    tensor = tensor.detach()
    if tensor.is_nested:
        tensor = tensor.to_padded_tensor(0.0)
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    return tensor.to_dense().to("cpu", copy=True)


def compare_leaves(
    got: Leaves, want: Leaves, tolerance: float | None = None, floor: float = 0.0
) -> Comparison:
    """Compare by name. No tensor's magnitude counts as less than `floor`."""
    result = Comparison()
    for name, expected in want.items():
        if name not in got:
            result.differences.append(Difference(name, "is missing"))
        elif difference := _compare_leaf(name, got[name], expected, tolerance, floor, result):
            result.differences.append(difference)
    result.differences += [Difference(name, "is extra") for name in got if name not in want]
    return result


def _compare_leaf(
    name: str, got: Any, want: Any, tolerance: float | None, floor: float, result: Comparison
) -> Difference | None:
    if isinstance(got, float) and isinstance(want, float):
        got, want = torch.tensor(got), torch.tensor(want)
    if not (isinstance(got, torch.Tensor) and isinstance(want, torch.Tensor)):
        if type(got) is type(want) and got == want:
            return None
        return Difference(name, f"is {_describe(got)}, not {_describe(want)}")
    if got.shape != want.shape:
        return Difference(name, f"has shape {shape_text(got.shape)}, not {shape_text(want.shape)}")
    if got.dtype != want.dtype:
        return Difference(name, f"has dtype {got.dtype}, not {want.dtype}")
    if torch.equal(got, want):
        result.errors[name] = 0.0
        return None
    if not (want.is_floating_point() or want.is_complex()):
        count = int((got != want).sum())
        share = result.errors[name] = count / want.numel()
        result.absolute = max(result.absolute, float((got.double() - want.double()).abs().max()))
        return Difference(name, f"differs in {count} of {want.numel()} integers", share)
    if want.is_complex():
        got, want = (torch.view_as_real(t.resolve_conj()) for t in (got, want))
    allowed = TOLERANCES.get(want.dtype, 0.25) if tolerance is None else tolerance
    absolute, relative, special = _float_errors(got.double(), want.double(), floor)
    result.absolute, result.errors[name] = max(result.absolute, absolute), relative
    if special:
        return Difference(name, f"differs in {special} values that are NaN or infinite")
    if relative <= allowed:
        return None
    text = f"is off by up to {absolute:.3g} ({relative:.2g} of its magnitude; allowed {allowed:g})"
    return Difference(name, text, relative)


def _float_errors(got: torch.Tensor, want: torch.Tensor, floor: float) -> tuple[float, float, int]:
    """The largest absolute and relative errors, and how many NaNs and infinities disagree."""
    finite = got.isfinite() & want.isfinite()
    special = int((~finite & (got != want) & ~(got.isnan() & want.isnan())).sum())
    if not finite.any():
        return 0.0, 0.0, special
    error, size = (got - want)[finite].abs(), want[finite].abs()
    scale = max(magnitude(size), floor) or float(error.max()) or 1.0
    return float(error.max()), float((error / size.clamp(min=scale)).max()), special


def magnitude(values: torch.Tensor) -> float:
    """The largest finite size, leaving out a mask's fill values, which would hide any error."""
    if not (sizes := values[values.isfinite()].abs()).numel():
        return 0.0
    huge = sizes >= _MASK_VALUE
    if huge.any() and not huge.all():
        rest = float(sizes[~huge].max())
        if 0 < 50 * rest < float(sizes[huge].min()):
            return rest
    return float(sizes.max())


def _describe(value: Any) -> str:
    return "a tensor" if isinstance(value, torch.Tensor) else repr(value)


def is_blank(tensor: torch.Tensor) -> bool:
    """Whether a tensor is empty or has no finite value, so that agreeing on it proves nothing."""
    return not bool(tensor.isfinite().any())
