"""The arms of the user's branches that no input reached."""

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass

from traceready.runtime import Location
from traceready.verification.decisions import only_raises
from traceready.verification.watching import Branch, Watched

_ABOUT_THE_MODE = re.compile(r"\b(training|is_\w*(tracing|scripting|compiling|exporting|export))\b")


@dataclass(frozen=True)
class Arm:
    """One outcome of a test in the model's code."""

    location: Location
    test: str
    outcome: bool

    def __str__(self) -> str:
        return f"{self.location}: `{self.test}` was never {self.outcome}"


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
    arms = [
        Arm(place, test, outcome)
        for (place, node), outcomes in taken.items()
        if not _ABOUT_THE_MODE.search(test := ast.unparse(node.test))
        for outcome in {True, False} - outcomes
        if outcome or isinstance(node, ast.IfExp) or not only_raises(node.orelse)
    ]
    return tuple(sorted(dict.fromkeys(arms), key=lambda arm: arm.location not in on_inputs))
