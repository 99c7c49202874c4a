"""What one call of a model leaves in its arguments, or returns in their place, for the next."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import torch
from torch import nn

from traceready.log import swallowing
from traceready.runtime import Call, copy_model, sandbox
from traceready.runtime.call import Axis, argument_of
from traceready.runtime.containers import is_object, skeleton, take_apart
from traceready.runtime.preserving import preserved
from traceready.runtime.private import flatten
from traceready.verification.comparison import compare_leaves, leaves

M = TypeVar("M", bound=nn.Module)


@dataclass(frozen=True)
class Step:
    call: Call
    result: Any
    after: Call
    """The same call, with the cache that it has left."""
    new: tuple[str, ...]
    """The tensors of `after` that are other objects than the call was given."""

    @cached_property
    def moved(self) -> list[str]:
        """The tensors and ints that are not as they were."""
        before = self.call.leaves
        return [
            name
            for name, leaf in self.after.leaves.items()
            if torch.is_tensor(leaf) or type(leaf) is int
            if not compare_leaves({name: leaf}, {name: before.get(name)}, 0.0).equal
        ]

    @cached_property
    def growth(self) -> dict[Axis, int]:
        """By how much each axis of the cache has grown, and each count in it."""
        tensors = self.after.tensors
        counts = tuple(name for name in self.moved if name not in tensors)
        old, new = (replace(call, numbers=counts).sizes for call in (self.call, self.after))
        return {axis: size - old[axis] for axis, size in new.items() if size > old.get(axis, size)}

    @property
    def altered(self) -> list[str]:
        """The values in the arguments that have changed, and that no graph takes as inputs."""
        pairs = (
            (name, skeleton(one), skeleton(self.after.arguments[name]))
            for name, one in self.call.arguments.items()
        )
        return [n + path for n, a, b in pairs for path in a | b if a.get(path) != b.get(path)]

    @property
    def unreturned(self) -> list[str]:
        """The arguments that have got other tensors, which the result does not hold."""
        held, after = [leaf for _, leaf in take_apart(self.result)[0]], self.after.tensors
        lost = (name for name in self.new if not any(after[name] is one for one in held))
        return list(dict.fromkeys(map(argument_of, lost)))

    @property
    def successors(self) -> tuple[tuple[str, str], ...]:
        """See `Call`. The result is that of `returning`."""
        lost = {name: self.after.arguments[name] for name in self.unreturned}
        found, after = {}, self.after.tensors
        for path, leaf in take_apart((self.result, lost) if lost else self.result)[0]:
            for name in (name for name in self.new if after[name] is leaf):
                if path.endswith(rest := name.removeprefix(argument_of(name))):
                    found[argument_of(name)] = path.removesuffix(rest)
        return tuple(found.items())

    def has_the_result_of(self, other: "Step | None") -> bool:
        mine = leaves(self.result, "output")
        return bool(other and compare_leaves(mine, leaves(other.result, "output")).equal)


def step_of(model: nn.Module, call: Call) -> Step | None:
    """None if the model rejects the call. Neither is changed."""
    with swallowing("a step of decoding"), sandbox(0), torch.no_grad(), preserved(model):
        given = call.clone()
        before = given.tensors
        result = given.apply(copy_model(model))
        later = {name: _successor(one, result) for name, one in given.arguments.items()}
        args = tuple(later.pop(name) for name in call.positions)
        after = replace(call, args=args, kwargs=later)
        new = (name for name, tensor in after.tensors.items() if tensor is not before.get(name))
        return Step(call, result, after, tuple(new))
    return None


def returning(model: M, names: Sequence[str], example: Call) -> M:
    """The model, or a copy that returns its result and a dict with these arguments."""
    if not names:
        return model
    model = copy_model(model, share_weights=True, borrows=False)
    model.register_forward_hook(partial(_with_caches, names, example.positions), with_kwargs=True)
    return model


def _with_caches(
    names: Sequence[str], positions: tuple[str, ...], _: Any, args: Any, kwargs: Any, result: Any
) -> Any:
    given = Call(args, kwargs, positions).arguments
    return result, {name: given[name] for name in names}


def may_be_a_cache(value: Any) -> bool:
    return isinstance(value, dict | list) or _has_many_parts(value)


def _has_many_parts(value: Any) -> bool:
    return is_object(value) or sum(torch.is_tensor(leaf) for _, leaf in take_apart(value)[0]) > 1


def _successor(argument: Any, result: Any) -> Any:
    """A part of the result that is like the argument, but longer. Failing that, the argument."""
    pieces, rebuild = take_apart(argument)
    if not _has_many_parts(argument):
        return argument
    pending = [result]
    for part in pending:
        if part is argument:
            break
        others = take_apart(part)[0]
        if [path for path, _ in others] == [path for path, _ in pieces]:
            pairs = zip(pieces, others, strict=True)
            longer = [_extends(new, old) for (_, old), (_, new) in pairs if torch.is_tensor(old)]
            if None not in longer and any(longer):
                return rebuild([leaf for _, leaf in others])
        inner = flatten(part, lambda one, part=part: one is not part)[0]  # type: ignore[misc]
        pending += [one for _, one in inner if one is not part]
    return argument


def _extends(new: Any, old: torch.Tensor) -> bool | None:
    """Whether it is longer on one axis, or has the same shape. None if neither."""
    if not torch.is_tensor(new) or (new.dim(), new.dtype) != (old.dim(), old.dtype):
        return None
    changes = [a - b for a, b in zip(new.shape, old.shape, strict=True) if a != b]
    return bool(changes) if len(changes) < 2 and min(changes, default=0) >= 0 else None
