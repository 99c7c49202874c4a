"""The values of local names, parameters and attributes."""

import ast
from abc import ABC, abstractmethod
from collections.abc import Sequence

from traceready.analysis import claims, operators, syntax, vocabulary
from traceready.analysis.annotations import declared
from traceready.analysis.callers import Callers
from traceready.analysis.classes import Classes
from traceready.analysis.evidence import Evidence
from traceready.analysis.memo import Memo
from traceready.analysis.names import Global, Names
from traceready.analysis.scopes import Class, Function, Scope
from traceready.analysis.uses import Uses
from traceready.analysis.values import (
    NONE,
    NUMBERS,
    SEQUENCES,
    UNKNOWN,
    Kind,
    Traced,
    Value,
    join,
    sequence,
    sequence_of,
)

_MAX_DEFINITIONS = 12
_DEEP = 25
_GROWS = ("append", "insert", "extend", "add_module")


class Variables(ABC):
    """A variable holds the value of an expression, which the subclass `Inference` works out."""

    def __init__(self, names: Names, classes: Classes, evidence: Evidence | None) -> None:
        self.names = names
        self.classes = classes
        self.evidence = evidence or Evidence()
        self._has_run = evidence is not None
        self.callers = Callers(names, self.callee)
        self.memo = Memo()
        self._uses: dict[Scope, Uses] = {}
        self._in_order: set[Scope] = set()

    @abstractmethod
    def value(self, node: ast.AST, scope: Scope) -> Value: ...

    @abstractmethod
    def callee(self, call: ast.Call, scope: Scope) -> Function | None: ...

    def uses(self, scope: Scope) -> Uses:
        if scope not in self._uses:
            self._uses[scope] = Uses(scope, self.names)
        return self._uses[scope]

    def global_(self, found: object) -> Value:
        if isinstance(found, Global):
            return self.value(found.value, found.module.top)._replace(traced=Traced.NO)
        return Value(Kind.FLOAT, natural=True) if found in ("math.pi", "numpy.pi") else UNKNOWN

    def name(self, name: ast.Name, scope: Scope) -> Value:
        found = self.uses(scope).definitions.reaching(name) if scope.outer else []
        owner = scope
        while not found and owner.outer and owner.outer.outer:
            owner = owner.outer
            found = owner.index.bindings.get(name.id, [])
        if not found:
            return self.global_(self.names.resolve(name, scope))
        values = [self._at(name, binding, owner) for binding in found[:_MAX_DEFINITIONS]]
        result = join([*values, UNKNOWN] if len(found) > _MAX_DEFINITIONS else values)
        if isinstance(owner, Function) and (owner.inner or owner.outer is not owner.module.top):
            if name.id in owner.nonlocals:  # Any call may have bound it to anything.
                result = Value(Kind.UNKNOWN, result.traced)
        if result.kind is Kind.UNKNOWN and any(value.is_tensor for value in values):
            result = self._shown(result, [name], scope)
        if result.kind is Kind.LIST:
            result = self._grown(result, owner.index.reads.get(name.id, []), owner)
        if result.kind in (Kind.UNKNOWN, Kind.NUMBER) or result.presumed:
            seen = self._seen(self.evidence.variables, owner, name.id)
            if seen.kind is not Kind.UNKNOWN:
                parts = [value for value in values if value.kind is not result.kind]
                result = _settled(result, seen._replace(natural=result.natural), parts)
        return result

    def _at(self, read: ast.Name, binding: ast.AST, scope: Scope) -> Value:
        """What a binding holds at one read. A run counts only as far as its type tests allow."""
        value = self.bound(binding, scope)
        if not self._has_run or not isinstance(binding, ast.arg | ast.Name):
            return value
        is_parameter = isinstance(binding, ast.arg)
        table = self.evidence.arguments if is_parameter else self.evidence.variables
        seen = self._seen(table, scope, read.id)
        is_open = is_parameter or value.kind in (Kind.UNKNOWN, Kind.NUMBER) or value.presumed
        if not is_open or seen.kind in (Kind.UNKNOWN, Kind.MODULE, Kind.NONE):
            return value
        reads = self.uses(scope).definitions.readers(binding)
        if tests := list(claims.type_tests(reads, scope, self.names)):
            others = self._claims(binding, scope) if isinstance(binding, ast.arg) else [value]
            here = claims.narrowed(seen, others, tests, read, scope)
            if here.kind is not Kind.UNKNOWN:
                return _traced(here, Traced.INPUT if here.is_tensor else value.traced)
        tested = [] if is_parameter else claims.tested(reads, scope, self.names)
        return _settled(value, seen._replace(natural=value.natural), tested) if tested else value

    def _claims(self, parameter: ast.arg, function: Scope) -> list[Value]:
        """What the annotation, the default and the callers in sight admit for a parameter."""
        if not isinstance(function, Function) or parameter not in function.parameters:
            return []
        found = claims.annotated(parameter.annotation, function, self.names)
        reads = self.uses(function).definitions.readers(parameter)
        is_plain = not found and self.uses(function).shown_kind(reads) is Kind.UNKNOWN
        seen = self._seen(self.evidence.arguments, function, parameter.arg)
        if default := function.defaults.get(parameter):
            found.append(self.value(default, function.module.top))
        for scope, node in self.callers.arguments(function, parameter, widely=True):
            found.append(self.value(node, scope))
            # Such as a `collate_fn`, which may hand a list to a helper that takes tensors too.
            if is_plain and seen.is_tensor and found[-1].kind is Kind.UNKNOWN:
                found += [claims.OTHER] * (function.is_at_top and self._is_outsider(scope))
        return found

    def _is_outsider(self, caller: Scope) -> bool:
        """Whether this is code that the model did not run, and that belongs to no other model."""
        if not isinstance(caller, Function):
            return True
        home = caller.module is self.names.home and caller.key in self.evidence.arguments
        has_run = home or (caller.module.path, caller.key) in self.evidence.elsewhere
        return not has_run and not (caller.cls and self.classes.may_be_module(caller.cls))

    def bound(self, binding: ast.AST, scope: Scope) -> Value:
        """The value that one binding gives its name."""
        return self.memo.get((binding,), lambda: self._bound(binding, scope))

    def _bound(self, binding: ast.AST, scope: Scope) -> Value:
        if isinstance(binding, ast.arg) and isinstance(scope, Function):
            return self._parameter(binding, scope)
        if not isinstance(binding, ast.Name):
            return UNKNOWN
        if self.memo.depth > _DEEP and scope not in self._in_order:
            self._in_order.add(scope)  # From the top down, each step of a long chain is short.
            bindings = (one for found in scope.index.bindings.values() for one in found)
            start = syntax.position(scope.statement(binding))
            for earlier in sorted(bindings, key=syntax.position):
                if syntax.position(earlier) < start:
                    self.bound(earlier, scope)
        value = self.stored(binding, scope)
        if value.kind in (Kind.UNKNOWN, Kind.NUMBER):
            return self._shown(value, self.uses(scope).definitions.readers(binding), scope)
        return value

    def stored(self, target: ast.AST, scope: Scope) -> Value:
        """What an assignment or a loop puts into one of its targets."""
        parent = scope.parent(target)
        match parent:
            case ast.Assign(value=value) | ast.NamedExpr(value=value):
                return self.value(value, scope)
            case ast.AnnAssign(value=ast.expr() as value):
                found = self.value(value, scope)
                return found if found.kind is not Kind.UNKNOWN else _as(parent.annotation, found)
            case ast.AugAssign() if isinstance(target, ast.Name):
                change = self.value(parent.value, scope)
                return operators.binary(parent.op, self.name(target, scope), change)
            case ast.For(iter=source) | ast.comprehension(iter=source):
                return self.value(source, scope).item()
            case ast.Tuple(elts=targets) | ast.List(elts=targets):
                whole = self.stored(parent, scope)
                fixed = whole.items is not None and len(whole.items) == len(targets)
                return whole.item([*map(id, targets)].index(id(target)) if fixed else None)
            case ast.Starred() if outer := scope.parent(parent):
                return sequence_of(Kind.LIST, self.stored(outer, scope).item())
        return UNKNOWN

    def _shown(self, value: Value, reads: Sequence[ast.expr], scope: Scope) -> Value:
        """`value`, with the kind that these reads of it show."""
        uses = self.uses(scope)
        kind = uses.shown_kind(reads)
        if kind is Kind.INT and value.kind in (Kind.UNKNOWN, Kind.INT, Kind.NUMBER):
            natural = value.natural or any(uses.is_size_argument(read) for read in reads)
            return value._replace(kind=kind, presumed=False, natural=natural)
        if kind is Kind.TENSOR and value.kind is Kind.UNKNOWN:
            return value._replace(kind=kind, presumed=any(map(uses.is_type_tested, reads)))
        return value

    def _grown(self, value: Value, reads: Sequence[ast.expr], scope: Scope) -> Value:
        """A list or a container of modules, with what is put into it later."""
        added = []
        for read in reads:
            parent = scope.parent(read)
            call = scope.parent(parent) if parent else None
            if isinstance(call, ast.Call) and syntax.method_call(call, *_GROWS) and call.args:
                new = self.value(call.args[-1], scope)
                added.append(new.item() if syntax.method_call(call, "extend") else new)
            elif isinstance(parent, ast.Subscript) and not isinstance(parent.ctx, ast.Load):
                added.append(self.stored(parent, scope))
        if not added:
            return value
        element = join([*added, value.item()] if value.items or value.element else added)
        return value._replace(items=None, element=element, traced=max(value.traced, element.traced))

    def _parameter(self, parameter: ast.arg, function: Function) -> Value:
        if parameter.arg == function.self_name and parameter is function.positional[0]:
            return Value(Kind.MODULE, cls=function.cls)
        if parameter not in function.parameters:
            return UNKNOWN
        default = function.defaults.get(parameter)
        widely = self._has_run and function.name == "__init__"  # A run shows only what it stored.
        passed = self.callers.arguments(function, parameter, widely=widely)
        supplied = [self.value(node, scope) for scope, node in passed]
        defaults = [self.value(default, function.module.top)] if default else []
        given = self._given(supplied, defaults, function)
        value = _as(parameter.annotation, given)
        reads = self.uses(function).definitions.readers(parameter)
        if not parameter.annotation and value.kind is Kind.NONE:
            value = Value(optional=True)
        if value.kind is Kind.UNKNOWN or value.presumed:
            value = self._shown(value, reads, function)
        if value.kind is Kind.UNKNOWN:
            value = self._as_layer_input(value, reads, function)
        if value.kind is Kind.UNKNOWN or (value.kind is Kind.SEQUENCE and not parameter.annotation):
            value = self._as_sizes(value, reads, function)
        if (seen := self._seen(self.evidence.arguments, function, parameter.arg)) is not UNKNOWN:
            others = self._claims(parameter, function) + claims.tested(reads, function, self.names)
            value = _settled(value, seen, others, is_guess=True)
        if function.name == "__init__":
            return value._replace(traced=Traced.NO)
        is_setting = supplied or (defaults and defaults[0] is not NONE)
        is_input = function.name == "forward" and value.kind is Kind.UNKNOWN
        if value.is_tensor or is_input:
            return _traced(value._replace(has_axis=value.has_axis or _is_measured(reads, function)))
        return _traced(value) if value.kind in (Kind.INT, *SEQUENCES) and not is_setting else value

    def _given(self, supplied: list[Value], defaults: list[Value], function: Function) -> Value:
        """What the default and the callers in sight pass."""
        values = [*supplied, *defaults]
        known = [value for value in values if value.kind is not Kind.UNKNOWN]
        result = join(known)._replace(traced=join(values).traced)
        is_open = function.name in ("__init__", "forward") or len(known) < len(values)
        return _presumed(result) if is_open or not supplied else result

    def _as_layer_input(self, value: Value, reads: list[ast.Name], function: Function) -> Value:
        """A parameter that always goes into a linear, convolutional or norm layer is a tensor."""
        for read in reads:
            call = function.parent(read)
            if not isinstance(call, ast.Call) or call.args != [read]:
                continue
            if function.own_attribute(call.func) and function.always_runs(call):
                layer = vocabulary.layer_name(self.value(call.func, function).cls)
                if layer in vocabulary.SIZED_LAYERS - vocabulary.TUPLE_LAYERS:
                    is_tested = any(map(self.uses(function).is_type_tested, reads))
                    return value._replace(kind=Kind.TENSOR, presumed=is_tested)
        return value

    def _as_sizes(self, value: Value, reads: list[ast.Name], function: Function) -> Value:
        """A parameter that is unpacked into sizes is a tuple of that many ints."""
        uses = self.uses(function)
        for read in reads:
            targets = syntax.only_target(function.parent(read))
            if isinstance(targets, ast.Tuple) and all(
                isinstance(t, ast.Name) and uses.shown_kind(uses.definitions.readers(t)) is Kind.INT
                for t in targets.elts
            ):
                size = Value(Kind.INT, value.traced, natural=True)
                sizes = sequence(Kind.SEQUENCE, [size] * len(targets.elts))
                return sizes._replace(optional=value.optional)
        return value

    def attribute(self, cls: Class, name: str) -> Value:
        if name == "training":
            return Value(Kind.BOOL)
        return self.memo.get((cls, name), lambda: self._attribute(cls, name))

    def _attribute(self, cls: Class, name: str) -> Value:
        owners = dict.fromkeys([*self.classes.ancestry(cls), *self.classes.subclasses_in_file(cls)])
        values, casts = list[Value](), list[Value]()
        for owner in owners:
            for store in self.classes.own_stores(owner).get(name, ()):
                cast = store.value and syntax.method_call(store.value, *vocabulary.MODULE_CASTS)
                is_cast = cast and store.function.own_attribute(cast) == name
                held = self._held(store.node, store.value, store.function)
                (casts if is_cast else values).append(held)
            if (variable := owner.variables.get(name)) and variable.value:
                values.append(self.value(variable.value, owner.module.top))
        for scope in cls.module.scopes_with(name, after=".", unless="self.") if values else ():
            for node in scope.index.of(ast.Attribute):
                is_own = isinstance(scope, Function) and scope.own_attribute(node)
                if node.attr == name and isinstance(node.ctx, ast.Store) and not is_own:
                    values.append(self.stored(node, scope))
        values += [] if join(values).kind is Kind.MODULE else casts  # A module casts in place.
        value = join(values)
        if not values and name in ("weight", "bias") and self.classes.is_module(cls):
            value = Value(Kind.TENSOR, Traced.FX, optional=name == "bias")
        if not values and name in _SIZES_OF_LAYERS and self._is_sized_layer(cls):
            value = sequence_of(Kind.TUPLE, Value(Kind.INT, natural=True))
        is_container = vocabulary.layer_name(value.cls) in vocabulary.CONTAINERS
        grows = is_container or value.kind is Kind.LIST
        if grows or value.kind is Kind.UNKNOWN or value.presumed:
            for function, reads in self.reads_of(cls, name):
                value = (self._grown if grows else self._shown)(value, reads, function)
        seen = self.evidence.attributes.get(cls.key, {}) if cls.module is self.names.home else {}
        users = self.reads_of(cls, name) if name in seen else []
        tested = [one for user, reads in users for one in claims.tested(reads, user, self.names)]
        if value.kind is not Kind.UNKNOWN and not value.presumed:
            tested = []
        settled = _settled(value, seen.get(name, UNKNOWN), [*values, *tested])
        return settled._replace(traced=value.traced or seen.get(name, UNKNOWN).traced)

    def _is_sized_layer(self, cls: Class) -> bool:
        return any(base.startswith("torch.nn.Conv") for base in self.classes.foreign_bases(cls))

    def reads_of(self, cls: Class, name: str) -> list[tuple[Function, list[ast.Attribute]]]:
        """Where the class's own methods mention `self.name`."""
        source = cls.module.source
        return [
            (method, method.own_attributes.get(name, []))
            for method in cls.methods.values()
            if f".{name}" in source.of(method.node)
        ]

    def _held(self, target: ast.expr, value: ast.expr | None, function: Function) -> Value:
        if syntax.method_call(target, "register_buffer"):
            return NONE if syntax.is_none(value) else Value(Kind.TENSOR)
        if isinstance(target, ast.Call):
            return self.value(value, function) if value else UNKNOWN
        return self.stored(target, function)

    def _seen(self, table: dict[str, dict[str, Value]], scope: Scope, name: str) -> Value:
        if isinstance(scope, Function) and scope.module is self.names.home:
            return table.get(scope.key, {}).get(name, UNKNOWN)
        return UNKNOWN


