"""Breaks one line of code into several, as a formatter would. It only moves and adds tokens."""

import io
import keyword
import re
import tokenize
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from traceready.source import Text

# A line breaks first at the lowest rank: commas, comprehension clauses, then the weakest operators.
_OPERATORS = ("if else", "or", "and", "< > <= >= == != in is not", "|", "^", "&", "<< >>", "+ -")
_RANKS = {op: rank for rank, ops in enumerate((*_OPERATORS, "* / // % @"), 3) for op in ops.split()}
_CLAUSE, _COMMA, _ADJACENT_STRING, _CHAINED_CALL, _UNBREAKABLE = 1, 2, 20, 21, 22
_OPENERS, _CLOSERS = ("(", "[", "{"), (")", "]", "}")
_ASSIGNMENT = re.compile(r"(\*\*|//|<<|>>|[-+*/%@&|^])?=")
STRING = re.compile(r"""(\w*)("{3}|'{3}|"|')(.*)\2""")


@dataclass(eq=False)
class Token:
    """A token, of which an f-string is one, and what a line break before it would divide."""

    text: str
    gap: str = ""
    """The space between the token and the one before it."""
    start: int = 0
    rank: int = _UNBREAKABLE
    depth: int = 0
    opener: "Token | None" = field(default=None, repr=False)
    """The innermost bracket around the token. A closing bracket has the one that it closes."""
    follows_operand: bool = False


def statements(source: Text) -> Iterator[list[Token]]:
    """The tokens of each logical line. A comment comes alone, when it is reached."""
    tokens, nesting, start, last = list[Token](), 0, 0, 0
    for kind, text, begin, end, _ in tokenize.generate_tokens(io.StringIO(source.text).readline):
        if not nesting:
            start = source.starts[begin[0] - 1] + begin[1]
        name = tokenize.tok_name[kind]
        nesting += name.endswith("STRING_START") - name.endswith("STRING_END")
        if kind == tokenize.NEWLINE and tokens:
            yield tokens
            tokens = []
        elif kind == tokenize.COMMENT and not nesting:
            yield [Token(text, start=start)]
        elif text.strip() and not nesting:
            if name.endswith("STRING_END"):
                text = source.text[start : source.starts[end[0] - 1] + end[1]]
            gap = re.sub("#.*", "", source.text[last:start]) if tokens else ""
            tokens.append(Token(text, gap, start))
            last = start + len(text)


def rank(tokens: list[Token]) -> None:
    """Record for each token of a logical line its bracket, and how good a break before it is."""
    stack, comprehensions = list[Token](), set[Token | None]()
    awaited: dict[Token | None, str] = {}  # What ends the names after a `lambda` or `for`.
    for before, token in pairwise([Token(","), *tokens]):
        text, opener = token.text, stack[-1] if stack else None
        if text in _CLOSERS:
            stack.pop()
        token.opener, token.depth = opener, len(stack)
        token.follows_operand = before.text in (*_CLOSERS, "None", "True", "False", "...") or (
            bool(re.match(r"""\.?[\w"']""", before.text)) and not keyword.iskeyword(before.text)
        )
        if opener in awaited:
            if text == awaited[opener]:
                del awaited[opener]
        elif text in _CLOSERS:
            pass
        elif before.text == ",":
            token.rank = _COMMA
        elif token.follows_operand:
            if text in ("for", "async") or (text == "if" and opener in comprehensions):
                token.rank = _CLAUSE
                comprehensions.add(opener)
            elif text == "." and before.text in _CLOSERS:
                token.rank = _CHAINED_CALL
            elif STRING.match(text):
                token.rank = _ADJACENT_STRING
            else:
                token.rank = _RANKS.get(text, _UNBREAKABLE)
        if text in _OPENERS:
            stack.append(token)
        elif text in ("lambda", "for"):
            awaited[opener] = "in" if text == "for" else ":"


def width(*lines: str) -> int:
    """The columns that the longest of `lines` takes, with a tab stop at every fourth."""
    return max(len(line.expandtabs(4)) for line in lines)


def joined(tokens: list[Token], pad: str) -> str:
    """The tokens on one line that starts with `pad`, spaced as they were."""
    return pad + "".join(token.gap + token.text for token in tokens).lstrip()


def _outermost(tokens: list[Token]) -> list[tuple[int, Token]]:
    depth = min(token.depth for token in tokens)
    return [(at, token) for at, token in enumerate(tokens) if token.depth == depth]


