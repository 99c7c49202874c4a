"""The value of any expression, worked out when it is asked for."""

import ast

from traceready.analysis import library_calls, operators, syntax, values, vocabulary
from traceready.analysis.annotations import declared
from traceready.analysis.scopes import Class, Function, Scope
from traceready.analysis.values import UNKNOWN, Kind, Traced, Value
from traceready.analysis.variables import Variables

_KEEP_THE_RESULT = {"staticmethod", "wrap", "no_grad"}


class Inference(Variables):
    """Adds operators, attributes and calls to the values of variables."""

    def value(self, node: ast.AST, scope: Scope) -> Value:
        if isinstance(node, ast.Constant):
            return operators.literal(node.value)
        return self.memo.settled.get(node) or self.memo.get(node, lambda: self._infer(node, scope))

    def _infer(self, node: ast.AST, scope: Scope) -> Value:
        def of(part: ast.AST) -> Value:
            return self.value(part, scope)

        match node:
            case ast.Name():
                return self.name(node, scope)
            case ast.Call():
                return self._call(node, scope)
            case ast.Attribute():
                return self._member(node, scope)
            case ast.BinOp():
                sides = of(node.left), of(node.right)
                result = _as_open_as(operators.binary(node.op, *sides), *sides)
                return result._replace(natural=True) if self._is_gap(node, scope) else result
            case ast.Subscript():
                result = operators.subscript(node, of(node.value), of(node.slice))
                return (
                    _as_open_as(result, of(node.value)) if type(node.slice) is ast.Slice else result
                )
            case ast.UnaryOp():
                return operators.unary(node.op, of(node.operand))
            case ast.Compare() if operators.is_plain_test(node):
                return Value(Kind.BOOL)
            case ast.Compare():
                return operators.comparison(node, [of(node.left), *map(of, node.comparators)])
            case ast.BoolOp():
                return values.join(map(of, node.values))
            case ast.IfExp():
                return values.join([of(node.body), of(node.orelse)])
            case ast.Tuple() | ast.List():
                kind = Kind.TUPLE if isinstance(node, ast.Tuple) else Kind.LIST
                if any(isinstance(element, ast.Starred) for element in node.elts):
                    return values.sequence_of(kind, values.join(map(of, node.elts)))
                return values.sequence(kind, map(of, node.elts))
            case ast.ListComp() | ast.GeneratorExp():
                kind = Kind.LIST if isinstance(node, ast.ListComp) else Kind.SEQUENCE
                return values.sequence_of(kind, of(node.elt))
            case ast.Starred():
                return of(node.value).item()
            case ast.NamedExpr():
                return of(node.value)
            case ast.Slice():
                return values.unknown(
                    *(of(part) for part in (node.lower, node.upper, node.step) if part)
                )
            case ast.JoinedStr():
                return Value(Kind.STR)
        return UNKNOWN

    def _is_gap(self, node: ast.BinOp, scope: Scope) -> bool:
        """`m - n % m`, which is not negative where `m` is not."""
        rest = node.right
        return (
            isinstance(node.op, ast.Sub)
            and isinstance(rest, ast.BinOp)
            and isinstance(rest.op, ast.Mod)
            and syntax.same(node.left, rest.right)
            and self.value(node.left, scope).natural
        )

    def _member(self, node: ast.Attribute, scope: Scope) -> Value:
        if cls := _class_of_self(node, scope):
            return self.attribute(cls, node.attr)
        if found := self.names.resolve(node, scope):
            return self.global_(found)
        owner = self.value(node.value, scope)
        if isinstance(owner.cls, Class):
            return self.attribute(owner.cls, node.attr)
        if owner.kind is Kind.MODULE:
            return Value(Kind.TENSOR, Traced.FX) if node.attr == "weight" else UNKNOWN
        return operators.attribute(node.attr, owner)

    def _call(self, call: ast.Call, scope: Scope) -> Value:
        found = self.names.resolve(call.func, scope)
        if isinstance(found, Class):
            return Value(Kind.MODULE, cls=found) if self.classes.may_be_module(found) else UNKNOWN
        if vocabulary.layer_name(found) not in ("", *vocabulary.CONTAINERS):
            return library_calls.function_result(str(found), call, [UNKNOWN])  # Whatever it gets.
        given = [self.value(a, scope) for a in (*call.args, *(k.value for k in call.keywords))]
        if sizes := library_calls.repeated_size(syntax.last_name(call.func), given):
            return sizes
        if isinstance(found, Function) and found.is_helper:
            if result := library_calls.helper_result(found.name, call, given):
                return result
        if isinstance(found, str):
            return library_calls.function_result(found, call, given)
        if callee := self.callee(call, scope):
            return self._result(callee, given, scope)
        called = self.value(call.func, scope)
        if called.kind is Kind.MODULE:
            return self._layer_result(called, given)
        if isinstance(call.func, ast.Attribute):
            owner = self.value(call.func.value, scope)
            return library_calls.method_result(call.func.attr, call, owner, given)
        return values.unknown(*given)

    def callee(self, call: ast.Call, scope: Scope) -> Function | None:
        """The project's function that a call runs: a function, a method or a `forward`."""
        if own := _class_of_self(call.func, scope):
            if method := self.classes.method(own, syntax.last_name(call.func)):
                return method
        elif isinstance(found := self.names.resolve(call.func, scope), Function):
            return found
        elif isinstance(call.func, ast.Attribute):
            owner = call.func.value
            if isinstance(owner, ast.Call) and syntax.is_name(owner.func, "super"):
                cls = scope.cls if isinstance(scope, Function) else None
                return self.classes.method(cls, call.func.attr, inherited=True) if cls else None
            holder = self.value(owner, scope).cls
            if isinstance(holder, Class) and (
                method := self.classes.method(holder, call.func.attr)
            ):
                return method
        called = self.value(call.func, scope).cls
        return self.classes.method(called, "forward") if isinstance(called, Class) else None

    def _layer_result(self, layer: Value, given: list[Value]) -> Value:
        name = vocabulary.layer_name(layer.cls)
        if name == "Sequential" and layer.element and layer.element.kind is Kind.MODULE:
            return self._layer_result(layer.element, given)
        traced = max(values.unknown(*given).traced, Traced.FX)
        if not name or name in vocabulary.TUPLE_LAYERS:
            return Value(Kind.UNKNOWN, traced)
        return Value(Kind.TENSOR, traced, has_axis=name in vocabulary.SIZED_LAYERS)

    def _result(self, callee: Function, given: list[Value], caller: Scope) -> Value:
        result = declared(callee.node.returns)
        if callee.module is caller.module:
            inferred = self.memo.get(callee, lambda: self._returned(callee))
            if result.kind is Kind.UNKNOWN or inferred.kind is result.kind:
                result = inferred
            elif result.kind is Kind.INT:
                result = values.derived(Kind.INT, *given, natural=inferred.natural)
        passed = values.unknown(*given)
        if result.kind in (Kind.UNKNOWN, Kind.TENSOR):
            own = result.traced if callee.cls else Traced.NO
            return result._replace(traced=max(passed.traced, own))
        if passed.traced or callee.cls:
            return result
        return result._replace(traced=Traced.NO, items=None, element=None)

    def _returned(self, function: Function) -> Value:
        if function.index.of(ast.Yield) or function.decorators - _KEEP_THE_RESULT:
            return UNKNOWN
        returns = function.index.of(ast.Return)
        return values.join(
            self.value(r.value, function) if r.value else Value(Kind.NONE) for r in returns
        )


def _as_open_as(result: Value, *operands: Value) -> Value:
    """A slice or a sum of a value that may be of several kinds may be so too."""
    is_open = result.kind in (Kind.UNKNOWN, Kind.NUMBER) and any(one.disputed for one in operands)
    return result._replace(disputed=True) if is_open else result


def _class_of_self(node: ast.expr, scope: Scope) -> Class | None:
    """For `self.name`, which is most attributes, and needs no search for what `self` is."""
    return scope.instance_class if type(scope) is Function and scope.own_attribute(node) else None