_SIZES_OF_LAYERS = ("kernel_size", "stride", "dilation")


def _as(annotation: ast.expr | None, given: Value) -> Value:
    """`given`, with the kind that its annotation declares."""
    value = declared(annotation)
    if value.kind is Kind.UNKNOWN:
        return given
    if value.kind is Kind.INT and given.kind not in (Kind.INT, Kind.UNKNOWN, Kind.NONE):
        return given._replace(kind=Kind.NUMBER if given.kind in NUMBERS else Kind.MIXED)
    value = value._replace(
        natural=given.natural,
        signed=given.signed,
        optional=value.optional or given.optional or given is NONE,
    )
    if not value.is_tensor and (given.presumed or given.kind is not value.kind):
        value = _presumed(value)  # Python does not hold callers to an annotation.
    return _traced(value, given.traced)


def _traced(value: Value, level: Traced = Traced.INPUT) -> Value:
    return value._replace(
        traced=level,
        items=value.items and tuple(_traced(item, level) for item in value.items),
        element=value.element and _traced(value.element, level),
    )


def _presumed(value: Value) -> Value:
    if value.kind in (Kind.NONE, Kind.UNKNOWN):
        return value
    return value._replace(
        presumed=True,
        items=value.items and tuple(map(_presumed, value.items)),
        element=value.element and _presumed(value.element),
    )


