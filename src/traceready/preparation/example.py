"""The example call, and how to run a model on it without disturbing the model."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Self

import torch
from torch import nn

from traceready.runtime import Call
from traceready.runtime.lending import LARGE
from traceready.verification import Probe
from traceready.verification.placing import arranged_for
from traceready.verification.trials import Trial
from traceready.verification.values import fresh_like


@dataclass(eq=False)
class Example:
    """The call that a model was prepared with, and what its first run showed of the model."""

    call: Call
    is_small: bool
    """Whether its parameters and inputs are few enough to try many inputs and captures."""
    placement: tuple[torch.device, torch.dtype] | None
    """Where the model's weights were, and of which type."""
    needs_gradients: bool = False
    """Whether the model calls autograd itself."""
    reads_contents: bool = False
    """Whether its code tests the contents of a tensor, or selects by them."""
    random_in_training: bool | None = None
    """The mode in which the results were seen to follow `random` or numpy's numbers, if any."""

    @classmethod
    def of(cls, model: nn.Module, call: Call) -> Self:
        size = sum(tensor.numel() for tensor in chain(model.parameters(), call.tensors.values()))
        return cls(call.clone(), size <= LARGE, _placement(model))

    def fitted(self, model: nn.Module) -> Call:
        """The call for `model`, which may have been moved or cast since it was prepared."""
        then, now = self.placement, _placement(model)
        if then is None or now is None or then == now:
            return self.call
        call = self.call.map(lambda t: t.to(now[1]) if t.dtype == then[1] else t)
        return arranged_for(model, call, now[0]).to(now[0])

    def trial(self, model: nn.Module, probes: Sequence[Probe]) -> Trial:
        """`model` as it is, as the reference on these inputs."""
        return Trial(model, probes, model.training, gradients=self.needs_gradients)

    def trial_of_values(self, model: nn.Module) -> Trial:
        """`model` as the reference on the example, and then on other values of the same shapes."""
        call, generator = self.fitted(model), torch.Generator().manual_seed(1)
        if any(tensor.is_meta for tensor in call.tensors.values()):
            return self.trial(model, [])
        other = call.map(lambda tensor: fresh_like(tensor, tensor.shape, 1, generator))
        return self.trial(model, [Probe("the example", call), Probe("fresh values", other)])


def _placement(model: nn.Module) -> tuple[torch.device, torch.dtype] | None:
    return next(((w.device, w.dtype) for w in model.parameters() if w.is_floating_point()), None)
