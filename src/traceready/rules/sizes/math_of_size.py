import ast

from traceready.editing.edits import Code, Replace
from traceready.rules import Cause, Facts, Hit, Traced, rule, syntax
from traceready.rules.shared import arithmetic, numpy_scalars

_SYMBOLIC = ("math.sqrt", "math.log2")  # Dynamo has a symbolic form of only these.


@rule(
    Cause.SIZE_MATH | Cause.SIZE_AS_CONSTANT | Cause.PROXY | Cause.UNSCRIPTABLE,
    names={"sqrt", "isqrt", "pow", "log", "log2", "log10", "exp"},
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
    causes = Cause.SIZE_MATH if traced is Traced.INPUT else Cause(0)
    if traced is Traced.INPUT and dotted not in _SYMBOLIC:
        causes |= Cause.SIZE_AS_CONSTANT
    if is_numpy:
        causes |= Cause.PROXY | Cause.UNSCRIPTABLE
    return Hit(call, arithmetic.freezes(call, traced, facts), change, causes)
