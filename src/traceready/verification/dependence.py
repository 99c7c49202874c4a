"""Which tensors of a run follow from the values of its inputs, and not from their sizes alone."""

from collections.abc import Iterable, Iterator
from typing import Any
from weakref import WeakSet

import torch

from traceready.runtime.modes import EagerMode
from traceready.verification.margins import plain_name


class Dependence:
    """It marks memory, so that a write into a view marks the whole. In doubt, a tensor depends."""

    def __init__(self, inputs: Iterable[torch.Tensor]) -> None:
        self._marked: WeakSet[Any] = WeakSet()
        self.is_everywhere = False
        """Whether values have gone where they cannot be followed, as into a Python number."""
        self._mark(list(inputs))

    def holds(self, values: Any) -> bool:
        """Whether a tensor among these depends on the inputs."""
        return self.is_everywhere or any(_memory(one) in self._marked for one in _tensors(values))

    def follow(self, name: str, args: Any, kwargs: Any, result: Any) -> None:
        """Take note of one call."""
        is_factory = name.startswith("new_") or name.endswith("_like")
        given = args[1:] if is_factory else args
        if not self.is_everywhere and self.holds([*given, *kwargs.values()]):
            self._mark(args[0] if name == "setitem" else result)

    def _mark(self, values: Any) -> None:
        for memory in map(_memory, _tensors(values)):
            if memory is None:
                self.is_everywhere = True
            else:
                self._marked.add(memory)


class Following(EagerMode):
    """Keeps a `Dependence` up to date for as long as it is active."""

    def __init__(self, inputs: Iterable[torch.Tensor]) -> None:
        super().__init__()
        self._dependence = Dependence(inputs)
        self.holds = self._dependence.holds

    def handle(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result = func(*args, **kwargs)
        self._dependence.follow(plain_name(func), args, kwargs, result)
        return result


def _tensors(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, tuple | list):
        for part in value:
            yield from _tensors(part)


def _memory(tensor: torch.Tensor) -> Any:
    try:
        return tensor.untyped_storage()
    except (RuntimeError, ValueError):  # Sparse tensors, and those inside `vmap`.
        return None
