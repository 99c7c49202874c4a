"""Copy a model, including those that `copy.deepcopy` refuses or leaves tied to the original."""

import copy
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress
from types import CellType, FunctionType
from typing import Any, TypeVar

import torch
from torch import fx, nn
from torch.export import ExportedProgram
from torch.overrides import TorchFunctionMode

from traceready.errors import TracereadyError
from traceready.log import swallowing
from traceready.runtime.sandbox import quiet

T = TypeVar("T")
M = TypeVar("M", bound=nn.Module)


class _DetachResults(TorchFunctionMode):
    """Lets `deepcopy` through tensors with a history, such as the weight under `weight_norm`."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **(kwargs or {}))


def copy_value(value: T, memo: dict[int, Any] | None = None) -> T:
    """`copy.deepcopy` that also takes tensors which are not leaves of the autograd graph."""
    with _DetachResults():
        return copy.deepcopy(value, memo)


def copy_model(model: M, *, share_weights: bool = False) -> M:
    """Return an independent copy. Attributes that cannot be copied, such as locks, are shared.

    With `share_weights`, the copy has new Parameter objects on the same storage.
    """
    memo: dict[int, Any] = {}
    if share_weights:
        for weight in model.parameters():
            memo[id(weight)] = nn.Parameter(weight.detach(), weight.requires_grad)
    with swallowing("copying the whole model"):
        return _copy_with_closures(model, dict(memo))
    wholes = [value for module in model.modules() for value in vars(module).values()]
    for value in (*_attributes(model), *wholes):  # Items first, so as little as possible is shared.
        if not _can_copy(value, model, memo):
            memo[id(value)] = value
    try:
        return _copy_with_closures(model, memo)
    except Exception as error:
        raise TracereadyError(f"cannot copy the model: {type(error).__name__}: {error}") from error


def _copy_with_closures(model: M, memo: dict[int, Any]) -> M:
    """Deep-copy, and point functions like `lambda x: self.norm(x)` at the copy."""
    owned = {id(part) for part in (*model.modules(), *model.parameters(), *model.buffers())}
    cells: list[tuple[CellType, Any]] = []
    for function in _attributes(model):
        if not isinstance(function, FunctionType) or id(function) in memo:
            continue
        closure = list(function.__closure__ or ())
        bound = [i for i, cell in enumerate(closure) if id(_contents(cell)) in owned]
        for i in bound:
            cells.append((CellType(), closure[i].cell_contents))
            closure[i] = cells[-1][0]
        if bound:
            memo[id(function)] = _with_closure(function, tuple(closure))
    result = copy_value(model, memo)
    for cell, contents in cells:
        cell.cell_contents = memo.get(id(contents), contents)
    if isinstance(result, fx.GraphModule):
        match_persistence(result, model)
    return result


def _with_closure(function: FunctionType, closure: tuple[CellType, ...]) -> FunctionType:
    code, defaults = function.__code__, function.__defaults__
    twin = FunctionType(code, function.__globals__, function.__name__, defaults, closure)
    twin.__kwdefaults__ = function.__kwdefaults__
    twin.__annotations__ = function.__annotations__
    twin.__dict__.update(function.__dict__)
    return twin


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # The variable was never assigned.
        return None


def _attributes(model: nn.Module) -> Iterator[Any]:
    """What the modules hold, with lists and dicts (hooks are kept in these) opened one level."""
    for module in model.modules():
        for value in vars(module).values():
            if isinstance(value, dict):
                yield from value.values()
            elif isinstance(value, list | tuple):
                yield from value
            else:
                yield value


def _can_copy(value: Any, model: nn.Module, memo: dict[int, Any]) -> bool:
    is_empty = type(value) in (dict, OrderedDict, set) and not value
    if is_empty or isinstance(value, nn.Module | torch.Tensor | int | float | str | None):
        return True
    with swallowing("copying an attribute, which is shared instead"):
        parts = (*model.modules(), *model.parameters(), *model.buffers())
        copy_value(value, memo | {id(part): part for part in parts})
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
        twin = copy_value(program)
    # Copying a graph renames nodes called `input` and the like, which the signature refers to.
    for node, source in zip(twin.graph.nodes, program.graph.nodes, strict=True):
        node.name = source.name
    twin.graph_module.recompile()
    return twin
