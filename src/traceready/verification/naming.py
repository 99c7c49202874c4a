"""Say conditions in plain words, with the names that people use for axes."""

import operator
from collections.abc import Collection, Iterable
from typing import NamedTuple

from traceready.runtime import Call, Dims
from traceready.runtime.call import VALUE, Axis, as_name
from traceready.runtime.conditions import Condition, SizeCondition, size_text
from traceready.verification.inputs import Prober
from traceready.verification.solving import turning_points

_LONGEST = 120
_RELATIONS = {"<=": operator.le, ">=": operator.ge, "==": operator.eq, "!=": operator.ne}


class AxisNames:
    """The name of a declared `Dim`, else batch, height or width if that is unambiguous."""

    def __init__(self, example: Call, varied: Dims) -> None:
        self._names: dict[Axis, str] = {}
        meant: dict[str, list[Axis]] = {}
        for name, dims in varied.items():
            is_image = _is_image(name, dims, example)
            usual = {0: "batch"} | ({2: "height", 3: "width"} if is_image else {})
            for axis, dim in dims.items():
                if (own := getattr(dim, "__name__", "")).isidentifier():
                    self._names[name, axis] = own
                elif axis in usual:
                    meant.setdefault(usual[axis], []).append((name, axis))
        sizes = example.sizes
        self._shared = set(self._names.values())
        for word, axes in meant.items():
            if len({sizes[axis] for axis in axes}) == 1 and word not in self._shared:
                self._names |= dict.fromkeys(axes, word)

    def __call__(self, axis: Axis) -> str:
        return self._names.get(axis) or size_text(axis)


def _is_image(name: str, dims: Collection[int], example: Call) -> bool:
    return getattr(example.leaves[name], "ndim", 0) == 4 and 1 not in dims and 3 in dims


def labels(prober: Prober, varied: Dims, past: Collection[Axis]) -> dict[Axis, str]:
    """A name for each axis that varies, for a file. Axes that are tied have the same."""
    example = prober.example
    axes = [(name, axis) for name, dims in varied.items() for axis in dims if axis != VALUE]
    declared = {axis: getattr(varied[axis[0]][axis[1]], "__name__", "") for axis in axes}
    names = {axis: name for axis, name in declared.items() if name}
    for name, axis in (one for one in axes if one not in names):
        tied = [one for one in axes if prober.are_tied((name, axis), one)]
        word = "batch" if axis == 0 else "length"
        if axis and _is_image(name, varied[name], example):
            word = "height" if axis == 2 else "width"
        elif (name, axis) in past or (name, axis) in prober.sums:
            word = "past_length" if (name, axis) in past else "total_length"
        own = as_name(name)
        words = (word, f"{own}_{word}", f"{own}_axis_{axis}")
        free = next((one for one in words if one not in names.values()), words[-1])
        names[name, axis] = next((names[one] for one in tied if one in names), free)
    return names


def in_words(
    conditions: Iterable[SizeCondition], names: AxisNames
) -> list[tuple[Condition, SizeCondition]]:
    """Each condition as a report gives it. Of several bounds on an axis, the tightest is kept."""
    found: dict[str, tuple[Condition, SizeCondition]] = {}
    bounds: dict[str, list[tuple[_Bound, Condition, SizeCondition]]] = {}
    for one in sorted(conditions, key=lambda one: (not one.origin.is_in_model, not one.location)):
        if (limits := _limits(one)) is None:
            is_clear = len(set(map(names, one.axes))) == len(one.axes)
            text = one.written(names if is_clear else size_text)
            text = text if len(text) <= _LONGEST else f"{text[:_LONGEST]} ..."
            said = Condition(text, one.location, one.origin, one.written(size_text))
            found.setdefault(text, (said, one))
        for bound in limits or ():
            name, code = names(one.axes[0]), size_text(one.axes[0])
            said = Condition(f"{name} {bound}", one.location, one.origin, f"{code} {bound}")
            kept = bounds.setdefault(name, [])
            if not any(other.implies(bound) for other, _, _ in kept):
                # What the model's own code demands stays in sight, beside a tighter operator.
                kept[:] = [
                    entry
                    for entry in kept
                    if not bound.implies(entry[0])
                    or entry[1].origin.is_in_model > one.origin.is_in_model
                ]
                kept.append((bound, said, one))
    worded = [*(entry[1:] for kept in bounds.values() for entry in kept), *found.values()]
    return sorted(worded, key=lambda pair: not pair[0].origin.is_in_model)


class _Bound(NamedTuple):
    relation: str
    size: int

    def __str__(self) -> str:
        return f"{self.relation} {self.size}"

    def implies(self, other: "_Bound") -> bool:
        is_comparable = self.relation in ("==", other.relation) and self.relation != "!="
        return self == other or (
            is_comparable and _RELATIONS[other.relation](self.size, other.size)
        )


def _limits(condition: SizeCondition) -> list[_Bound] | None:
    """A condition on one axis as bounds, or as one excluded size. None if it is neither."""
    if len(condition.axes) != 1:
        return None
    (axis,) = condition.axes
    turns = turning_points(condition, lambda size: {axis: size})
    if not condition.holds({axis: 1}):
        turns.insert(0, 1)
    match turns:  # It stops holding at the first, holds again from the second, and so on.
        case []:
            return [_Bound(">=", 1)] if not condition.holds({axis: 0}) else []
        case [1, low]:
            return [_Bound(">=", low)]
        case [1, low, stop]:
            return (
                [_Bound("==", low)]
                if stop == low + 1
                else [_Bound(">=", low), _Bound("<=", stop - 1)]
            )
        case [stop] if stop > 1:
            return [_Bound("<=" if stop > 2 else "==", stop - 1)]
        case [gap, again] if again == gap + 1:
            return [_Bound("!=", gap)]
    return None
