"""Turns `Code` into text: libcst parses the template and each piece, and joins the trees."""

import ast
from collections.abc import Sequence
from functools import cache
from typing import Any, cast

import libcst as cst

from traceready.editing.edits import ChangeCall, Code, Copied, Hole, Quoted
from traceready.editing.namespace import Namespace
from traceready.editing.parentheses import binds_wrongly

_Places = dict[str, list[tuple[ast.AST, ast.AST]]]
_EMPTY = cst.Module([])
_COMMA = cst.Comma(whitespace_after=cst.SimpleWhitespace(" "))
_LABELS = {cst.Attribute: "attr", cst.Param: "name", cst.FunctionDef: "name", cst.Arg: "keyword"}
"""The fields in which a name is no variable."""


def parse_expression(text: str) -> cst.BaseExpression:
    """Parse text that may span lines, as it did inside the parentheses that it came from."""
    tree = cst.parse_expression(f"({text})")
    bare = isinstance(tree, cst.Tuple | cst.GeneratorExp) and len(tree.lpar) == 1
    if bare or ("\n" in text and not _stands_alone(text)):
        return tree
    return tree.with_changes(lpar=tree.lpar[1:], rpar=tree.rpar[:-1])


def _stands_alone(text: str) -> bool:
    try:
        ast.parse(text, mode="eval")
    except SyntaxError:
        return False
    return True


def text_of(tree: cst.CSTNode) -> str:
    return _EMPTY.code_for_node(tree)


def parenthesised(
    tree: cst.BaseExpression, place: ast.AST, parent: ast.AST | None
) -> cst.BaseExpression:
    """`tree`, in parentheses if it needs them where `place` stands."""
    if tree.lpar or not binds_wrongly(ast.parse(text_of(tree), mode="eval").body, place, parent):
        return tree
    return tree.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])


@cache
def _template(text: str) -> tuple[cst.Module, _Places]:
    """The template's tree, and each place where it has a name, in order, with its parent."""
    places: _Places = {}
    found = [
        (child, parent)
        for parent in ast.walk(ast.parse(text))
        for child in ast.iter_child_nodes(parent)
        if isinstance(child, ast.Name)
    ]
    for child, parent in sorted(found, key=lambda pair: (pair[0].lineno, pair[0].col_offset)):
        places.setdefault(child.id, []).append((child, parent))
    return cst.parse_module(text), places


class Renderer:
    def __init__(self, namespace: Namespace) -> None:
        self.namespace = namespace
        self.source = namespace.module.source

    def expression(self, hole: Hole) -> cst.BaseExpression:
        if isinstance(hole, Code):
            line = cst.ensure_type(self._filled(hole).body[0], cst.SimpleStatementLine)
            return cst.ensure_type(line.body[0], cst.Expr).value
        if isinstance(hole, Quoted):
            return self.quoted(hole.value)
        if isinstance(hole, ast.AST):
            return cast(
                cst.BaseExpression, parse_expression(self.source.of(hole)).visit(_AsIndented())
            )
        return parse_expression(hole if isinstance(hole, str) else repr(hole))

    def quoted(self, value: str) -> cst.SimpleString:
        quote, plain = self.namespace.quote, repr(value)
        same_meaning = "'" not in value and '"' not in value
        return cst.SimpleString(f"{quote}{plain[1:-1]}{quote}" if same_meaning else plain)

    def statements(self, new: Code | ast.stmt, indent: str) -> str:
        """The text of statements whose first line is already indented by `indent`."""
        if isinstance(new, ast.stmt):
            return self.source.of(new)
        tree = self._filled(new).with_changes(default_indent=self.namespace.indent)
        if indent:
            block = cst.IndentedBlock(tree.body, indent=indent)
            tree = tree.with_changes(body=[cst.If(cst.Name("True"), block)])
            return tree.code.partition("\n")[2].removeprefix(indent).rstrip("\n")
        return tree.code.rstrip("\n")

    def _filled(self, code: Code) -> cst.Module:
        if isinstance(code, Copied):
            return cst.parse_module(code.template).visit(_CopyFiller(self))
        tree, places = _template(code.template)
        return tree.visit(_Filler(self, code, places))

    def changed_call(self, edit: ChangeCall) -> cst.BaseExpression:
        call = cst.ensure_type(self.expression(edit.node), cst.Call)
        given = [a for a in call.args if not (a.keyword and a.keyword.value in edit.drop)]
        if edit.group:
            count = len(edit.node.args)
            elements = [cst.Element(a.value, a.comma) for a in given[: count - 1]]
            sizes = cst.Tuple([*elements, cst.Element(given[count - 1].value)])
            given[:count] = [given[count - 1].with_changes(value=sizes)]
        tight = cst.AssignEqual(cst.SimpleWhitespace(""), cst.SimpleWhitespace(""))
        given += (cst.Arg(self.expression(v), cst.Name(k), tight) for k, v in edit.add.items())
        if call.args and given and given[-1] is not call.args[-1]:
            given = _with_ending(given, call.args)
        function = self.expression(edit.function) if edit.function else call.func
        return call.with_changes(func=function, args=given)


