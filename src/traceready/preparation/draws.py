"""Refuse a trace or an export that would keep a number from `random` or numpy for good."""

import functools
from collections.abc import Callable
from typing import Any

from torch import nn

from traceready.log import swallowing
from traceready.runtime import Call, copy_model
from traceready.runtime.randomness import python_state, reseed_python
from traceready.verification.behaviour import behaviour_of
from traceready.verification.comparison import Leaves, compare_leaves

RULE = "python-random"

_SEEDS = 12


def draws_matter(model: nn.Module, call: Call) -> bool:
    """Whether the results follow such numbers. Many models draw one and use it only in training."""

    def results(seed: int) -> Leaves:
        def run(*args: Any, **kwargs: Any) -> Any:
            reseed_python(seed)
            return subject(*args, **kwargs)

        subject = copy_model(model)
        return behaviour_of(run, None, call, 0, False).outputs

    with swallowing("running the model with other random numbers"):
        first = results(0)
        others = (compare_leaves(results(seed), first).equal for seed in range(1, _SEEDS))
        return compare_leaves(results(0), first).equal and not all(others)
    return False


def refusing_draws(forward: Callable[..., Any]) -> Callable[..., Any]:
    """`forward`, which now raises once it has drawn such a number."""

    @functools.wraps(forward)
    def checked(*args: Any, **kwargs: Any) -> Any:
        before = python_state()
        result = forward(*args, **kwargs)
        if python_state() != before:
            raise RuntimeError(
                "the result depends on a number from `random` or numpy, which the graph would "
                f"freeze: draw it with torch, or give prepare ignore={RULE!r}"
            )
        return result

    return checked
