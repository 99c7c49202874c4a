"""Put a model and its example on a device."""

import torch
from torch import nn

from traceready.log import swallowed
from traceready.runtime import Call, Locator, working_on
from traceready.runtime.copying import on
from traceready.verification.behaviour import behaviour_of
from traceready.verification.devices import CPU, arrangements, choose_device
from traceready.verification.fidelity import require_true_copies


def rejection(model: nn.Module, call: Call, device: torch.device) -> str | None:
    """Why a copy of the model does not run on this input and device, or None if it does."""
    with working_on(call, model, on_gpu=device.type == "cuda"):
        model = on(model, device)
        try:
            behaviour_of(model, None, call.to(device), 0, False)
        except Exception as error:
            swallowed(f"running the original on {device}", error)
            return Locator(model).describe(error)
    return None


def arranged_for(model: nn.Module, call: Call, device: torch.device) -> Call:
    """The call, with those tensors marked that must stay on the CPU when it goes to a GPU."""
    guesses = list(arrangements(call)) if device.type == "cuda" else []
    accepted = (one for one in guesses if rejection(model, one, device) is None)
    return next(accepted, call) if len(guesses) > 1 else call


def placed(
    model: nn.Module, call: Call, device: torch.device, may_stay: bool = False
) -> tuple[nn.Module, Call]:
    """A copy of the model on `device`, and its call. With `may_stay`, only if it runs there."""
    call = arranged_for(model, call, device)
    if may_stay and rejection(model, call, device):
        return model, call
    require_true_copies(call, model)
    return on(model, device), call.to(device)


def on_gpu_if_needed(model: nn.Module, call: Call) -> Call:
    """If the model runs only on a GPU, move it there. Returns the call to make."""
    if call.device_with(model) != CPU or not torch.cuda.is_available():
        return call
    if not rejection(model, call, CPU):
        return call
    gpu = choose_device("cuda")
    if rejection(model, arranged := arranged_for(model, call, gpu), gpu):
        return call
    model.to(gpu)
    return arranged.to(gpu)
