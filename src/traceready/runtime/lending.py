"""Let the copies of a large model use its weights, until something writes into them.

A *loan* is a storage of its own on the memory of another, its *root*. While `lending` is active,
each operator is seen before it runs. One that would write into a loan, or into a root, first gives
the loans concerned memory of their own. So a copy behaves as if it had had its own from the start.

A loan may have a *gain*, by which its values are multiplied each time that they are read.
"""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from itertools import chain
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary

import torch
from torch import Tensor, UntypedStorage, nn

from traceready.log import holding
from traceready.runtime.heap import note_temporary
from traceready.runtime.private import (
    CAN_EXCHANGE_MEMORY,
    COPYING_OPERATORS,
    OperatorMode,
    exchange_memory,
    is_plain,
    map_tensors,
    tensors_in,
    written_tensors,
)
from traceready.runtime.reachable import storage_of

LARGE = 10_000_000
"""With more elements than this, a model is too costly to copy."""

_LEAST_BYTES = 2**14


class _Loan(NamedTuple):
    root: UntypedStorage
    gain: float = 1.0
    dtype: torch.dtype = torch.uint8
    """Of the values that the gain is for."""


_LOANS: WeakKeyDictionary[UntypedStorage, _Loan] = WeakKeyDictionary()
_LOANS_OF: WeakKeyDictionary[UntypedStorage, WeakSet[UntypedStorage]] = WeakKeyDictionary()
_WITH_GAIN: WeakSet[UntypedStorage] = WeakSet()
_ACTIVE: ContextVar["_Lending | None"] = ContextVar("lending", default=None)


@contextmanager
def lending(models: Iterable[nn.Module]) -> Iterator[None]:
    """If one of the models is large, `borrowing` makes loans meanwhile, and those may be used."""
    if is_lending() or not CAN_EXCHANGE_MEMORY or not any(map(_is_large, models)):
        yield
        return
    mode = _Lending()
    with holding(_ACTIVE, mode), mode:
        yield


def lending_paused() -> AbstractContextManager[None]:
    return holding(_ACTIVE, None)


def _is_large(model: nn.Module) -> bool:
    tensors = chain(model.parameters(), model.buffers())
    return sum(one.numel() for one in tensors if not nn.parameter.is_lazy(one)) > LARGE


def is_lending() -> bool:
    return _ACTIVE.get() is not None


def borrowing() -> AbstractContextManager[Any]:
    """Meanwhile, a clone or a conversion of a tensor is a loan, if `lending` is active."""
    return _Borrowing(mode) if (mode := _ACTIVE.get()) else nullcontext()


def can_lend(tensor: Tensor) -> bool:
    if not is_lending() or (storage := _storage(tensor)) is None:
        return False
    is_special = tensor.is_quantized or tensor.is_nested or tensor.is_conj() or tensor.is_neg()
    return not is_special and storage.nbytes() >= _LEAST_BYTES


def loan_of(storage: UntypedStorage) -> UntypedStorage:
    """A new loan with the same values."""
    record = _LOANS.get(storage) or _Loan(storage)
    loan: UntypedStorage = record.root[:]
    _LOANS_OF.setdefault(record.root, WeakSet()).add(loan)
    _note(loan, record)
    return loan


def _note(loan: UntypedStorage, record: _Loan) -> None:
    _LOANS[loan] = record
    if record.gain != 1:
        _WITH_GAIN.add(loan)


def laid_out_as(like: Tensor, storage: UntypedStorage) -> Tensor:
    """The same view of another storage."""
    empty = torch.empty(0, dtype=like.dtype, device=storage.device)
    return empty.set_(storage, like.storage_offset(), like.shape, like.stride())


def _storage(tensor: Tensor) -> UntypedStorage | None:
    return tensor.untyped_storage() if is_plain(tensor) and storage_of(tensor) else None


def is_borrowed(tensor: Tensor) -> bool:
    """Whether a tensor is a whole loan, so that `amplify` needs no memory."""
    storage = _storage(tensor)
    return storage is not None and storage in _LOANS and storage.nbytes() == tensor.nbytes