def _settled(value: Value, seen: Value, others: Sequence[Value], is_guess: bool = False) -> Value:
    """What a run showed, widened to the `others` that the source admits, and to `value`.

    With `is_guess`, `value` was only inferred from its uses and from those others.
    """
    if seen.kind in (Kind.UNKNOWN, Kind.MODULE):
        return value
    if seen.kind is Kind.NONE:
        return value._replace(optional=True)
    traced = Traced.INPUT if seen.is_tensor and not value.is_tensor else value.traced
    own = claims.OTHER if value.disputed and value.kind is Kind.UNKNOWN else value
    seen = claims.covering(seen, others if is_guess else [*others, own])
    return _traced(seen, traced)._replace(
        optional=seen.optional or value.optional, contents=value.contents, proxied=value.proxied
    )


def _is_measured(reads: list[ast.Name], function: Function) -> bool:
    """Whether the function's own statements take a size of the tensor, which a 0-dim one lacks."""
    for read in reads:
        access = function.parent(read)
        if isinstance(access, ast.Attribute) and function.statement(read) in function.node.body:
            use = function.parent(access)
            if isinstance(use, ast.Call) and access.attr == "size":
                if use.args:
                    return True
                use = function.parent(use)
            unpacked = isinstance(syntax.only_target(use), ast.Tuple)
            indexed = isinstance(use, ast.Subscript) and not isinstance(use.slice, ast.Slice)
            if access.attr in ("size", "shape") and (unpacked or indexed):
                return True
    return False
