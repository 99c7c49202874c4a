"""The helper functions that fixes call, as live objects, and leaves for FX.

`fx.wrap` works by exchanging a global name, which a function in a closure cell does not have.
"""

import ast
import functools
import math
import typing
from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from traceready.helpers import HELPERS, helper_name
from traceready.preparation.files import publish

_WRAP = "@torch.fx.wrap\n"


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
def _definitions() -> dict[str, Any]:
    text = "\n".join(HELPERS.values()).replace(_WRAP, "")
    namespace = {**vars(typing), "__name__": __name__, "math": math, "torch": torch}
    namespace["F"] = torch.nn.functional
    exec(compile(ast.parse(text), publish(text, "helpers"), "exec"), namespace)
    return namespace


@functools.cache
def helper(name: str) -> Callable[..., Any]:
    """The helper of this name, which may carry the number that a file gave it."""
    name = helper_name(name)
    function: Callable[..., Any] = _definitions()[name]
    return leaf(function) if _WRAP in HELPERS[name] else function


def __getattr__(name: str) -> Any:
    """Lets a pickled FX graph import the helpers that it calls."""
    if name not in HELPERS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return helper(name)
