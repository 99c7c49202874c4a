import ast

from traceready.analysis import syntax
from traceready.analysis.facts import Facts
from traceready.analysis.values import Traced
from traceready.editing.edits import Code, Replace
from traceready.rules.registry import Hit, rule
from traceready.rules.sizes import arithmetic, numpy_scalars
from traceready.targets import ALL_TARGETS, EXPORT, FX, ONNX, SCRIPT, TRACE


@rule(
    "math-of-size",
    on=ast.Call,
    names={"sqrt", "isqrt", "pow", "log", "log2", "log10", "exp"},
    breaks={FX, SCRIPT, EXPORT, ONNX},
    silent={TRACE},
    remedy="compute it with operators, such as `n ** 0.5`, or on `torch.full((), n)`",
)
def math_of_size(call: ast.Call, facts: Facts) -> Hit | None:
    """`math.sqrt` and its kind make a Python float of a size, which freezes it."""
    dotted = facts.dotted(call.func)
    if not dotted.startswith("math.") and dotted != "numpy.sqrt":
        return None
    traced = max((arithmetic.follows_size(given, facts) for given in call.args), default=Traced.NO)
    is_numpy = dotted == "numpy.sqrt"
    if not traced or (traced is Traced.FX and not is_numpy):
        return None
    size, change = syntax.only_argument(call), None
    if size and dotted.endswith("sqrt"):
        root = Code("_size_sqrt(n)", n=size)
        new = Code("_size_int(root)", root=root) if dotted == "math.isqrt" else root
        doubt = numpy_scalars.root_doubt(call, facts) if is_numpy else None
        change = arithmetic.symbolic(call, facts, Replace(call, new), assuming=doubt)
    elif dotted == "math.pow" and len(call.args) == 2 and facts.value(call.args[0]).natural:
        new = Code("(n * 1.0) ** power", n=call.args[0], power=call.args[1])
        change = arithmetic.symbolic(call, facts, Replace(call, new), assuming="the size is not 0")
    numpy_breaks = set(ALL_TARGETS) if traced is Traced.INPUT else {FX, SCRIPT}
    return Hit(
        call,
        f"`{facts.text(call.func)}()` freezes a size that should follow the input",
        change,
        numpy_breaks if is_numpy else {TRACE, EXPORT, ONNX},
    )
