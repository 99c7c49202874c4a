"""A rough call graph, read from the text alone, that saves parsing most of a package.

It may say that `forward` leads to a function when it does not. That costs a needless finding at
worst, since no fix is safe only because its function is reached.
"""

import re
from pathlib import Path

from traceready.analysis.project import Project

_DEFINITION = re.compile(r"\n( *|\t*)(?:def|class) (\w+)")
_MAX_STEPS = 40


def calling_files(project: Project, path: Path, name: str) -> list[Path]:
    """The other files that may call the function `name` of `path`."""
    return [user for user in project.users(path, name) if project.ask(_may_call, user, name)]


def _may_call(text: str, name: str) -> bool:
    if f"\ndef {name}(" in text and f".{name}(" not in text:
        return False  # It has its own.
    return f"{name}(" in text or f"{name} as " in text


def runs_in_forward_elsewhere(project: Project, path: Path, imported: str, name: str) -> bool:
    """Whether a `forward` leads to `name` through another file, which imports `imported`."""
    pending = [(path, imported, name)]
    seen = set(pending)
    while pending and len(seen) < _MAX_STEPS:
        origin, imported, name = pending.pop(0)
        asked = [(_callers, origin)] * (len(seen) > 1)
        asked += ((_foreign_callers, user) for user in project.users(origin, imported))
        for query, user in asked:
            for outermost, caller in project.ask(query, user, name):
                if caller == "forward":
                    return True
                if not caller.startswith("__") and (step := (user, outermost, caller)) not in seen:
                    seen.add(step)
                    pending.append(step)
    return bool(pending) and any(name.startswith("forward") for _, _, name in seen)


def _foreign_callers(text: str, name: str) -> tuple[tuple[str, str], ...]:
    return _callers(text, name) if _may_call(text, name) else ()


def _callers(text: str, name: str) -> tuple[tuple[str, str], ...]:
    """For each call of `name`: the top-level definition and the function that it stands in."""
    if renamed := re.search(rf"{name} as (\w+)", text) if f"{name} as " in text else None:
        name = renamed[1]
    calls, at = [], text.find(f"{name}(")
    while at >= 0:
        before = text[at - 1 : at]
        if not (before.isalnum() or before == "_" or text.endswith("def ", 0, at)):
            top = text.rfind("\nclass ", 0, at)
            top = max(top, text.rfind("\ndef ", max(top, 0), at), 0)
            header = text[top : text.find(":", top)].lstrip()
            is_class = header.startswith("class ")
            found = _DEFINITION.findall("\n" + text[top:at])
            if found and not (is_class and header.endswith("Function)")):  # No tracer enters.
                level = found[1][0] if is_class and len(found) > 1 else ""
                callers = [caller for indent, caller in found if indent == level]
                caller = (callers or [found[-1][1]])[-1]  # Or it is under `try` or `if`.
                calls.append((found[0][1], caller))
        at = text.find(f"{name}(", at + 1)
    return tuple(dict.fromkeys(calls))
