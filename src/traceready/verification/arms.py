"""The arms of the user's branches that no input reached."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from traceready.runtime import Location
from traceready.verification.choices import MANY, Fork, Form
from traceready.verification.decisions import only_raises
from traceready.verification.watching import Branch, Watched

_ABOUT_THE_MODE = re.compile(r"\b(training|is_\w*(tracing|scripting|compiling|exporting|export))\b")
_ONE_WAY = "went one way only"
_TURNS = {0: "was never skipped", 1: "never took just one turn", MANY: "never took several turns"}
_MISSED = {
    Form.TEST: {0: _ONE_WAY, 1: _ONE_WAY},
    Form.LOOP: _TURNS,
    Form.RANGE: _TURNS,
    Form.SELECTION: {
        0: "never selected nothing",
        1: "never selected just one",
        MANY: "never selected several",
    },
}


@dataclass(frozen=True)
class Arm:
    """One outcome of a test in the model's code."""

    location: Location
    test: str
    outcome: bool
    text: str = ""
    """What was missed, where `test` is a whole line. `outcome` is then False for a count of 0."""

    def __str__(self) -> str:
        return f"{self.location}: `{self.test}` {self.text or f'was never {self.outcome}'}"


def unreached(runs: Sequence[Watched]) -> tuple[Arm, ...]:
    """The arms that these runs came to and never took. Tests on the inputs come first."""
    taken: dict[Branch, set[bool]] = {}
    levels: dict[object, float] = {}
    on_inputs = {place for run in runs for place, _ in run.on_contents}
    for run in runs:
        for branch, outcomes in run.arms.items() if run.error is None else ():
            taken.setdefault(branch, set()).update(outcomes)
        for key, decision in run.decisions.items():
            if levels.setdefault(key, decision.level) != decision.level:
                on_inputs.add(key[0].location)
    on_tensors = {branch for run in runs for branch in run.on_contents}
    arms = [
        Arm(place, test, outcome)
        for (place, node), outcomes in taken.items()
        if not _ABOUT_THE_MODE.search(test := ast.unparse(node.test)) or (place, node) in on_tensors
        for outcome in {True, False} - outcomes
        if outcome or isinstance(node, ast.IfExp) or not only_raises(node.orelse)
    ]
    known = {
        Location(place.path, line)
        for (place, node), outcomes in taken.items()
        if len(outcomes) < 2 or not isinstance(node.test, ast.BoolOp)
        for line in range(node.lineno, (node.test.end_lineno or 0) + 1)
    }
    on_contents = [
        arm for arm in _on_contents(runs) if arm.text != _ONE_WAY or arm.location not in known
    ]
    on_inputs |= {arm.location for arm in on_contents}
    arms += on_contents
    return tuple(sorted(dict.fromkeys(arms), key=lambda arm: arm.location not in on_inputs))


def _on_contents(runs: Sequence[Watched]) -> Iterator[Arm]:
    """What no `if` statement shows: `torch.cond`, loops, selections, and tests within one line."""
    seen: dict[Fork, set[int]] = {}
    for run in runs:
        for fork, visits in run.choices.visits.items() if run.error is None else ():
            outcomes = [choice.outcome for choice in visits]
            if fork.form is Form.LOOP:  # Each False ends one loop.
                turns = "".join(map(str, outcomes)).removesuffix("0").split("0")
                outcomes = [min(len(ones), MANY) for ones in turns]
            seen.setdefault(fork, set()).update(outcomes)
    for fork, counts in seen.items():
        for count, text in _MISSED[fork.form].items():
            if count not in counts and fork.location:
                yield Arm(fork.location, fork.location.code, bool(count), text)
