"""Turns fixes into replacements of spans of text, and applies those that do not overlap."""

import ast
import io
import re
import tokenize
from bisect import bisect_left, insort
from collections.abc import Iterator, Sequence
from contextlib import suppress

from traceready.analysis import syntax
from traceready.analysis.facts import Analysis
from traceready.analysis.scopes import Function, Module, Scope
from traceready.editing import edits, preamble
from traceready.editing.edits import Code, Edit, Fix, Insert, Nest, Replace
from traceready.editing.freed_imports import freed_imports
from traceready.editing.namespace import Namespace
from traceready.editing.rendering import Renderer, parenthesised, text_of
from traceready.editing.style import Style
from traceready.helpers import helper_name, missing_parts
from traceready.source import Splice, Text

_STRINGS = (ast.Constant, ast.JoinedStr)


class Editor:
    """Collects the fixes of one round for one file."""

    def __init__(self, analysis: Analysis, style: Style) -> None:
        self.module = analysis.module
        self.source = self.module.source
        self.namespace = Namespace(analysis, style)
        self.renderer = Renderer(self.namespace)
        self._taken: list[tuple[int, int]] = []
        self._splices: dict[Splice, None] = {}
        self._claims: set[str] = set()

    def add(self, fix: Fix, function: Function) -> bool:
        """Take a fix, unless it collides with an earlier one and has to wait for the next round."""
        if self._claims.intersection(fix.claims):
            return False
        needs = dict(self.namespace.imports), dict(self.namespace.helpers)
        splices = [splice for edit in fix.edits for splice in self._splices_for(edit, function)]
        for edit in fix.edits:
            if isinstance(edit, Nest):
                splices = self._nesting(edit, function, splices)
        if any(map(self._collides, splices)):
            self.namespace.imports, self.namespace.helpers = needs
            return False
        for splice in splices:
            insort(self._taken, splice[:2])
            self._splices[splice] = None
        self._claims.update(fix.claims)
        return True

    def _collides(self, splice: Splice) -> bool:
        at = bisect_left(self._taken, (splice.start, splice.start))
        last = bisect_left(self._taken, (splice.end, splice.end))
        nearby = self._taken[max(at - 1, 0) : last + 1]
        return any(start < splice.end and splice.start < end for start, end in nearby)

    def result(self, *, tidy_imports: bool) -> tuple[Module, list[int]]:
        """The edited file, parsed again, and for each of its lines the line that it came from."""
        added = [Splice(at, at, text) for at, text in preamble.additions(self.renderer)]
        text, origins = self.source.spliced([*added, *self._splices])
        module = Module(text, self.module.path)
        project = self.namespace.analysis.names.project
        if tidy_imports and (cuts := list(freed_imports(self.module, module, project))):
            text, kept = module.source.spliced(cuts)
            return Module(text, module.path), [origins[line - 1] for line in kept]
        return module, origins

    def _splices_for(self, edit: Edit, function: Function) -> Iterator[Splice]:
        match edit:
            case Replace(node=ast.expr() as node, new=Code() | ast.expr() as new):
                tree = self.renderer.expression(new)
                if not self._has_parentheses(node):
                    tree = parenthesised(tree, node, self._scope(node, function).parent(node))
                yield from self._replacing(node, text_of(tree), function)
            case Replace(node=ast.stmt() as node, new=Code() | Sequence() as new):
                yield from self._statements(node, [new] if isinstance(new, Code) else new, function)
            case edits.ChangeCall():
                text = text_of(self.renderer.changed_call(edit))
                yield from self._replacing(edit.node, text, function)
            case Insert():
                yield from self._inserting(edit, function)
            case edits.Annotate():
                yield self._annotating(edit)
            case edits.AddParameter():
                kind, default = map(self.renderer.expression, (edit.annotation, edit.default))
                start, end = self.source.span(edit.after)
                added = f", {edit.name}: {text_of(kind)} = {text_of(default)}"
                # Taking the old text in makes an annotation of it wait a round.
                yield Splice(start, end, self.source.text[start:end] + added)
            case edits.Decorate():
                line = syntax.first_line(edit.node)
                at, indent = self.source.starts[line - 1], self.source.indent(line)
                texts = (text_of(self.renderer.expression(code)) for code in edit.decorators)
                yield Splice(at, at, "".join(f"{indent}@{text}\n" for text in texts))
            case edits.Rename():
                start = self.source.text.index("def", self.source.span(edit.node)[0])
                at = self.source.text.index(edit.node.name, start + len("def"))
                yield Splice(at, at + len(edit.node.name), edit.name)
            case edits.CompleteHelper(node):
                causes = ~missing_parts(node) | self.namespace.style.causes
                text = preamble.helper_text(
                    helper_name(node.name), node.name, causes, self.renderer
                )
                start = self.source.starts[syntax.first_line(node) - 1]
                yield Splice(start, self.source.span(node)[1], text)
            case edits.Define():
                holder = next(s for s in self.module.tree.body if syntax.contains(s, edit.user))
                at = preamble.above(holder, self.source)
                yield Splice(at, at, self.renderer.statements(edit.code, "") + "\n\n\n")

    def _scope(self, node: ast.AST, likely: Function) -> Scope:
        if likely.parent(node):
            return likely
        scopes = (f for f in self.module.functions if syntax.contains(f.node, node))
        return next((scope for scope in scopes if scope.parent(node)), self.module.top)

    def _has_parentheses(self, node: ast.expr) -> bool:
        start, end = self.source.span(node)
        return self.source.text[start - 1] == "(" and self.source.text[end : end + 1] == ")"

    def _replacing(
        self, node: ast.expr | ast.stmt, text: str, function: Function
    ) -> Iterator[Splice]:
        """Comments that the new text lacks move to the line above the statement."""
        start, end = self.source.span(node)
        old = self.source.text[start:end]
        if lost := [comment for comment in _comments(old) if comment not in text]:
            line = self._scope(node, function).statement(node).lineno
            at, indent = self.source.starts[line - 1], self.source.indent(line)
            yield Splice(at, at, "".join(f"{indent}{comment}\n" for comment in lost))
        if text[:1].isalnum() and self.source.text[start - 1].isalnum():  # As in `return(a)`.
            text = f" {text}"
        yield Splice(start, end, _realigned(text, old, start - self.source.starts[node.lineno - 1]))

    def _statements(
        self, old: ast.stmt, new: Sequence[Code | ast.stmt], function: Function
    ) -> Iterator[Splice]:
        indent, breaks = self._own_line(old, function)
        texts = [self.renderer.statements(part, indent) for part in new]
        if not texts:
            lines = self.source.own_lines(old)
            start, end = self.source.span(old)
            comment = re.compile(r" *(?=#)").match(self.source.text, end)
            if (lines or (comment and not breaks)) and self._scope(old, function).block(old)[1:]:
                yield (
                    Splice(*lines, "")
                    if lines
                    else Splice(start, end + len(comment[0] if comment else ""), "")
                )
                return
        text = f"\n{indent}".join(texts) or "pass"
        if "\n" in text:
            yield from breaks
        yield from self._replacing(old, text, function)

    def _inserting(self, edit: Insert, function: Function) -> Iterator[Splice]:
        indent, breaks = self._own_line(edit.beside, function)
        yield from breaks
        texts = [self.renderer.statements(code, indent) for code in edit.new]
        start, end = self.source.span(edit.beside)
        if edit.after:
            at = end if breaks else self.source.starts[edit.beside.end_lineno or 0] - 1
            yield Splice(at, at, "".join(f"\n{indent}{text}" for text in texts))
        elif breaks:
            yield Splice(start, start, "".join(f"{text}\n{indent}" for text in texts))
        else:
            at = preamble.above(edit.beside, self.source)
            gap = "\n" if edit.beside in self.module.definitions else ""
            yield Splice(at, at, "".join(f"{indent}{text}\n" for text in texts) + gap)

    def _nesting(self, edit: Nest, function: Function, others: list[Splice]) -> list[Splice]:
        """Indents each line of the block, except those that lie inside a string.

        `others` are the fix's other splices. Those inside the block become part of this one.
        """
        source, unit = self.source, self.namespace.indent
        first, last = edit.block[0], edit.block[-1]
        indent, breaks = self._own_line(first, function)
        header = f"if {text_of(self.renderer.expression(edit.test))}:"
        on_one_line = breaks and source.column(*syntax.position(first)) > len(indent)
        start = source.span(first)[0] if on_one_line else preamble.above(first, source)
        end = source.starts[last.end_lineno or 0] - 1
        inner = [splice for splice in others if start <= splice.start and splice.end <= end]
        moved = (Splice(a - start, b - start, new) for a, b, new in inner)
        block, origins = Text(source.text[start:end]).spliced(moved)
        if on_one_line:
            start, text = breaks[0].start, f"\n{indent}{header} {block}"
        else:
            strings = (n for n in syntax.walk(*edit.block) if isinstance(n, _STRINGS))
            kept = {at for n in strings for at in range(n.lineno + 1, (n.end_lineno or 0) + 1)}
            above = source.line_at(start) - 1
            lines = [
                line if above + at in kept or not line.strip() else unit + line
                for line, at in zip(block.split("\n"), origins, strict=False)
            ]
            text = "\n".join([indent + header, *lines])
        if edit.otherwise:
            rest = self.renderer.statements(edit.otherwise, indent + unit)
            text += f"\n{indent}else:\n{indent}{unit}{rest}"
        return [*(splice for splice in others if splice not in inner), Splice(start, end, text)]

    def _own_line(self, statement: ast.stmt, function: Function) -> tuple[str, list[Splice]]:
        """A statement's indent, and the splices that would split `a; b` or `if a: b` around it."""
        source, scope = self.source, self._scope(statement, function)
        block = scope.block(statement)
        first = last = block.index(statement)
        while first and block[first - 1].end_lineno == block[first].lineno:
            first -= 1
        while last + 1 < len(block) and block[last].end_lineno == block[last + 1].lineno:
            last += 1
        line, start = block[first].lineno, source.span(block[first])[0]
        indent, breaks = source.indent(line), []
        if head := source.text[source.starts[line - 1] : start].rstrip():
            indent = source.indent(getattr(scope.parent(statement), "lineno", line))
            indent += self.namespace.indent
            breaks.append(Splice(source.starts[line - 1] + len(head), start, f"\n{indent}"))
        for left, right in zip(block[first:last], block[first + 1 : last + 1], strict=True):
            breaks.append(Splice(source.span(left)[1], source.span(right)[0], f"\n{indent}"))
        return indent, breaks

    def _annotating(self, edit: edits.Annotate) -> Splice:
        text = f": {text_of(self.renderer.expression(edit.annotation))}"
        start, end = self.source.span(edit.node)
        if isinstance(edit.node, ast.arg) and self.source.text[end] == "=":
            spaced = self.source.text[end + 1] in " \n"
            return Splice(end, end + 1, f"{text} =" + ("" if spaced else " "))
        return Splice(start, end, self.source.text[start:end] + text)


def _realigned(new: str, old: str, column: int) -> str:
    """Move lines that were aligned under a bracket of the first line as far as that has moved."""
    (first, *later), (head, *rest) = old.split("\n"), new.split("\n")
    if not later or len(later) != len(rest) or '"""' in old or "'''" in old or "\\\n" in old:
        return new
    bracket = len(later[0]) - len(later[0].lstrip(" ")) - column - 1
    if (
        not 0 <= bracket < len(first) - 1
        or first[bracket] not in "([{"
        or first[bracket:] not in head
    ):
        return new
    shift = head.rindex(first[bracket:]) - bracket
    moved = (" " * shift + line if shift > 0 else line.removeprefix(" " * -shift) for line in rest)
    return "\n".join([head, *moved])


def _comments(text: str) -> list[str]:
    found: list[str] = []
    if "#" in text:
        with suppress(tokenize.TokenError, SyntaxError):
            tokens = tokenize.generate_tokens(io.StringIO(f"({text}\n)").readline)
            found += (token.string for token in tokens if token.type == tokenize.COMMENT)
    return found
