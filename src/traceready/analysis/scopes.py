"""A parsed file as scopes: its functions and classes, and an index of each body.

A body is indexed when it is first asked about, so code that no model runs costs little.
"""

from __future__ import annotations

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from traceready.analysis import syntax, vocabulary
from traceready.helpers import is_helper
from traceready.source import Text, parse

N = TypeVar("N", bound=ast.AST)

_NOT_NODES = vocabulary.words(
    "ctx op ops id attr arg kind type_comment conversion is_async simple level module name asname "
    "kwd_attrs rest str"
)
_CHILDREN: dict[type, tuple[str, ...]] = {
    ast.Constant: (),
    ast.MatchSingleton: (),
    ast.Global: (),
    ast.Nonlocal: (),
    # A nested scope has its own index; only what is evaluated outside it belongs to this one.
    ast.FunctionDef: ("decorator_list",),
    ast.AsyncFunctionDef: ("decorator_list",),
}
_CONDITIONAL = ast.IfExp | ast.BoolOp | ast.Lambda | syntax.Comprehension
_NAMED_BINDERS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.ExceptHandler)


class Index:
    """The nodes of one body by type, their parents, and where each name is bound and read."""

    def __init__(self, root: ast.AST, tops: list[Any]) -> None:
        self.parents: dict[ast.AST, ast.AST] = dict.fromkeys(tops, root)
        self.nodes: dict[type, list[Any]] = defaultdict(list)
        parents, nodes, queue = self.parents, self.nodes, list(tops)
        for node in queue:
            kind = type(node)
            nodes[kind].append(node)
            try:
                fields = _CHILDREN[kind]
            except KeyError:
                fields = _CHILDREN[kind] = tuple(f for f in node._fields if f not in _NOT_NODES)
            for field in fields:
                value = getattr(node, field)
                if type(value) is list:
                    for child in value:
                        if child is not None:
                            parents[child] = node
                            queue.append(child)
                elif value is not None:
                    parents[value] = node
                    queue.append(value)

    def of(self, kind: type[N]) -> list[N]:
        return self.nodes.get(kind, [])

    @cached_property
    def reads(self) -> dict[str, list[ast.Name]]:
        found = defaultdict(list)
        for name in self.of(ast.Name):
            if type(name.ctx) is ast.Load:
                found[name.id].append(name)
        return dict(found)

    @cached_property
    def bindings(self) -> dict[str, list[ast.AST]]:
        found: dict[str, list[ast.AST]] = defaultdict(list)
        for name in self.of(ast.Name):
            if type(name.ctx) is not ast.Load:
                found[name.id].append(name)
        for parameter in self.of(ast.arg):
            found[parameter.arg].append(parameter)
        for alias in self.of(ast.alias):
            found[alias.asname or alias.name.partition(".")[0]].append(alias)
        for kind in (*_NAMED_BINDERS, ast.MatchAs, ast.MatchStar):
            for node in self.nodes.get(kind, ()):
                if node.name:
                    found[node.name].append(node)
        for nodes in found.values():
            if len(nodes) > 1:
                nodes.sort(key=syntax.position)
        return dict(found)


