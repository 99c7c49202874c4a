"""What a name or a dotted expression refers to, through aliases and the package's imports."""

import ast
import builtins
import math
import typing
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from traceready import helpers
from traceready.analysis import syntax
from traceready.analysis.programs import Sign
from traceready.analysis.project import LIBRARIES, Project
from traceready.analysis.scopes import Class, Function, Module, Scope


@dataclass(frozen=True)
class Global:
    """A module-level variable that is assigned exactly once."""

    module: Module
    name: str
    value: ast.expr


Referent = Function | Class | Module | Global | str | None
"""A string is the dotted name of something outside the project, such as "torch.nn.Linear"."""

_LONG_NAMES = {
    "torch.nn.modules": "torch.nn",
    "torch.nn.parameter": "torch.nn",
    "torch.autograd.variable": "torch.autograd",
}
_ARRAY_BUILTINS = frozenset({"min", "max", "abs", "round", "sum", "any", "all"})


class Names:
    """Resolves names for one analysed file, whose text may differ from the disk's."""

    def __init__(self, project: Project, home: Module) -> None:
        self.project = project
        self.home = home
        self._modules: dict[Path | None, Module | None] = {home.path: home}
        self._globals: dict[tuple[Module, str], Referent] = {}
        self._resolved: dict[ast.AST, Referent] = {}

    def module(self, path: Path) -> Module | None:
        if path not in self._modules:
            self._modules[path] = self.project.module(path)
        return self._modules[path]

    def users(self, module: Module, name: str, word: str = "") -> Iterator[Module]:
        """`module` and the files that may import `name` from it, if their text has `word`."""
        yield module
        for path in self.project.users(module.path, name) if module.path else ():
            has_word = not word or self.project.ask(str.__contains__, path, word)
            if has_word and (user := self.module(path)):
                yield user

    def star_importers(self, module: Module) -> list[Module]:
        """The files that get this one's public names through `import *`, in one step or more."""
        found = [module]
        files = self.project.programs.showing(module.path, Sign.STAR_IMPORT)
        for origin in found:
            path = origin.path or Path()
            stem = path.parent.name if path.name == "__init__.py" else path.stem
            for file in files:
                if self.project.ask(str.__contains__, file, f"{stem} import *"):
                    if (user := self.module(file)) and user not in found:
                        found.append(user)
        return found[1:]

    def dotted(self, node: ast.AST, scope: Scope) -> str:
        """The full name of a library's object, such as "torch.zeros" or "builtins.int"; or ""."""
        found = self.resolve(node, scope)
        return found if isinstance(found, str) else ""

    def resolve(self, node: ast.AST, scope: Scope) -> Referent:
        if node not in self._resolved:
            found: Referent = None
            self._resolved[node] = None  # Ends circular aliases.
            if isinstance(node, ast.Name):
                found = self.lookup(node.id, scope, node.lineno)
            elif isinstance(node, ast.Attribute):
                found = self._member(self.resolve(node.value, scope), node.attr)
            self._resolved[node] = found
        return self._resolved[node]

    def lookup(self, name: str, scope: Scope, line: int) -> Referent:
        """What `name` means in `scope`. At the top level, that depends on the line."""
        inner = scope
        while inner.outer:
            if bound := inner.index.bindings.get(name):
                statement = inner.parent(bound[0])
                if isinstance(statement, ast.Import | ast.ImportFrom):
                    return self._imported(inner.module, statement, name)
                return inner.module.definitions.get(bound[0]) if len(bound) == 1 else None
            inner = inner.outer
        module = scope.module
        if not scope.outer and len(bound_at := module.globals.get(name, ())) > 1:
            earlier = [s for s in bound_at if (s.end_lineno or 0) < line]
            return self._bound(module, name, earlier or list(bound_at))
        return self.global_(module, name)

    def global_(self, module: Module, name: str) -> Referent:
        key = module, name
        if key not in self._globals:
            self._globals[key] = None  # Ends circular imports.
            if name in module.globals:
                self._globals[key] = self._bound(module, name, module.globals[name])
            elif name not in module.rebound:
                self._globals[key] = self._starred_or_builtin(module, name)
        return self._globals[key]

    def _bound(self, module: Module, name: str, statements: list[ast.stmt]) -> Referent:
        last = statements[-1]
        if name in module.rebound:
            return None
        if last not in module.top.node.body:  # In a `try` or an `if`: the import is the usual case.
            last = next((s for s in statements if isinstance(s, ast.Import | ast.ImportFrom)), last)
        if isinstance(last, ast.Import | ast.ImportFrom):
            return self._imported(module, last, name)
        if last in module.definitions:
            return module.definitions[last]
        value = getattr(last, "value", None)
        if value is None or not syntax.is_name(syntax.only_target(last), name):
            return None
        if isinstance(value, ast.Name | ast.Attribute) and name not in syntax.names_in(value):
            if isinstance(alias := self.resolve(value, module.top), str | Class | Function):
                return alias
        return Global(module, name, value) if len(statements) == 1 else None

    def _imported(
        self, module: Module, statement: ast.Import | ast.ImportFrom, name: str
    ) -> Referent:
        alias = next(a for a in statement.names if (a.asname or a.name.partition(".")[0]) == name)
        if isinstance(statement, ast.Import):
            return self._import(module, alias.name if alias.asname else name)
        origin = "." * statement.level + (statement.module or "")
        found = self._import(module, origin)
        if found is not module and (member := self._member(found, alias.name)):
            return member
        if statement.module == helpers.SHARED_MODULE and alias.name in helpers.HELPERS:
            return self.global_(_all_helpers(), alias.name)  # `fix` has yet to write that module.
        return self._import(module, f"{origin.removesuffix('.')}.{alias.name}")

    def _import(self, importer: Module, dotted: str) -> Module | str | None:
        if importer.path and dotted.partition(".")[0] not in LIBRARIES:
            if path := self.project.locate(importer.path, dotted):
                return self.module(path)
        return None if dotted.startswith(".") else dotted

    def _member(self, owner: Referent, name: str) -> Referent:
        if isinstance(owner, str):
            if name[0].isupper():
                owner = next((v for k, v in _LONG_NAMES.items() if owner.startswith(k)), owner)
            return f"{owner}.{name}"
        if isinstance(owner, Class):
            return owner.methods.get(name)
        if not isinstance(owner, Module):
            return None
        is_package = owner.path and owner.path.name == "__init__.py"
        if is_package and name not in owner.globals and (part := self._import(owner, f".{name}")):
            return part  # Spares a search through all that the package imports with `*`.
        found = self.global_(owner, name)
        return self._import(owner, f".{name}") if found is None and is_package else found

    def _starred_or_builtin(self, module: Module, name: str) -> Referent:
        is_builtin = hasattr(builtins, name)
        for statement in reversed(module.globals.get("*", ())):
            assert isinstance(statement, ast.ImportFrom)
            origin = "." * statement.level + (statement.module or "")
            if origin == "math" and hasattr(math, name):
                return f"math.{name}"
            if origin == "typing" and name in typing.__all__:
                return f"typing.{name}"
            if origin == "torch.nn" and name[0].isupper() and not is_builtin:
                return f"torch.nn.{name}"
            if origin in ("numpy", "torch", "pylab") and name in _ARRAY_BUILTINS:
                return None
            path = module.path and self.project.locate(module.path, origin)
            if not path or name[0] == "_" or not self.project.may_have_run(path):
                continue
            text = self.project.text(path)
            if (name in text or "import *" in text) and (source := self.module(path)):
                found = self.global_(source, name)
                if name in source.globals or found not in (None, f"builtins.{name}"):
                    return found
        return f"builtins.{name}" if is_builtin else None

    def references(self, target: Function, module: Module) -> Iterator[tuple[Scope, ast.expr]]:
        """Where one file names a module-level function."""
        for word in sorted({target.name, *module.renamed.get(target.name, ())}):
            for scope in module.scopes_with(word, unless="def "):
                dotted = (a for a in scope.index.of(ast.Attribute) if a.attr == word)
                for node in (*scope.index.reads.get(word, ()), *dotted):
                    if self.resolve(node, scope) is target:
                        yield scope, node


@cache
def _all_helpers() -> Module:
    return Module(helpers.TEXT)
