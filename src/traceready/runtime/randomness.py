"""Seed the process's random generators, and leave alone those that only other threads use."""

import pickle
import random
import re
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from enum import Flag, auto
from types import FunctionType
from typing import Any

import numpy
import torch
from torch import nn

from traceready.log import holding
from traceready.runtime.reachable import (
    Steps,
    Walk,
    captured,
    class_members,
    imported_names,
    is_a,
    named,
    parts,
    qualified,
    user_classes,
    words_of,
)
from traceready.runtime.threads import PROCESS_LOCK, is_alone


class Generators(Flag):
    PYTHON = auto()
    NUMPY = auto()
    TORCH = auto()


_SEEDED = ContextVar("seeded", default=~Generators(0))
_DRAWS_FROM_TORCH = re.compile(
    r"^rand(n|int|perm)?(_like)?$|^random_$|^Random|dropout|sample(_n)?$|normal_?$|uniform"
    r"|bernoulli|nomial|poisson|gumbel|rrelu|exponential|geometric|cauchy|standard_gamma"
    r"|dirichlet|fractional|orthogonal|lowrank|lobpcg|reset_parameters|dot_product_attention|^init$",
    re.IGNORECASE,
)
_NOT_A_DRAW = re.compile(r"^random$|(up|down|re|sub|grid)_?sample$", re.IGNORECASE)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch, numpy and `random`, and give each its earlier state back afterwards."""
    with PROCESS_LOCK, ExitStack() as stack:
        if Generators.PYTHON in _SEEDED.get():
            stack.callback(random.setstate, random.getstate())
        if Generators.NUMPY in _SEEDED.get():
            stack.callback(numpy.random.set_state, numpy.random.get_state())
        reseed_python(seed)
        if Generators.TORCH in _SEEDED.get():
            # Touching an idle GPU would start CUDA, and `torch.manual_seed` would seed it too.
            gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
            stack.enter_context(torch.random.fork_rng(devices=list(gpus)))
            torch.default_generator.manual_seed(seed)
            if gpus:
                torch.cuda.manual_seed_all(seed)
        yield


def reseed_python(seed: int) -> None:
    """Inside `seeded`, give `random` and numpy another seed than torch."""
    if Generators.PYTHON in _SEEDED.get():
        random.seed(seed)
    if Generators.NUMPY in _SEEDED.get():
        numpy.random.seed(seed)


def python_state() -> object:
    """Something that changes with each draw from `random` or numpy."""
    return random.getstate(), pickle.dumps(numpy.random.get_state(legacy=False))


def torch_state() -> torch.Tensor:
    """Something that changes with each draw from torch's generators, if `seeded` covers those."""
    if Generators.TORCH not in _SEEDED.get():
        return torch.empty(0)
    gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    return torch.cat([torch.get_rng_state(), *gpus])


def seeding_only_for(models: Iterable[nn.Module]) -> AbstractContextManager[None]:
    """With other threads about, have `seeded` skip the generators that these models never name."""
    return holding(_SEEDED, ~Generators(0) if is_alone() else generators_of(models))


def generators_of(models: Iterable[nn.Module]) -> Generators:
    """Those that a call may draw from, in any mode and on any input. It errs towards more."""
    found = Generators(0)
    for value in _reached([("model", model) for model in models]):
        if is_a(value, torch.jit.ScriptModule):
            found |= Generators.TORCH
        elif value is random or is_a(value, random.Random):
            found |= Generators.PYTHON
        elif value is numpy.random or is_a(value, numpy.random.RandomState):
            found |= Generators.NUMPY
        elif any(_DRAWS_FROM_TORCH.search(w) and not _NOT_A_DRAW.search(w) for w in _names(value)):
            found |= Generators.TORCH
        if is_a(value, FunctionType) and "random" in (words := words_of(value)):
            is_numpy = "numpy" in words or any(one is numpy for _, one in named(value))
            found |= Generators.NUMPY if is_numpy else Generators(0)
            found |= Generators.PYTHON if "random" in imported_names(value) else Generators(0)
    return found


def _names(value: Any) -> Iterable[str]:
    """The words in a function or on a layer that may show a draw. A new layer draws its weights."""
    if is_a(value, FunctionType):
        words = words_of(value)
        return {*words, *(name for word in words for name in _members(getattr(nn, word, None)))}
    if is_a(value, torch.fx.GraphModule):
        return words_of(value.forward.__func__)
    if is_a(value, nn.Module):
        rates = (name for name, rate in vars(value).items() if type(rate) is float and rate)
        return [type(value).__name__, *rates]
    if is_a(value, type):
        return _members(value)
    return [getattr(value, "__name__", "")] if type(value) is type(torch.rand) else []


def _members(value: Any) -> list[str]:
    """The names in one of torch's classes of layers, with its own."""
    is_layer = is_a(value, type) and issubclass(value, nn.Module) and not user_classes(value)
    return [value.__name__, *dir(value)] if is_layer else []


def _reached(roots: Steps) -> Walk:
    """What the models hold, and the code that `forward` leads to. A method must be mentioned."""
    words = {"forward"}

    def follow(value: Any) -> Steps:
        for source in (parts, captured, named, qualified):
            yield from source(value)
        for cls in user_classes(value if is_a(value, type) else type(value)):
            for name, member in class_members(cls):
                if name in words or name.startswith("__"):
                    yield name, member

    while True:
        walk = Walk(roots, follow)
        mentioned = {word for one in walk if is_a(one, FunctionType) for word in words_of(one)}
        if mentioned <= words:
            return walk
        words |= mentioned
