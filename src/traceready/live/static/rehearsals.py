"""Captures of a copy, compared with eager, which decide how the user's own capture proceeds."""

import operator
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import fx, nn

from traceready.graph import Call, CaptureError, capture, copy_model, quiet, seeded
from traceready.graph.capturing import CAPTURE_SEED
from traceready.graph.copying import match_persistence
from traceready.graph.locations import summarise
from traceready.graph.private import (
    script_as_written,
    script_types_kept_apart,
    tracer_state_restored,
)
from traceready.live.deadline import Deadline, TooSlow
from traceready.live.grading import Expected, Grade, Verdict, judged, replayed
from traceready.live.report import Note
from traceready.live.static.context import Context
from traceready.live.static.evaluation import overridden
from traceready.live.static.guards import Guards, Leeway, Site
from traceready.live.static.symbolic import Style
from traceready.targets import TRACE
from traceready.verification import derive_inputs
from traceready.verification.values import fresh_like


class Rehearsal(threading.local):
    """What the capture that is running now has been told to do, if it is a rehearsal."""

    style: Style | None = None
    is_scripting = False
    is_unguarded = False
    guards: Guards | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Rehearsal, ()


class _Everywhere:
    def __contains__(self, site: object) -> bool:
        return True


NO_GUARDS = Leeway(_Everywhere())


@contextmanager
def _rehearsing(context: Context, rehearsal: Rehearsal, **settings: Any) -> Iterator[None]:
    """The guards of a rehearsal stay out of the report."""
    guards = list(context.changes.guards)
    try:
        with (
            overridden(rehearsal, **settings),
            quiet(),
            seeded(CAPTURE_SEED),
            tracer_state_restored(),
        ):
            yield
    finally:
        context.changes.guards[:] = guards


def _attempt(build: Any, expected: Expected) -> Verdict:
    try:
        with script_types_kept_apart():
            module = build()
    except Exception as error:
        return Verdict(Grade.FAILS, summarise(error))
    with script_as_written():
        return replayed(module, module, expected)


def _graph(model: nn.Module) -> fx.GraphModule:
    module = fx.symbolic_trace(model)
    module.graph.eliminate_dead_code()  # Whatever consumes the graph will do so too.
    module.recompile()
    return module


def best_style(model: nn.Module, context: Context, rehearsal: Rehearsal) -> tuple[Style, Verdict]:
    """The first style whose graph is right; failing that, the one that comes closest."""
    expected, tried = context.example.expectations(model), {}
    for style in Style:
        with _rehearsing(context, rehearsal, style=style):
            tried[style] = _attempt(lambda: _graph(context.example.scratch(model)), expected)
        if tried[style].grade is Grade.RIGHT:
            break
    best = max(tried, key=lambda style: tried[style].grade)
    if tried[best].grade > Grade.FAILS:
        return best, tried[best]
    return Style.STATIC, tried[Style.STATIC]  # Its error names what really is in the way.


def leeway(model: nn.Module, context: Context, rehearsal: Rehearsal) -> Leeway:
    """Where a guard would only stop inputs on which the trace is right without it.

    Such a line prints a value, say, or skips a resize that would change nothing.
    """
    example, deadline = context.example, Deadline()
    if not example.is_small:
        return Leeway()

    def traced(call: Call) -> Any:
        deadline.check()
        with _rehearsing(context, rehearsal, is_unguarded=True, guards=None):
            graph = capture(model, TRACE, call)
            return graph, rehearsal.guards.taken if rehearsal.guards else {}

    calls = [probe.call for probe in derive_inputs(model, example.fitted(model)).inputs]
    calls.append(calls[0].map(_doubled))
    harmless, harmful, right = set[Site](), set[Site](), []
    try:
        graph, taken = traced(calls[0])
        for call, want in example.replay(model, calls):
            grade = judged(graph, graph.module, call, want, TRACE).grade
            others = traced(call)[1]
            varied = {site for site in taken if taken[site] != others.get(site)}
            if grade is not Grade.STATIC:
                (harmful if grade is Grade.WRONG else harmless).update(varied)
            right += [others] * (grade > Grade.STATIC)
    except (CaptureError, TooSlow):
        return Leeway()
    for path, line in sorted(harmless - harmful):
        reason = "no guard in a trace: it was right without one where this value differed"
        context.changes.left.append(Note(path, line, "", reason))
    return Leeway(harmless - harmful, right)


def _doubled(tensor: torch.Tensor) -> torch.Tensor:
    """Twice the height and width, which is the other size that a model most often gets."""
    shape = [size * 2 if axis > 1 else size for axis, size in enumerate(tensor.shape)]
    return fresh_like(tensor, shape, 1, torch.Generator().manual_seed(0))


def script_fallback(
    model: nn.Module, context: Context, rehearsal: Rehearsal
) -> tuple[fx.GraphModule | None, str]:
    """A graph to script in place of `model` and the reason, if only that gives the right result."""
    example = context.example
    expected = example.expectations(model)
    with _rehearsing(context, rehearsal, is_scripting=True):
        direct = _attempt(lambda: torch.jit.script(example.scratch(model)), expected)
    if direct.grade > Grade.FAILS or not expected:
        return None, ""

    def graph_of(subject: nn.Module) -> fx.GraphModule:
        graph = _in_one_mode(_graph(subject))
        match_persistence(graph, subject)
        return graph

    with _rehearsing(context, rehearsal):
        other = _attempt(lambda: torch.jit.script(graph_of(example.scratch(model))), expected)
    if other.grade <= Grade.FAILS:
        if direct.grade is Grade.WRONG:
            raise RuntimeError(f"the script of this model is wrong: its {direct.reason}")
        return None, ""
    problem = "is wrong: its" if direct.grade is Grade.WRONG else "fails:"
    return graph_of(_on_same_tensors(model)), f"its direct script {problem} {direct.reason}"


def _on_same_tensors(model: nn.Module) -> nn.Module:
    """Tracing leaves Proxies and constants on a model, so the graph is taken from a copy."""
    return copy_model(model, share_weights=True)


def _in_one_mode(module: fx.GraphModule) -> fx.GraphModule:
    """A script follows `train()` and `eval()`, but this graph has taken one side of each test."""
    graph, mode = module.graph, "train" if module.training else "eval"
    with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
        flag = graph.create_node("get_attr", "training")
        same = graph.call_function(operator.eq, (flag, module.training))
        graph.call_function(torch._assert, (same, f"this graph is valid only in {mode} mode"))
    module.recompile()
    return module
