"""Where a value goes, and what that shows about it."""

import ast
from collections.abc import Callable, Iterator, Sequence

from traceready.analysis import syntax, vocabulary
from traceready.analysis.definitions import Definitions
from traceready.analysis.names import Names
from traceready.analysis.scopes import Function, Scope
from traceready.analysis.values import Kind

Carrier = Callable[[ast.AST, ast.AST], ast.AST | None]
"""Given a node and its parent: the node that carries its value further, if one does."""

_INT_OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.FloorDiv, ast.Mod)
_COUNTING = vocabulary.SIZED_FACTORIES | vocabulary.SIZED_METHODS
_COUNTING |= vocabulary.words("topk narrow pad arange split chunk interpolate eye unflatten")
_WITH_IN_PLACE_FLAG = ("dropout", "relu", "leaky_relu", "elu", "silu", "hard")
_TYPE_TESTS = vocabulary.words("isinstance is_tensor type")
_METADATA = vocabulary.words("shape size dim ndim numel dtype device is_cuda")


def through(*kinds: type[ast.AST]) -> Carrier:
    """A `Carrier` that follows a value into each parent of these types."""
    return lambda _node, parent: parent if isinstance(parent, kinds) else None


class Uses:
    """Follows values forward through one function."""

    def __init__(self, scope: Scope, names: Names) -> None:
        self.scope = scope
        self.names = names
        self.definitions = Definitions(scope)

    def ends(self, start: ast.AST, carrier: Carrier | None = None) -> Iterator[ast.AST]:
        """The last node of each path that a value takes through carriers and local names."""
        pending, seen = [start], {start}
        while pending:
            node = pending.pop()
            further = self._further(node, carrier)
            if further is None:
                yield node
            pending += [step for step in further or () if step not in seen]
            seen.update(further or ())

    def _further(self, node: ast.AST, carrier: Carrier | None) -> list[ast.AST] | None:
        parent = self.scope.parent(node)
        if parent is None:
            return None
        if target := self._assigned_to(node, parent):
            return None if self.closure_reads(target.id) else [*self.definitions.readers(target)]
        if isinstance(parent, ast.IfExp) and node is not parent.test:
            return [parent]
        return [step] if carrier and (step := carrier(node, parent)) else None

    def closure_reads(self, name: str) -> list[tuple[Function, ast.Name]]:
        """Where functions that are defined in this one read a local name, at a time unknown."""
        pending = list(self.scope.inner) if isinstance(self.scope, Function) else []
        found = []
        for inner in pending:
            if name not in inner.index.bindings or name in inner.nonlocals:
                found += [(inner, read) for read in inner.index.reads.get(name, ())]
                pending += inner.inner
        return found

    def _assigned_to(self, node: ast.AST, parent: ast.AST) -> ast.Name | None:
        target = syntax.only_target(parent)
        if isinstance(parent, ast.Tuple):
            targets = syntax.only_target(self.scope.parent(parent))
            if isinstance(targets, ast.Tuple) and len(targets.elts) == len(parent.elts):
                target = targets.elts[[*map(id, parent.elts)].index(id(node))]
        return target if isinstance(target, ast.Name) and target is not node else None

    def consumer(self, node: ast.AST) -> ast.Call | None:
        """The call that has this node as an argument, directly or in a tuple or a list."""
        parent = self.scope.parent(node)
        if isinstance(parent, syntax.Display):
            return self.consumer(parent)
        if isinstance(parent, ast.keyword):
            node, parent = parent, self.scope.parent(parent)
        return parent if isinstance(parent, ast.Call) and parent.func is not node else None

    def operation(self, call: ast.Call) -> str:
        """The name of the torch function, or of the method, that is called."""
        if dotted := self.names.dotted(call.func, self.scope):
            return vocabulary.torch_name(dotted)
        is_own = isinstance(self.scope, Function) and self.scope.own_attribute(call.func)
        is_method = isinstance(call.func, ast.Attribute) and not is_own
        local = is_method and self.names.resolve(call.func, self.scope)
        return syntax.last_name(call.func) if is_method and not local else ""

    def is_size_argument(self, node: ast.AST) -> bool:
        """Whether a call takes this node as one size, so that anything but an int would raise."""
        call, parent = self.consumer(node), self.scope.parent(node)
        if call is None or isinstance(parent, ast.keyword):
            return False
        dotted, name = self.names.dotted(call.func, self.scope), self.operation(call)
        if vocabulary.layer_name(dotted) in vocabulary.SIZED_LAYERS:
            return node in call.args[: 1 if "Norm" in dotted else 2]
        one_of_several = isinstance(parent, syntax.Display) or len(call.args) > 1
        if dotted:
            listed = name in ("reshape", "full") and isinstance(parent, syntax.Display)
            return listed or (name in vocabulary.SIZED_FACTORIES and one_of_several)
        return name in vocabulary.SIZED_METHODS and one_of_several

    def shows_int(self, node: ast.AST) -> bool:
        """Whether int arithmetic on this node ends as a size, or as the bound of a `range`."""
        parent = self.scope.parent(node)
        while isinstance(parent, ast.BinOp) and isinstance(parent.op, _INT_OPERATORS):
            node, parent = parent, self.scope.parent(parent)
        if isinstance(parent, ast.Call) and syntax.is_name(parent.func, "range"):
            return node in parent.args
        return self.is_size_argument(node)

    def shown_kind(self, reads: Sequence[ast.expr]) -> Kind:
        """The kind that a value must have for these reads of it to work."""
        if any(self.shows_int(read) for read in reads):
            return Kind.INT
        return Kind.TENSOR if any(self._shows_tensor(read) for read in reads) else Kind.UNKNOWN

    def _shows_tensor(self, read: ast.expr) -> bool:
        parent = self.scope.parent(read)
        if isinstance(parent, ast.Attribute):
            if parent.attr == "size":  # A numpy array's `size` is not called.
                return syntax.method_call(self.scope.parent(parent), "size") is read
            return parent.attr in vocabulary.TENSOR_METHODS
        if isinstance(parent, ast.BinOp):
            return isinstance(parent.op, ast.MatMult)
        if isinstance(parent, ast.Call) and parent.args and parent.args[0] is read:
            dotted = self.names.dotted(parent.func, self.scope)
            name = vocabulary.torch_name(dotted)
            return ".functional." in dotted or name in vocabulary.ELEMENTWISE
        return False

    def is_type_tested(self, read: ast.AST) -> bool:
        """Whether the code asks what this is, other than to insist on it."""
        test = self.scope.parent(read)
        asks = isinstance(test, ast.Call) and syntax.last_name(test.func) in _TYPE_TESTS
        return asks and not isinstance(self.scope.statement(read), ast.Assert)

    def is_only_a_size(self, node: ast.AST) -> bool:
        """Whether the value serves as a size in views and for nothing else."""
        ends = list(self.ends(node))
        return bool(ends) and all(self.is_size_argument(end) for end in ends)

    def must_be_int(self, node: ast.AST, *, everywhere: bool = False) -> bool:
        """Whether a use of this number, or each use, takes only ints."""

        def carrier(_inner: ast.AST, parent: ast.AST) -> ast.AST | None:
            is_whole = isinstance(parent, ast.BinOp) and isinstance(parent.op, _INT_OPERATORS)
            return parent if is_whole else None

        taken = [self._takes_int(end) for end in self.ends(node, carrier)]
        return bool(taken) and (all if everywhere else any)(taken)

    def _takes_int(self, end: ast.AST) -> bool:
        call, parent = self.consumer(end), self.scope.parent(end)
        if isinstance(parent, ast.keyword) and parent.arg not in ("k", "size", "pad"):
            return False
        counts = call is not None and self.operation(call) in _COUNTING
        return counts or isinstance(parent, ast.Slice) or self.shows_int(end)

    def carries_memory(self, node: ast.AST, parent: ast.AST) -> ast.AST | None:
        """A `Carrier` for the views of a tensor."""
        if isinstance(parent, ast.Subscript):
            return parent if node is parent.value and isinstance(parent.ctx, ast.Load) else None
        if isinstance(parent, ast.Attribute) and parent.attr in vocabulary.ALIASING:
            return self.scope.call_of(parent) or parent
        if isinstance(parent, ast.Call) and syntax.is_name(parent.func, "_assignable"):
            return parent
        call = None if self.is_written(node) else self.consumer(node)
        name = self.operation(call) if call and self.names.dotted(call.func, self.scope) else ""
        return call if name in vocabulary.ALIASING else None

    def is_written(self, end: ast.AST) -> bool:
        """Whether this use of a tensor changes it in place."""
        parent = self.scope.parent(end)
        if isinstance(parent, ast.Attribute | ast.Subscript) and end is parent.value:
            stored = not isinstance(parent.ctx, ast.Load)
            return stored or vocabulary.is_in_place(syntax.last_name(parent))
        if isinstance(parent, ast.AugAssign):
            return end is parent.target
        if isinstance(parent, ast.keyword):
            return parent.arg == "out"
        if not isinstance(parent, ast.Call) or end not in parent.args[:1]:
            return False
        is_function = bool(self.names.dotted(parent.func, self.scope))
        in_place = is_function and vocabulary.is_in_place(syntax.last_name(parent.func))
        flagged = is_function and getattr(parent.args[-1], "value", None) is True
        flagged = flagged and syntax.last_name(parent.func).startswith(_WITH_IN_PLACE_FLAG)
        return in_place or flagged or syntax.keyword(parent, "inplace") is not None

    def is_read(self, end: ast.AST) -> bool:
        """Whether this use of a tensor only reads it, and keeps no hold on it."""
        parent = self.scope.parent(end)
        if self.is_written(end):
            return False
        if isinstance(parent, ast.BinOp | ast.Compare | ast.UnaryOp | ast.AugAssign):
            return True
        if isinstance(parent, ast.Attribute):
            return parent.attr not in ("numpy", "item", "tolist", "grad")
        if isinstance(parent, ast.Tuple):
            end, parent = parent, self.scope.parent(parent)
        if isinstance(parent, ast.Subscript):
            return end is parent.slice
        if isinstance(parent, ast.Assign):
            return all(isinstance(target, ast.Subscript) for target in parent.targets)
        call = self.consumer(end)
        name = self.operation(call) if call else ""
        if call and self.names.dotted(call.func, self.scope):
            return bool(name) and name != "batch_norm"  # It updates the statistics that it gets.
        return name in vocabulary.TENSOR_METHODS | vocabulary.ELEMENTWISE | vocabulary.ALIASING

    def is_only_read(self, node: ast.AST) -> bool:
        """Whether the tensor is neither changed, returned, stored nor given to unknown code."""
        return all(self.is_read(end) for end in self.ends(node, self.carries_memory))

    def is_ever_written(self, node: ast.AST) -> bool:
        return any(self.is_written(end) for end in self.ends(node, self.carries_memory))

    def is_condition(self, node: ast.AST) -> bool:
        """Whether only the truth of this value is used, to choose an arm of a branch."""
        parent = self.scope.parent(node)
        is_negated = isinstance(parent, ast.UnaryOp) and isinstance(parent.op, ast.Not)
        if parent and (is_negated or isinstance(parent, ast.BoolOp)):
            return self.is_condition(parent)
        return isinstance(parent, ast.If | ast.IfExp) and node is parent.test

    def is_metadata(self, end: ast.AST) -> bool:
        """Whether this use asks a tensor for its shape, type or device."""
        parent = self.scope.parent(end)
        return isinstance(parent, ast.Attribute) and parent.attr in _METADATA

    def is_pure(self, node: ast.AST) -> bool:
        """Whether evaluating the expression twice, or not at all, changes nothing."""
        for part in ast.walk(node):
            if isinstance(part, ast.NamedExpr | ast.Await | ast.Yield | ast.YieldFrom):
                return False
            if isinstance(part, ast.Call):
                dotted, name = self.names.dotted(part.func, self.scope), self.operation(part)
                plain = dotted.startswith("math.") or dotted.removeprefix("builtins.") in _PURE
                known = name if dotted else name in _PURE_METHODS
                effects = vocabulary.is_in_place(name) or name in vocabulary.RANDOM
                if not plain and (not known or effects or syntax.keyword(part, "inplace")):
                    return False
        return True


_PURE = vocabulary.words("int float len min max abs round tuple list bool sum isinstance")
_PURE_METHODS = (
    vocabulary.TENSOR_METHODS
    | vocabulary.ARRAY_METHODS
    | vocabulary.ELEMENTWISE
    | vocabulary.ALIASING
)
