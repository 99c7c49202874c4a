"""Give small values a scale of their own where they share a tensor with large ones.

A detector returns scores of 0.01 beside boxes of 1,000. A share of 1,000 would allow any score.
"""

import torch

from traceready.verification.comparison import Difference, magnitude

_GAP = 10  # A slice that is smaller than the tensor by more than this has its own scale.
_NOISE_MARGIN = 30  # For one value, where a whole tensor's noise would have been its largest.


def scales_of(tensor: torch.Tensor) -> torch.Tensor:
    """For each value, the scale of the smallest slice that holds it, along any one axis."""
    sizes = _sizes(tensor)
    scales = torch.full_like(sizes, magnitude(sizes))
    for axis in range(sizes.dim() if sizes.numel() else 0):
        others = [other for other in range(sizes.dim()) if other != axis]
        scales = scales.minimum(_GAP * (sizes.amax(others, keepdim=True) if others else sizes))
    return scales.maximum(sizes)


def distances(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """How far apart each two values are, or zero where one is not finite."""
    wide = torch.complex128 if a.is_complex() else torch.float64
    return _sizes(a.to(wide) - b.to(wide))


def _sizes(tensor: torch.Tensor) -> torch.Tensor:
    return (tensor.abs() if tensor.is_complex() else tensor).double().abs().nan_to_num(0, 0, 0)


class SmallValues:
    """The values of one tensor that are off by their own scale, until noise accounts for them."""

    def __init__(self, got: torch.Tensor, want: torch.Tensor, tolerance: float) -> None:
        self.want, self.tolerance = want, tolerance
        self.errors, self.scales = distances(got, want), scales_of(want)
        peak, eps = magnitude(self.scales), torch.finfo(want.dtype).eps
        self.is_large = self.scales >= peak
        # A slice of zeros may be a cancellation that only the original gets exactly.
        self.noise = eps * torch.where(self.scales > 0, _sizes(want), peak / _GAP)
        floor = 4 * eps * min(peak, 1.0)  # Runtimes flush the tail of `exp` to zero.
        self.is_off = ~self.is_large & (self.errors > (tolerance * self.scales).clamp(min=floor))
        # An error that the large values have too may have spread from them, if it is slight.
        spread = 2 * magnitude(self.errors[self.is_large])
        self.is_off &= self.errors > (_GAP * tolerance * self.scales).clamp(max=spread)

    def allow(self, rounded: torch.Tensor) -> None:
        """Clear the values that move about as much in `rounded`, another run of the original."""
        self.noise = self.noise.maximum(distances(rounded, self.want))
        # A graph that is noisier than that on the large values may be so on the small ones.
        large = self.is_large
        excess = float(self.errors[large].norm() / self.noise[large].norm()) if large.any() else 1
        self.is_off &= self.errors > _NOISE_MARGIN * max(1.0, excess) * self.noise

    def difference(self, name: str) -> Difference:
        """The worst of the values that are still off."""
        worst = (self.errors * self.is_off).argmax()
        place = [int(i) for i in torch.unravel_index(worst, self.errors.shape)]
        error, size = self.errors.flatten()[worst], _sizes(self.want).flatten()[worst]
        return Difference(
            name, f"is off by {error:.3g} at {place}, a small value ({size:.3g}) among large ones"
        )
