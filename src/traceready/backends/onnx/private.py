"""The private parts of torch's ONNX exporter."""

from typing import Any

import torch
from torch.onnx._internal.exporter import _core

from traceready.runtime import overridden


def exported_in_parts(
    program: torch.export.ExportedProgram, optimize: bool = True, **options: Any
) -> tuple[Any, Any]:
    """An ONNXProgram that has a function for each subgraph, and a function that finishes it.

    The exporter inlines those while it sets the opset, and thereby renames their values.
    """
    steps: Any = vars(_core)["onnxscript_apis"]
    versions: list[int] = []

    def postponed(model: Any, version: int) -> Any:
        versions.append(version)
        return model

    with overridden(steps, convert_version=postponed):
        options = {"verbose": False} | options
        result: Any = torch.onnx.export(program, dynamo=True, optimize=False, **options)

    def finish() -> None:
        for version in versions:
            result.model = steps.convert_version(result.model, version)
        if optimize:
            result.optimize()

    return result, finish


def function_name(path: str) -> str:
    """The name of the ONNX function for the subgraph at this dotted path."""
    return path.replace(".", "__")