def amplify(tensor: Tensor, gain: float) -> None:
    """Multiply a tensor in place."""
    if is_borrowed(tensor):
        record = _LOANS[loan := tensor.untyped_storage()]
        _note(loan, record._replace(gain=record.gain * gain, dtype=tensor.dtype))
    else:
        tensor.detach().mul_(gain)


def settle_gains(model: nn.Module) -> None:
    """Write out the weights that have a gain, for code that reads memory without an operator."""
    for weight in model.parameters():
        if (storage := _storage(weight)) is not None and storage in _WITH_GAIN:
            weight.detach().mul_(1)


def end_written(tensors: Iterable[Tensor]) -> None:
    """Before a run that cannot be watched, end each loan whose like was written to in a copy."""
    mode = _ACTIVE.get()
    for storage in [one for one in map(_storage, tensors) if one is not None]:
        if mode and storage in _LOANS and _LOANS[storage].root in mode.written:
            _end(storage)


class _Lending(OperatorMode):
    def __init__(self) -> None:
        super().__init__()
        self.converted: WeakKeyDictionary[UntypedStorage, WeakValueDictionary[Any, UntypedStorage]]
        self.converted = WeakKeyDictionary()
        """For each root, the roots that hold it on another device or in another type."""
        self.written: WeakSet[UntypedStorage] = WeakSet()
        """The roots of the loans that have been written to."""

    def handle(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        for tensor in written_tensors(func, args, kwargs):
            if (storage := _storage(tensor)) is not None:
                self.converted.pop(storage, None)
                self.written.update([_LOANS[storage].root] if storage in _LOANS else [])
                for loan in (storage, *_LOANS_OF.pop(storage, ())):
                    _end(loan)
        if not _WITH_GAIN or all(_gain(one) == 1 for one in tensors_in((args, kwargs))):
            return func(*args, **kwargs)
        if func.is_view:  # Some, such as `reshape`, may copy instead.
            result = func(*args, **kwargs)
            if all(_gain(one) != 1 for one in tensors_in(result)):
                return result
        args, kwargs = map_tensors(_with_its_gain, (args, kwargs))
        return func(*args, **kwargs)


def _with_its_gain(tensor: Tensor) -> Tensor:
    if (gain := _gain(tensor)) == 1:
        return tensor
    note_temporary(tensor.nbytes)
    return tensor * gain


def _gain(tensor: Tensor) -> float:
    storage = _storage(tensor)
    if storage is None or storage not in _WITH_GAIN:
        return 1.0
    return _LOANS[storage].gain if _LOANS[storage].dtype == tensor.dtype else 1.0


def _end(loan: UntypedStorage) -> None:
    """Give a loan memory of its own. All its views follow."""
    if record := _LOANS.pop(loan, None):
        _LOANS_OF.get(record.root, WeakSet()).discard(loan)
        _WITH_GAIN.discard(loan)
        exchange_memory(loan, loan.clone())
        if record.gain != 1:
            torch.empty(0, dtype=record.dtype, device=loan.device).set_(loan).mul_(record.gain)


class _Borrowing(OperatorMode):
    def __init__(self, lending: _Lending) -> None:
        super().__init__()
        self._converted = lending.converted

    def handle(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if func not in COPYING_OPERATORS or not can_lend(source := args[0]):
            return func(*args, **kwargs)
        storage, form = source.untyped_storage(), kwargs.get("memory_format")
        device, dtype = kwargs.get("device", source.device), kwargs.get("dtype", source.dtype)
        if form not in (None, torch.preserve_format) or device.type == "meta":
            return func(*args, **kwargs)
        if (device, dtype) == (source.device, source.dtype):
            return laid_out_as(source, loan_of(storage))
        if _gain(source) != 1 or not source.is_contiguous():
            return func(*args, **kwargs)
        root = _LOANS[storage].root if storage in _LOANS else storage
        known = self._converted.setdefault(root, WeakValueDictionary())
        key = source.storage_offset(), source.numel(), source.dtype, device, dtype
        if (made := known.get(key)) is None:
            made = known[key] = func(*args, **kwargs).untyped_storage()
        return torch.empty(0, dtype=dtype, device=device).set_(loan_of(made)).view(source.shape)
