"""The options of `torch.onnx.export`, as `capture` takes them."""

from collections.abc import Mapping
from typing import Any

import torch

from traceready.errors import TracereadyError
from traceready.runtime import Call
from traceready.runtime.functions import keywords_of

NAMES = ("input_names", "output_names")
FOR_SAVING = ("external_data", "keep_initializers_as_inputs")

_OLDEST_OPSET = 14


def accepted() -> set[str]:
    return keywords_of(torch.onnx.export) - {"kwargs", "dynamic_shapes"}


def for_torch(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Those that torch's conversion gets as they are."""
    own = (*NAMES, *FOR_SAVING, "dynamic_axes", "dynamo")
    return {name: value for name, value in settings.items() if name not in own}


def checked(call: Call, settings: Mapping[str, Any]) -> dict[str, Any]:
    """See `Backend.checked`."""
    if not settings.get("dynamo", True):
        raise TracereadyError("capture has no dynamo=False: give that exporter a prepared model")
    if not settings.get("export_params", True):
        raise TracereadyError("capture has no export_params=False: it could not verify that file")
    if (settings.get("opset_version") or _OLDEST_OPSET) < _OLDEST_OPSET:
        raise TracereadyError(f"capture needs opset {_OLDEST_OPSET} or later, for its guards")
    lists = [settings.get(option) or [] for option in NAMES]
    for option, names in zip(NAMES, lists, strict=True):
        if not isinstance(names, list | tuple) or not all(isinstance(n, str) and n for n in names):
            raise TracereadyError(f"{option} must be a list of names, got {names!r}")
    every = [*lists[0], *lists[1]]
    if twice := [name for name in every if every.count(name) > 1]:
        raise TracereadyError(f"{twice[0]!r} is the name of more than one input or output")
    if (axes := settings.get("dynamic_axes")) is None:
        return {}
    paths = dict(zip(lists[0], call.tensors, strict=False))
    return {"dynamic": {paths.get(n, n): one for n, one in axes.items() if n not in lists[1]}}
