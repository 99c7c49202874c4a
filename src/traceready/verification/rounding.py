"""Run a model with the result of each operator rounded otherwise, as another runtime might."""

import re
from typing import Any

import torch

from traceready.runtime.modes import EagerMode
from traceready.verification.comparison import TOLERANCES

# Runtimes approximate these to within an absolute error, however small the result is.
_APPROXIMATED = re.compile(r"sigmoid|tanh|erf|elu$|silu|mish|softplus|expm1|log|^sin$|^cos$")
# These spread the error of the largest value over all values, and are less precise in ONNX.
_SPREADING, _SPREAD = re.compile(r"fft|stft"), 10
# These only pick or move values, which a model may then test for equality.
_EXACT = re.compile(
    r"^(a?max|a?min|relu|clamp|topk|sort|where|masked|index|gather|get|cat|stack|pad|clone"
    r"|contiguous|reshape|flatten|repeat|roll|flip|detach|empty|new|full)|max_pool"
)


class OtherRounding(EagerMode):
    """While active, noise of the size of one rounding is added to each computed tensor.

    With `coarser_than`, only to those of a type whose tolerance is larger than that.
    """

    def __init__(self, seed: int, coarser_than: float = 0.0) -> None:
        super().__init__()
        self.generator, self.coarser_than = torch.Generator().manual_seed(seed), coarser_than
        self.tolerance = 0.0
        """That of the least precise type that got noise."""

    def handle(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result = func(*args, **kwargs)
        name = getattr(func, "__name__", "").strip("_")
        tensor = result[0] if isinstance(result, tuple) and result else result
        if not isinstance(tensor, torch.Tensor) or _EXACT.search(name):
            return result
        tolerance = TOLERANCES.get(tensor.dtype.to_real(), 0.0)
        if tolerance <= self.coarser_than or tensor.layout != torch.strided or tensor.is_nested:
            return result
        is_approximated = bool(_APPROXIMATED.search(name))
        # A view or an unchanged argument was not computed. An activation may work in place.
        if not is_approximated and any(_share_memory(tensor, arg) for arg in args):
            return result
        self.tolerance = max(self.tolerance, tolerance)
        values = tensor.data  # Autograd is not to notice.
        sizes = values.abs().nan_to_num(0, 0, 0)
        sizes = sizes.clamp(min=1) if is_approximated else sizes * (sizes != sizes.round())
        if _SPREADING.search(name) and sizes.numel():
            sizes = _SPREAD * values.abs().nan_to_num(0, 0, 0).max()
        kind = torch.complex64 if values.is_complex() else torch.float32
        noise = torch.randn(values.shape, generator=self.generator, dtype=kind, device="cpu")
        values.add_(sizes * noise.to(values) * torch.finfo(values.dtype).eps)
        return result


def _share_memory(tensor: torch.Tensor, other: Any) -> bool:
    if isinstance(other, list | tuple):
        return any(_share_memory(tensor, part) for part in other)
    is_dense = isinstance(other, torch.Tensor) and other.layout == torch.strided
    return is_dense and tensor.untyped_storage().data_ptr() == other.untyped_storage().data_ptr()
