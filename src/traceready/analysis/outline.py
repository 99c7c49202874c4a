"""A rough call graph, read from the text alone, that saves parsing most of a package.

It may say that `forward` leads to a function when it does not. The real analysis then decides.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from traceready.analysis.project import Project

_DEFINITION = re.compile(r"\n( *|\t*)(?:def|class) (\w+)")
_ENTRIES = ("forward", "__call__")
_MAX_STEPS = 40


def may_run_in_forward(project: Project, path: Path, imported: str, name: str) -> bool:
    """Whether a `forward` may lead to `name`, which other files get by importing `imported`."""
    pending = [(path, imported, name)]
    seen = set(pending)
    while pending and len(seen) < _MAX_STEPS:
        origin, imported, name = pending.pop()
        for user in (origin, *project.users(origin, imported)):
            for outermost, caller in _callers(project.text(user), name):
                if caller in _ENTRIES:
                    return True
                if not caller.startswith("__") and (step := (user, outermost, caller)) not in seen:
                    seen.add(step)
                    pending.append(step)
    return bool(pending) and any(name.startswith("forward") for _, _, name in seen)


def _callers(text: str, name: str) -> Iterator[tuple[str, str]]:
    """For each call of `name`: the top-level definition and the function that it stands in."""
    if renamed := re.search(rf"{name} as (\w+)", text) if f"{name} as " in text else None:
        name = renamed[1]
    at = text.find(f"{name}(")
    while at >= 0:
        before = text[at - 1 : at]
        if not (before.isalnum() or before == "_" or text.endswith("def ", 0, at)):
            top = max(text.rfind("\ndef ", 0, at), text.rfind("\nclass ", 0, at))
            if found := _DEFINITION.findall("\n" + text[max(top, 0) : at]):
                is_class = text.startswith("\nclass ", max(top, 0)) or text.startswith("class ")
                level = found[1][0] if is_class and len(found) > 1 else ""
                callers = [caller for indent, caller in found if indent == level]
                yield found[0][1], (callers or [found[-1][1]])[-1]  # Or it is under `try` or `if`.
        at = text.find(f"{name}(", at + 1)
