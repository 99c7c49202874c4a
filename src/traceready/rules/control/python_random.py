import ast

from traceready.analysis import vocabulary
from traceready.analysis.uses import through
from traceready.rules import Cause, Facts, Hit, rule

_CAUSES = Cause.PYTHON_RANDOM | Cause.UNSCRIPTABLE
_DRAWS = vocabulary.words(
    "rand randn randint random random_sample random_integers ranf sample choice choices shuffle "
    "permutation uniform normal standard_normal beta betavariate binomial poisson gamma gauss "
    "randrange exponential multinomial dirichlet laplace gumbel lognormal normalvariate "
    "multivariate_normal default_rng"
)


@rule(
    _CAUSES | Cause.NUMPY_RANDOM,
    names=_DRAWS,
    remedy="draw with torch, as in `torch.rand_like(x)`, or pass the numbers in",
)
def python_random(call: ast.Call, facts: Facts) -> Hit | None:
    """A graph keeps the numbers that numpy or `random` drew while it was captured."""
    library = _library(call, facts)
    if library not in ("numpy.random", "random"):
        return None
    if facts.called_name(call) == "default_rng" and (call.args or call.keywords):
        return None  # With a seed, it gives the same numbers on every call.
    if facts.mentions("random.seed("):
        return None
    uses = facts.uses.ends(call, through(ast.BinOp, ast.Compare))
    if facts.is_only_for_training(call) or all(map(facts.is_only_for_training, uses)):
        return None
    message = "these numbers are drawn once, and every call of a graph gets the same"
    return Hit(call, message, None, _CAUSES if library == "random" else None)


def _library(call: ast.Call, facts: Facts) -> str:
    """The module of the function, or of the generator on `self` whose method it is."""
    for store in facts.stores(getattr(call.func, "value", call)):
        if isinstance(store.value, ast.Call) and store.in_constructor:
            return facts.of(store.function).dotted(store.value.func).rpartition(".")[0]
    return facts.dotted(call.func).rpartition(".")[0]
