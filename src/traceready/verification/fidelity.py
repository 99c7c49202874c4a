"""Check that a copy of a model does what the model does, since all other checks run copies."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from traceready.errors import TracereadyError, is_out_of_memory
from traceready.log import swallowed
from traceready.runtime import Call, Locator, copy_model
from traceready.runtime.preserving import preserved
from traceready.runtime.reachable import Walk, held_by, is_a, parts
from traceready.verification.behaviour import Behaviour, behaviour_of, compare_behaviours
from traceready.verification.values import fresh_like

_REPEATS = "mccmmmcmccmmccc"
"""Further runs of the model and of copies, in an order that no counter of calls keeps step with."""


def require_true_copies(call: Call, *models: nn.Module | None) -> None:
    """Raise TracereadyError if a copy of one of the models differs from it on `call`."""
    for model in models:
        if model is not None:
            Fidelity(model, call).require()


@dataclass(frozen=True)
class Fidelity:
    """Compares a model with its copies on one call. The model is left as it was."""

    model: nn.Module
    call: Call
    seed: int = 0
    gradients: bool = False

    def require(self, seen: Behaviour | None = None, undone: Mapping[int, str] = {}) -> None:
        """Raise TracereadyError, with the cause, if copies differ from the model every time.

        `seen` is what a copy did, if one has run, and `undone` what that changed in the model.
        """
        if not _can_be_restored(self.model):
            return
        got: Behaviour | Exception | None = seen
        if got is None:
            got, undone = self.run(self._copy())
        problem = self._lasting_difference(got)
        leaks = self._leaks(undone)
        if leaks and not problem:  # What the copy reads may be left from a call with this input.
            generator = torch.Generator().manual_seed(self.seed)
            other = replace(
                self, call=self.call.map(lambda t: fresh_like(t, t.shape, 1, generator))
            )
            problem = other._lasting_difference(other.run(self._copy())[0])
        if problem:
            raise TracereadyError(
                f"traceready works on copies, and a copy of this {type(self.model).__name__} "
                f"differs from it: {problem}. {self._cause(leaks)}"
            )

    def run(self, subject: nn.Module) -> tuple[Behaviour | Exception, Mapping[int, str]]:
        """What the model or a copy does, and what that had changed in the model."""
        result: Behaviour | Exception
        with preserved(self.model, runs_itself=True) as undone:
            try:
                result = behaviour_of(subject, subject, self.call, self.seed, self.gradients)
            except Exception as error:
                swallowed("comparing the model with a copy", error)
                result = error
        return result, undone

    def _copy(self) -> nn.Module:
        return copy_model(self.model, share_weights=True)

    def _lasting_difference(self, got: Behaviour | Exception) -> str | None:
        """None also if the model rejects the call, or does not repeat its own result."""
        want = self.run(self.model)[0]
        if isinstance(want, Exception) or not (problem := _difference(got, want)):
            return None
        for is_model in (letter == "m" for letter in _REPEATS):
            again = self.run(self.model if is_model else self._copy())[0]
            if bool(_difference(again, want)) == is_model:
                return None
        return problem

    def _leaks(self, undone: Mapping[int, str]) -> list[str]:
        """Those of the changed objects that a copy has its own version of."""
        if not undone:
            return []
        mine, theirs = held_by(self.model), held_by(self._copy())
        places = ((mine.found.get(key), path) for key, path in undone.items())
        return [
            path
            for value, path in places
            if value is not None and value not in theirs and not is_a(value, nn.Parameter)
        ]

    def _cause(self, leaks: list[str]) -> str:
        if leaks:
            return (
                f"Running the copy writes into `{leaks[0]}` of the original, which the code finds "
                "by a way that no copy can follow. Reach it through `self`, or a hook's `module`."
            )
        if lost := next(_lost(held_by(self.model), self.model, self._copy(), set()), None):
            return f"Copying loses `{lost}`: see `__deepcopy__` or `__getstate__` of its holder."
        return (
            "The model depends on something that a copy does not take along, such as a table "
            "outside it that is keyed by its modules or their `id`. Keep that in the modules."
        )


def _can_be_restored(model: nn.Module) -> bool:
    """A first run gives lazy weights their shapes, and a script keeps its state out of reach."""
    tensors = (*model.parameters(), *model.buffers())
    has_script = any(isinstance(one, torch.jit.ScriptModule) for one in model.modules())
    return not has_script and not any(nn.parameter.is_lazy(t) or t.is_meta for t in tensors)


def _difference(got: Behaviour | Exception, want: Behaviour) -> str | None:
    if isinstance(got, Exception):
        return None if is_out_of_memory(got) else f"it raises {Locator().describe(got)}"
    comparison = compare_behaviours(got, want, None)
    return None if comparison.equal else f"its {comparison}"


def _lost(walk: Walk, value: Any, twin: Any, seen: set[int]) -> Iterator[str]:
    """The paths of the parts of `value` that its copy lacks, or has with another value."""
    seen.add(id(value))
    theirs = {str(step): part for step, part in parts(twin)}
    for step, part in parts(value):
        other = theirs.get(str(step))
        if type(other) is not type(part) or (part not in walk and repr(other) != repr(part)):
            yield walk.path(value, step)
        elif part in walk and id(part) not in seen:
            yield from _lost(walk, part, other, seen)