class Scope:
    """A body of code: a function, or the top level of a file."""

    def __init__(self, module: Module, node: syntax.Def | ast.Module, outer: Scope | None) -> None:
        self.module = module
        self.node = node
        self.outer = outer

    @cached_property
    def index(self) -> Index:
        head = [] if isinstance(self.node, ast.Module) else [self.node.args]
        return Index(self.node, [*head, *self.node.body])

    def parent(self, node: ast.AST) -> ast.AST | None:
        return self.index.parents.get(node)

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        parents = self.index.parents
        while node in parents:
            node = parents[node]
            yield node

    def call_of(self, node: ast.AST) -> ast.Call | None:
        """The call in which this node is the function."""
        parent = self.index.parents.get(node)
        return parent if isinstance(parent, ast.Call) and parent.func is node else None

    def assigned_value(self, target: ast.AST) -> ast.expr | None:
        """`value`, if this node is the whole target of `target = value`."""
        parent = self.parent(target)
        return getattr(parent, "value", None) if syntax.only_target(parent) is target else None

    def statement(self, node: ast.AST) -> ast.stmt:
        if isinstance(node, ast.stmt):
            return node
        return next(outer for outer in self.ancestors(node) if isinstance(outer, ast.stmt))

    def are_alternatives(self, a: ast.AST, b: ast.AST) -> bool:
        """Whether two nodes stand in different arms of one `if`."""
        shared = next((outer for outer in self.ancestors(a) if syntax.contains(outer, b)), None)
        if not isinstance(shared, ast.If) or not shared.orelse:
            return False
        arms = syntax.position(shared.body[0]), syntax.position(shared.orelse[0])
        first, second = sorted([syntax.position(a), syntax.position(b)])
        return arms[0] <= first < arms[1] <= second

    def block(self, statement: ast.AST) -> list[ast.stmt]:
        """The list of statements that holds this one."""
        return self._blocks[statement]

    @cached_property
    def _blocks(self) -> dict[ast.AST, list[ast.stmt]]:
        owners = {self.index.parents[s] for s in self.index.parents if isinstance(s, ast.stmt)}
        return {s: block for owner in owners for block in syntax.blocks(owner) for s in block}


class Function(Scope):
    """A function or a method."""

    node: syntax.Def

    def __init__(
        self, module: Module, node: syntax.Def, outer: Scope, cls: Class | None, key: str
    ) -> None:
        super().__init__(module, node, outer)
        self.name = node.name
        self.cls = cls
        self.key = key
        self.inner: list[Function] = []
        self.is_at_top = cls is None and outer is module.top
        self.is_variadic = bool(node.args.vararg or node.args.kwarg)

    @property
    def is_helper(self) -> bool:
        """Whether a fix has added this function."""
        return self.is_at_top and self.name.startswith("_") and is_helper(self.node)

    @cached_property
    def decorators(self) -> set[str]:
        return {
            syntax.last_name(d.func if isinstance(d, ast.Call) else d)
            for d in self.node.decorator_list
        }

    @cached_property
    def positional(self) -> list[ast.arg]:
        return [*self.node.args.posonlyargs, *self.node.args.args]

    @cached_property
    def self_name(self) -> str | None:
        """The name of the instance, in a method."""
        if self.cls and self.positional and not self.decorators & {"staticmethod", "classmethod"}:
            return self.positional[0].arg
        return None

    @cached_property
    def parameters(self) -> list[ast.arg]:
        """The named parameters that a caller supplies."""
        bound = bool(self.cls and "staticmethod" not in self.decorators)
        return [*self.positional[bound:], *self.node.args.kwonlyargs]

    @cached_property
    def defaults(self) -> dict[ast.arg, ast.expr]:
        given = self.node.args
        pairs = [
            *zip(reversed(self.positional), reversed(given.defaults), strict=False),
            *zip(given.kwonlyargs, given.kw_defaults, strict=True),
        ]
        return {parameter: default for parameter, default in pairs if default}

    @cached_property
    def flags(self) -> dict[str, bool]:
        """The parameters whose default is True or False, and which declare no other type."""
        return {
            parameter.arg: default.value
            for parameter, default in self.defaults.items()
            if isinstance(default, ast.Constant) and isinstance(default.value, bool)
            if not parameter.annotation or syntax.is_name(parameter.annotation, "bool")
        }

    @cached_property
    def nonlocals(self) -> set[str]:
        """The names that this function, or one inside it, declares `nonlocal`."""
        own = {name for statement in self.index.of(ast.Nonlocal) for name in statement.names}
        return own.union(*(inner.nonlocals for inner in self.inner))

    def always_runs(self, node: ast.AST) -> bool:
        """Whether each call of the function that returns has evaluated this expression."""
        statement = self.statement(node)
        return (
            statement in self.node.body
            and not any(isinstance(outer, _CONDITIONAL) for outer in self.ancestors(node))
            and all(leave.lineno >= statement.lineno for leave in self.index.of(ast.Return))
        )

    @cached_property
    def own_attributes(self) -> dict[str, list[ast.Attribute]]:
        """Each `self.name`, by its name."""
        found: dict[str, list[ast.Attribute]] = {}
        for node in self.index.of(ast.Attribute):
            if self.own_attribute(node):
                found.setdefault(node.attr, []).append(node)
        return found

    @cached_property
    def instance_class(self) -> Class | None:
        """The class of `self`, in a method that never gives that name another meaning."""
        is_plain = self.self_name and len(self.index.bindings.get(self.self_name, ())) == 1
        return self.cls if is_plain else None

    def own_attribute(self, node: ast.AST | None) -> str | None:
        """`name` for `self.name`."""
        if type(node) is ast.Attribute and getattr(node.value, "id", "") == self.self_name:
            return node.attr
        return None


