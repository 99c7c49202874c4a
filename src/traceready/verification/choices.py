"""What a run decides from the contents of tensors: tests, turns of loops and selections."""

import dis
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode

from traceready.log import swallowing
from traceready.runtime import Location
from traceready.runtime.locations import enter, is_user_file
from traceready.runtime.modes import EagerMode
from traceready.runtime.private import higher_order_name
from traceready.verification.decisions import Outline
from traceready.verification.dependence import Dependence
from traceready.verification.margins import Margin, Margins, plain_name

MANY = 2

_TESTS = ("bool", "is_nonzero", "equal", "allclose")
_NUMBERS = ("item", "int", "index", "float", "tolist", "numpy", "array")
_SELECTIONS = ("nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "nms")
_INDEXING = ("getitem", "setitem", "index", "index_put")
_READS = frozenset((*_TESTS, *_NUMBERS, *_SELECTIONS))
_NEAR = 1e-4  # At a smaller margin, another runtime's rounding may take the other arm.


class Form(Enum):
    TEST = auto()  # if x.any():
    LOOP = auto()  # while x.any():
    RANGE = auto()  # range(n.item())
    SELECTION = auto()  # x[mask]

    @property
    def outcomes(self) -> range:
        """False and True, or none, one and many."""
        return range(2 if self in (Form.TEST, Form.LOOP) else MANY + 1)


class Fork(NamedTuple):
    """A place at which the contents of a tensor decide what is computed."""

    form: Form
    location: Location | None
    stack: tuple[int, ...]
    """Its place in its line, and the lines that lead to it, which tell a helper's callers apart."""


class Choice(NamedTuple):
    """One visit of a fork."""

    outcome: int
    is_measured: bool
    """Whether it has read the result of a comparison, which has a margin."""
    margin: torch.Tensor | None
    """The margins of what it has read, the largest first, if the run records gradients."""


class Runaway(BaseException):
    """Stops a run that has gone beyond its `Leash`. It is no Exception, which a model may catch."""


class Leash(NamedTuple):
    """Contents can make a loop endless and a tensor huge."""

    reads: float = math.inf
    request: float = math.inf
    work: float = math.inf


@dataclass
class Choices:
    """All that one run has read."""

    visits: dict[Fork, list[Choice]] = field(default_factory=dict)
    movable: set[Fork] = field(default_factory=set)
    """The forks that other values of the inputs could turn."""
    numbers_at: set[Location] = field(default_factory=set)
    """The lines that took numbers out of a tensor that depends on those."""
    constants: set[int] = field(default_factory=set)
    """The whole numbers that tensors were compared with."""
    is_close: bool = False
    """Whether rounding could have turned a choice."""
    reads: int = 0
    request: int = 0
    """The most elements that the whole numbers given to one call could have asked for."""


class Reader:
    """Fills `choices` from the calls of a run."""

    def __init__(
        self,
        choices: Choices,
        inputs: Iterable[torch.Tensor],
        leash: Leash,
        outline: Callable[[FrameType], Outline | None],
    ) -> None:
        self.choices, self._leash, self._outline = choices, leash, outline
        self._margins, self._dependence = Margins(), Dependence(inputs)

    def before(self, func: Any, args: Any) -> None:
        if self.choices.reads:
            request = _request(plain_name(func), args)
            self.choices.request = max(self.choices.request, request)
            if request > self._leash.request or self.choices.reads > self._leash.reads:
                raise Runaway

    def after(self, func: Any, args: Any, kwargs: Any, result: Any) -> None:
        name = plain_name(func)
        self._dependence.follow(name, args, kwargs, result)
        if isinstance(result, torch.Tensor) and result.dtype == torch.bool:
            self._margins.follow(name, func, args, kwargs, result)
            self.choices.constants |= {one for one in args[1:2] if type(one) is int}
        if is_read(name, args, kwargs, result) and (frames := list(model_frames())):
            self.choices.reads += 1
            self._read(name, args, result, frames)

    def _read(self, name: str, args: Any, result: Any, frames: list[FrameType]) -> None:
        own = next((frame for frame in frames if is_user_file(frame.f_code.co_filename)), None)
        place = Location(own.f_code.co_filename, own.f_lineno) if own else None
        file, line = (own and self._outline(own)) or Outline(), own.f_lineno if own else 0
        if line in file.checks:
            return
        mask = next(_masks(name, args), None)
        is_movable = self._dependence.holds(args if mask is None else mask)
        self._dependence.is_everywhere |= is_movable and name in _NUMBERS and name not in _INDEXING
        if isinstance(result, bool):
            is_loop = line in file.loops or frames[0].f_code is EagerMode.while_loop.__code__
            form, count = Form.LOOP if is_loop else Form.TEST, int(result)
        elif name in _NUMBERS and mask is None:
            self.choices.numbers_at |= {place} if place and is_movable else set()
            if not isinstance(result, int) or line not in file.ranges:
                return
            form, count = Form.RANGE, max(result, 0)
        elif name in _NUMBERS and name not in _INDEXING:
            return
        elif mask is not None:
            form, count = Form.SELECTION, int(mask.sum())
        else:
            form, count = Form.SELECTION, _length(result[0] if type(result) is tuple else result)
        term = _term(frames[0]) if form is Form.TEST else 0
        fork = Fork(form, place, (term, *(frame.f_lineno for frame in frames)))
        margin = self._margins.of(mask)
        choice = Choice(min(count, MANY), margin is not None, self._measure(margin))
        self.choices.visits.setdefault(fork, []).append(choice)
        self.choices.movable |= {fork} if is_movable else set()

    def _measure(self, margin: Margin | None) -> torch.Tensor | None:
        with swallowing("measuring how near a test came to its other outcome"):
            if margin is not None:
                levels = margin().flatten().sort(descending=True)[0]
                deciding = levels[:MANY].detach().abs()
                self.choices.is_close |= bool(((deciding > 0) & (deciding < _NEAR)).any())
                return levels if levels.requires_grad else None
        return None


class Noticing(TorchFunctionMode):
    """Only notices whether a model's code reads the contents of a tensor. It changes no result."""

    has_read = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if torch.compiler.is_dynamo_compiling() or self.has_read:
            return result
        if higher_order_name(func) or is_read(plain_name(func), args, kwargs or {}, result):
            self.has_read = any(model_frames())
        return result


def is_read(name: str, args: Any, kwargs: Any, result: Any) -> bool:
    """Whether a call hands contents to Python, or has a result whose size depends on them."""
    is_cast = name in ("bool", "int", "float") and isinstance(result, torch.Tensor)
    return may_read(name, args, kwargs) and not is_cast


def may_read(name: str, args: Any, kwargs: Any) -> bool:
    """The same, as far as it can be told before the call."""
    if name in _INDEXING and len(args) > 1:
        return next(_masks(name, args), None) is not None
    return name in _READS or (name == "where" and len(args) + len(kwargs) == 1)


def model_frames() -> Iterator[FrameType]:
    """The frames of the model's own code, or of its graph, from the innermost outwards.

    There are none outside a call of a model, or inside one of torch's layers.
    """
    found: list[FrameType] = []
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code is not enter.__code__:
        code = frame.f_code
        is_graph = code.co_filename.startswith("<eval_with_key")
        if is_graph or is_user_file(code.co_filename) or code is EagerMode.while_loop.__code__:
            found.append(frame)
        elif not found and frame.f_globals.get("__name__", "").startswith("torch.nn.modules."):
            return
        frame = frame.f_back
    yield from found if frame else ()


def _term(frame: FrameType) -> int:
    """Tells the tests in `a or b` apart. The offset of a call changes as Python warms up."""
    return 0 if "CALL" in dis.opname[frame.f_code.co_code[frame.f_lasti]] else frame.f_lasti


def _masks(name: str, args: Any) -> Iterator[torch.Tensor]:
    """The boolean tensors that a call tests, or selects by."""
    given = args[:1]
    if name == "masked_select" or (name in _INDEXING and len(args) > 1):
        given = args[1] if isinstance(args[1], tuple | list) else args[1:2]
    elif name.startswith("unique"):
        return
    yield from (one for one in given if isinstance(one, torch.Tensor) and one.dtype == torch.bool)


def _length(tensor: torch.Tensor) -> int:
    return tensor.shape[0] if tensor.dim() else 1


def _request(name: str, args: Any) -> int:
    if name == "repeat_interleave" and (counts := [t for t in args[:2] if torch.is_tensor(t)]):
        return 0 if counts[-1].is_floating_point() else int(counts[-1].sum())
    items = (item for one in args for item in (one if isinstance(one, tuple | list) else (one,)))
    return math.prod(item for item in items if type(item) is int and item > 0)
