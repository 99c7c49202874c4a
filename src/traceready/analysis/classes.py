"""Class hierarchies, and what a class stores on its instances."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from traceready.analysis import syntax, vocabulary
from traceready.analysis.names import Names
from traceready.analysis.programs import may_be_a_model
from traceready.analysis.scopes import Class, Function, Module, Scope

_REGISTERS = ("register_buffer", "register_parameter", "add_module", "register_module")
_MODULE_BASES = ("LightningModule", "PreTrainedModel", "ScriptModule", "ModelMixin")
_NEUTRAL_BASES = ("builtins.object", "abc.ABC", "typing.Generic")


@dataclass(frozen=True)
class Store:
    """One place where an attribute of `self` is set."""

    function: Function
    node: ast.expr
    """The assignment's target, or the call that registers the attribute."""
    value: ast.expr | None
    """The expression stored, where it is stored whole."""

    @property
    def in_constructor(self) -> bool:
        return self.function.name == "__init__"


class Classes:
    def __init__(self, names: Names) -> None:
        self.names = names
        self._lineages: dict[Class, list[Class | str]] = {}
        self._ancestries: dict[Class, list[Class]] = {}
        self._stores: dict[Class, dict[str, list[Store]]] = {}
        self._subclasses: dict[Class, list[Class]] = {}
        self._in_file: dict[Module, dict[Class, list[Class]]] = {}
        self._outside: dict[tuple[Class, str], list[tuple[Scope, ast.Attribute]]] = {}

    def lineage(self, cls: Class) -> list[Class | str]:
        """The class and its ancestors, nearest first. A base that cannot be found is "?"."""
        if cls not in self._lineages:
            found = self._lineages[cls] = [cls]
            for node in cls.node.bases:
                named = node.value if isinstance(node, ast.Subscript) else node
                base = self.names.resolve(named, cls.outer)
                if isinstance(base, Class):
                    found += [b for b in self.lineage(base) if b not in found]
                elif base not in _NEUTRAL_BASES:
                    found.append(base if isinstance(base, str) else "?")
        return self._lineages[cls]

    def ancestry(self, cls: Class) -> list[Class]:
        """The part of the lineage whose source can be read."""
        if cls not in self._ancestries:
            self._ancestries[cls] = [base for base in self.lineage(cls) if isinstance(base, Class)]
        return self._ancestries[cls]

    def foreign_bases(self, cls: Class) -> list[str]:
        return [base for base in self.lineage(cls) if isinstance(base, str)]

    def is_module(self, cls: Class) -> bool:
        """Whether the class is certainly an `nn.Module`."""
        return any(
            base.startswith(("torch.nn.", "torchvision.models.")) and "Parameter" not in base
            for base in self.foreign_bases(cls)
            if not base.startswith("torch.nn.utils")
        ) or any(base.endswith(_MODULE_BASES) for base in self.foreign_bases(cls))

    def may_be_module(self, cls: Class) -> bool:
        """Also true for a class that has a `forward` and a base that cannot be read."""
        if self.is_module(cls):
            return True
        forward = cls.methods.get("forward")
        unknown = [b for b in self.foreign_bases(cls) if not b.startswith(("torch.", "builtins."))]
        return bool(forward and forward.self_name and unknown)

    def method(self, cls: Class, name: str, *, inherited: bool = False) -> Function | None:
        for base in self.ancestry(cls)[inherited:]:
            if name in base.methods:
                return base.methods[name]
        return None

    def subclasses(self, cls: Class) -> list[Class]:
        """Every class of the project that inherits from this one."""
        if cls not in self._subclasses:
            found = self._subclasses[cls] = []
            for module in self.names.users(cls.module, cls.name):
                by_base = module.classes_by_base
                for other in (*by_base.get(cls.name, ()), *by_base.get("", ())):
                    if other is not cls and cls in self.lineage(other):
                        found += [c for c in (other, *self.subclasses(other)) if c not in found]
        return self._subclasses[cls]

    def subclasses_in_file(self, cls: Class) -> list[Class]:
        """The class and those of its own file that inherit from it."""
        if cls.module not in self._in_file:
            below = self._in_file[cls.module] = defaultdict(list)
            for other in cls.module.classes:
                for base in self.ancestry(other):
                    below[base].append(other)
        return self._in_file[cls.module][cls]

    def family(self, cls: Class) -> list[Class]:
        """The classes whose code can run on an instance that is a `cls`."""
        bases = (base for one in (cls, *self.subclasses(cls)) for base in self.ancestry(one))
        return list(dict.fromkeys(bases))

    def own_stores(self, cls: Class) -> dict[str, list[Store]]:
        if cls not in self._stores:
            found = self._stores[cls] = defaultdict(list)
            for function in cls.methods.values():
                for name, store in _stores_in(function):
                    found[name].append(store)
        return self._stores[cls]

    def stores(self, cls: Class, name: str) -> list[Store]:
        """Where the class or an ancestor sets `self.name`."""
        return [s for base in self.ancestry(cls) for s in self.own_stores(base).get(name, ())]

    def family_stores(self, cls: Class, name: str) -> list[Store]:
        return [s for base in self.family(cls) for s in self.own_stores(base).get(name, ())]

    def sets_any_attribute(self, cls: Class) -> bool:
        """Whether the family has code like `setattr(self, name, value)`, for names from outside."""
        calls = (store.node for store in self.family_stores(cls, ""))
        return any(
            isinstance(call, ast.Call) and len(call.args) == 3 and type(call.args[1]) is ast.Name
            for call in calls
        ) or any("__dict__" in base.module.source.of(base.node) for base in self.family(cls))

    def is_set_by_name(self, cls: Class, name: str) -> bool:
        """Whether code near the class may give this name to `setattr`, for another's attribute."""
        for module in self.names.users(cls.module, cls.name, "setattr("):
            for scope in module.scopes_with("setattr"):
                for call in scope.index.of(ast.Call):
                    if syntax.is_name(call.func, "setattr") and len(call.args) == 3:
                        owner, given = syntax.last_name(call.args[0]), call.args[1]
                        is_open = isinstance(given, ast.Name | ast.Subscript | ast.Attribute)
                        if syntax.string(given) == name or (is_open and may_be_a_model(owner)):
                            return True
        return False

    def declares(self, cls: Class, name: str) -> bool:
        """Whether some class of the family has a class variable or a method of this name."""
        return any(name in c.methods or name in c.variables for c in self.family(cls))

    def outside_uses(self, cls: Class, name: str) -> list[tuple[Scope, ast.Attribute]]:
        """Each `something.name` near the class, where `something` is not a method's `self`."""
        if (cls, name) not in self._outside:
            self._outside[cls, name] = [
                (scope, node)
                for module in self.names.users(cls.module, cls.name, f".{name}")
                for scope in module.scopes_with(name, after=".", unless="self.")
                for node in scope.index.of(ast.Attribute)
                if node.attr == name
                and not (isinstance(scope, Function) and scope.own_attribute(node))
            ]
        return self._outside[cls, name]

    def is_taken(self, cls: Class, name: str) -> bool:
        """Whether a new attribute of this name could collide with another."""
        texts = (relative.module.source.of(relative.node) for relative in self.family(cls))
        return (
            name in vocabulary.MODULE_ATTRIBUTES | vocabulary.LAYER_ATTRIBUTES
            or self.declares(cls, name)
            or bool(self.family_stores(cls, name))
            or any(syntax.has_word(text, f"self.{name}") for text in texts)
            or self._is_named_outside(cls, name)
        )

    def _is_named_outside(self, cls: Class, name: str) -> bool:
        """Whether nearby code has `something.name`, or gives the name to `getattr` or its kind."""
        spelled = re.compile(rf"""attr\([^,]*,\s*["']{re.escape(name)}["']""")
        for relative in self.family(cls):
            files = self.names.users(relative.module, relative.name, "attr(")
            if any(file.mentions("attr(") and spelled.search(file.source.text) for file in files):
                return True
            if not all(self.names.dotted(n, s) for s, n in self.outside_uses(relative, name)):
                return True
        return False

    def borrower(self, method: Function) -> ast.Attribute | None:
        """Where code outside the class's family takes the method, as in `forward = Net.forward`."""
        for scope, node in self.outside_uses(method.cls, method.name) if method.cls else ():
            user = scope.cls if isinstance(scope, Function) else None
            is_subclass = user and method.cls in self.lineage(user)
            if not is_subclass and self.names.resolve(node, scope) is method:
                if isinstance(node.ctx, ast.Load):
                    return node
        return None

    def is_constant(self, cls: Class, name: str) -> bool:
        """Whether nothing in sight assigns the attribute after construction."""
        return all(store.in_constructor for store in self.family_stores(cls, name)) and all(
            isinstance(node.ctx, ast.Load) for _, node in self.outside_uses(cls, name)
        )


