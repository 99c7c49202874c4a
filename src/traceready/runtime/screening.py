"""Try each operator on the CPU first, if a bad value in it would end all use of the GPU.

A CUDA kernel answers an index out of range, or a failed assert in a graph, with an error that
every later call in the process repeats. The same operator on the CPU just raises.
"""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from typing import Any

import torch

from traceready.log import holding
from traceready.runtime.private import (
    OperatorMode,
    is_plain,
    map_tensors,
    operator_name,
    tensors_in,
)

_TRUSTS_INTEGERS = re.compile(
    r"index|embedding|gather|scatter|take|^put|one_hot|repeat_interleave|unpool|searchsorted"
    r"|nll_loss|margin_loss|cross_entropy_loss|segment_reduce"
)
_TRUSTS_FLOATS = re.compile(
    r"assert_async|binary_cross_entropy$|multinomial|bernoulli|poisson|^normal"
)
_IS_ACTIVE = ContextVar("screening", default=False)


@contextmanager
def screening(is_needed: bool) -> Iterator[None]:
    """Meanwhile, such an operator raises as on the CPU, and never reaches the GPU."""
    if _IS_ACTIVE.get() or not is_needed:
        yield
        return
    with holding(_IS_ACTIVE, True), _Screen():
        yield


def screening_paused() -> AbstractContextManager[None]:
    return holding(_IS_ACTIVE, False)


def is_screening() -> bool:
    return _IS_ACTIVE.get()


@cache
def _reads_floats(operator: Any) -> bool | None:
    """Whether its asserts are on floats too, or only on integers. None if it has none."""
    name = operator_name(operator)
    if "backward" in name or not (_TRUSTS_FLOATS.search(name) or _TRUSTS_INTEGERS.search(name)):
        return None
    return bool(_TRUSTS_FLOATS.search(name))


class _Screen(OperatorMode):
    def handle(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if (reads_floats := _reads_floats(func)) is not None and func.namespace == "aten":
            tensors = tensors_in((args, kwargs))
            if all(map(is_plain, tensors)) and any(one.is_cuda for one in tensors):
                _try_on_cpu(func, args, kwargs, reads_floats)
        return func(*args, **kwargs)


def _try_on_cpu(func: Any, args: Any, kwargs: dict[str, Any], reads_floats: bool) -> None:
    def stand_in(tensor: torch.Tensor) -> torch.Tensor:
        if reads_floats or not tensor.is_floating_point() or tensor.layout != torch.strided:
            return tensor.to("cpu", copy=True)
        return torch.empty_like(tensor, device="cpu")  # An embedding table is not carried over.

    kept = {name: value for name, value in kwargs.items() if name not in ("generator", "device")}
    args, kept = map_tensors(stand_in, (args, kept))
    draws = torch.Tag.nondeterministic_seeded in func.tags
    with torch.random.fork_rng(devices=[], enabled=draws), suppress(NotImplementedError):
        func(*args, **kept)
