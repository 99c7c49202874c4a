"""The helper functions that fixes copy into a user's file, without their `type: ignore` comments.

In eager each gives exactly what the code that it replaces gave. TorchScript does not compile
what stands under `if not torch.jit.is_scripting():`, so tracers are handled there. The annotations
are for TorchScript: a tracer passes its own stand-ins.

A line that ends in `# for CAUSE` is copied, with its block, only if a chosen target minds that
cause. Without it, the helper is for that target just the code that it replaces.

Files that were fixed long ago are recognised by these names and docstrings. Never change one.
No fix adds `_assign` or `_assign_at` now, but saved graphs call them.
"""

import math
import operator
from typing import Any, List, Union

import torch
import torch.nn.functional as F


@torch.fx.wrap  # for PROXY
def _size_int(value: Union[int, float]) -> int:
    """`int(value)`, which stays symbolic while the model is captured."""
    if not torch.jit.is_scripting():
        if torch.jit.is_tracing() and isinstance(value, torch.Tensor):  # for UNRECORDED
            return value.long()
        if isinstance(value, (torch.SymInt, torch.SymFloat)):  # for SIZE_SPECIALISED
            return torch.sym_int(value)
    return int(value)


@torch.fx.wrap  # for PROXY
def _size_float(size: Union[int, float]) -> float:
    """`float(size)`, which stays symbolic, in double precision, while the model is captured."""
    if not torch.jit.is_scripting():
        if torch.jit.is_tracing() and isinstance(size, torch.Tensor):  # for UNRECORDED
            return size.double()
        if isinstance(size, (torch.SymInt, torch.SymFloat)):  # for SIZE_SPECIALISED
            return torch.sym_float(size)
    return float(size)


@torch.fx.wrap  # for PROXY
def _size_ceil(value: Union[int, float]) -> int:
    """`math.ceil(value)`, which stays symbolic while the model is captured."""
    if not torch.jit.is_scripting():
        if torch.jit.is_tracing() and isinstance(value, torch.Tensor):  # for UNRECORDED
            return value.ceil().long()
        return math.ceil(value)
    return int(math.ceil(value))


@torch.fx.wrap  # for PROXY
def _size_floor(value: Union[int, float]) -> int:
    """`math.floor(value)`, which stays symbolic while the model is captured."""
    if not torch.jit.is_scripting():
        if torch.jit.is_tracing() and isinstance(value, torch.Tensor):  # for UNRECORDED
            return value.floor().long()
        return math.floor(value)
    return int(math.floor(value))


@torch.fx.wrap  # for PROXY
def _size_round(value: Union[int, float]) -> int:
    """`round(value)`, which stays symbolic while the model is captured."""
    if not torch.jit.is_scripting():
        if torch.jit.is_tracing() and isinstance(value, torch.Tensor):  # for UNRECORDED
            return value.round().long()
        return round(value)
    return int(round(float(value)))


@torch.fx.wrap  # for PROXY
def _size_sqrt(size: Union[int, float]) -> float:
    """`math.sqrt(size)`, which stays symbolic while the model is captured."""
    if not torch.jit.is_scripting():
        if torch.jit.is_tracing() and isinstance(size, torch.Tensor):  # for UNRECORDED
            return size.sqrt()
        if isinstance(size, (torch.SymInt, torch.SymFloat)):  # for SIZE_SPECIALISED
            return size**0.5
    return math.sqrt(size)


@torch.fx.wrap  # for PROXY
def _size_min(a: int, b: int) -> int:
    """`min(a, b)`, which stays symbolic while the model is captured."""
    if not torch.jit.is_scripting():
        if torch.jit.is_tracing() and float not in (type(a), type(b)):  # for UNRECORDED
            return (a + b - abs(a - b)) // 2
        if isinstance(a, torch.SymInt) or isinstance(b, torch.SymInt):  # for SIZE_SPECIALISED
            return torch.sym_min(a, b)
    return min(a, b)


@torch.fx.wrap  # for PROXY
def _size_max(a: int, b: int) -> int:
    """`max(a, b)`, which stays symbolic while the model is captured."""
    if not torch.jit.is_scripting():
        if torch.jit.is_tracing() and float not in (type(a), type(b)):  # for UNRECORDED
            return (a + b + abs(a - b)) // 2
        if isinstance(a, torch.SymInt) or isinstance(b, torch.SymInt):  # for SIZE_SPECIALISED
            return torch.sym_max(a, b)
    return max(a, b)


@torch.fx.wrap
def _size_prod(sizes: List[int]) -> int:
    """The product of `sizes`, which stays symbolic while the model is captured."""
    product = 1
    for size in sizes:
        product = product * size
    return product


def _split(tensor: torch.Tensor, size: int, dim: int = 0):  # type: ignore[no-untyped-def]
    """`tensor.split(size, dim)`, without the cast that freezes `size` in a trace."""
    if not torch.jit.is_scripting():
        if torch.jit.is_tracing():
            return torch._VF.split(tensor, size, dim)
    return tensor.split(size, dim)


def _avg_pool2d(tensor: torch.Tensor, kernel: List[int]) -> torch.Tensor:
    """`avg_pool2d`. Export takes the mean of a whole map, as a kernel cannot be symbolic."""
    if not torch.jit.is_scripting():
        is_symbolic = isinstance(kernel[0] * kernel[-1], torch.SymInt)
        if is_symbolic and list(kernel) == list(tensor.shape[-2:]):
            return tensor.mean((-2, -1), keepdim=True)
    return F.avg_pool2d(tensor, kernel)


