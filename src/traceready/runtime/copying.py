"""Copy a model, including those that `copy.deepcopy` refuses or leaves tied to the original."""

import copy
from collections import OrderedDict
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from types import CellType
from typing import Any, TypeVar

import torch
from torch import fx, nn
from torch.export import ExportedProgram
from torch.overrides import TorchFunctionMode

from traceready.errors import TracereadyError
from traceready.log import swallowing
from traceready.runtime.lending import borrowing, can_lend, is_lending, laid_out_as, loan_of
from traceready.runtime.memo import Memo
from traceready.runtime.ownership import Ownership
from traceready.runtime.private import is_plain, storage_copy
from traceready.runtime.reachable import is_a, storage_of
from traceready.runtime.silence import quiet

T = TypeVar("T")
M = TypeVar("M", bound=nn.Module)


class _Copying(TorchFunctionMode):
    """Lets `deepcopy` through tensors with a history, such as the weight under `weight_norm`.

    With `borrows`, parameters and integers become loans. Other floats are likely to be state, which
    a compiled function may write into without an operator.
    """

    def __init__(
        self, borrows: bool = False, to_cpu: bool = False, weights: Iterable[torch.Tensor] = ()
    ) -> None:
        super().__init__()
        self.borrows, self.to_cpu = borrows and is_lending(), to_cpu
        self._weights = set(map(storage_of, weights)) if self.borrows else set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.clone and self.to_cpu and args[0].is_cuda:
            return args[0].cpu()
        if func is torch.Tensor.__deepcopy__:
            tensor, memo = args
            if not tensor.is_leaf:
                return tensor.detach().to("cpu" if self.to_cpu else tensor.device, copy=True)
            if self.to_cpu and tensor.is_cuda and is_plain(tensor) and storage_of(tensor):
                return self._on_cpu(tensor, memo)
            if self.borrows and can_lend(tensor):
                if storage_of(tensor) in self._weights or not tensor.is_floating_point():
                    storage_copy(memo, tensor.untyped_storage(), loan_of)
        return func(*args, **(kwargs or {}))

    def _on_cpu(self, tensor: torch.Tensor, memo: dict[Any, Any]) -> torch.Tensor:
        """Views of one storage stay so, and attributes are kept."""

        def moved(storage: torch.UntypedStorage) -> torch.UntypedStorage:
            return tensor.new_empty(0, dtype=torch.uint8).set_(storage).cpu().untyped_storage()

        twin = laid_out_as(tensor, storage_copy(memo, tensor.untyped_storage(), moved))
        memo[id(tensor)] = twin = twin.as_subclass(type(tensor)).requires_grad_(
            tensor.requires_grad
        )
        with self:
            vars(twin).update(copy.deepcopy(vars(tensor), memo))
        return twin

    def of(self, value: T, memo: dict[int, Any] | None = None) -> T:
        with self, borrowing() if self.borrows else nullcontext():
            return copy.deepcopy(value, memo)


def copy_value(value: T, memo: dict[int, Any] | None = None) -> T:
    """`copy.deepcopy` that also takes tensors which are not leaves of the autograd graph."""
    return _Copying().of(value, memo)


def copy_model(
    model: M,
    *,
    share_weights: bool = False,
    share_globals: bool = False,
    borrows: bool = True,
    to_cpu: bool = False,
) -> M:
    """Return an independent copy, whose hooks and other functions work on the copy.

    What cannot be copied, such as a lock, is shared, and so is what `Ownership` says must be.
    With `share_weights`, the copy has new Parameter objects on the same storage.
    While `lending` is active it holds loans, so one that is to last longer needs `borrows=False`.
    With `to_cpu`, each tensor is copied straight to the CPU.
    """
    ownership = Ownership(model, share_globals)
    copying = _Copying(borrows, to_cpu, model.parameters())

    def copied() -> M:
        result = copying.of(model, Memo(ownership, share_weights))
        if isinstance(result, fx.GraphModule):
            match_persistence(result, model)
        return result

    with swallowing("copying the whole model"):
        return copied()
    stubs = {id(v): v for v in ownership.reached if is_a(v, nn.Module, torch.Tensor)}
    for value in reversed(list(ownership.reached)):  # Items first, so that little is shared.
        is_empty = type(value) in (dict, OrderedDict, set) and not value
        if is_empty or id(value) in stubs or is_a(value, CellType):
            continue
        if not _can_copy(value, stubs | ownership.shared):
            ownership.shared[id(value)] = value
    try:
        return copied()
    except Exception as error:
        raise TracereadyError(f"cannot copy the model: {type(error).__name__}: {error}") from error


def on(model: M, device: torch.device) -> M:
    """A copy of `model` on `device`. Such copies of a large model share one set of weights."""
    model = copy_model(model, to_cpu=device.type == "cpu")
    with borrowing():
        model.to(device)
    return model


def _can_copy(value: Any, memo: dict[int, Any]) -> bool:
    with swallowing("copying an attribute, which is shared instead"):
        copy_value(value, memo)
        return True
    return False


def set_mode(model: M, training: bool) -> M:
    """Switch to train or eval mode. Unlike some models' own `train`, this returns the model.

    A model that is in that mode already keeps its exceptions, such as frozen batch norms.
    """
    if getattr(model, "training", training) != training:
        with suppress(NotImplementedError):  # An exported graph has one mode.
            model.train(training)
    return model


def load_buffers(module: nn.Module, values: dict[str, torch.Tensor]) -> None:
    """Overwrite those buffers of `module` for which `values` has another value of that shape."""
    with torch.no_grad():
        for name, buffer in module.named_buffers():
            value = values.get(name)
            if value is None or value.shape != buffer.shape or buffer.is_meta or buffer.is_sparse:
                continue
            if not torch.equal(buffer, value.to(buffer)):
                buffer.copy_(value)


def match_persistence(graph: fx.GraphModule, source: nn.Module) -> None:
    """Undo GraphModule's habit of putting every tensor that it is given into its `state_dict`."""
    saved = source.state_dict().keys()
    for name, buffer in list(graph.named_buffers(remove_duplicate=False)):
        owner, _, attribute = name.rpartition(".")
        graph.get_submodule(owner).register_buffer(attribute, buffer, persistent=name in saved)


def copy_program(program: ExportedProgram) -> ExportedProgram:
    """An independent copy of an ExportedProgram."""
    with quiet():
        twin = _Copying(borrows=True).of(program)
    # Copying a graph renames nodes called `input` and the like, which the signature refers to.
    for node, source in zip(twin.graph.nodes, program.graph.nodes, strict=True):
        node.name = source.name
    twin.graph_module.recompile()
    return twin
