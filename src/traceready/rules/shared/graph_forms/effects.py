"""What code inside an operator may change: only tensors that nothing else can see."""

import ast
from collections.abc import Iterator, Sequence
from functools import cached_property

from traceready.analysis import liveness, vocabulary
from traceready.rules import NUMBERS, Facts, Kind, syntax
from traceready.rules.shared.graph_forms.writing import NoGraphForm

_CHANGE_A_COLLECTION = vocabulary.words(
    "append appendleft extend insert pop popleft popitem remove clear update setdefault reverse "
    "register_buffer register_parameter add_module train eval"
)
_DRAW = vocabulary.RANDOM | vocabulary.words("gumbel_softmax poisson sample rsample rrelu")
_CHANGE_BY_THEMSELVES = ("random.", "numpy.random.", "time.", "builtins.next", "builtins.setattr")
_PASS_ON = ("Dropout", "AlphaDropout", "Identity", "Flatten", "Unflatten")
_DEEPEST = 2  # How many calls deep to look for what happens to an argument.


class Effects:
    def __init__(self, facts: Facts, depth: int = 0) -> None:
        self.facts, self._depth = facts, depth
        self.may_store = False
        """Whether an arm may store on a module, which only a prepared model's export can follow."""

    def changed_in_place(self, block: Sequence[ast.stmt], but: Sequence[ast.AST] = ()) -> set[str]:
        """The variables from outside whose tensors a block changes, so that it must copy them.

        `but` are the calls that are dealt with. Raises for any other effect.
        """
        names = set()
        for node in syntax.walk(*block):
            if self.may_store and self._stores_on_a_module(node):
                continue
            if self._is_unrepeatable(node):
                raise NoGraphForm
            if node in but or not (place := self.changed_by(node)):
                continue
            if not (name := self._root(place)):
                continue
            reaching = self.facts.definitions.reaching(name)
            is_inner = all(any(syntax.contains(s, b) for s in block) for b in reaching)
            is_collection = self.facts.called_name(node) in _CHANGE_A_COLLECTION
            is_collection |= self.facts.value(name).kind is Kind.LIST or any(
                isinstance(self.facts.function.assigned_value(b), ast.List | ast.Dict)
                for b in reaching
            )
            if not self._is_private(name) or (is_collection and not is_inner):
                raise NoGraphForm
            names |= set() if is_inner else {name.id}
        return names

    def check_results(self, statement: ast.stmt) -> None:
        """An operator gives copies. Raises if a later change in place could tell."""
        results = liveness.assigned([statement])
        start = syntax.position(self._outermost_loop(statement))
        for node in ast.walk(self.facts.function.node):
            place = self.changed_by(node) if syntax.position(node) >= start else None
            if place and (name := self._root(place)) and not self._is_private(name):
                is_shallow = isinstance(node, ast.Attribute) or self._stores_on_a_module(node)
                if results & ({name.id} if is_shallow else self._sharing(name.id)):
                    raise NoGraphForm

    def _stores_on_a_module(self, node: ast.AST) -> bool:
        owner = syntax.method_call(node, "register_buffer")
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            owner = None if isinstance(self.facts.parent(node), ast.AugAssign) else node.value
        elif self.facts.calls(node, "builtins.setattr"):
            owner = node.args[0]
        return owner is not None and self.facts.value(owner).kind in (Kind.MODULE, Kind.UNKNOWN)

    def _is_unrepeatable(self, node: ast.AST) -> bool:
        """Backward runs an operator's code again, and a capture runs it whatever the test says."""
        if not isinstance(node, ast.Call):
            return False
        name = self.facts.uses.operation(node)
        if "dropout" in name:
            mode = syntax.argument(node, 2, "training")
            return mode is None or syntax.last_name(mode) != "training"
        return name in _DRAW or self.facts.dotted(node.func).startswith(_CHANGE_BY_THEMSELVES)

    def changed_by(self, node: ast.AST) -> ast.expr | None:
        """The object that this node changes in place."""
        match node:
            case ast.Subscript(owner, _, ast.Store() | ast.Del()):
                return owner
            case ast.Attribute(owner, _, ast.Store() | ast.Del()):
                return owner
            case ast.AugAssign(ast.Name() as name):
                held = map(self.facts.bound, self.facts.definitions.reaching(name))
                return None if all(v.kind in (*NUMBERS, Kind.TUPLE) for v in held) else name
            case ast.Call(ast.Attribute(owner, name)) if not self.facts.dotted(node.func):
                if vocabulary.is_in_place(name) or name in _CHANGE_A_COLLECTION:
                    return owner
        if isinstance(node, ast.Call):
            given = (*node.args[:1], *(keyword.value for keyword in node.keywords))
            return next((one for one in (*given, *node.args[1:]) if self._is_written(one)), None)
        return None

    def is_changed(self, value: ast.AST) -> bool:
        """Whether a tensor, or a view of it, is changed in place later on."""
        uses = self.facts.uses
        return any(map(self._is_written, uses.ends(value, uses.carries_memory)))

    def _is_written(self, use: ast.AST) -> bool:
        """Also by a function of the project or a layer that it is given to."""
        if self.facts.uses.is_written(use):
            return True
        if not (call := self.facts.uses.consumer(use)):
            return False
        if self._is_in_place_layer(call):
            return use in call.args[:1]
        passed = self.facts.passed_as(use, call)
        if not passed or not (inner := self._inside(passed[0])):
            return False
        return any(map(inner.is_changed, inner.facts.definitions.readers(passed[1])))

    def _inside(self, callee: Facts) -> "Effects | None":
        return Effects(callee, self._depth + 1) if self._depth < _DEEPEST else None

    def _is_in_place_layer(self, call: ast.Call) -> bool:
        facts, name = self.facts, self.facts.function.own_attribute(call.func)
        for store in facts.classes.stores(facts.cls, name) if facts.cls and name else ():
            made = store.value
            if isinstance(made, ast.Call) and syntax.last_name(made.func) == "Sequential":
                made = next(iter(made.args), None)
            if isinstance(made, ast.Call) and "Dropout" not in syntax.last_name(made.func):
                is_relu = syntax.last_name(made.func).endswith("LU") and made.args
                flag = syntax.keyword(made, "inplace") or (made.args[-1] if is_relu else None)
                if getattr(flag, "value", None) is True:
                    return True
        return False

    def _gives_its_argument(self, call: ast.Call) -> bool:
        """Whether a layer or a function of the project may return what it got, or a view of it."""
        layer = vocabulary.layer_name(self.facts.value(call.func).cls)
        if layer.startswith(_PASS_ON) or self._is_in_place_layer(call):
            return True
        callee = self.facts.callee(call)
        if not callee or callee.is_helper or not (inner := self._inside(self.facts.of(callee))):
            return False
        results = (name for end in callee.index.of(ast.Return) for name in inner._viewed(end.value))
        return any(name.id != callee.self_name and inner._is_given(name) for name in results)

    def _is_given(self, name: ast.Name) -> bool:
        """Whether a variable may share memory with a value that this function has not made."""
        pending = [name]
        for read in pending:
            reaching = self.facts.definitions.reaching(read)
            if not reaching or not all(isinstance(binding, ast.Name) for binding in reaching):
                return True
            viewed = (one for b in reaching for one in self._viewed(self._source(b)))
            pending += [one for one in viewed if one not in pending]
        return False

    def _root(self, value: ast.expr) -> ast.Name | None:
        return next(self._viewed(value), None)

    def _viewed(self, value: ast.AST | None) -> Iterator[ast.Name]:
        """The variables whose memory the value of an expression may share."""
        match value:
            case ast.Name():
                yield value
            case ast.Attribute(attr="shape" | "dtype" | "device" | "ndim"):
                pass
            case ast.Subscript(inner) | ast.Attribute(inner) | ast.Starred(inner):
                yield from self._viewed(inner)
            case ast.Tuple(parts) | ast.List(parts) | ast.BoolOp(_, parts):
                yield from (name for part in parts for name in self._viewed(part))
            case ast.Dict(_, parts):
                yield from self._viewed(ast.Tuple(parts))
            case ast.IfExp(_, first, second):
                yield from (*self._viewed(first), *self._viewed(second))
            case ast.Call(function, given):
                name = self.facts.called_name(value)
                is_view = name in vocabulary.ALIASING or vocabulary.is_in_place(name)
                if name in ("zip", "enumerate", "reversed", "_assignable", "dict", "list", "tuple"):
                    yield from self._viewed(ast.Tuple([*given, *(k.value for k in value.keywords)]))
                elif self._gives_its_argument(value):
                    yield from self._viewed(ast.Tuple(given))
                elif is_view and self.facts.dotted(function):
                    yield from self._viewed(ast.Tuple(given[:1]))
                elif is_view:
                    yield from self._viewed(function)

    def _source(self, binding: ast.AST) -> ast.AST | None:
        """The expression from which a binding takes its value, or a part of it."""
        statement = self.facts.function.statement(binding)
        value = getattr(statement, "iter", None) or getattr(statement, "value", None)
        targets = syntax.only_target(statement)
        if isinstance(statement, ast.AugAssign):
            return statement.target
        if isinstance(targets, ast.Tuple) and isinstance(value, ast.Tuple):
            return dict[ast.AST, ast.AST](zip(targets.elts, value.elts, strict=False)).get(
                binding, value
            )
        return value

    @cached_property
    def _aliases(self) -> list[tuple[ast.stmt, set[str]]]:
        """Each statement after which several variables may hold the same memory."""
        function, found = self.facts.function, []
        for name, bindings in function.index.bindings.items():
            for binding in (one for one in bindings if isinstance(one, ast.Name)):
                statement = function.statement(binding)
                others = {one.id for one in self._viewed(self._source(binding))}
                if len(getattr(statement, "targets", ())) > 1:
                    others |= liveness.assigned([statement])
                found.append((statement, {name} | others))
        for call in function.index.of(ast.Call):
            if owner := syntax.method_call(call, *_CHANGE_A_COLLECTION):
                kept = {one.id for one in self._viewed(ast.Tuple(call.args))}
                found.append((function.statement(call), kept | {f"in {ast.unparse(owner)}"}))
        return [(statement, names) for statement, names in found if len(names) > 1]

    def _sharing(self, name: str) -> set[str]:
        names = {name}
        while more := [pair for _, pair in self._aliases if pair & names and pair - names]:
            names = names.union(*more)
        return names

    def _outermost_loop(self, node: ast.AST) -> ast.AST:
        loops = (o for o in self.facts.function.ancestors(node) if type(o) in (ast.For, ast.While))
        return [node, *loops][-1]

    def _is_private(self, name: ast.Name) -> bool:
        """Whether the function has made this tensor, and has no other name for it yet."""
        end = syntax.end_position(self._outermost_loop(name))
        if any(name.id in pair and syntax.position(at) < end for at, pair in self._aliases):
            return False
        return not self._is_given(name)
