"""The counter of a loop, which is a tensor inside an operator and so cannot serve as an index."""

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from traceready.analysis import liveness
from traceready.rules import Kind, syntax
from traceready.rules.shared.graph_forms.translation import Translator
from traceready.rules.shared.graph_forms.writing import Lines, NoGraphForm, helper

_WHOLE = ast.Add | ast.Sub | ast.Mult | ast.FloorDiv | ast.Mod


class Counter:
    """Respells the uses of one variable in the body of one loop."""

    def __init__(self, writer: Translator, name: str) -> None:
        self.writer, self.facts, self.name = writer, writer.facts, name

    def can_be_a_tensor(self, *body: ast.AST) -> bool:
        """Whether each use picks a row of a tensor, is compared, or is computed with a tensor."""
        uses = (node for node in syntax.walk(*body) if syntax.is_name(node, self.name))
        return all(map(self._is_fit, uses))

    def _is_fit(self, use: ast.AST) -> bool:
        parent = self.facts.parent(use)
        if isinstance(parent, ast.BinOp | ast.UnaryOp) and self._is_count(parent):
            return self._is_fit(parent)
        if isinstance(parent, ast.BinOp):
            return self.facts.value(parent.left if use is parent.right else parent.right).is_tensor
        if isinstance(parent, ast.Slice):
            use, parent = parent, self.facts.parent(parent)
        if isinstance(parent, ast.Tuple):
            parent = self.facts.parent(parent)
        if isinstance(parent, ast.Subscript):
            holder = self.facts.value(parent.value)
            is_tensor = holder.is_tensor or (holder.kind is Kind.UNKNOWN and not holder.element)
            return is_tensor and self._pick(use) is not None
        is_update = isinstance(parent, ast.AugAssign) and self._is_int(parent.value)
        return is_update or isinstance(parent, ast.Compare)

    def _is_int(self, node: ast.expr) -> bool:
        value = self.facts.value(node)
        return value.kind is Kind.INT or (value.kind is Kind.UNKNOWN and not value.traced)

    def _is_count(self, node: ast.AST) -> bool:
        """Whether this is whole arithmetic on the counter."""
        match node:
            case ast.UnaryOp(ast.USub(), operand):
                return self._is_count(operand)
            case ast.BinOp(left, operator, right) if isinstance(operator, _WHOLE):
                is_whole = all(self._is_count(one) or self._is_int(one) for one in (left, right))
                return is_whole and self.name in liveness.reads(node)
        return syntax.is_name(node, self.name)

    def _pick(self, index: ast.AST) -> ast.expr | None:
        """`t` in the index `t` or `t:t + 1`."""
        match index:
            case ast.Slice(ast.Name() as low, ast.BinOp(same, ast.Add(), ast.Constant(1)), None):
                return low if self._is_count(low) and syntax.same(low, same) else None
        return index if isinstance(index, ast.expr) and self._is_count(index) else None

    def _split(self, node: ast.AST) -> tuple[str, str, str, str] | None:
        """For `x[..., t, ...]`: the tensor, the axis, `t`, and the index that is left."""
        parts = syntax.indices(node) if isinstance(node, ast.Subscript) else []
        picks = [(at, pick) for at, part in enumerate(parts) if (pick := self._pick(part))]
        if not picks or not isinstance(node, ast.Subscript):
            return None
        (at, pick), *more = picks
        is_plain = all(map(self._is_plain, parts[:at] + parts[at + 1 :]))
        if more or not is_plain:
            raise NoGraphForm
        before, after = (
            [p for p in side if not syntax.is_none(p)] for side in (parts[:at], parts[at:])
        )
        from_end = any(getattr(part, "value", None) is ... for part in before)
        left = [*parts[:at], *[ast.Constant(None)] * (pick is not parts[at]), *parts[at + 1 :]]
        is_whole = all(ast.unparse(part) in (":", "...") for part in left)
        index = "" if is_whole else f"[{', '.join(map(self.writer.text, left))}]"
        axis = -len(after) if from_end else len(before)
        return self.writer.text(node.value), str(axis), self.writer.text(pick), index

    def _is_plain(self, index: ast.expr) -> bool:
        """A mask would take several axes, and beside a tensor an int moves the result's axes."""
        if isinstance(index, ast.Slice | ast.Constant):
            return True
        return self._is_int(index) or getattr(index, "id", "") in self.writer.counters

    def _read(self, node: ast.AST) -> str | None:
        if not (found := self._split(node)):
            return None
        is_read = isinstance(getattr(node, "ctx", None), ast.Load)
        if not is_read or self.writer.effects.is_changed(node):  # The row is a copy.
            raise NoGraphForm
        return helper("_at", *found[:3]) + found[3]

    def _write(self, statement: ast.stmt) -> Lines | None:
        target = statement.target if isinstance(statement, ast.AugAssign) else None
        if isinstance(statement, ast.AugAssign) and syntax.is_name(target, self.name):
            value = ast.BinOp(statement.target, statement.op, statement.value)
            return [f"{self.name} = {self.writer.text(value)}"]  # A tensor would change in place.
        place = target or syntax.only_target(statement)
        inner = place
        if isinstance(statement, ast.Expr):  # As `y[t].copy_(...)`.
            place, inner = statement.value, self.writer.effects.changed_by(statement.value)
        while isinstance(inner, ast.Subscript) and not self._split(inner):
            inner = inner.value
        if not place or not isinstance(inner, ast.Subscript) or not (found := self._split(inner)):
            return None
        tensor, axis, pick, index = found
        if not tensor.isidentifier():
            raise NoGraphForm
        put = partial(helper, "_put", tensor, axis, pick)
        rest = index[1:-1].split(", ") if index else []
        if inner is place and rest.count("None") <= 1 and {*rest} <= {":", "...", "None"}:
            is_kept = any(
                isinstance(part, ast.Slice) and part.lower for part in syntax.indices(inner)
            )
            if is_kept == ("None" in rest):  # ONNX cannot take the general form below.
                new = getattr(statement, "value", place)
                if isinstance(statement, ast.AugAssign):
                    old = ast.Name(helper("_at", tensor, axis, pick) + index)
                    new = ast.BinOp(old, statement.op, new)
                return [f"{tensor} = {put(self.writer.text(new), *['True'] * is_kept)}"]
        row = self.writer.name("row")
        self.writer.respellings.append(lambda node: row + index if node is inner else None)
        lines = [f"{row} = {helper('_at', tensor, axis, pick)}", self.writer.text(statement)]
        return [*lines, f"{tensor} = {put(row)}"]

    @contextmanager
    def in_use(self) -> Iterator[None]:
        writer, before = self.writer, set(self.writer.counters)
        writer.counters.add(self.name)
        writer.respellings.append(self._read)
        writer.restatements.append(self._write)
        yield
        writer.counters = before
        writer.respellings.remove(self._read)
        writer.restatements.remove(self._write)
