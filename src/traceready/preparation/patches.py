"""Twins of live functions: the same globals and cells, with the code that the fixes wrote.

A function needs a twin if its text has changed or the user replaces it, or if it leads to such.
"""

import ast
import functools
from collections.abc import Iterable, Iterator, Mapping
from types import CellType, FunctionType, MethodType
from typing import Any

from torch import fx

from traceready.analysis import syntax
from traceready.analysis.scopes import Function
from traceready.errors import TracereadyError
from traceready.helpers import is_helper
from traceready.preparation.defining import build_function
from traceready.preparation.helpers import helper, leaf
from traceready.preparation.references import (
    CALLABLES,
    Reference,
    cell_values,
    own_lookups,
    parts,
    references,
)
from traceready.preparation.revision import Revision

_OLD_SELF, _NEW_SELF = "traceready_original", "traceready_twin"

Replacements = Mapping[FunctionType, FunctionType]
"""The user's own patches. Each runs as it is written, so it may call what it replaces."""


class Patches:
    """Makes the twins for one set of fixed files, each on first use."""

    def __init__(
        self, revisions: Iterable[Revision], replacements: Replacements | None = None
    ) -> None:
        self.replacements = replacements or {}
        self.revisions = {revision.file.path: revision for revision in revisions}
        # These are keyed by id, and hold the object so that the id stays its own.
        self._successors: dict[int, tuple[Any, list[Any]]] = {}
        self._twins: dict[int, tuple[Any, Any]] = {}
        self._originals: dict[int, Any] = {}
        self._additions: dict[tuple[str, int, str], Any] = {}

    def locate(self, function: Any) -> tuple[Revision, Function] | None:
        """The revision of a function's file, and its definition in the original."""
        if not isinstance(function, FunctionType):
            return None
        revision = self.revisions.get(function.__code__.co_filename)
        definition = revision and revision.file.definition(function.__code__)
        return (revision, definition) if revision and definition else None

    def reached(self, roots: Iterable[Any]) -> Iterator[Any]:
        """The callables among `roots`, and all that they lead to."""
        queue = [root for root in roots if isinstance(root, CALLABLES)]
        seen = set(map(id, queue))
        for value in queue:
            yield value
            if id(value) not in self._successors:
                named = [reference.target for reference in self._references(value)]
                self._successors[id(value)] = value, parts(value) + named
            for successor in self._successors[id(value)][1]:
                if id(successor) not in seen:
                    seen.add(id(successor))
                    queue.append(successor)

    def _references(self, function: Any) -> Iterator[Reference]:
        if place := self.locate(function):
            definition = place[0].function(place[1])
            yield from references(definition, function.__globals__, cell_values(function))

    def needs_twin(self, value: Any) -> bool:
        return any(map(self._is_changed, self.reached([value])))

    def _is_changed(self, value: Any) -> bool:
        place = self.locate(value)
        is_replaced = isinstance(value, FunctionType) and value in self.replacements
        return is_replaced or bool(place and place[0].has_changed(place[1]))

    def twinned(self, revision: Revision) -> set[str]:
        """The keys of the functions in this file that have been given a twin."""
        places = filter(None, (self.locate(old) for old, _ in self._twins.values()))
        return {definition.key for home, definition in places if home is revision}

    def original(self, value: Any) -> Any:
        """Undo `twin`."""
        return self._originals.get(id(value), value)

    def twin(self, value: Any) -> Any:
        """`value` with the fixes in it: `value` itself where it needs none."""
        if id(value) in self._twins:
            return self._twins[id(value)][1]
        if not self.needs_twin(value):
            return value
        twin: Any
        if isinstance(value, FunctionType):
            twin = self._function(value)
        elif isinstance(value, MethodType):
            twin = MethodType(self.twin(value.__func__), value.__self__)
        elif isinstance(value, functools.partial):
            twin = functools.partial(self.twin(value.func), *value.args, **value.keywords)
        elif isinstance(value, property):
            twin = type(value)(*map(self.twin, (value.fget, value.fset, value.fdel)))
        else:
            twin = type(value)(self.twin(value.__func__))
        self._twins[id(value)], self._originals[id(twin)] = (value, twin), value
        return twin

    def _function(self, old: FunctionType) -> Any:
        if patch := self.replacements.get(old):  # One patch may stand for several functions.
            copy = FunctionType(patch.__code__, patch.__globals__, closure=patch.__closure__)
            _copy_details(patch, copy)
            vars(copy).update(vars(patch))
            copy.__name__ = old.__name__
            return copy
        cells = dict(zip(old.__code__.co_freevars, old.__closure__ or (), strict=True))
        held = {name: value for name, value in cell_values(old).items() if self.needs_twin(value)}
        cells |= {name: CellType() for name in held}
        if place := self.locate(old):
            revision, definition = place
            if not revision.file.is_source_of(old.__code__):
                raise TracereadyError(f"{revision.file.path} has changed since it was fixed")
            new = revision.function(definition)
            twin = self.define(new, revision, old.__globals__, cells, (old, definition))
        else:  # A decorator's wrapper, or a lambda.
            twin = FunctionType(old.__code__, old.__globals__, closure=tuple(cells.values()))
            self._twins[id(old)] = old, twin
            _copy_details(old, twin)
            vars(twin).update({name: self.twin(value) for name, value in vars(old).items()})
        for name, value in held.items():
            cells[name].cell_contents = self.twin(value)
        return twin

    def define(
        self,
        new: Function,
        revision: Revision,
        namespace: dict[str, Any],
        cells: dict[str, CellType],
        before: tuple[FunctionType, Function] | None = None,
    ) -> Any:
        """A function of the fixed text. `before` is what it replaces, live and as source."""
        closure = cell_values(before[0]) if before else {}
        exchanged = {
            "_".join(ast.unparse(reference.node).split(".")): reference
            for reference in references(new, namespace, closure)
            if self.needs_twin(reference.target)
        }
        renamed = {
            reference.node: name
            for reference in references(new, namespace, closure)
            if isinstance(reference.node, ast.Attribute)
            if (name := "_".join(ast.unparse(reference.node).split("."))) in exchanged
        }
        added = syntax.names_in(new.node) & revision.additions.keys()
        own = {name: CellType() for name in (*exchanged, *added) if name not in cells}
        selves = {name: CellType() for name in (_OLD_SELF, _NEW_SELF) if before}
        for node in own_lookups(new) if before else ():
            found = ast.unparse(node)
            renamed[node] = f"({_NEW_SELF} if {found} is {_OLD_SELF} else {found})"
        function = build_function(new, revision, renamed, namespace, cells | own | selves)
        if before:
            selves[_OLD_SELF].cell_contents, selves[_NEW_SELF].cell_contents = before[0], function
            self._twins[id(before[0])] = before[0], function  # It may lead back to itself.
            _copy_details(before[0], function)
            vars(function).update(vars(before[0]) | vars(function))
        for name, cell in own.items():
            if name in exchanged:
                twin = self.twin(exchanged[name].target)
                cell.cell_contents = leaf(twin) if exchanged[name].is_leaf else twin
            else:
                cell.cell_contents = self._addition(name, revision, namespace)
        return self._finished(function, new, before and before[1], revision)

    def _finished(
        self, function: FunctionType, new: Function, old: Function | None, revision: Revision
    ) -> Any:
        """Give it the annotations, defaults and decorators that its old form did not have."""

        def evaluate(node: ast.expr) -> Any:
            return self.evaluate(node, revision, function.__globals__)

        known = _annotations(old) if old else {}
        function.__annotations__ = function.__annotations__ | {
            name: evaluate(node)
            for name, node in _annotations(new).items()
            if name not in known or not syntax.same(node, known[name])
        }
        defaults = new.node.args.defaults
        if not old or list(map(ast.dump, defaults)) != list(map(ast.dump, old.node.args.defaults)):
            function.__defaults__ = tuple(map(evaluate, defaults)) or None
        _copy_details(function, vars(function)["__wrapped__"])
        result: Any = function
        applied = set(map(ast.dump, old.node.decorator_list)) if old else set()
        for node in reversed(new.node.decorator_list):
            if ast.dump(node) not in applied:
                decorator = evaluate(node)
                result = leaf(result) if decorator is fx.wrap else decorator(result)
        return result

    def _addition(self, name: str, revision: Revision, namespace: dict[str, Any]) -> Any:
        """The value of a top-level name that only the fixed text has."""
        key, statement = (revision.file.path, id(namespace), name), revision.additions[name]
        if key not in self._additions:
            definition = revision.module.definitions.get(statement)
            if is_helper(statement):
                self._additions[key] = helper(name)
            elif isinstance(definition, Function):
                self._additions[key] = self.define(definition, revision, namespace, {})
            else:
                scope: dict[str, Any] = {}
                code = compile(ast.Module([statement], []), revision.file.path, "exec")
                exec(code, namespace, scope)
                self._additions[key] = scope[name]
        return self._additions[key]

    def evaluate(
        self, node: ast.expr, revision: Revision, namespace: dict[str, Any], local: Any = None
    ) -> Any:
        """The value of an expression of the fixed text."""
        names = syntax.names_in(node) & revision.additions.keys()
        added = {name: self._addition(name, revision, namespace) for name in names}
        return eval(ast.unparse(node), namespace | added | (local or {}))


def _annotations(function: Function) -> dict[str, ast.expr]:
    parameters = [*function.positional, *function.node.args.kwonlyargs]
    found = {p.arg: p.annotation for p in parameters} | {"return": function.node.returns}
    return {name: node for name, node in found.items() if node}


def _copy_details(source: FunctionType, target: FunctionType) -> None:
    for name in (*functools.WRAPPER_ASSIGNMENTS, "__defaults__", "__kwdefaults__"):
        setattr(target, name, getattr(source, name))
