"""The helper functions that fixes call, as live objects, and leaves for FX.

`fx.wrap` works by exchanging a global name, which a function in a closure cell does not have.
"""

import functools
from collections.abc import Callable
from typing import Any

from torch import fx

from traceready.helpers import HELPERS, functions, helper_name
from traceready.runtime.private import is_fx_wrapped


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


@functools.cache
def helper(name: str) -> Callable[..., Any]:
    """The helper of this name, which may carry the number that a file gave it."""
    function: Callable[..., Any] = getattr(functions, helper_name(name))
    return leaf(function) if is_fx_wrapped(vars(functions), function.__name__) else function


def __getattr__(name: str) -> Any:
    """Lets a graph in the first stored format import the helpers that it calls, as leaves."""
    if name not in HELPERS or not is_fx_wrapped(vars(functions), name):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    found = helper(name)
    found.__module__ = "traceready.live.helpers"  # Where saving the graph again will look for it.
    return found
