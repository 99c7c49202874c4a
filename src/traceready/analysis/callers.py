"""Who calls a function, and with what."""

import ast
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import islice

from traceready.analysis import syntax
from traceready.analysis.names import Names
from traceready.analysis.outline import calling_files
from traceready.analysis.scopes import Class, Function, Module, Scope

Site = tuple[Scope, ast.Call]

_MAX_SITES, _MAX_FILES = 12, 4
_UNSEEN = ast.Constant(Ellipsis)  # Stands for an argument whose value cannot be known.


class Callers:
    """Calls of a module-level function are sought in the project, those of a method in its file."""

    def __init__(self, names: Names, callee: Callable[[ast.Call, Scope], Function | None]) -> None:
        self.names = names
        self._callee = callee
        self._sites: dict[Function, list[Site]] = {}
        self._wider: dict[Function, list[Site]] = {}
        self._open: defaultdict[Function, list[Scope]] = defaultdict(list)
        """For a function with callers that were not read, where it is handed on to them."""

    def sites(self, function: Function) -> list[Site]:
        if function not in self._sites:
            self._sites[function] = []
            self._sites[function] = list(islice(self._find_sites(function), _MAX_SITES + 1))
        return self._sites[function]

    def arguments(
        self, function: Function, parameter: ast.arg, *, widely: bool = False
    ) -> Iterator[tuple[Scope, ast.expr]]:
        """What each call in sight passes for the parameter.

        `widely` adds the calls of a method from all code near its class, which take long to find.
        """
        at = function.parameters.index(parameter) if parameter in function.positional else 999
        sites = self.sites(function)
        for scope, call in dict.fromkeys([*sites, *self._near(function)]) if widely else sites:
            unbound = function.self_name and self.names.resolve(call.func, scope) is function
            given = syntax.argument(call, at + bool(unbound), parameter.arg)
            if any(isinstance(a, ast.Starred) for a in call.args[: at + 1]):
                yield scope, syntax.keyword(call, parameter.arg) or _UNSEEN
            elif given or syntax.unpacks(call):
                yield scope, given or _UNSEEN
        yield from ((scope, _UNSEEN) for scope in self._open.get(function, ()))
        if len(sites) > _MAX_SITES:
            yield function, _UNSEEN

    def _find_sites(self, function: Function) -> Iterator[Site]:
        cls, module = function.cls, function.module
        if function.is_at_top:
            for user in self._users(function):
                for scope, node in self.names.references(function, user):
                    if call := scope.call_of(node):
                        yield scope, call
                    else:
                        self._open[function].append(scope)  # As to `partial` or `map`.
        elif cls and function.name == "__init__":
            yield from self._constructions(cls)
        elif cls and function.name == "forward":
            holders = {s.cls: None for s, _ in self._constructions(cls) if isinstance(s, Function)}
            for holder in filter(None, holders):
                for method in holder.methods.values():
                    if method.name != "__init__":
                        yield from self._calls_in(method, function)
        else:
            yield from self.named_calls(function, module)

    def _near(self, function: Function) -> list[Site]:
        if function not in self._wider and (cls := function.cls):
            self._wider[function] = []
            users = islice(self.names.users(cls.module, cls.name, cls.name), _MAX_FILES + 1)
            self._wider[function] = [site for user in users for site in self._on(function, user)]
        return self._wider.get(function, [])

    def _on(self, method: Function, user: Module) -> Iterator[Site]:
        """The calls in one file that run the method, on an instance or by building one."""
        yield from self.named_calls(method, user)
        if method.name not in ("__init__", "forward"):
            return
        for other in user.functions:
            for node in other.index.reads.get(other.self_name or "", ()):
                if (call := other.call_of(node)) and self._callee(call, other) is method:
                    yield other, call
        scopes = [user.top, *(f for f in user.functions if not f.cls or f.name == "__init__")]
        if method.name == "__init__" and method.cls:
            words = {method.cls.name, *user.aliases}
            near = {scope for word in words for scope in user.scopes_with(word)}
            scopes = [scope for scope in scopes if scope in near]
        for scope in scopes:
            for call in scope.index.of(ast.Call):
                if method.name == "__init__":
                    is_named = syntax.last_name(call.func) in words
                    if is_named and self.names.resolve(call.func, scope) is method.cls:
                        yield scope, call
                elif self._callee(call, scope) is method:
                    yield scope, call

    def _users(self, function: Function) -> Iterator[Module]:
        """The function's file and those that call it.

        With over four calling files, parse only the smallest, and mark the callers as incomplete.
        """
        module, project = function.module, self.names.project
        paths = calling_files(project, module.path, function.name) if module.path else []
        if len(paths) > _MAX_FILES:
            self._open[function].append(function)
            paths = [min(paths, key=lambda path: len(project.text(path)))]
        yield module
        yield from filter(None, map(self.names.module, paths))

    def named_calls(self, function: Function, module: Module) -> Iterator[Site]:
        """The calls in one file that run the function and spell its name."""
        for scope in module.scopes_with(function.name):
            for call in scope.index.of(ast.Call):
                named = syntax.last_name(call.func) == function.name
                if named and self._callee(call, scope) is function:
                    yield scope, call

    def is_part_of_a_model(self, cls: Class) -> bool:
        """Whether a method of some other class names this one, as a constructor does its layers."""
        return any(
            isinstance(scope, Function) and scope.cls and scope.cls is not cls
            for user in self.names.users(cls.module, cls.name, cls.name)
            for scope in user.scopes_with(cls.name, unless="class ")
        )

    def _constructions(self, cls: Class) -> Iterator[Site]:
        for scope in cls.module.scopes_with(cls.name, unless="class "):
            for node in scope.index.reads.get(cls.name, ()):
                if (call := scope.call_of(node)) and self.names.resolve(node, scope) is cls:
                    yield scope, call

    def _calls_in(self, method: Function, forward: Function) -> Iterator[Site]:
        for call in method.index.of(ast.Call):
            may_be_layer = method.own_attribute(call.func) or type(call.func) is not ast.Attribute
            if may_be_layer and self._callee(call, method) is forward:
                yield method, call
