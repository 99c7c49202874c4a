"""Build a live function from the text of one `def`, on globals and cells that exist already."""

import ast
from collections.abc import Callable, Collection, Mapping, Sequence
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

from traceready.analysis import syntax
from traceready.analysis.scopes import Function
from traceready.preparation.files import compiled, publish
from traceready.preparation.revision import Revision
from traceready.source import Splice, Text

_RECIPE = "__traceready_recipe__"


class Recipe(NamedTuple):
    """The text of a function from `def` on, and the place to show for each of its lines."""

    text: str
    lines: Sequence[int]
    path: str
    definition: Function

    def compiled(
        self, cells: Collection[str], change: Callable[[ast.FunctionDef], None] | None = None
    ) -> CodeType:
        """Its code, which reads these names from cells. `change` may edit the tree first."""
        text, lines, path, definition = self
        is_indented = text[0].isspace()
        statement: Any = ast.parse("if 1:\n" + text if is_indented else text).body[0]
        node = statement.body[0] if is_indented else statement
        # TorchScript looks the names in annotations up in the closure, so each cell must be in it.
        own = {name.id for name in definition.index.of(ast.Name)} | syntax.names_in(node)
        if change:
            change(node)
        node.body += ast.parse(f"if False: [{', '.join(own.intersection(cells))}]").body
        for inner in ast.walk(node.body[-1]):
            ast.copy_location(inner, node)
        for inner in ast.walk(node):
            if hasattr(inner, "lineno"):
                _move(inner, lines[inner.lineno - 1 - is_indented])
        outer: Any = ast.parse(f"def outer({', '.join(cells)}):\n class {_owner(definition)}: pass")
        outer.body[0].body[0].body = [node]  # A class around it gives private names their prefix.
        code = next(code for code in list(compiled(outer, path))[3:] if code.co_name == node.name)
        return code.replace(co_qualname=definition.key)


def recipe_of(function: FunctionType) -> Recipe | None:
    """What `build_function` made this function from, if it did."""
    code, recipe = vars(function).get(_RECIPE, (None, None))
    return recipe if code is function.__code__ else None


def build_function(
    definition: Function,
    revision: Revision,
    renamed: Mapping[ast.Attribute, str],
    namespace: dict[str, Any],
    cells: Mapping[str, CellType],
) -> FunctionType:
    """The bare function, without defaults or decorators. Each name in `cells` is read from there.

    Its frames show the file and the lines of the original, which the user can open. Its
    `__wrapped__` leads `inspect`, and so TorchScript, to the new text.
    """
    text, lines = _segment(definition, revision, renamed)
    padded = "\n" * (lines[0] - 1) + text
    name = publish(padded, revision.file.path)
    recipe = Recipe(text, lines, revision.file.path, definition)
    shown = recipe._replace(lines=range(lines[0], lines[0] + len(lines)), path=name).compiled(cells)
    running = recipe.compiled(cells)
    twin, function = (
        FunctionType(code, namespace, closure=tuple(cells[name] for name in code.co_freevars))
        for code in (shown, running)
    )
    vars(function).update({"__wrapped__": twin, _RECIPE: (running, recipe)})
    return function


def _segment(
    definition: Function, revision: Revision, renamed: Mapping[ast.Attribute, str]
) -> tuple[str, list[int]]:
    """The text from `def` on, and the line of the original for each of its lines."""
    source, node = definition.module.source, definition.node
    start, end = source.starts[node.lineno - 1], source.span(node)[1]
    spans = [(source.span(chain), name) for chain, name in renamed.items()]
    splices = [Splice(first - start, last - start, name) for (first, last), name in spans]
    text, own_lines = Text(source.text[start:end]).spliced(splices)
    return text + "\n", [revision.origins[node.lineno + line - 2] for line in own_lines]


def _move(node: Any, line: int) -> None:
    """Columns of the new text would mislead on a line of the old, so they are left out."""
    node.lineno = node.end_lineno = line
    node.col_offset = node.end_col_offset = -1


def _owner(definition: Function) -> str:
    """A name for the enclosing class, whose leading underscores do not affect name mangling."""
    scope: Any = definition
    while isinstance(scope, Function) and not scope.cls:
        scope = scope.outer
    return "____" + (scope.cls.name if isinstance(scope, Function) and scope.cls else "")
