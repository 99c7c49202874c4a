"""The `forward` that FX traces for a prepared model."""

import inspect
import typing
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum, auto
from itertools import dropwhile
from types import FunctionType
from typing import Any

import torch
from torch import fx, nn
from torch.fx.proxy import TraceError

from traceready.backends.fx.evaluation import is_plain
from traceready.backends.fx.recording import Recording
from traceready.preparation import Preparation
from traceready.preparation.helpers import proxies_in
from traceready.runtime import Call, Location
from traceready.runtime.lines import keys_watched
from traceready.runtime.locations import unwrapped
from traceready.runtime.nodes import add_guard
from traceready.runtime.private import flatten

_EMPTY = inspect.Parameter.empty
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class Style(Enum):
    """The ways to trace, from the one that keeps most symbolic."""

    STOCK = auto()
    STATIC = auto()  # Proxies know their values; flags and omitted arguments are fixed.
    LITERAL = auto()  # Also records in-place operators, steps on constants and the root's hooks.


class Signature:
    """The graph's inputs: those of `forward`, with the example's for `*args` and `**kwargs`."""

    def __init__(self, forward: Callable[..., Any], example: Call) -> None:
        declared = list(inspect.signature(forward).parameters.values())[1:]
        self.named = {p.name: p for p in declared if p.kind not in _VARIADIC}
        self.positions = example.positions
        self.names = list(dict.fromkeys([*example.positions, *self.named, *example.kwargs]))
        self.given = example.arguments
        own = unwrapped(forward)
        code, self.namespace = own.__code__, own.__globals__
        self.place = Location(code.co_filename, code.co_firstlineno)

    def default(self, name: str) -> Any:
        return self.named[name].default if name in self.named else _EMPTY

    def stub(self) -> FunctionType:
        """A function from which FX can read the names, defaults and annotations."""
        stub: FunctionType = eval(f"lambda {', '.join(['traced_root', *self.names])}: None")
        defaults = dropwhile(lambda value: value is _EMPTY, map(self.default, self.names))
        stub.__defaults__ = tuple(value if is_plain(value) else None for value in defaults)
        named = self.named.items()
        stub.__annotations__ = {n: p.annotation for n, p in named if p.annotation is not _EMPTY}
        return stub

    def split(self, values: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        rest = dict(values)
        return [rest.pop(name) for name in self.positions if name in rest], rest


def traced_forward(
    forward: Callable[..., Any], preparation: Preparation, choose: Callable[[nn.Module, Any], Style]
) -> FunctionType:
    """Stands in for `forward`. `choose` picks the style, given the model and the tracer."""
    signature = Signature(forward, preparation.example.call)

    def run(model: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        values = dict(zip(signature.names, args, strict=False)) | kwargs
        proxies = [leaf for _, leaf in flatten(values)[0] if isinstance(leaf, fx.Proxy)]
        tracer: Any = proxies[0].tracer if proxies else None
        is_root = getattr(tracer, "root", None) is model
        style = choose(model, tracer) if is_root else Style.STOCK
        if style is Style.STOCK:
            for name, value in values.items():
                _give_type(value, signature.given.get(name, signature.default(name)))
            args, kwargs = _with_real_defaults(signature, values)
            if not is_root:
                return forward(model, *args, **kwargs)
            with _no_proxy_kept(model), keys_watched(fx.Proxy, _refuse_as_key):
                return forward(model, *args, **kwargs)
        recording = Recording(tracer, preparation, style is Style.LITERAL)
        with _no_proxy_kept(model), recording.active():
            args, kwargs = _known_arguments(signature, values, recording)
            if style is Style.LITERAL:
                return model(*args, **kwargs)
            return forward(model, *args, **kwargs)

    def entry(model: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        return run(model, args, kwargs)

    # FX looks through the globals of this function for `from math import sqrt` and its like.
    function = FunctionType(entry.__code__, signature.namespace, "forward", None, entry.__closure__)
    vars(function)["__wrapped__"] = signature.stub()
    return function


def _refuse_as_key(proxy: fx.Proxy) -> None:
    raise TraceError("a traced value is looked up in a table, where it would never be found")


@contextmanager
def _no_proxy_kept(model: nn.Module) -> Iterator[None]:
    """Undo each `self.name = proxy`, which would spoil both the graph and later eager calls."""
    states = [vars(module) for module in model.modules()]
    tables = [*states, *(v for state in states for v in state.values() if type(v) is dict)]
    lists = [(v, list(v)) for table in tables for v in table.values() if type(v) is list]
    before = [dict(table) for table in tables]
    try:
        yield
    finally:
        for held, items in lists:
            held[:] = items if proxies_in(held) else held
        for table, old in zip(reversed(tables), reversed(before), strict=True):
            for name in [name for name, value in table.items() if proxies_in(value)]:
                if name in old:
                    table[name] = old[name]
                else:
                    del table[name]


def _with_real_defaults(signature: Signature, values: dict[str, Any]) -> Any:
    """A default that no graph can hold, such as a function, is not made an input."""
    for name, value in list(values.items()):
        if _is_omitted(signature, name, value) and not is_plain(signature.default(name)):
            add_guard(value, None, f"`{name}` is left out", signature.place)
            del values[name]
    return signature.split(values)


def _is_omitted(signature: Signature, name: str, value: Any) -> bool:
    is_input = isinstance(value, fx.Proxy) and value.node.op == "placeholder"
    return is_input and bool(value.node.args) and name not in signature.given


def _give_type(value: Any, seen: Any) -> None:
    """Annotate an input that is no tensor, for whoever compiles the graph."""
    if isinstance(value, fx.Proxy) and value.node.type is None:
        if seen is None:
            value.node.type = typing.Optional[torch.Tensor]  # noqa: UP045  (FX prints only this.)
        elif type(seen) in (bool, int, float, str):
            value.node.type = type(seen)


def _known_arguments(signature: Signature, values: dict[str, Any], recording: Recording) -> Any:
    _with_real_defaults(signature, values)
    given = recording.preparation.example.fitted(recording.tracer.root).arguments
    for name, value in values.items():
        if _is_omitted(signature, name, value):
            given[name] = signature.default(name)
        if name in given:
            _give_type(value, given[name])
            values[name] = _known(name, value, given[name], recording, signature.place)
    return signature.split(values)


def _known(name: str, value: Any, seen: Any, recording: Recording, place: Location) -> Any:
    """An argument as `forward` gets it. `is` and `isinstance` would not see through a Proxy for
    None, a flag or a container, so these take their real form."""
    is_proxy = isinstance(value, fx.Proxy)
    if is_proxy:
        value = recording.proxy(value.node)
        recording.evaluation.give(value.node, seen)
    if is_proxy and isinstance(seen, bool | str | None):
        recording.guard(value, seen, f"`{name}` is {seen!r}", place)
        return seen
    if type(seen) not in (tuple, list, dict):
        return value
    if is_proxy:
        recording.guard(
            recording.call(len, value), len(seen), f"`{name}` has {len(seen)} items", place
        )
    elif type(value) is not type(seen) or len(value) != len(seen):
        return value
    keys = seen if isinstance(seen, dict) else range(len(seen))
    items = {k: _known(f"{name}[{k!r}]", value[k], seen[k], recording, place) for k in keys}
    return items if isinstance(seen, dict) else type(seen)(items.values())
