"""Long lines are broken as a maintainer would break them, and mean what they meant."""

import ast
import random
import textwrap
from pathlib import Path

import pytest

from traceready import helpers
from traceready.editing import layout, wrapping
from traceready.editing.wrapping import own_line_length, wrapped
from traceready.source import Text

# Each case is its input, a row of dashes, and its output at 40 columns.
CASES = r'''
self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.4]).view(1, 3), keep=False)
---
self.register_buffer(
    "mean",
    torch.tensor(
        [0.485, 0.456, 0.4]
    ).view(1, 3),
    keep=False,
)

größe = function("ääääääääää", "öööööööö", second)  # Kept.
---
größe = function(
    "ääääääääää", "öööööööö", second
)  # Kept.

B = windows.shape[0] * window_size * window_size // (H * W)
---
B = (
    windows.shape[0]
    * window_size
    * window_size
    // (H * W)
)

if _expect(x.ndim == 3, True, "no") and not is_scripting():
    pass
---
if (
    _expect(x.ndim == 3, True, "no")
    and not is_scripting()
):
    pass

torch._assert(H == W, f"Size ({H + 1}*{d['a b']}) isn't \N{EM DASH} {{the}} model's own.")
---
torch._assert(
    H == W,
    f"Size ({H + 1}*{d['a b']}) isn't "
    f"\N{EM DASH} {{the}} model's own.",
)

assert x.ndim == 3, "a message of some length"
---
assert x.ndim == 3, (
    "a message of some length"
)

sizes = [first + second for first, second in pairs if first]
---
sizes = [
    first + second
    for first, second in pairs
    if first
]

value = table[a_key_that_is_long + another_key_that_is_long]
---
value = table[
    a_key_that_is_long
    + another_key_that_is_long
]

call(lambda first, second: first, the_other_argument)
---
call(
    lambda first, second: first,
    the_other_argument,
)

y = x.reshape(B, N, C).permute(2, 0, 1).contiguous()
---
y = (
    x.reshape(B, N, C)
    .permute(2, 0, 1)
    .contiguous()
)

from typing import Any, List, Optional, Tuple
---
from typing import (
    Any,
    List,
    Optional,
    Tuple,
)

def forward(self, x: Tensor) -> Tuple[int, int]:
    """The sizes of `x`, which stay symbolic in a trace."""
    # A comment that is too long for just one line.
    return the_height_of_x, the_width_of_x
---
def forward(
    self, x: Tensor
) -> Tuple[int, int]:
    """The sizes of `x`, which stay
    symbolic in a trace.
    """
    # A comment that is too long for
    # just one line.
    return (
        the_height_of_x,
        the_width_of_x,
    )

def f(self, x: Tensor, mask: Tensor, n: int,
      a: int = 1, b: Tuple[int, int] = (1, 2),  # Kept.
      c=3):
    pass
---
def f(self, x: Tensor, mask: Tensor,
      n: int,
      a: int = 1,
      b: Tuple[int, int] = (1, 2),  # Kept.
      c=3):
    pass

layers = [
    # The first.
    Conv2d(channels, channels, bias=False),
    ReLU(),
]
---
layers = [
    # The first.
    Conv2d(
        channels, channels, bias=False
    ),
    ReLU(),
]

fail(code,
     "a message that goes on for much too long")
---
fail(code,
     "a message that goes on for much "
     "too long")
'''


def wrap(text, limit=40, indent="    ", lines=None):
    source = Text(text)
    lines = range(1, len(source.lines) + 1) if lines is None else lines
    return source.spliced(wrapped(source, lines, limit, indent))[0]


def meaning(text):
    tree = ast.parse(text)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.FunctionDef) and ast.get_docstring(node):
            node.body[0].value.value = node.body[0].value.value.split()
    return ast.dump(tree)


@pytest.mark.parametrize("case", CASES.strip().split("\n\n"), ids=lambda case: case[:20])
def test_a_long_line_is_broken(case):
    before, after = case.split("\n---\n")
    assert wrap(before) == after
    assert wrap(after) == after


