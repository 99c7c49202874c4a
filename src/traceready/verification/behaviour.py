"""Run a model or a graph once, and keep everything that a caller could notice."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from traceready.runtime import Call, Captured, quiet, seeded
from traceready.runtime.arithmetic import exact_arithmetic
from traceready.runtime.containers import take_apart
from traceready.runtime.lending import borrowing
from traceready.runtime.overriding import assigned
from traceready.runtime.randomness import torch_state
from traceready.verification.comparison import (
    Comparison,
    Leaves,
    compare_leaves,
    is_type_entry,
    leaves,
    snapshot,
)
from traceready.verification.gradients import compare_gradients, gradients_of
from traceready.verification.structure import mapped

INPUT, BUFFER = "after the call, input ", "after the call, buffer "


@dataclass
class Behaviour:
    """What one call returned and changed."""

    outputs: Leaves
    inputs: Leaves
    """The inputs after the call. What it put into a cache and also returned is only an output."""
    buffers: dict[str, torch.Tensor]
    """The buffers after the call, except those that changed shape: they are caches."""
    updated: set[str]
    """The buffers that the call changed."""
    random: bool
    """Whether the call drew from torch's generator."""
    is_pure: bool
    """Whether a graph without state ran. What it loses shows in its next call's outputs."""
    gradients: Leaves


def behaviour_of(
    run: Callable[..., Any], module: nn.Module | None, call: Call, seed: int, gradients: bool
) -> Behaviour:
    """Call `run` on a copy of the inputs. `module` holds its parameters and buffers."""
    call = call.clone()
    weights = module.named_parameters(remove_duplicate=False) if module is not None else ()
    sources: dict[str, torch.Tensor] = dict(weights)
    if gradients:
        floats = {n: t.requires_grad_() for n, t in call.tensors.items() if t.is_floating_point()}
        # The model may write into its input, which autograd forbids on a leaf.
        call = call.with_leaves({name: tensor.clone() for name, tensor in floats.items()})
        sources |= {f"input {name}": tensor for name, tensor in floats.items()}
    before, given = _buffers(module), call.tensors
    # cuDNN has no backward pass for a recurrent layer in eval mode.
    kernels = assigned(torch.backends.cudnn, "enabled", False) if gradients else nullcontext()
    with quiet(), seeded(seed), exact_arithmetic(), torch.set_grad_enabled(gradients), kernels:
        state = torch_state()
        output = call.apply(run)
        random = not torch.equal(state, torch_state())
        after = {n: b for n, b in _buffers(module).items() if before.get(n, b).shape == b.shape}
        returned = _tensors(output)
        inputs = {
            INPUT + name: snapshot(tensor)
            for name, tensor in call.tensors.items()
            if tensor is given.get(name) or not any(tensor is one for one in returned)
        }
        return Behaviour(
            leaves(output, "output", types=True),
            inputs,
            after,
            {name for name in after if name in before and not _same(before[name], after[name])},
            random,
            module is None,
            gradients_of(returned, sources, seed) if gradients else {},
        )


def _tensors(value: Any) -> list[torch.Tensor]:
    return [leaf for _, leaf in take_apart(value)[0] if isinstance(leaf, torch.Tensor)]


def _same(a: torch.Tensor, b: torch.Tensor) -> bool:
    return torch.equal(a, b) or bool(((a == b) | (a.isnan() & b.isnan())).all())


def _buffers(module: nn.Module | None) -> dict[str, torch.Tensor]:
    found = module.named_buffers(remove_duplicate=False) if module is not None else ()
    return {name: _kept(buffer) for name, buffer in found}


def _kept(buffer: torch.Tensor) -> torch.Tensor:
    with nullcontext() if buffer.is_floating_point() else borrowing():  # As in `copy_model`.
        return snapshot(buffer)


def compare_behaviours(
    got: Behaviour, want: Behaviour, tolerance: float | None, graph: Captured | None = None
) -> Comparison:
    """Compare with eager's `want`. `graph` is what gave `got`, unless a model did."""
    result = compare_leaves(*paired(got, want, graph), tolerance)
    if got.gradients:
        more = compare_gradients(got.gradients, want.gradients, tolerance)
        result.differences += more.differences
        result.errors |= more.errors
        result.absolute = max(result.absolute, more.absolute)
    return result


def paired(got: Behaviour, want: Behaviour, graph: Captured | None = None) -> tuple[Leaves, Leaves]:
    """The outputs, inputs and buffers that are to be equal, under the same names on both sides."""
    mine, theirs = got.outputs, want.outputs
    if graph:  # A graph returns plain tuples and dicts in place of the model's containers.
        mine, theirs = (
            {n: v for n, v in s.items() if not is_type_entry(n)} for s in (mine, theirs)
        )
        if not graph.outputs:
            graph.backend.align(graph, mine, theirs)
        else:
            mine, theirs = mapped(mine, theirs)
    if not got.is_pure:
        names = [n for n in want.buffers if n in want.updated or n in got.updated]
        inputs = {n: t for n, t in got.inputs.items() if n in want.inputs or not graph}
        mine = mine | inputs | {BUFFER + n: got.buffers[n] for n in names if n in got.buffers}
        theirs = theirs | want.inputs | {BUFFER + n: want.buffers[n] for n in names}
    return mine, theirs