def _with_ending(given: list[cst.Arg], before: Sequence[cst.Arg]) -> list[cst.Arg]:
    """Move the old last argument's comma and line break to the new last argument."""
    last = before[-1]
    has_commas = len(before) > 1 and last.comma is not cst.MaybeSentinel.DEFAULT
    between = before[-2].comma if has_commas else _COMMA
    if "#" in text_of(between if isinstance(between, cst.Comma) else _COMMA):
        between = _COMMA
    tight = cst.SimpleWhitespace("")
    inner = [
        a.with_changes(comma=between, whitespace_after_arg=tight)
        if a.comma is last.comma or a.comma is cst.MaybeSentinel.DEFAULT
        else a
        for a in given[:-1]
    ]
    ending = {"comma": last.comma, "whitespace_after_arg": last.whitespace_after_arg}
    return [*inner, given[-1].with_changes(**ending)]


class _AsIndented(cst.CSTTransformer):
    """Keeps the later lines of an expression where they are, wherever its statement is put."""

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        is_line_start = isinstance(updated_node, cst.ParenthesizedWhitespace | cst.EmptyLine)
        return updated_node.with_changes(indent=False) if is_line_start else updated_node


class _CopyFiller(cst.CSTTransformer):
    def __init__(self, renderer: Renderer) -> None:
        super().__init__()
        self.renderer = renderer

    def leave_Name(self, original_node: cst.Name, updated_node: cst.Name) -> cst.BaseExpression:
        _, is_marked, helper = original_node.value.partition(Copied.HELPER)
        return self.renderer.expression(Code(helper)) if is_marked else updated_node

    def visit_FormattedString(self, node: cst.FormattedString) -> bool:
        return False

    def leave_SimpleString(
        self, original_node: cst.SimpleString, updated_node: cst.SimpleString
    ) -> cst.SimpleString:
        value = original_node.evaluated_value
        is_short = len(original_node.quote) == 1 and isinstance(value, str)
        return self.renderer.quoted(str(value)) if is_short else updated_node


class _Filler(cst.CSTTransformer):
    def __init__(self, renderer: Renderer, code: Code, places: _Places) -> None:
        super().__init__()
        self.renderer = renderer
        self.holes = code.holes
        self.places = {name: list(found) for name, found in places.items()}
        self.labels: set[cst.CSTNode | None] = set()

    def on_visit(self, node: cst.CSTNode) -> bool:
        if field := _LABELS.get(type(node)):
            self.labels.add(getattr(node, field))
        return True

    def leave_Name(self, original_node: cst.Name, updated_node: cst.Name) -> cst.BaseExpression:
        name = original_node.value
        hole = self.holes.get(name)
        if original_node in self.labels:  # Only a hole in capitals fills a label.
            return cst.Name(hole) if name.isupper() and isinstance(hole, str) else updated_node
        if hole is None:
            spelled = self.renderer.namespace.spell(name)
            return parse_expression(spelled) if spelled else updated_node
        if isinstance(hole, ast.stmt) or (isinstance(hole, Sequence) and not isinstance(hole, str)):
            return updated_node
        tree, (place, parent) = self.renderer.expression(hole), self.places[name].pop(0)
        if isinstance(hole, ast.Tuple) and isinstance(parent, ast.Assign | ast.comprehension):
            if isinstance(hole.ctx, ast.Store) and hole.col_offset == hole.elts[0].col_offset:
                return tree.with_changes(lpar=[], rpar=[])
        return parenthesised(tree, place, parent)

    def _many(self, node: cst.BaseExpression) -> list[tuple[cst.BaseExpression, bool]] | None:
        """The parts of a hole that is a list, each with whether it is starred."""
        hole = self.holes.get(node.value) if isinstance(node, cst.Name) else None
        if not isinstance(hole, Sequence) or isinstance(hole, str):
            return None
        render = self.renderer.expression
        return [
            (render(part.value), True) if isinstance(part, ast.Starred) else (render(part), False)
            for part in hole
        ]

    def leave_Arg(
        self, original_node: cst.Arg, updated_node: cst.Arg
    ) -> cst.Arg | cst.FlattenSentinel[cst.Arg]:
        if (many := self._many(original_node.value)) is None:
            return updated_node
        return cst.FlattenSentinel(cst.Arg(part, star="*" if star else "") for part, star in many)

    def leave_Element(
        self, original_node: cst.Element, updated_node: cst.Element
    ) -> cst.BaseElement | cst.FlattenSentinel[cst.BaseElement]:
        if (many := self._many(original_node.value)) is None:
            return updated_node
        return cst.FlattenSentinel(
            cst.StarredElement(part) if star else cst.Element(part) for part, star in many
        )

    def leave_SubscriptElement(
        self, original_node: cst.SubscriptElement, updated_node: cst.SubscriptElement
    ) -> cst.SubscriptElement | cst.FlattenSentinel[cst.SubscriptElement]:
        index = original_node.slice
        many = self._many(index.value) if isinstance(index, cst.Index) else None
        if many is None:
            return updated_node
        return cst.FlattenSentinel(cst.SubscriptElement(cst.Index(part)) for part, _ in many)

    def leave_Expr(self, original_node: cst.Expr, updated_node: cst.Expr) -> cst.BaseSmallStatement:
        name = original_node.value
        hole = self.holes.get(name.value) if isinstance(name, cst.Name) else None
        if not isinstance(hole, ast.stmt):
            return updated_node
        line = cst.parse_statement(self.renderer.source.of(hole))
        return cst.ensure_type(line, cst.SimpleStatementLine).body[0]

    def leave_SimpleString(
        self, original_node: cst.SimpleString, updated_node: cst.SimpleString
    ) -> cst.SimpleString:
        is_short = len(original_node.quote) == 1
        return self.renderer.quoted(original_node.raw_value) if is_short else updated_node
