"""The Python that a command line may hold: literals, a module's names, and calls of those."""

import ast
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType
from typing import Any

from traceready.errors import TracereadyError


def expression_in(text: str) -> ast.expr | None:
    """None if the text is anything else."""
    with suppress(SyntaxError, ValueError):
        node = ast.parse(text.strip(), mode="eval").body
        return node if _is_allowed(node) else None
    return None


def _is_allowed(node: ast.expr | None) -> bool:
    match node:
        case ast.Call():
            given = [*node.args, *(word.value if word.arg else None for word in node.keywords)]
            return _is_dotted(node.func) and all(map(_is_allowed, given))
        case ast.List() | ast.Tuple():
            return all(map(_is_allowed, node.elts))
        case ast.Dict():
            return all(map(_is_allowed, [*node.keys, *node.values]))
        case ast.expr():
            with suppress(ValueError, TypeError):
                return _is_dotted(node) or ast.literal_eval(node) is not ...
    return False


def _is_dotted(node: ast.expr) -> bool:
    return _is_dotted(node.value) if isinstance(node, ast.Attribute) else isinstance(node, ast.Name)


def value_of(node: ast.expr, module: ModuleType) -> Any:
    """A name is the module's own, or else that of its package."""
    with suppress(ValueError):
        return ast.literal_eval(node)
    package, found = __import__(module.__name__.partition(".")[0]), {}
    for name in {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)}:
        if not (homes := [home for home in (module, package) if hasattr(home, name)]):
            raise TracereadyError(f"{module.__file__} has no {name}")
        found[name] = getattr(homes[0], name)
    return eval(ast.unparse(node), found)


def called(function: Callable[..., Any], call: ast.Call, module: ModuleType) -> Any:
    """The result of `function` on the arguments of `call`."""
    keywords = {str(word.arg): value_of(word.value, module) for word in call.keywords}
    return function(*(value_of(node, module) for node in call.args), **keywords)