def _stores_in(function: Function) -> Iterator[tuple[str, Store]]:
    if not function.self_name:
        return
    for statement in syntax.statements(function.node.body):
        if isinstance(statement, ast.Expr):
            call = statement.value
            if not isinstance(call, ast.Call):
                continue
            given = call.args
            if syntax.is_name(call.func, "setattr") and given:
                registers, given = syntax.is_name(given[0], function.self_name), given[1:]
            else:
                registers = function.own_attribute(call.func) in _REGISTERS
            if registers and given:
                # A computed name is filed under "", where it makes any attribute uncertain.
                value = given[1] if len(given) > 1 else None
                yield syntax.string(given[0]) or "", Store(function, call, value)
        elif isinstance(statement, ast.Assign | ast.Delete):
            for target in statement.targets:
                yield from _targets(function, target, getattr(statement, "value", None))
        elif isinstance(statement, ast.AnnAssign) and statement.value:
            yield from _targets(function, statement.target, statement.value)
        elif isinstance(statement, ast.AugAssign | ast.For):
            yield from _targets(function, statement.target, None)


def _targets(
    function: Function, target: ast.expr, value: ast.expr | None
) -> Iterator[tuple[str, Store]]:
    if name := function.own_attribute(target):
        yield name, Store(function, target, value)
    elif isinstance(target, syntax.Display):
        values = value.elts if isinstance(value, syntax.Display) else []
        for at, element in enumerate(target.elts):
            paired = values[at] if len(values) == len(target.elts) else None
            yield from _targets(function, element, paired)