class Class:
    """A class statement."""

    def __init__(self, module: Module, node: ast.ClassDef, outer: Scope, key: str) -> None:
        self.module = module
        self.node = node
        self.outer = outer
        self.name = node.name
        self.key = key
        self.methods: dict[str, Function] = {}

    @cached_property
    def variables(self) -> dict[str, ast.Assign | ast.AnnAssign]:
        """What the class body assigns or annotates."""
        found: dict[str, ast.Assign | ast.AnnAssign] = {}
        for statement in syntax.statements(self.node.body):
            if isinstance(statement, ast.Assign):
                found |= dict.fromkeys(syntax.names_in(*statement.targets), statement)
            elif isinstance(statement, ast.AnnAssign):
                found |= dict.fromkeys(syntax.names_in(statement.target), statement)
        return found


class Module:
    """One parsed file. A `key` names a definition in a way that survives edits to the file."""

    def __init__(self, text: str, path: Path | None = None) -> None:
        self.source = Text(text)
        self.tree = parse(text)
        self.path = path
        self.top = Scope(self, self.tree, None)
        self.functions: list[Function] = []
        self.classes: list[Class] = []
        self.definitions: dict[ast.AST, Function | Class] = {}
        self.globals: dict[str, list[ast.stmt]] = defaultdict(list)
        self.rebound: set[str] = set()
        """Names that some function declares `global`."""
        self._keys: Counter[str] = Counter()
        self._mentioned: dict[str, bool] = {}
        self._scopes: dict[tuple[str, str, str], list[Scope]] = {}
        self._collect(self.tree.body, self.top, None, "")

    def _collect(self, body: list[ast.stmt], outer: Scope, cls: Class | None, prefix: str) -> None:
        for statement in syntax.statements(body):
            if not prefix:
                for name in bound_by(statement):
                    self.globals[name].append(statement)
            if isinstance(statement, ast.Global):
                self.rebound.update(statement.names)
            if not isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                continue
            name = prefix + statement.name
            self._keys[name] += 1
            key = name if self._keys[name] == 1 else f"{name}#{self._keys[name]}"
            if isinstance(statement, ast.ClassDef):
                inner = self.definitions[statement] = Class(self, statement, outer, key)
                self.classes.append(inner)
                self._collect(statement.body, outer, inner, f"{key}.")
                continue
            function = self.definitions[statement] = Function(self, statement, outer, cls, key)
            self.functions.append(function)
            if cls:
                cls.methods[function.name] = function
            elif isinstance(outer, Function):
                outer.inner.append(function)
            self._collect(statement.body, function, None, f"{key}.")

    def release(self) -> None:
        """Break the reference cycles of a module that is done with, which frees it at once."""
        for part in (*self.functions, *self.classes, self.top, self):
            vars(part).clear()

    @cached_property
    def aliases(self) -> set[str]:
        """The global names that may stand for something of another name."""
        return {
            name
            for name, statements in self.globals.items()
            for statement in statements
            if isinstance(statement, ast.Assign)
            or any(alias.asname == name for alias in getattr(statement, "names", ()))
        }

    @cached_property
    def renamed(self) -> dict[str, set[str]]:
        """For each `name` in `from ... import name as other`, those other names."""
        found: dict[str, set[str]] = defaultdict(set)
        for statement, *_ in self.globals.values():
            for alias in statement.names if isinstance(statement, ast.ImportFrom) else ():
                found[alias.name].update(filter(None, [alias.asname]))
        return dict(found)

    @cached_property
    def fx_leaves(self) -> set[str]:
        """The names in statements such as `torch.fx.wrap("name")`."""
        calls = (s.value for s in self.tree.body if isinstance(s, ast.Expr))
        wraps = (c for c in calls if isinstance(c, ast.Call) and syntax.last_name(c.func) == "wrap")
        return {syntax.string(given) or syntax.last_name(given) for c in wraps for given in c.args}

    @cached_property
    def mentioned_definitions(self) -> dict[str, set[str]]:
        """For each top-level class and function, the others whose names its text has."""
        texts = {
            one.name: self.source.of(one.node)
            for one in self.definitions.values()
            if "." not in one.key
        }
        return {name: texts.keys() & re.findall(r"\w+", text) for name, text in texts.items()}

    @cached_property
    def function_names(self) -> set[str]:
        return {function.name for function in self.functions}

    @cached_property
    def _scope_by_line(self) -> list[Scope]:
        scopes = [self.top] * (len(self.source.lines) + 1)
        for function in self.functions:
            first, last = function.node.lineno, function.node.end_lineno or 0
            scopes[first : last + 1] = [function] * (last + 1 - first)
        return scopes

    @cached_property
    def classes_by_base(self) -> dict[str, list[Class]]:
        """The classes under the last name of each base. Those of an alias are under ""."""
        found: dict[str, list[Class]] = defaultdict(list)
        for cls in self.classes:
            for name in map(syntax.last_name, cls.node.bases):
                found["" if name in self.aliases else name].append(cls)
        return dict(found)

    def mentions(self, *snippets: str) -> bool:
        """Whether the file's text has one of these."""
        for snippet in snippets:
            if snippet not in self._mentioned:
                self._mentioned[snippet] = snippet in self.source.text
        return any(self._mentioned[snippet] for snippet in snippets)

    def scopes_with(self, word: str, after: str = "", unless: str = "") -> list[Scope]:
        """The scopes whose text has this word, `after` one prefix but not after another.

        It saves indexing the others.
        """
        key = word, after, unless
        if key in self._scopes:
            return self._scopes[key]
        text, found = self.source.text, dict[Scope, None]()
        at = text.find(after + word)
        while at >= 0:
            start = at + len(after)
            end = start + len(word)
            left, right = text[start - 1 : start], text[end : end + 1]
            whole = not (left.isalnum() or right.isalnum() or "_" in (left, right))
            excluded = left in ("'", '"') or (unless and text.endswith(unless, 0, start))
            if whole and not excluded:
                found[self._scope_by_line[self.source.line_at(start)]] = None
            at = text.find(after + word, end)
        return self._scopes.setdefault(key, list(found))


def bound_by(statement: ast.stmt) -> Iterator[str]:
    targets: list[ast.expr] = []
    match statement:
        case ast.Import() | ast.ImportFrom():
            yield from (alias.asname or alias.name.partition(".")[0] for alias in statement.names)
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            yield statement.name
        case ast.Assign() | ast.Delete():
            targets = statement.targets
        case ast.AnnAssign() | ast.AugAssign() | ast.For():
            targets = [statement.target]
        case ast.With():
            targets = [item.optional_vars for item in statement.items if item.optional_vars]
    for target in targets:
        for node in ast.walk(target):
            if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
                yield node.id
