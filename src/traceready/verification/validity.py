"""Try one graph at the limits of its conditions, and say what it is valid for."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import sympy

from traceready.runtime import Captured
from traceready.runtime.conditions import Condition, Reason, SizeCondition
from traceready.runtime.nodes import guarded_claim
from traceready.verification.edges import Edge, Unrun
from traceready.verification.inputs import ArmProbe, Probe
from traceready.verification.judging import Judge
from traceready.verification.limits import Limits
from traceready.verification.naming import in_words


@dataclass(frozen=True)
class EdgeProbe(Probe):
    """A probe at a limit, which no ordinary guess would have tried."""

    breaks: tuple[Condition, ...] = ()
    is_untied: bool = False


def edge_probes(edges: Iterable[Edge], tried: Sequence[Probe]) -> list[EdgeProbe]:
    """One probe for each shape among `edges`. A shape in `tried` stays only to name its limits."""
    example, ordinary = tried[0].call, {probe.call.shapes for probe in tried}
    by_shape: dict[object, EdgeProbe] = {}
    for edge in sorted(edges, key=lambda edge: not edge.breaks):
        if (shape := edge.call.shapes) not in by_shape and (edge.breaks or shape not in ordinary):
            probe = EdgeProbe.of(edge.label, edge.call.to(example.device), example)
            by_shape[shape] = replace(probe, is_untied=edge.is_untied)
        if edge.breaks and edge.breaks not in by_shape[shape].breaks:
            by_shape[shape] = replace(
                by_shape[shape], breaks=(*by_shape[shape].breaks, edge.breaks)
            )
    return list(by_shape.values())


def beyond_samples(probes: Iterable[EdgeProbe]) -> list[Unrun]:
    """The conditions that only these probes break, for which `samples` has left no room."""
    broken = dict.fromkeys(condition for probe in probes for condition in probe.breaks)
    return [Unrun(condition, "`samples` allows no more inputs") for condition in broken]


class Validity:
    """The conditions of one graph. With `accepts_limits`, it may raise beyond any of them."""

    def __init__(
        self, graph: Captured, limits: Limits, tried: Sequence[Probe], accepts_limits: bool
    ) -> None:
        self.graph, self.limits, self.tried = graph, limits, tried
        self.accepts_limits = accepts_limits
        varied = {axis for probe in tried for axis in probe.resized}
        found = graph.assumed or graph.backend.size_conditions(graph)
        self.on_sizes = [one for one in found if not varied.isdisjoint(one.axes)]
        claims = map(guarded_claim, graph.backend.guard_messages(graph))
        self.static_values = list(dict.fromkeys(filter(None, claims)))
        self._worded = in_words(self.on_sizes, limits.names)

    @cached_property
    def _around(self) -> tuple[list[Edge], list[tuple[Unrun, SizeCondition]]]:
        return self.limits.around(self._worded, [probe.call for probe in self.tried])

    @property
    def probes(self) -> list[EdgeProbe]:
        """The inputs that only this graph's conditions call for."""
        return edge_probes(self._around[0], self.tried)

    def excuses(self, probe: Probe) -> bool:
        """Whether the graph may raise on this input and still be `ok`.

        It may if the input unties axes, or if only torch's own operators have ruled it out and it
        is no ordinary input. A batch of 1 is an ordinary input.
        """
        sizes = probe.call.sizes
        broken = [one for one in self.on_sizes if not one.holds(sizes)]
        if broken and all(one.is_tie for one in broken):
            return True
        if not isinstance(probe, EdgeProbe):
            return self.accepts_limits and isinstance(probe, ArmProbe)
        is_batch_of_one = all(axis[1] == 0 and sizes[axis] == 1 for axis in probe.resized)
        by_torch = bool(broken) and not any(one.origin.is_in_model for one in broken)
        return self.accepts_limits or probe.is_untied or (by_torch and not is_batch_of_one)

    def note_unrun(self, judge: Judge, untried: list[Unrun], left_out: list[EdgeProbe]) -> None:
        """Report each side that was not tried. Where the graph has no guard, nothing passes.

        `untried` are those of the model's decisions, and `left_out` are some of `probes`.
        """
        guarded = {claim.location for claim in self.static_values}
        may_be_frozen = self.graph.backend.freezes_tests and not self.accepts_limits
        doubts = [(u, may_be_frozen and u.condition.location not in guarded) for u in untried]
        of_graph = dict(self._worded)
        own = [*self._around[1], *((u, of_graph[u.condition]) for u in beyond_samples(left_out))]
        doubts += [(u, one.origin.is_in_model and not one.is_guarded) for u, one in own]
        for unrun, is_doubt in doubts:
            if is_doubt and not self.graph.assumed:
                judge.not_run(str(unrun))
            else:
                judge.note(f"not run: {unrun}")

    def conditions(self, judge: Judge) -> tuple[Condition, ...]:
        """What the graph needs of its inputs, by its own record and by the runs."""
        failed = [*judge.excused, *(fault.probe for fault in judge.faults)]
        found = [replace(said, is_limit=is_limit) for said, is_limit in self._own(judge, failed)]
        lines = {said.location for said in found}
        shown = [said for p in failed if isinstance(p, EdgeProbe) for said in p.breaks]
        if self.on_sizes or self.static_values:  # Its record is complete but for the tests of 1.
            guarded = {claim.location for claim in self.static_values}
            assumed = {one.expression for one in found if one.origin is Reason.ASSUMPTION}
            shown = [one for one in shown if one.location in guarded or one.expression in assumed]
        shown = [said for said in shown if said.location and said.location not in lines]
        if not all(isinstance(probe, EdgeProbe) for probe in failed):  # So it holds for less.
            fixed = {one.location for one in self.static_values if one.origin is Reason.NUMBER}
            shown = [s for s in shown if s.origin is not Reason.NUMBER and s.location not in fixed]
        lines = {said.location for said in shown}
        claims = [claim for claim in self.static_values if claim.location not in lines]
        unique = {str(said): said for said in (*shown, *found, *claims)}.values()
        placed = {said.text for said in unique if said.location}
        return tuple(said for said in unique if said.location or said.text not in placed)

    def _own(self, judge: Judge, failed: list[Probe]) -> Iterator[tuple[Condition, bool]]:
        unrun = {condition for _, condition in self._around[1]}
        for said, one in self._worded:
            if one.origin is Reason.ASSUMPTION and not one.is_guarded:
                is_right = any(not one.holds(probe.call.sizes) for probe in judge.matched)
                bad = {
                    p.call.sizes[one.axes[0]] for p in failed if _breaks_only(one, p, self.on_sizes)
                }
                if is_right and not bad:
                    continue
                if is_right and bad == {0}:
                    text, expression = (f"{str(s)[:-1]}1" for s in (said.text, said.expression))
                    said = replace(said, text=text, expression=expression)
            is_known = one.origin.is_in_model or one in unrun
            yield said, not one.is_tie and self.limits.is_limit(one, otherwise=is_known)


def _breaks_only(assumption: SizeCondition, probe: Probe, others: list[SizeCondition]) -> bool:
    """Whether the probe breaks this assumption, and no condition that is more than one."""
    sizes = probe.call.sizes
    firm = (one for one in others if one.origin is not Reason.ASSUMPTION)
    return not assumption.holds(sizes) and all(one.holds(sizes) for one in firm)


def needed_guards(
    conditions: Sequence[SizeCondition], limits: Limits, wrong: list[Probe], right: list[Probe]
) -> Iterator[SizeCondition]:
    """The conditions that a graph does not check yet, and must.

    The assumption that a size is at least 2 gives way as far as the graph was shown right.
    """
    for one in (one for one in conditions if not one.is_guarded):
        if one.origin is not Reason.ASSUMPTION:
            yield one
            continue
        bad, good = (
            [p.call.sizes[one.axes[0]] for p in probes if _breaks_only(one, p, [*conditions])]
            for probes in (wrong, right)
        )
        if bad:
            yield replace(one, test=sympy.Ge(one.test.lhs, max(bad) + 1, evaluate=False))
        elif not good and limits.is_limit(one, otherwise=True):
            yield one