@pytest.mark.parametrize(
    "text",
    [
        "x = f(a, b)  # Only the comment makes this line too long.",
        "a_name_that_is_longer_than_the_limit_all_by_itself",
        "x = function(first, second); y = function(first, second)",
        "x = function(first, second, third, fourth) + \\\n    1",
        'x = f(a, """a string that starts on a long line\nand goes on, on a long line, to""", b)',
        'x = 1\n"""A string that is no docstring must keep its spaces."""',
        "# pylint: disable=one-thing, another-thing, a-third-thing",
    ],
)
def test_a_line_that_cannot_be_improved_stays(text):
    assert wrap(text) == text


def test_only_the_given_lines_change_and_with_the_given_indent():
    line = "\tcall(the_first_argument, and_the_second)\n"
    broken = "\tcall(\n\t\tthe_first_argument,\n\t\tand_the_second,\n\t)\n"
    assert wrap(f"if x:\n{line}{line}", indent="\t", lines=[3, 99]) == f"if x:\n{line}{broken}"


def test_nothing_is_parsed_if_no_given_line_is_long():
    assert wrapped(Text("not ( Python\n" + "x" * 50), [1], 40, "    ") == []


def test_a_splice_that_changes_the_tree_is_dropped_alone(monkeypatch):
    line = "call(the_first_argument, the_second_argument)\n"
    results = iter([["other()"], ["call(the_first_argument,", "the_second_argument)"], ["("]])
    monkeypatch.setattr(layout.Layout, "statement", lambda *_: next(results))
    assert wrap(line * 3) == line + line.replace(" ", "\n") + line


@pytest.mark.parametrize("limit", [79, 88])
def test_the_helpers_fit(limit):
    text = Path(helpers.__file__).with_name("functions.py").read_text()
    text = text[text.index("import math") :]
    result = wrap(text, limit)
    assert meaning(result) == meaning(text)
    assert max(len(line.split("  # ")[0]) for line in result.split("\n")) <= limit


def expression(rng, depth):
    if not depth:
        return rng.choice(["x", "größe", "1.5", "None", "'a b  c'", r"f'{x!r:>3} \\ {{ é }} {y}'"])
    forms = """f(@, k=@)|f(*@, **@)|(@)[@]|x[@, 1:]|[@, @]|(@,)|{@: @}|(@ + -@ * @)|(@ not in @)
        |(@ if @ else @)|(not @ and @)|(lambda a, b: @)|[@ for a, b in @ if @]|f(@).g().h(@)"""
    first, *rest = rng.choice(forms.split("|")).strip().split("@")
    return first + "".join(expression(rng, rng.randrange(depth)) + part for part in rest)


@pytest.mark.parametrize("seed", range(5))
def test_random_code_keeps_its_tree_without_the_final_check(seed, monkeypatch):
    monkeypatch.setattr(wrapping, "_harmless", lambda source, splices, shape: splices)
    rng = random.Random(seed)
    forms = ["x = {}", "x += {}, {}", "return {}", "assert {}, {}", "while {}:\n    pass", "{}"]
    forms += ["g({},\n  {})", "g(\n    {}, {}\n)", "if {}: x = {}", "def g(a={}, *, b={}): pass"]
    body = (rng.choice(forms).format(expression(rng, 4), expression(rng, 3)) for _ in range(60))
    text = "def f():\n    pass\n" + textwrap.indent("\n".join(body), "    ")
    result = wrap(text, limit := rng.randrange(20, 60))
    assert result != text
    assert meaning(wrap(result, limit - 10)) == meaning(result) == meaning(text)


@pytest.mark.parametrize(
    ("widths", "limit"),
    [
        ([], 88),
        ([30, 60, 78], 88),
        ([30] * 50 + [75, 77, 78, 79], 79),
        ([30] * 50 + [75, 77, 78, 79, 150], 79),
        ([30] * 200 + [75, 77, 78, 79, 85, 88], 88),
        ([30] * 50 + [95, 99, 100], 100),
        ([30] * 50 + [110, 118, 119, 300], 120),
        ([30] * 50 + [140, 150, 150, 400], 150),
    ],
)
def test_a_file_shows_its_line_length(widths, limit):
    assert own_line_length(Text("".join("x" * width + "\n" for width in widths))) == limit


def test_urls_do_not_raise_the_line_length():
    assert own_line_length(Text(f"# https://example.org/{'x' * 100}\n" * 9)) == 88
