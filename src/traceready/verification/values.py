"""Fresh values for an input, of the same kind as the example's."""

from collections.abc import Sequence

import torch

_MASK_VALUE = -1e4


def fresh_like(
    example: torch.Tensor, shape: Sequence[int], scale: float, generator: torch.Generator
) -> torch.Tensor:
    """New values in a new shape. Integers never exceed the example's, so ids stay valid.

    `scale` multiplies floats, and makes all of them negative if it is. For integers it picks the
    low or the high part of their range.
    """
    source = example.detach().cpu()
    if source.layout != torch.strided:
        return example.detach().clone()
    if source.numel() == 0 or 0 in shape:
        values = source.new_zeros(tuple(shape))
    elif source.is_complex():
        values = torch.randn(shape, generator=generator, dtype=source.dtype) * scale
    elif is_mask(source):
        values = _mask(source, shape, scale)
    elif source.is_floating_point():
        values = _floats(source.double(), shape, generator)
        values = values * scale if scale > 0 else values.abs() * scale
    else:
        values = _integers(source, shape, scale, generator)
    return values.to(example.device, example.dtype)


def amplified(tensor: torch.Tensor, factor: float) -> torch.Tensor:
    """The tensor times `factor`, unless it holds integers or is a mask."""
    is_signal = tensor.is_floating_point() and tensor.layout == torch.strided
    return tensor * factor if is_signal and not is_mask(tensor) else tensor


def is_mask(tensor: torch.Tensor) -> bool:
    """Whether the tensor holds only the two values of a mask, in any of the usual forms."""
    if not tensor.is_floating_point():
        return bool(((tensor == 0) | (tensor == 1)).all())
    # All zeros or all ones is how people write "any float tensor".
    zero, one, hidden = tensor == 0, tensor == 1, tensor <= _MASK_VALUE
    return bool(zero.any() and not zero.all() and ((zero | one).all() or (zero | hidden).all()))


def stretched(tensor: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """A copy in another shape, in which each place has the value of the nearest."""
    for axis, size in enumerate(shape):
        tensor = tensor.index_select(axis, torch.arange(size) * tensor.shape[axis] // max(size, 1))
    return tensor.clone()


def _mask(mask: torch.Tensor, shape: Sequence[int], scale: float) -> torch.Tensor:
    """Stretch the mask, which keeps padding at its end and a triangle a triangle."""
    mask = stretched(mask, shape)
    first = mask.flatten()[0].item()
    if scale < 1 and (mask == first).all() and (first or mask.dtype == torch.bool):
        tail = mask[..., mask.shape[-1] * 2 // 3 :] if mask.dim() else mask
        tail.fill_(not first)  # A mask that hides nothing gets some padding.
    elif scale > 1 and mask.dim() and mask.shape[:1] != mask.shape[1:2]:
        mask = mask.roll(1, 0)  # Other rows, unless it is a square over positions.
    return mask


def _floats(source: torch.Tensor, shape: Sequence[int], generator: torch.Generator) -> torch.Tensor:
    finite = source[source.isfinite()]
    spread = float(finite.std()) if finite.numel() > 1 else 0.0
    if (
        finite.numel()
        and finite.min() >= 0
        and finite.max() > 0
        and (spread or source.numel() == 1)
    ):
        low = float(finite.min()) if spread else 0.0  # Pixels and variances stay non-negative.
        return low + (float(finite.max()) - low) * torch.rand(shape, generator=generator)
    centre = float(finite.mean()) if spread else 0.0
    return centre + (spread or 1.0) * torch.randn(shape, generator=generator)


def _integers(
    source: torch.Tensor, shape: Sequence[int], scale: float, generator: torch.Generator
) -> torch.Tensor:
    low, high = int(source.min()), int(source.max())
    middle = (low + high) // 2
    if scale < 1:
        low, high = (low, middle) if low < high or low < 2 else (low // 2, low - 1)
    elif scale > 1:
        low = min(middle + 1, high)
    values = torch.randint(low, high + 1, tuple(shape), generator=generator)
    if low < 0 <= high and (source < 0).any() and source[source < 0].unique().numel() == 1:
        # One negative value among ids is a marker, like -100; those between are not valid.
        values = torch.where(values < 0, values % (high + 1), values)
    return values
