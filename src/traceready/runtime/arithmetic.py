"""Make torch's arithmetic exact and repeatable for a while."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from traceready.runtime.overriding import assigned
from traceready.runtime.private import PRECISION_SWITCHES, precision_of, set_precision
from traceready.runtime.threads import PROCESS_LOCK


@contextmanager
def attention_fast_path(enabled: bool) -> Iterator[None]:
    """Allow or forbid the kernels that torch's attention layers take when no gradient is needed.

    They give other values at padded positions than the code that a tracer sees.
    """
    before = torch.backends.mha.get_fastpath_enabled()
    try:
        torch.backends.mha.set_fastpath_enabled(enabled)
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(before)


@contextmanager
def exact_arithmetic() -> Iterator[None]:
    """Turn off what changes results from run to run: TF32, cuDNN's autotuning, the fast path."""
    with (
        PROCESS_LOCK,
        attention_fast_path(False),
        assigned(torch.backends.cudnn, "benchmark", False),
        assigned(torch.backends.cudnn, "deterministic", True),
        _full_precision(),
    ):
        yield


@contextmanager
def _full_precision() -> Iterator[None]:
    """torch has two sets of switches, and raises on reading the old while the new disagree.

    Export reads the old. So both are set, and both are restored.
    """
    new = {switch: precision_of(switch) for switch in PRECISION_SWITCHES}
    old = None
    try:
        for switch in PRECISION_SWITCHES:
            set_precision(switch, "ieee")
        old = torch.get_float32_matmul_precision(), _cudnn_allows_tf32()
        _set_switches(("highest", False), {})
        yield
    finally:
        _set_switches(old, new)


def _cudnn_allows_tf32() -> bool:
    """The old switch, while the new ones are off."""
    cudnn: Any = torch.backends.cudnn
    try:
        return bool(cudnn.allow_tf32)
    except RuntimeError:
        return True


def _set_switches(old: tuple[str, bool] | None, new: dict[tuple[str, str], str]) -> None:
    """A new switch is left to follow the one above it wherever that gives the same value."""
    if old:
        torch.set_float32_matmul_precision(old[0])
        torch.backends.cudnn.allow_tf32 = old[1]
    for switch in PRECISION_SWITCHES:
        set_precision(switch, "none")
    for switch, value in new.items():
        if precision_of(switch) != value:
            set_precision(switch, value)
