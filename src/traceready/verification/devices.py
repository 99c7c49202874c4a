"""Choose a device, make its arithmetic exact, and simulate one that is not there."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from traceready.errors import TracereadyError
from traceready.runtime import Call, Captured, quiet, sandbox
from traceready.runtime.call import shape_text
from traceready.runtime.modes import EagerMode
from traceready.runtime.private import OperatorHook, flatten, operator_name

CPU, META = torch.device("cpu"), torch.device("meta")


def choose_device(wanted: str | torch.device) -> torch.device:
    """The device that an option names. Raises if it is unknown or absent."""
    if wanted == "auto":
        wanted = "cuda" if torch.cuda.is_available() else "cpu"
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


@contextmanager
def _set(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextmanager
def attention_fast_path(enabled: bool) -> Iterator[None]:
    """Allow or forbid the kernels that torch's attention layers take when no gradient is needed.

    They give other values at padded positions than the code that a tracer sees.
    """
    before = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(enabled)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(before)


@contextmanager
def exact_arithmetic() -> Iterator[None]:
    """Turn off what changes results from run to run: TF32, cuDNN's autotuning, the fast path."""
    cudnn: Any = torch.backends.cudnn
    matmul = torch.backends.cuda.matmul
    with ExitStack() as stack:
        stack.enter_context(attention_fast_path(False))
        stack.enter_context(_set(cudnn, "benchmark", False))
        stack.enter_context(_set(cudnn, "deterministic", True))
        # torch has two sets of switches, and refuses to read the old after a use of the new.
        for old, new in ((matmul, [matmul]), (cudnn, [cudnn.conv, cudnn.rnn])):
            try:
                if old.allow_tf32:
                    stack.enter_context(_set(old, "allow_tf32", False))
            except RuntimeError:
                for owner in new:
                    stack.enter_context(_set(owner, "fp32_precision", "ieee"))
        yield


def move_graph(graph: Captured, device: torch.device) -> Captured:
    """A copy of the graph on `device`."""
    with quiet():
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
        if name in ("index", "index_put", "index_put_") and args[0].is_meta:
            args = (args[0], args[2:])  # Indices may be on the CPU.
        tensors = [leaf for _, leaf in flatten((args, kwargs))[0] if torch.is_tensor(leaf)]
        strays = [tensor for tensor in tensors if not tensor.is_meta and tensor.dim()]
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
