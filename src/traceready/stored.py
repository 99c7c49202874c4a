"""The names that users' pickles and programs refer to. Each must stay importable for ever.

So must those in saved graphs: `helpers.functions`, and `passes.lifting.Lifted` and `Stateless`.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from traceready.errors import TracereadyError

VERSION = 3
"""The format of a prepared model's pickle. The first had no number."""

_RECORD = "stored:Record"
_PICKLED = ("example", "files", "patches", "revision", "static")
_PICKLED_STATIC = ("context", "entry", "guards", "rehearsals", "symbolic")

OLD_NAMES = {
    "api": {"*": "workflows.capturing"},
    "freezing": {
        "frozen": "workflows.static_sizes:with_static_sizes",
        "*": "workflows.static_sizes",
    },
    "graph": {"capture": "runtime:capture_graph", "*": "runtime"},
    "graph.call": {"*": "runtime.call"},
    "live": {
        "Run": "preparation.observing",
        "observe": "preparation.observing",
        "*": "preparation",
    },
    "live.helpers": {"*": "preparation.helpers"},
    "live.report": {"Approval": _RECORD, "*": "preparation.report"},
    "live.shadows": {"_blank": "preparation.pickling:first_format", "*": _RECORD},
    **{f"live.{name}": {"*": _RECORD} for name in _PICKLED},
    **{f"live.static.{name}": {"*": _RECORD} for name in _PICKLED_STATIC},
}
"""For each module that is gone, where its names are now, as `module` or `module:name`."""


def restore(version: int, part: str, *data: Any) -> Any:
    """Rebuild one part of a pickled prepared model."""
    if version > VERSION:
        raise TracereadyError(
            f"a newer traceready saved this model, in format {version}: upgrade to open it"
        )
    return getattr(import_module("traceready.preparation.pickling"), part)(*data)


class Record:
    """Stands in for an old class in a pickle, and keeps its arguments and its attributes."""

    __slots__ = ("__dict__", "fields")
    fields: tuple[Any, ...]

    def __new__(cls, *fields: Any) -> "Record":
        record = super().__new__(cls)
        record.fields = fields
        return record


class OldModules:
    """The import hook that serves `OLD_NAMES`."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        package, _, old = name.partition(".")
        is_old = package == "traceready" and old in OLD_NAMES
        loader: Any = self
        return ModuleSpec(name, loader, is_package=True) if is_old else None

    def create_module(self, spec: ModuleSpec) -> None:
        """Python's usual module will do."""

    def exec_module(self, module: ModuleType) -> None:
        names = OLD_NAMES[module.__name__.partition(".")[2]]

        def find(name: str) -> Any:
            if name.startswith("__") or not (place := names.get(name, names.get("*"))):
                raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
            home, _, new = place.partition(":")
            return getattr(import_module(f"traceready.{home}"), new or name)

        vars(module)["__getattr__"] = find


sys.meta_path.append(OldModules())
