"""The tests that an operator has to decide, and their spelling in a graph form."""

import ast
from collections.abc import Callable

from traceready.analysis import vocabulary
from traceready.rules import Facts, Kind, syntax
from traceready.rules.shared import conditions
from traceready.rules.shared.graph_forms.writing import as_operand, helper, respelled

_LEGAL_AT_ANY_SIZE = vocabulary.words(
    "Linear LayerNorm RMSNorm ReLU GELU SiLU Tanh Sigmoid Softplus LeakyReLU ELU Dropout"
)
_KEEP_THE_SHAPE = vocabulary.ELEMENTWISE - {"permute", "transpose"}


def is_on_contents(test: ast.expr, facts: Facts) -> bool:
    """Whether the contents of a tensor decide the test while a graph is captured."""
    if conditions.is_gated(test) or syntax.is_none_test(test):
        return False
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return is_on_contents(test.operand, facts)
    if isinstance(test, ast.BoolOp):
        return any(is_on_contents(term, facts) for term in test.values)
    return conditions.needs_value(test, facts) and (
        conditions.reads_contents(test, facts) or conditions.counts_a_selection(test, facts)
    )


def has_layers_for_any_size(branch: ast.If, facts: Facts) -> bool:
    """Whether the arms call layers, and nothing in them minds a size."""
    has_layers = False
    for node in syntax.walk(*branch.body, *branch.orelse):
        if isinstance(node, ast.Call):
            is_layer = vocabulary.layer_name(facts.value(node.func).cls) in _LEGAL_AT_ANY_SIZE
            has_layers |= is_layer
            if not is_layer and facts.uses.operation(node) not in _KEEP_THE_SHAPE:
                return False
        elif isinstance(node, ast.Subscript | ast.MatMult | ast.Raise | ast.Assert | ast.For):
            return False
    return has_layers


def spelled(
    test: ast.expr,
    is_open: Callable[[ast.expr], bool],
    text: Callable[[ast.AST], str],
    facts: Facts,
) -> str:
    """A test in which nothing asks for the truth of a term that `is_open`."""

    def truth(term: ast.expr) -> str:
        inner = spelled(term, is_open, text, facts)
        return inner if inner.startswith("~") else helper("_truth", inner)

    match test:
        case _ if not is_open(test):
            return text(test)
        case ast.UnaryOp(ast.Not(), operand):
            return f"~{truth(operand)}"
        case ast.BoolOp(operator, [first, *others]):
            rest = ast.BoolOp(operator, others) if others[1:] else others[0]
            word, symbol = ("and", "&") if isinstance(operator, ast.And) else ("or", "|")
            if not is_open(first):  # It may be what makes the rest legal.
                return f"({text(first)}) {word} ({spelled(rest, is_open, text, facts)})"
            return f"{truth(first)} {symbol} {truth(rest)}".join("()")
        case ast.Compare(left, operators, others) if {*map(type, operators)} <= {*syntax.SYMBOLS}:
            sides = [as_operand(_kept_a_tensor(side, text, facts)) for side in (left, *others)]
            parts = [
                f"{a} {syntax.SYMBOLS[type(operator)]} {b}"
                for a, operator, b in zip(sides, operators, sides[1:], strict=False)
            ]
            return " & ".join(helper("_truth", part) for part in parts) if parts[1:] else parts[0]
        case ast.Call(ast.Attribute(owner)) if facts.calls(test, "torch.allclose"):
            close = ast.Call(ast.Attribute(owner, "isclose"), test.args, test.keywords)
            return f"{text(close)}.all()"
    inner = syntax.method_call(test, "item") or facts.cast_of(test, "builtins.bool")
    return spelled(inner, is_open, text, facts) if inner else text(test)


def _kept_a_tensor(side: ast.expr, text: Callable[[ast.AST], str], facts: Facts) -> str:
    """ONNX cannot test a Python number from a tensor. A double compares as that number does."""

    def respell(node: ast.AST) -> str | None:
        inner = syntax.method_call(node, "item") or facts.cast_of(node, "builtins.float")
        if inner and facts.value(inner).kind in (Kind.TENSOR, Kind.UNKNOWN):
            return f"{as_operand(text(inner))}.double()"
        if (inner := facts.cast_of(node, "builtins.len")) and facts.value(inner).is_tensor:
            return f"{as_operand(text(inner))}.shape[0]"
        return None if isinstance(node, ast.BinOp | ast.UnaryOp) else as_operand(text(node))

    return respelled(side, respell)
