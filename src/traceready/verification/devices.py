"""Choose a device, and simulate one that is not there."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from traceready.errors import TracereadyError
from traceready.runtime import Call, Captured, quiet, sandbox
from traceready.runtime.call import shape_text
from traceready.runtime.lending import borrowing
from traceready.runtime.modes import EagerMode
from traceready.runtime.private import (
    OperatorHook,
    flatten,
    operator_name,
    tensors_in,
    written_tensors,
)

CPU, META = torch.device("cpu"), torch.device("meta")


_ON_HOST = {"_pack_padded_sequence": (1,), "_ctc_loss": (2, 3)}
"""For some operators, the arguments that CUDA takes from the CPU."""
_TAKE_NO_CPU_SCALAR = ("stack", "embedding", "index_select", "gather", "scatter", "scatter_")


def choose_device(wanted: str | torch.device, present: torch.device = CPU) -> torch.device:
    """The device that an option names, for a model on `present`. Raises if unknown or absent."""
    if wanted == "auto":
        wanted = present if present.type == "cuda" else "cuda" if torch.cuda.is_available() else CPU
    try:
        device = torch.device(wanted)
    except (RuntimeError, TypeError):
        device = META
    if device.type not in ("cpu", "cuda"):
        raise TracereadyError(f"unknown device {str(wanted)!r}: choose auto, cpu, cuda or cuda:N")
    if device.type == "cuda":
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
        if (device.index or 0) >= count:
            raise TracereadyError(f"device {device} was asked for, but torch finds {count} GPUs")
        torch.cuda.init()  # From here on `seeded` covers its generators.
    return device


def arrangements(call: Call) -> Iterator[Call]:
    """For a call that is all on the CPU: guesses at which tensors must stay there, none first."""
    yield call
    tensors = {} if call.on_host or call.device != CPU else call.tensors
    lengths = [n for n, t in tensors.items() if t.dim() < 2 and not t.is_floating_point()]
    for names in dict.fromkeys([*((name,) for name in lengths), tuple(lengths)] if lengths else []):
        yield replace(call, on_host=names)


def move_graph(graph: Captured, device: torch.device) -> Captured:
    """A copy of the graph on `device`."""
    with quiet(), borrowing():
        program = graph.backend.move(graph.copy().program, device)
    return Captured(graph.target, program, graph.example.to(device))


class LeftBehind(Exception):
    """An operator got tensors from two devices."""


Pending = Callable[[Any, Any, Any], list[Any]]
"""Gives the result that a call which reads contents had in a real run, or an empty list."""


class _MetaAsCuda(EagerMode):
    """Lets code that asks for CUDA by name treat the meta device as that.

    It runs both arms of a `cond`, and one turn of a `while_loop`.
    """

    def __init__(self, pending: Pending | None) -> None:
        super().__init__()
        self._pending = pending

    def cond(self, test: Any, then: Any, otherwise: Any, operands: Any) -> Any:
        otherwise(*operands)
        return then(*operands)

    def while_loop(self, test: Any, body: Any, carried: Any, others: Any) -> Any:
        test(*carried, *others)
        return tuple(body(*carried, *others))

    def handle(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if func is torch.Tensor.cuda:
            return args[0].to(META)
        if func == vars(torch.Tensor.__base__)["is_cuda"].__get__:
            return args[0].is_meta
        known = self._pending(func, args, kwargs) if self._pending else []
        try:
            return func(*args, **kwargs)
        except RuntimeError as error:
            if not known or "meta" not in str(error).lower():
                raise
            found, rebuild = flatten(known[0])
            return rebuild([v.to(META) if torch.is_tensor(v) else v for _, v in found])


def simulate(
    run: Callable[..., Any], module: nn.Module | None, call: Call, pending: Pending | None = None
) -> None:
    """Run on meta tensors, and raise LeftBehind where CUDA would refuse a CPU tensor.

    Any other error means that the code needs real values, which meta tensors lack.
    """
    names = {
        id(value): f"{path}.{name}".lstrip(".")
        for path, owner in (module.named_modules() if module is not None else ())
        for name, value in vars(owner).items()
    }
    found: list[LeftBehind] = []

    def check(operator: Any, args: Any, kwargs: Any) -> None:
        name = operator_name(operator)
        if name == "copy_":
            return
        written = written_tensors(operator, args, kwargs)
        if name in ("index", "index_put", "index_put_") and args[0].is_meta:
            args = (args[0], args[2:])  # Indices may be on the CPU.
        if name == "_pack_padded_sequence" and args[1].is_meta:
            found.append(LeftBehind("the lengths of a packed sequence must be on the CPU"))
            raise found[0]
        args = [one for index, one in enumerate(args) if index not in _ON_HOST.get(name, ())]
        tensors = tensors_in((args, kwargs))
        strays = [
            tensor
            for tensor in tensors
            if not tensor.is_meta
            if tensor.dim() or name in _TAKE_NO_CPU_SCALAR or any(tensor is w for w in written)
        ]
        if strays and any(tensor.is_meta for tensor in tensors):
            what = names.get(id(strays[0]), f"a tensor of size {shape_text(strays[0].shape)}")
            found.append(LeftBehind(f"{what} stays on the CPU, and meets the device in `{name}`"))
            raise found[0]

    try:
        with sandbox(0), torch.no_grad(), _MetaAsCuda(pending), OperatorHook(check):
            call.clone().to(META).apply(run)
    finally:
        if found:  # The model may have caught it, or an interpreter passed it on as its own.
            raise found[0] from None
