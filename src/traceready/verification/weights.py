"""Load checkpoints, and perturb the weights that would hide an error."""

import math
import pickle
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from traceready.errors import TracereadyError
from traceready.runtime.lending import amplify, is_borrowed
from traceready.runtime.locations import summarise

_NEGLIGIBLE = 1e-4  # Layer scales start at 1e-5 or 1e-6.
_NESTED_UNDER = ("state_dict", "model_state_dict", "model", "params")


@dataclass(frozen=True, eq=False)
class Noise:
    """How a trial changes the weights. It is false if it changes none."""

    added: Mapping[str, torch.Tensor] = field(default_factory=dict)
    """What to add to each of some parameters, by name."""
    gains: Mapping[str, float] = field(default_factory=dict)
    """What to multiply some by afterwards."""
    is_written_out: bool = False
    """Whether a loan gets the products in memory of its own, in place of a gain."""

    @property
    def names(self) -> set[str]:
        return {*self.added, *self.gains}

    def __bool__(self) -> bool:
        return bool(self.added or self.gains)


def read_tensors(path: str | Path) -> Any:
    """Load a file of tensors without running any code from it."""
    try:
        if Path(path).suffix == ".safetensors":
            from safetensors.torch import load_file

            return load_file(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise TracereadyError(
            f"cannot load {path}: it is not a file of plain tensors (weights_only=True refused it)"
        ) from None
    except Exception as error:
        raise TracereadyError(f"cannot load {path}: {summarise(error)}") from None


def load_checkpoint(model: nn.Module, path: str | Path) -> None:
    """Load a `state_dict` strictly, from the top of the file or from under a usual key."""
    state = read_tensors(path)
    if not isinstance(state, Mapping):
        raise TracereadyError(f"{path} holds a {type(state).__name__}, not a state_dict")
    state = next((state[k] for k in _NESTED_UNDER if isinstance(state.get(k), Mapping)), state)
    try:
        model.load_state_dict(state)
    except RuntimeError as error:
        reason = " ".join(str(error).split())[:400]
        raise TracereadyError(f"{path} does not fit the model: {reason}") from None


def perturbation(model: nn.Module, seed: int) -> Noise:
    """Noise for each parameter that is constant or next to zero, as only fresh ones are."""
    generator = torch.Generator().manual_seed(seed)
    noise = {}
    for name, parameter in model.named_parameters():
        weight = parameter.detach()
        if not weight.is_floating_point() or weight.numel() == 0:
            continue
        low, high = map(float, weight.aminmax())
        if (weight.numel() > 1 and low == high) or max(-low, high) < _NEGLIGIBLE:
            size = min(0.1, math.prod(weight.shape[1:]) ** -0.5)
            noise[name] = size * torch.randn(weight.shape, generator=generator)
    return Noise(noise)


def with_gain(model: nn.Module, noise: Noise, gain: float) -> Noise:
    """Noise that adds `noise`, and then multiplies each matrix and kernel by `gain`."""
    matrices = (n for n, w in model.named_parameters() if w.is_floating_point() and w.dim() > 1)
    return replace(noise, gains=dict.fromkeys(matrices, gain))


def perturb(module: nn.Module, noise: Noise) -> None:
    """Change those of the named parameters that `module` has."""
    parameters = dict(module.named_parameters(remove_duplicate=False))
    with torch.no_grad():
        for name, amount in noise.added.items():
            if name in parameters and parameters[name].shape == amount.shape:
                parameters[name].add_(amount.to(parameters[name]))
        for name in noise.gains.keys() & parameters.keys():
            (torch.Tensor.mul_ if noise.is_written_out else amplify)(
                parameters[name], noise.gains[name]
            )


def jitter(tensor: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """The tensor as another order of summation might have rounded it."""
    if not tensor.is_floating_point() or tensor.layout != torch.strided:
        return tensor
    noise = torch.randn(tensor.shape, generator=generator) * torch.finfo(tensor.dtype).eps
    return tensor + tensor.nan_to_num(0, 0, 0) * noise.to(tensor.device, tensor.dtype)


def jitter_weights(model: nn.Module, generator: torch.Generator) -> None:
    """Apply `jitter` to each parameter, in place. A loan is rounded anew by a gain next to 1."""
    with torch.no_grad():
        for weight in model.parameters():
            if is_borrowed(weight) and weight.is_floating_point():
                steps = (-2, -1, 1, 2)[int(torch.randint(4, (), generator=generator))]
                amplify(weight, 1 + steps * torch.finfo(weight.dtype).eps)
            else:
                weight.copy_(jitter(weight, generator))
