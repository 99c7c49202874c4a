"""Take the gradients of one run, and compare them with another's."""

from contextlib import ExitStack
from functools import partial
from typing import Any

import torch

from traceready.runtime.heap import note_temporary
from traceready.runtime.lending import is_lending
from traceready.runtime.sandbox import ready_for_autograd
from traceready.verification.comparison import Comparison, Leaves, compare_leaves, snapshot

GRADIENT = "the gradient of "

_MOST_KEPT = 2**14  # Of a larger gradient in a large model, only a summary is compared.


def gradients_of(results: list[torch.Tensor], sources: dict[str, Any], seed: int) -> Leaves:
    """Pull a random cotangent back. A sum would not do: it is constant after a softmax."""
    sources = {name: tensor for name, tensor in sources.items() if tensor.requires_grad}
    terms = []
    for index, tensor in enumerate(results):
        if tensor.requires_grad:
            cotangent = torch.randn(
                tensor.shape, generator=torch.Generator().manual_seed(seed + index)
            )
            terms.append((tensor, cotangent.to(tensor.device, tensor.dtype)))
    found: Any = [None] * len(sources)
    matrices = (one for one in sources.values() if one.dim() > 1 and is_lending())
    large = (one for one in matrices if one.numel() > _MOST_KEPT)
    summaries: dict[torch.Tensor, torch.Tensor | None] = dict.fromkeys(large)

    def summarise(source: torch.Tensor, gradient: torch.Tensor) -> torch.Tensor | None:
        summaries[source] = _summary(gradient.to_dense())
        return None if gradient.is_sparse else gradient.new_zeros(()).expand_as(gradient)

    with ExitStack() as hooks:
        for source in summaries:
            hooks.enter_context(source.register_hook(partial(summarise, source)))
        if terms and sources:
            outputs, cotangents = zip(*terms, strict=True)
            ready_for_autograd()
            found = torch.autograd.grad(outputs, [*sources.values()], cotangents, allow_unused=True)

    def kept(source: torch.Tensor, gradient: torch.Tensor | None) -> torch.Tensor:
        if source not in summaries:
            return snapshot(torch.zeros_like(source) if gradient is None else gradient)
        summary = summaries[source]
        return _summary(torch.zeros_like(source)) if summary is None else summary

    pairs = zip(sources.items(), found, strict=True)
    return {GRADIENT + name: kept(source, gradient) for (name, source), gradient in pairs}


def _summary(gradient: torch.Tensor) -> torch.Tensor:
    """A random mix of each row and of each column. All of a large model's would fill the memory."""
    note_temporary(gradient.nbytes)
    matrix, generator = gradient.flatten(1), torch.Generator().manual_seed(0)
    rows, columns = (torch.randn(n, generator=generator).to(matrix) / n**0.5 for n in matrix.shape)
    return snapshot(torch.cat([rows @ matrix, matrix @ columns]))


def compare_gradients(got: Leaves, want: Leaves, tolerance: float | None) -> Comparison:
    """A missing gradient counts as zero. So does one that is tiny next to the others: the true
    gradient of a bias before a normalisation is zero, and what is computed is rounding noise."""
    peaks = (float(t.nan_to_num(0, 0, 0).abs().max()) for t in want.values() if t.numel())
    mine = {name: got.get(name, torch.zeros_like(tensor)) for name, tensor in want.items()}
    return compare_leaves(mine, want, tolerance, floor=1e-3 * max(peaks, default=0.0))
