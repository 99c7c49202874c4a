"""Lets export take apart dataclasses, caches and other objects that hold tensors."""

import base64
import dataclasses
import pickle
from typing import Any

import torch

from traceready.backends.export import private
from traceready.runtime.containers import Shell, holds_tensors, is_object, opened
from traceready.runtime.private import flatten


def register_containers(value: Any, is_inside: bool = False) -> None:
    """torch keeps each registration, which the graph needs whenever it is called."""
    for _, leaf in flatten(value)[0]:
        kind = type(leaf)
        name = f"{kind.__module__}.{kind.__qualname__}"
        is_new = not private.is_registered(kind)  # An earlier leaf may be of its class.
        if dataclasses.is_dataclass(kind) and _is_its_fields(leaf):
            if is_new:
                torch.export.register_dataclass(kind, serialized_type_name=name)
            register_containers([getattr(leaf, one.name) for one in dataclasses.fields(leaf)], True)
        elif is_object(leaf) and (is_inside or holds_tensors(leaf)):
            if is_new:
                private.register(kind, name, _named, _filled, _as_text, _from_text)
            register_containers(opened(leaf)[0], True)


def _is_its_fields(value: Any) -> bool:
    """Whether calling the class with the fields gives the same object again."""
    fields = dataclasses.fields(value)
    has_no_more = getattr(value, "__dict__", {}).keys() <= {one.name for one in fields}
    return has_no_more and all(one.init for one in fields) and not hasattr(value, "__post_init__")


def _named(value: Any) -> tuple[dict[str, Any], Shell]:
    values, shell = opened(value)
    return dict(zip(shell.missing, values, strict=True)), shell.copy()


def _filled(values: Any, shell: Shell) -> Any:
    return shell.filled(list(values))


def _as_text(shell: Shell) -> str:
    return base64.b64encode(pickle.dumps((shell.cls, shell.names, shell.rest))).decode()


def _from_text(text: str) -> Shell:
    return Shell(*pickle.loads(base64.b64decode(text)))
