"""The helper functions that fixes call, as live objects, and leaves for FX.

`fx.wrap` works by exchanging a global name, which a function in a closure cell does not have.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import fx, nn

from traceready.helpers import GRAPH_FORMS, HELPERS, functions, helper_name, operators, sequences
from traceready.runtime.private import compiles_one_graph, is_fx_wrapped

_FORCED: ContextVar[bool | None] = ContextVar("graph_forms", default=None)


def leaf(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, which FX records as one node whenever it is given a Proxy."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        proxies = proxies_in((args, kwargs))
        if not proxies:
            return function(*args, **kwargs)
        result = proxies[0].tracer.create_proxy("call_function", function, args, kwargs)
        result.node.meta["is_wrapped"] = True  # It stays a leaf when the graph is traced again.
        return result

    vars(wrapper)["__prepare_scriptable__"] = lambda: function
    return wrapper


def proxies_in(value: Any) -> list[fx.Proxy]:
    if isinstance(value, fx.Proxy):
        return [value]
    if isinstance(value, slice):
        value = value.start, value.stop, value.step
    elif isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, tuple | list):
        return [proxy for item in value for proxy in proxies_in(item)]
    return []


@contextmanager
def graph_forms(are_taken: bool) -> Iterator[None]:
    """Have prepared models take their graph forms, or leave them, whether captured or not."""
    token = _FORCED.set(are_taken)
    try:
        yield
    finally:
        _FORCED.reset(token)


def _steerable(gate: Callable[[Any], bool]) -> Callable[..., bool]:
    @functools.wraps(gate)
    def wrapper(module: Any = None) -> bool:
        if torch.compiler.is_dynamo_compiling():  # Dynamo cannot break the graph in an operator.
            return compiles_one_graph() and gate(module)
        if (forced := _FORCED.get()) is None:
            return gate(module)
        parts = module.modules() if isinstance(module, nn.Module) else ()
        return forced and not any(part.training for part in parts)

    vars(wrapper)["__prepare_scriptable__"] = lambda: gate
    return wrapper


@functools.cache
def helper(name: str) -> Callable[..., Any]:
    """The helper of this name, which may carry the number that a file gave it."""
    function: Callable[..., Any] = (vars(functions) | vars(operators) | vars(sequences))[
        helper_name(name)
    ]
    if function.__name__ in GRAPH_FORMS:
        return _steerable(function)
    return leaf(function) if is_fx_wrapped(vars(functions), function.__name__) else function


def __getattr__(name: str) -> Any:
    """Lets a graph in the first stored format import the helpers that it calls, as leaves."""
    if name not in HELPERS or not is_fx_wrapped(vars(functions), name):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    found = helper(name)
    found.__module__ = "traceready.live.helpers"  # Where saving the graph again will look for it.
    return found
