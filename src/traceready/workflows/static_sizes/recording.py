"""Run instrumented code, and keep the shapes that were the same each time."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import nn

from traceready.log import swallowing
from traceready.runtime import Call, copy_model, sandbox, set_mode
from traceready.runtime.private import OperatorHook, operator_name
from traceready.workflows.static_sizes.reads import Shape

Shapes = dict[str, dict[int, Shape]]
"""By file, and by the number of the site in it."""


class _Recorder:
    def __init__(self) -> None:
        self.seen: dict[tuple[str, int], list[tuple[int, ...] | None]] = {}
        self.follows_contents = False
        """Whether this run has passed an operator after which sizes may depend on values."""

    def watch(self, operator: Any, args: Any, kwargs: Any) -> None:
        name = operator_name(operator)
        if name == "index":
            self.follows_contents |= any(i is not None and i.dtype == torch.bool for i in args[1])
        elif name == "_local_scalar_dense":
            self.follows_contents |= not args[0].is_floating_point() and args[0].dtype != torch.bool
        else:
            self.follows_contents |= torch.Tag.dynamic_output_shape in operator.tags


_running: list[_Recorder] = []


def note(file: str, site: int, tensor: Callable[[], object]) -> None:
    """What instrumented code calls. Outside a recording, as in a constructor, it does nothing."""
    for recorder in _running:
        shape = None
        with swallowing("reading a shape"):
            if isinstance(value := tensor(), torch.Tensor) and not recorder.follows_contents:
                shape = tuple(value.shape)
        recorder.seen.setdefault((file, site), []).append(shape)


def record_shapes(model: nn.Module, calls: Iterable[Call]) -> Shapes:
    """Run the model on each call, in eval and in train mode."""
    recorder = _Recorder()
    subjects = [set_mode(copy_model(model), training) for training in (False, True)]
    _running.append(recorder)
    try:
        for seed, call in enumerate(calls):
            for subject in subjects:
                recorder.follows_contents = False
                # A model need not accept the example in train mode.
                with (
                    swallowing("a run to record sizes"),
                    sandbox(seed),
                    OperatorHook(recorder.watch),
                ):
                    call.clone().apply(subject)
    finally:
        _running.pop()
    shapes: Shapes = {}
    for (file, site), seen in recorder.seen.items():
        known = [shape for shape in seen if shape is not None]
        if len(known) == len(seen) and len({*map(len, known)}) == 1:
            axes = (set(sizes) for sizes in zip(*known, strict=True))
            common = tuple(sizes.pop() if len(sizes) == 1 else None for sizes in axes)
            shapes.setdefault(file, {})[site] = common
    return shapes
