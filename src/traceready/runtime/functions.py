"""What a function takes, and copies of it that Dynamo takes for unrelated ones."""

import inspect
import itertools
from collections.abc import Callable
from types import FunctionType
from typing import Any

_NUMBERS = itertools.count()


def with_own_code(function: Callable[..., Any]) -> FunctionType:
    """A copy with its own code object, name and globals.

    Dynamo counts graphs by the first, remembers sizes by the second, and stores in the third.
    """
    assert isinstance(function, FunctionType)
    code = function.__code__.replace(co_name=f"{function.__name__}_{next(_NUMBERS)}")
    namespace = dict(function.__globals__)
    return FunctionType(code, namespace, None, function.__defaults__, function.__closure__)


def keywords_of(function: Callable[..., Any]) -> set[str]:
    """The names of a function's keyword-only parameters."""
    parameters = inspect.signature(function).parameters.values()
    return {one.name for one in parameters if one.kind is inspect.Parameter.KEYWORD_ONLY}