def _avg_pool_square(tensor: torch.Tensor, side: int) -> torch.Tensor:
    """`avg_pool2d`. Export takes the mean of a whole map, as `side` cannot be symbolic."""
    if not torch.jit.is_scripting():
        if torch.jit.is_tracing() and not torch.onnx.is_in_onnx_export():
            return F.avg_pool2d(tensor, [side, side])  # A trace freezes a lone size.
        if isinstance(side, torch.SymInt) and [side, side] == list(tensor.shape[-2:]):
            return tensor.mean((-2, -1), keepdim=True)
    return F.avg_pool2d(tensor, side)


def _sum(tensors: List[torch.Tensor]) -> torch.Tensor:
    """`sum(tensors)`, which TorchScript lacks."""
    if not torch.jit.is_scripting():
        return sum(tensors)  # type: ignore[return-value]
    total = tensors[0] + 0
    for tensor in tensors[1:]:
        total = total + tensor
    return total


@torch.fx.wrap
def _traced_with(tensor: torch.Tensor, size: Any) -> torch.Tensor:
    """`tensor`, as a node of the FX graph that `size` belongs to."""
    return tensor


def _assignable(tensor: torch.Tensor) -> torch.Tensor:
    """`tensor`. Under FX, a Proxy of it that accepts `[...] = value`."""
    if not torch.jit.is_scripting():
        if isinstance(tensor, torch.fx.Proxy):
            kind = type("Assignable", (torch.fx.Proxy,), {"__setitem__": _record_assignment})
            return kind(tensor.node, tensor.tracer)
    return tensor


def _record_assignment(proxy: torch.fx.Proxy, index: Any, value: Any) -> None:
    """`proxy[index] = value`, as a node that FX does not remove as dead code."""
    setitem = torch.fx.node.has_side_effect(operator.setitem)
    proxy.tracer.create_proxy("call_function", setitem, (proxy, index, value), {})


@torch.fx.wrap
@torch.fx.node.has_side_effect
def _assign(view: torch.Tensor, value: Union[torch.Tensor, bool, int, float]) -> None:
    """`view[...] = value`, as one step that FX records and keeps."""
    if not torch.jit.is_scripting():
        view[...] = value
    elif isinstance(value, torch.Tensor):
        view[...] = value
    elif isinstance(value, bool):
        view.fill_(int(value))
    else:
        view.fill_(value)


@torch.fx.wrap
@torch.fx.node.has_side_effect
def _assign_at(
    tensor: torch.Tensor, index: torch.Tensor, value: Union[torch.Tensor, bool, int, float]
) -> None:
    """`tensor[index] = value`, as one step that FX records and keeps."""
    if isinstance(value, torch.Tensor):  # TorchScript compiles each type on its own.
        tensor[index] = value
    elif isinstance(value, bool):
        tensor[index] = value
    elif isinstance(value, int):
        tensor[index] = value
    else:
        tensor[index] = value


@torch.fx.wrap
@torch.fx.node.has_side_effect
def _keep(changed: torch.Tensor) -> None:
    """Marks a change in place, which FX would otherwise remove as dead code."""


@torch.jit.script_if_tracing  # type: ignore[untyped-decorator]
def _assert_shape(x: torch.Tensor, shape: List[int], message: str) -> torch.Tensor:
    """Raise unless `x` has this shape, in which -1 is any size. A trace keeps this check too."""
    torch._assert(x.dim() == len(shape), message)
    for axis, size in enumerate(shape):
        if size >= 0:
            torch._assert(x.size(axis) == size, message)
    return x


def _expect(condition: bool, expected: bool, message: str) -> bool:
    """`condition`. FX cannot branch, so it records a check and takes the `expected` outcome."""
    if not torch.jit.is_scripting():
        if isinstance(condition, torch.fx.Proxy):
            torch._assert(condition == expected, message)
            return expected
    return condition


def _expect_tensor(condition: torch.Tensor, expected: bool, message: str) -> bool:
    """`bool(condition)`. FX and export record a check and take the `expected` outcome."""
    if not torch.jit.is_scripting():
        if isinstance(condition, torch.fx.Proxy):  # for PROXY
            torch._assert((condition != 0) == expected, message)
            return expected
        exporting = hasattr(torch.compiler, "is_exporting") and torch.compiler.is_exporting()
        # In torch 2.11, that is also true under torch.compile. The flag behind it is not.
        exporting = exporting and getattr(torch.compiler, "_is_exporting_flag", True)
        if exporting and isinstance(condition, torch.Tensor):
            torch._assert_async((condition != 0) == expected, message)
            return expected
    return bool(condition)


def _is_proxy(value: Any) -> bool:
    """Whether FX is tracing `value`."""
    if not torch.jit.is_scripting():
        return isinstance(value, torch.fx.Proxy)
    return False


def _is_symbolic(value: Any) -> bool:
    """Whether `value` has no contents to show, because FX or export is capturing it."""
    if not torch.jit.is_scripting():
        exporting = hasattr(torch.compiler, "is_exporting") and torch.compiler.is_exporting()
        # In torch 2.11, that is also true under torch.compile. The flag behind it is not.
        exporting = exporting and getattr(torch.compiler, "_is_exporting_flag", True)
        return exporting or isinstance(value, torch.fx.Proxy)
    return False
