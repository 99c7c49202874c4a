"""Runs both arms of a branch on a size, and merges what they give. See `rewriting.py`.

Where that cannot be done, the test becomes a guard, as it would have without this.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from types import FrameType
from typing import Any, Self

from torch import nn

from traceready.backends.export.symbolic import private
from traceready.backends.export.symbolic.arms import Arm, Refused, may_divide_by_zero
from traceready.backends.export.symbolic.expressions import CURRENT, open_test
from traceready.backends.export.symbolic.merging import Merger, Unlike
from traceready.backends.export.symbolic.optional import Optional, opened
from traceready.backends.export.symbolic.private import example_of, formula_of
from traceready.backends.export.symbolic.sizes import as_test
from traceready.backends.export.symbolic.snapshot import Snapshot, assigns_outside, fill, visible_in
from traceready.log import swallowed
from traceready.runtime import quiet
from traceready.runtime.locations import is_user_file
from traceready.runtime.reachable import is_a

RESULT = "traceready_result"
"""The variable that holds what an arm returns."""
ARGUMENT = "traceready_argument"
"""How the variables start that only carry an argument out of a branch."""


def chosen(test: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """`then() if test else otherwise()`."""
    for fork in Fork(test, (RESULT,), sys._getframe(1)):
        if fork.is_over:
            return fork.values[RESULT]
        with fork:
            result = then() if fork.outcome else otherwise()
            fork.leave({RESULT: result})
    return result


class Fork:
    """Iterate over it to run each arm in turn. Each turn starts by assigning its `values`.

    The arm that the example does not take runs first, so that it can be given up.
    `needed` names the variables that the arms assign and that are read later.
    """

    def __init__(self, test: Any, needed: tuple[str, ...], frame: FrameType | None = None) -> None:
        self.values: dict[str, Any] = {}
        self.is_over = False
        self._needed, self._frame = needed, frame or sys._getframe(1)
        self._arm: Arm | None = None
        self._ends: dict[bool, tuple[dict[str, Any], dict[int, Any]]] = {}
        self._test, self._exits = open_test(test), ExitStack()
        self.outcome = bool(test if self._test is None else example_of(self._test))

    def __iter__(self) -> Iterator[Self]:
        if self._test is None or not (recording := CURRENT.get()):
            yield self._turn({})
            return
        test, usual = formula_of(self._test), self.outcome
        if (implied := recording.known_here().decide(test)) is not None:
            self.outcome = implied
            yield self._turn({})
            return
        self._recording, take_back = recording, recording.recorder.checkpoint()
        before, recording.has_forked = self._take_snapshots(), True
        if self._state.is_complete:
            self.outcome = not usual
            yield self._turn({}, Arm(as_test(test, not usual), self._state, is_taken=False))
            self._state.restore()
        self.outcome = usual
        if not self._ends:
            take_back()
            bool(self._test)
            yield self._turn(before)
            return
        yield self._turn(before, Arm(as_test(test, usual), self._state, is_taken=True))
        try:
            values = self._merged(test)
        except Unlike:
            bool(self._test)
        else:
            kept = {name: value for name, value in before.items() if type(value) is Optional}
            self.values, self.is_over = kept | values, True
            yield self

    def _turn(self, values: dict[str, Any], arm: Arm | None = None) -> Self:
        self.values, self._arm = values, arm
        if (recording := CURRENT.get()) and recording.optionals:
            known = recording.known_here()
            variables = values or dict(self._frame.f_locals)
            self.values = values | opened(variables, known.assuming(arm.test) if arm else known)
        return self

    def _take_snapshots(self) -> dict[str, Any]:
        variables, named = visible_in(self._frame)
        self._state = Snapshot([*variables.values(), *named])
        modules = (value for value in self._state.objects.values() if is_a(value, nn.Module))
        lasting = Snapshot([*modules, *named]).objects
        self._own_lists = {id(v) for v in variables.values() if type(v) is list} - lasting.keys()
        return variables

    def _on_call(self, frame: FrameType, event: str, _: Any) -> None:
        """Add to the snapshot what a function of the model can reach, just before it runs."""
        if event == "call" and is_user_file(frame.f_code.co_filename):
            variables, named = visible_in(frame)
            for arm in self._recording.arms:
                arm.state.add([*variables.values(), *named])
            if assigns_outside(frame.f_code) or not self._state.is_complete:
                self._recording.spoil_arms()

    def __enter__(self) -> None:
        if arm := self._arm:
            recording = self._recording
            self._nodes = recording.recorder.nodes_from_now()
            recording.arms.append(arm)
            self._exits.callback(recording.arms.pop)
            self._exits.enter_context(private.uncached(recording.sizes.fakes))
            if not arm.is_taken:
                self._exits.enter_context(quiet())
            self._exits.callback(sys.setprofile, sys.getprofile())
            sys.setprofile(self._on_call)

    def leave(self, variables: dict[str, Any] | None = None) -> None:
        """Called at the end of an arm."""
        if not (arm := self._arm) or arm.is_spoilt or self._state.has_drawn():
            return
        changed, recording = self._state.changed(), self._recording
        if not any(may_divide_by_zero(node, recording.sizes.known) for node in self._nodes()):
            if self._own_lists.issuperset(changed):
                self._ends[self.outcome] = dict(variables or self._frame.f_locals), changed

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> bool:
        self._exits.close()
        if self._arm and not self._arm.is_taken and isinstance(error, Exception | Refused):
            swallowed("an arm that the example does not take", error)
            return True
        return False

    def _merged(self, test: Any) -> dict[str, Any]:
        if len(self._ends) < 2:
            raise Unlike
        (yes, yes_lists), (no, no_lists) = self._ends[True], self._ends[False]
        merger = Merger(self._recording, test, self._state.objects)
        names = [name for name in self._needed if name in yes and name in no]
        values = {
            name: merger.merged(yes[name], no[name], may_be_none=name.startswith(ARGUMENT))
            for name in names
        }
        lists = []
        for key, (holder, before, _) in (yes_lists | no_lists).items():
            ends = (side[key][2] if key in side else before for side in (yes_lists, no_lists))
            lists.append((holder, merger.merged(*map(tuple, ends))))
        for holder, contents in lists:
            fill(holder, contents)
        return values
