"""Run a model or a graph once, and keep everything that a caller could notice."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from traceready.graph import Call, quiet, seeded
from traceready.graph.private import flatten
from traceready.graph.sandbox import ready_for_autograd
from traceready.targets import ONNX, TRACE
from traceready.verification.comparison import (
    Comparison,
    Leaves,
    compare_leaves,
    is_type_entry,
    leaves,
    snapshot,
)
from traceready.verification.report import EAGER

INPUT, BUFFER, GRADIENT = "after the call, input ", "after the call, buffer ", "the gradient of "


@dataclass
class Observation:
    outputs: Leaves
    inputs: Leaves
    """The inputs after the call."""
    buffers: dict[str, torch.Tensor]
    """The buffers after the call, except those that changed shape: they are caches."""
    updated: set[str]
    """The buffers that the call changed."""
    random: bool
    """Whether the call drew from torch's generator."""
    gradients: Leaves = field(default_factory=dict)


def observe(
    run: Callable[..., Any], module: nn.Module | None, call: Call, seed: int, gradients: bool
) -> Observation:
    """Call `run` on a copy of the inputs. `module` holds its parameters and buffers."""
    call = call.clone()
    weights = module.named_parameters(remove_duplicate=False) if module is not None else ()
    sources: dict[str, torch.Tensor] = dict(weights)
    if gradients:
        floats = {n: t.requires_grad_() for n, t in call.tensors.items() if t.is_floating_point()}
        # The model may write into its input, which autograd forbids on a leaf.
        call = call.with_leaves({name: tensor.clone() for name, tensor in floats.items()})
        sources |= {f"input {name}": tensor for name, tensor in floats.items()}
    before = _buffers(module)
    with quiet(), seeded(seed), torch.set_grad_enabled(gradients):
        state = _random_state()
        output = call.apply(run)
        random = not torch.equal(state, _random_state())
        after = {n: b for n, b in _buffers(module).items() if before.get(n, b).shape == b.shape}
        return Observation(
            leaves(output, "output", types=True),
            {INPUT + name: snapshot(tensor) for name, tensor in call.tensors.items()},
            after,
            {name for name in after if name in before and not _same(before[name], after[name])},
            random,
            _gradients(output, sources, seed) if gradients else {},
        )


def _same(a: torch.Tensor, b: torch.Tensor) -> bool:
    return torch.equal(a, b) or bool(((a == b) | (a.isnan() & b.isnan())).all())


def _buffers(module: nn.Module | None) -> dict[str, torch.Tensor]:
    found = module.named_buffers(remove_duplicate=False) if module is not None else ()
    return {name: snapshot(buffer) for name, buffer in found}


def _random_state() -> torch.Tensor:
    gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    return torch.cat([torch.get_rng_state(), *gpus])


def _gradients(output: Any, sources: dict[str, Any], seed: int) -> Leaves:
    """Pull a random cotangent back. A sum would not do: it is constant after a softmax."""
    sources = {name: tensor for name, tensor in sources.items() if tensor.requires_grad}
    tensors = [leaf for _, leaf in flatten(output)[0] if isinstance(leaf, torch.Tensor)]
    terms = []
    for index, tensor in enumerate(tensors):
        if tensor.requires_grad:
            cotangent = torch.randn(
                tensor.shape, generator=torch.Generator().manual_seed(seed + index)
            )
            terms.append((tensor, cotangent.to(tensor.device, tensor.dtype)))
    found: Any = [None] * len(sources)
    if terms and sources:
        outputs, cotangents = zip(*terms, strict=True)
        ready_for_autograd()
        found = torch.autograd.grad(outputs, list(sources.values()), cotangents, allow_unused=True)
    return {
        GRADIENT + name: snapshot(torch.zeros_like(source) if gradient is None else gradient)
        for (name, source), gradient in zip(sources.items(), found, strict=True)
    }


def compare_observations(
    got: Observation, want: Observation, check: str, tolerance: float | None
) -> Comparison:
    """Compare all that the target `check`, or an eager model, is able to reproduce."""
    mine, theirs = got.outputs, want.outputs
    if check != EAGER:
        mine, theirs = _as_graphs_return(mine, theirs, check)
    if check != ONNX:  # It is a pure function: lost state shows on the next call.
        names = [n for n in want.buffers if n in want.updated or n in got.updated]
        mine = mine | got.inputs | {BUFFER + n: got.buffers[n] for n in names if n in got.buffers}
        theirs = theirs | want.inputs | {BUFFER + n: want.buffers[n] for n in names}
    result = compare_leaves(mine, theirs, tolerance)
    if got.gradients:
        more = compare_gradients(got.gradients, want.gradients, tolerance)
        result.differences += more.differences
        result.errors |= more.errors
        result.absolute = max(result.absolute, more.absolute)
    return result


def compare_gradients(got: Leaves, want: Leaves, tolerance: float | None) -> Comparison:
    """A missing gradient counts as zero. So does one that is tiny next to the others: the true
    gradient of a bias before a normalisation is zero, and what is computed is rounding noise."""
    peaks = (float(t.nan_to_num(0, 0, 0).abs().max()) for t in want.values() if t.numel())
    mine = {name: got.get(name, torch.zeros_like(tensor)) for name, tensor in want.items()}
    return compare_leaves(mine, want, tolerance, floor=1e-3 * max(peaks, default=0.0))


def _as_graphs_return(got: Leaves, want: Leaves, target: str) -> tuple[Leaves, Leaves]:
    """Forgive other container classes; and under ONNX, that all results are tensors in a list."""
    got, want = ({n: v for n, v in side.items() if not is_type_entry(n)} for side in (got, want))
    if target != ONNX:
        for name in reversed(list(want)) if target == TRACE else ():
            if want[name] is not None or name in got:
                break
            del want[name]  # A trace cannot return None.
        return got, want
    want = {n: v for n, v in want.items() if isinstance(v, torch.Tensor | int | float)}
    names = [*want, *(f"output number {i + 1}" for i in range(len(want), len(got)))]
    got = dict(zip(names, got.values(), strict=False))
    for name, value in want.items():
        mine = got.get(name)
        if isinstance(value, int | float) and isinstance(mine, torch.Tensor) and mine.numel() == 1:
            got[name] = mine.item()
    return got, want