def _weakest(tokens: list[Token]) -> tuple[int, list[int]]:
    """The lowest rank outside all brackets, and the indices of the tokens that have it."""
    ranks = {at: token.rank for at, token in _outermost(tokens) if at}
    lowest = min(ranks.values(), default=_UNBREAKABLE)
    cuts = [at for at in ranks if ranks[at] == lowest != _UNBREAKABLE]
    return lowest, [] if lowest == _CHAINED_CALL and len(cuts) == 1 else cuts


def _words(literal: str, prefix: str) -> list[str]:
    """The inside of a string, cut after each run of spaces outside fields and escapes."""
    cuts, depth = [0], 0
    escapes = "" if "r" in prefix else r"\\\\|\\N\{.*?\}|"
    for match in re.finditer(escapes + r"[{}]| +(?=.)", literal):
        if match[0] in "{}" and ("f" in prefix or "t" in prefix):
            depth += 1 if match[0] == "{" else -1
        elif match[0][0] == " " and not depth:
            cuts.append(match.end())
    return [literal[start:end] for start, end in pairwise([*cuts, len(literal)])]


@dataclass
class Layout:
    """Lays out ranked tokens. Each method returns lines, of which the first starts with `pad`."""

    limit: int
    indent: str

    def fits(self, tokens: list[Token], pad: str) -> bool:
        return width(joined(tokens, pad)) <= self.limit

    def best(self, *options: list[str]) -> list[str]:
        """The first option that fits, or else the narrowest."""
        return min(options, key=lambda lines: max(width(*lines), self.limit))

    def statement(self, tokens: list[Token], pad: str) -> list[str]:
        """A whole statement, or the header of one."""
        first, end = tokens[0].text, len(tokens) - (tokens[-1].text == ":")
        top = [(at + 1, token.text) for at, token in _outermost(tokens)]
        after = {text: at for at, text in reversed(top)}
        values = [at for at, text in top if _ASSIGNMENT.fullmatch(text)]
        values = [at for at in values if at < after.get("lambda", end)]
        if first == "assert" and (comma := after.get(",")):
            lines = [joined(tokens[:comma], pad)]
            if not self.fits([*tokens[:comma], Token("(", " ")], pad):
                lines = self._value(tokens[:1], tokens[1 : comma - 1], [Token(",")], pad)
            return lines[:-1] + self._value([Token(lines[-1].lstrip())], tokens[comma:], [], pad)
        if first == "from" and tokens[-1].text not in (")", "*"):
            head, names = tokens[: after["import"]], tokens[after["import"] :]
            body = self.elements([*names, Token(",")], pad + self.indent)
            return [joined(head, pad) + " (", *body, pad + ")"]
        start = values[-1] if values else 0
        if first in ("return", "assert", "if", "elif", "while", "for"):
            start = after["in"] if first == "for" else 1
        if not 0 < start < end or (keyword.iskeyword(first) and after.get(":", end + 1) <= end):
            return self._at_bracket(tokens, pad)
        return self._value(tokens[:start], tokens[start:end], tokens[end:], pad)

    def _value(
        self, head: list[Token], value: list[Token], tail: list[Token], pad: str
    ) -> list[str]:
        """A line in which `value` may get parentheses, unless its own brackets serve."""
        tokens, (lowest, cuts) = head + value + tail, _weakest(value)
        bare = self._at_bracket(tokens, pad)
        opener = value[-1].opener if value[-1].text in _CLOSERS else None
        is_subscript = opener and opener.text == "[" and opener.follows_operand
        ends_in_bracket = opener and opener is not value[-2] and not is_subscript
        if self.fits(tokens, pad) or (opener is value[0] and opener.text == "("):
            return bare
        inner = pad + self.indent
        body = self.elements(value, inner) if lowest == _COMMA else self.contents(value, inner)
        enclosed = [joined(head, pad) + " (", *body, joined([Token(")"), *tail], pad)]
        if not cuts or (len(cuts) == 1 and lowest != _COMMA and ends_in_bracket):
            if not cuts or len(bare) == 1 or bare[-1].strip() == joined([value[-1], *tail], ""):
                return self.best(bare, enclosed)
        return self.best([joined(tokens, pad)], enclosed, bare)

    def _at_bracket(self, tokens: list[Token], pad: str) -> list[str]:
        """Open the last pair of brackets that starts within the limit; in a `def`, the first."""
        line, top = [joined(tokens, pad)], _outermost(tokens)
        pairs = [(a, b) for (a, left), (b, right) in pairwise(top) if right.opener is left]
        pairs = [(a, b) for a, b in pairs if b > a + 1 and tokens[b].text in _CLOSERS]
        if not pairs or self.fits(tokens, pad):
            return line
        near = [(a, b) for a, b in pairs if self.fits(tokens[: a + 1], pad)] or pairs[:1]
        near = [(a, b) for a, b in near if tokens[a].text != "[" or b > a + 3] or near
        is_def = any(token.text == "def" for token in tokens[:2])
        start, end = near[0 if is_def else -1]
        opener, inside = tokens[start], tokens[start + 1 : end]
        if is_def and opener.text == "(" and _weakest(inside)[0] != _COMMA:
            inside += [Token(",", depth=inside[0].depth)] * (inside[-1].text != ",")
        is_literal = not opener.follows_operand and _weakest(inside)[0] == _COMMA
        lay_out = self.elements if is_literal or inside[-1].text == "," else self.contents
        body = lay_out(inside, pad + self.indent)
        rest = self._at_bracket(tokens[end:], pad)
        return self.best(line, [joined(tokens[: start + 1], pad), *body, *rest])

    def contents(self, tokens: list[Token], pad: str) -> list[str]:
        """What stands inside brackets: on one line, if it fits."""
        return [joined(tokens, pad)] if self.fits(tokens, pad) else self.elements(tokens, pad)

    def elements(self, tokens: list[Token], pad: str) -> list[str]:
        """What stands inside brackets, with one element or operand on each line."""
        lowest, cuts = _weakest(tokens)
        if not cuts:
            return self.best(self._at_bracket(tokens, pad), self._in_string(tokens, pad))
        if lowest == _COMMA and tokens[-1].text != ",":
            tokens = [*tokens, Token(",", depth=tokens[0].depth)]
        parts = (tokens[start:end] for start, end in pairwise([0, *cuts, len(tokens)]))
        return [line for part in parts for line in self.contents(part, pad)]

    def _in_string(self, tokens: list[Token], pad: str) -> list[str]:
        """Split the longest string into adjacent ones."""
        level = (token for token in tokens if token.opener is tokens[0].opener)
        token = max(level, key=lambda token: len(token.text))
        at = tokens.index(token)
        if not (match := STRING.fullmatch(token.text)):
            return [joined(tokens, pad)]
        prefix, quote, literal = match.groups()
        first, *words = _words(literal, prefix.lower())
        lines = [joined([*tokens[:at], Token(prefix + quote + first, token.gap)], pad)]
        end = joined([Token(quote), *tokens[at + 1 :]], "")
        for count, word in enumerate(words, 1):
            if width(lines[-1] + word + (end if count == len(words) else quote)) > self.limit:
                lines[-1:] = lines[-1] + quote, pad + prefix + quote
            lines[-1] += word
        return self.best([joined(tokens, pad)], [*lines[:-1], lines[-1] + end])

    def continued(self, tokens: list[Token], pad: str, pads: dict[Token, str]) -> list[str]:
        """One line of a longer statement, filled up to its commas.

        `pads` has the alignment of each bracket that opens above this line or closes below it.
        """
        line, cuts = [joined(tokens, pad)], list[tuple[bool, int, int, int]]()
        if self.fits(tokens, pad):
            return line
        for at, token in enumerate(tokens):
            if token in pads and at + 1 < len(tokens):
                cuts.clear()  # The lines below are aligned with this bracket, so it cannot move.
            elif at and token.opener and token.rank < _CHAINED_CALL and self.fits(tokens[:at], pad):
                cuts.append((token.opener not in pads, token.depth, token.rank, -at))
        # Each cut is its sort key: brackets that span lines, then outer ones, commas, the last.
        options = [line]
        if cuts:
            at = -min(cuts)[-1]
            opener = tokens[at].opener
            assert opener
            if opener in pads:
                aligned = pads[opener]
            elif opener in tokens:
                aligned = pad.ljust(len(joined(tokens[: tokens.index(opener) + 1], pad)))
            else:
                aligned = pad
            rest = self.continued(tokens[at:], aligned, {opener: aligned, **pads})
            options.append([joined(tokens[:at], pad), *rest])
        options.append(self._at_bracket(tokens, pad))
        if tokens[0].depth and pads.keys().isdisjoint(tokens):
            options.append(self._in_string(tokens, pad))
        return self.best(*options)
