"""The example call, and how to run a model on it without disturbing the model."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Self, TypeVar

import torch
from torch import nn

from traceready.runtime import Call, copy_model
from traceready.verification import Probe
from traceready.verification.trials import Trial
from traceready.verification.values import fresh_like

M = TypeVar("M", bound=nn.Module)

SMALL = 10_000_000
"""Up to so many parameters and input elements, a model is cheap to copy and to capture."""


@dataclass(eq=False)
class Example:
    """The call that a model was prepared with, and what its first run showed of the model."""

    call: Call
    is_small: bool
    placement: tuple[torch.device, torch.dtype] | None
    """Where the model's weights were, and of which type."""
    shares_weights: bool = True
    """False once the model has been seen to write into its weights."""
    needs_gradients: bool = False
    """Whether the model calls autograd itself."""
    reads_contents: bool = False
    """Whether its code tests the contents of a tensor, or selects by them."""

    @classmethod
    def of(cls, model: nn.Module, call: Call) -> Self:
        size = sum(tensor.numel() for tensor in chain(model.parameters(), call.tensors.values()))
        return cls(call.clone(), size <= SMALL, _placement(model))

    def can_share(self, model: nn.Module) -> bool:
        """Whether a copy of `model` should use its weights, to save memory."""
        return self.shares_weights and not self.is_small and not model.training

    def scratch(self, model: M) -> M:
        """A copy to experiment on."""
        return copy_model(model, share_weights=self.can_share(model))

    def fitted(self, model: nn.Module) -> Call:
        """The call for `model`, which may have been moved or cast since it was prepared."""
        then, now = self.placement, _placement(model)
        if then is None or now is None or then == now:
            return self.call
        return self.call.map(lambda t: t.to(now[0], now[1] if t.dtype == then[1] else t.dtype))

    def trial(self, model: nn.Module, probes: Sequence[Probe]) -> Trial:
        """`model` as it is, as the reference on these inputs."""
        gradients, shares = self.needs_gradients, self.can_share(model)
        return Trial(model, probes, model.training, gradients=gradients, shares_weights=shares)

    def trial_of_values(self, model: nn.Module) -> Trial:
        """`model` as the reference on the example, and then on other values of the same shapes."""
        call, generator = self.fitted(model), torch.Generator().manual_seed(1)
        if any(tensor.is_meta for tensor in call.tensors.values()):
            return self.trial(model, [])
        other = call.map(lambda tensor: fresh_like(tensor, tensor.shape, 1, generator))
        return self.trial(model, [Probe("the example", call), Probe("fresh values", other)])


def _placement(model: nn.Module) -> tuple[torch.device, torch.dtype] | None:
    return next(((w.device, w.dtype) for w in model.parameters() if w.is_floating_point()), None)
