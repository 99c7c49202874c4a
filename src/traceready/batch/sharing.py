"""Adds to a run's results the modules from which its fixed files import their helpers."""

import os
from dataclasses import replace
from pathlib import Path

from traceready.batch.tasks import Result
from traceready.engine.shared_helpers import shared_imports, with_helpers
from traceready.files import storage
from traceready.files.discovery import File
from traceready.files.documents import Script
from traceready.helpers import SHARED_MODULE
from traceready.source import SourceError, decode, normalised


def modules_needed(result: Result) -> dict[Path, set[str]]:
    """The helpers that a fixed file imports, by the module that has to hold them."""
    found: dict[Path, set[str]] = {}
    if result.new and SHARED_MODULE.encode() in result.new and result.file.path.suffix == ".py":
        for path, name in shared_imports(normalised(decode(result.new)[0]), result.file.path):
            found.setdefault(path, set()).add(name)
    return found


def with_shared_helpers(results: dict[Path, Result]) -> list[Result]:
    for user in list(results.values()):
        for path, names in modules_needed(user).items():
            steps = os.path.relpath(path, user.file.path.parent)
            label = os.path.normpath(os.path.join(os.path.dirname(user.file.label), steps))
            known = results.get(path) or Result(File(label, path, user.file.selection))
            try:
                if (result := _holding(known, names, user)) is not known:
                    results[path] = result
            except SourceError as error:
                results[path] = Result(known.file, problem=f"{known.file.label}: {error}")
    return list(results.values())


def _holding(module: Result, names: set[str], user: Result) -> Result:
    path, selection = module.file.path, user.file.selection
    if module.problem:
        return module
    if module.new is None and not os.path.lexists(path):
        return replace(module, new=with_helpers(None, names, selection).encode(), is_new=True)
    old = storage.read(path) if module.new is None else module.old
    script = Script(module.new or old)
    text = with_helpers(script.text, names, selection)
    return module if text == script.text else replace(module, old=old, new=script.encode(text))
