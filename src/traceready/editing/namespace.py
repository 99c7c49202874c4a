"""The names under which new code finds torch, typing and the helpers in one file."""

import ast
import re
from functools import cached_property

from traceready.analysis import syntax
from traceready.analysis.facts import Analysis
from traceready.analysis.scopes import Function, Module, bound_by
from traceready.editing.style import Style
from traceready.helpers import HELPERS

LIBRARIES = {
    "torch": "torch",
    "nn": "torch.nn",
    "F": "torch.nn.functional",
    "math": "math",
    "operator": "operator",
    **{
        name: f"typing.{name}" for name in ("Any", "List", "Optional", "Sequence", "Tuple", "Union")
    },
}


class Namespace:
    """Spells names for new code, and notes the imports and helpers that this makes necessary."""

    def __init__(self, analysis: Analysis, style: Style) -> None:
        self.analysis = analysis
        self.module = analysis.module
        self.style = style
        self.imports: dict[str, str] = {}
        """The local name of each library object that has to be imported."""
        self.helpers: dict[str, str] = {}
        """The local name of each helper that has to be defined."""
        self._local: dict[str, bool] = {}

    @cached_property
    def quote(self) -> str:
        text = self.module.source.text.replace('"""', "").replace("'''", "")
        quotes = [match[0] for match in re.findall(r"""[(\[=,] ?(?=["'])(["'])""", text)]
        return "'" if quotes.count("'") > quotes.count('"') else '"'

    @cached_property
    def indent(self) -> str:
        return indent_unit(self.module)

    def spell(self, name: str) -> str | None:
        """What to write for a name in a template; None for a name that means itself."""
        if name in HELPERS:
            return self._helper(name)
        if name in ("List", "Tuple") and (self.style.python or (3, 0)) >= (3, 9):
            return name.lower()
        if name not in LIBRARIES:
            return None
        if local := self._imported.get(LIBRARIES[name]):
            return local
        if name == "nn":
            return f"{self.spell('torch')}.nn"
        if name == "F":  # A new `F` could replace torchvision's, in a script that imports `*`.
            return f"{self.spell('nn')}.functional"
        return self.imports.setdefault(LIBRARIES[name], self._free(name))

    @cached_property
    def _imported(self) -> dict[str, str]:
        """The name that the file has already for each of the libraries."""
        found: dict[str, str] = {}
        for statement in self.leading_imports:
            text = self.module.source.of(statement)
            if any(word in text for word in ("torch", "math", "typing", "operator")):
                for name in bound_by(statement):
                    meaning = self.analysis.names.global_(self.module, name)
                    wanted = meaning in LIBRARIES.values() and meaning not in found
                    if wanted and not self._is_local(name):
                        found[str(meaning)] = name
        return found

    @cached_property
    def leading_imports(self) -> list[ast.stmt]:
        """The imports that stand before the first definition."""
        found: list[ast.stmt] = []
        for statement in self.module.tree.body:
            if statement in self.module.definitions:
                break
            if isinstance(statement, ast.Import | ast.ImportFrom):
                found.append(statement)
        return found

    def _is_local(self, name: str) -> bool:
        if name not in self._local:
            may_be_bound = re.search(rf"{re.escape(name)}(?![\w.\[])", self.module.source.text)
            scopes = self.module.scopes_with(name) if may_be_bound else ()
            bindings = (b for s in scopes if s.outer for b in s.index.bindings.get(name, ()))
            self._local[name] = any(not isinstance(binding, ast.alias) for binding in bindings)
        return self._local[name]

    def _is_taken(self, name: str) -> bool:
        names = self.analysis.names
        readers = [self.module, *([] if name[0] == "_" else names.star_importers(self.module))]
        for module in readers:
            # Names such as `Tuple` also come from other libraries, through `import *`.
            is_starred = name[0].isupper() and "*" in module.globals and module.scopes_with(name)
            if name in module.globals or is_starred:
                if name not in LIBRARIES or names.global_(module, name) != LIBRARIES[name]:
                    return True
        return self._is_local(name)

    def _free(self, name: str) -> str:
        while self._is_taken(name):
            name = f"_{name}"
        return name

    def _helper(self, name: str) -> str:
        """The name of a helper in this file. One that the file has already is used again."""

        def is_ours(local: str) -> bool:
            found = self.analysis.names.global_(self.module, local)
            return isinstance(found, Function) and found.is_helper

        local = syntax.unused_name(name, lambda one: self._is_taken(one) and not is_ours(one))
        return local if is_ours(local) else self.helpers.setdefault(name, local)


def indent_unit(module: Module) -> str:
    """One level of the file's indentation."""
    source = module.source
    for function in module.functions:
        outer, inner = function.node.lineno, function.node.body[0].lineno
        if unit := source.indent(inner).removeprefix(source.indent(outer)):
            return unit
    return "    "
