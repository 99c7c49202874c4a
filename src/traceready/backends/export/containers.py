"""Lets export take apart the dataclasses that a prepared model returns."""

import dataclasses
from typing import Any

import torch

from traceready.runtime.private import flatten


def register_dataclasses(result: Any) -> None:
    """torch keeps the registration, which the graph needs each time that it builds its result."""
    for _, leaf in flatten(result)[0]:
        kind = type(leaf)
        if dataclasses.is_dataclass(kind) and _is_its_fields(leaf):
            if any(part is leaf for _, part in flatten(leaf)[0]):  # Not by an earlier leaf.
                name = f"{kind.__module__}.{kind.__qualname__}"
                torch.export.register_dataclass(kind, serialized_type_name=name)
            register_dataclasses([getattr(leaf, one.name) for one in dataclasses.fields(leaf)])


def _is_its_fields(value: Any) -> bool:
    """Whether calling the class with the fields gives the same object again."""
    fields = dataclasses.fields(value)
    has_no_more = getattr(value, "__dict__", {}).keys() <= {one.name for one in fields}
    return has_no_more and all(one.init for one in fields) and not hasattr(value, "__post_init__")
