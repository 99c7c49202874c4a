"""Choose the call from which a model that carries a cache is captured."""

from dataclasses import replace
from typing import TypeVar

from torch import nn

from traceready.errors import TracereadyError
from traceready.runtime import Backend, Call, copy_model, set_mode
from traceready.runtime.call import argument_of
from traceready.verification import Options
from traceready.verification.decoding import Decoding, first_step
from traceready.verification.handover import may_be_a_cache, returning

M = TypeVar("M", bound=nn.Module)


class Cache:
    """`example` is the user's, or a later step if that gives a graph for more steps."""

    def __init__(
        self,
        model: nn.Module,
        example: Call,
        backend: Backend,
        options: Options,
        serves_first: bool,
    ) -> None:
        self.example = example
        self.caveats: list[str] = []
        self._unreturned: list[str] = []
        if not backend.opens_objects or not any(map(may_be_a_cache, example.arguments.values())):
            return
        model = set_mode(copy_model(model), options.mode == "train")
        if not (step := first_step(model, example)):
            return
        if decoding := Decoding.find(model, step):
            step = decoding.usual
            if step.altered and not backend.keeps_state:
                raise TracereadyError(
                    f"each step changes {step.altered[0]}, which the graph would freeze: "
                    "keep it in a tensor"
                )
            self._choose(decoding, backend, options, serves_first)
        elif added := [name for name in step.new if name not in example.tensors]:
            self.caveats.append(
                f"no next call was found that goes on from {argument_of(added[0])}, so the "
                f"graph has no input for {added[0]}. Give a filled one to capture a later step"
            )
        self._unreturned = step.unreturned
        self.example = replace(self.example, successors=step.successors)
        if names := ", ".join(self._unreturned):
            self.caveats.append(
                f"a graph cannot change {names}, so it returns the result and a dict with that"
            )

    def _choose(
        self, decoding: Decoding, backend: Backend, options: Options, serves_first: bool
    ) -> None:
        is_free = options.dynamic == "auto" and options.dynamic_shapes is None
        if decoding.starts_empty or (is_free and not options.fixed_shapes and decoding.new):
            self.example = decoding.later
        # A graph that takes the object itself must take the one that it returns.
        if serves_first and is_free and not backend.keeps_state:
            self.example = decoding.without_settled(self.example)
        if left := [name for name in decoding.settled if name not in self.example.tensors]:
            self.caveats.append(
                f"so that it serves the first step too, the graph computes {left[0]} and its kind "
                "in each step. With first_step=False it takes them as inputs, which is faster"
            )
        if not decoding.can_start_from(self.example):
            problem = "the model's first step is not the same as one from tensors of length 0"
            if serves_first and not backend.keeps_state:
                raise TracereadyError(
                    f"{problem}, so one graph cannot serve both. Give first_step=False for a "
                    "graph of the later steps"
                )
            self.caveats.append(f"the graph is for later steps only: {problem}")

    def returned_by(self, model: M) -> M:
        """The model, or a copy that also returns each cache which it only changes."""
        return returning(model, self._unreturned, self.example)
