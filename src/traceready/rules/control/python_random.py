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
    library = facts.dotted(call.func).rpartition(".")[0]
    if library not in ("numpy.random", "random"):
        return None
    if facts.called_name(call) == "default_rng" and (call.args or call.keywords):
        return None  # With a seed, it gives the same numbers on every call.
    uses = facts.uses.ends(call, through(ast.BinOp, ast.Compare))
    if facts.is_only_for_training(call) or all(map(facts.is_only_for_training, uses)):
        return None
    message = "these numbers are drawn once, and every call of a graph gets the same"
    return Hit(call, message, None, _CAUSES if library == "random" else None)
