"""Grade a model on one target with stock torch, against the original's results in eager.

None of traceready's own capturing or verifying is used here: it is what is being measured.
"""

import io
import random
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Any

import numpy
import torch
from capture_results import EAGER, FAILS, OK, STATIC, WRONG, Grade
from torch import nn

Arguments = tuple[torch.Tensor, ...]
Builder = Callable[[], nn.Module]

OTHER_BATCH = 6
WEIGHT_NOISE = 0.05
GRAPH_TOLERANCE, EAGER_TOLERANCE = 1e-4, 1e-6
"""As a share of the largest finite value in the original's output."""

_NOT_MODEL_CODE = (Path(torch.__file__).parent, Path(__file__).parent)


def reseed(seed: int = 0) -> None:
    for generator in (random.seed, numpy.random.seed, torch.manual_seed):
        generator(seed)


def copied(arguments: Arguments) -> Arguments:
    return tuple(map(torch.clone, arguments))


def _tensors(value: Any) -> list[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        return [value.clone()]
    value = vars(value) if is_dataclass(value) and not isinstance(value, dict) else value
    parts = value.values() if isinstance(value, dict) else value
    nested = isinstance(value, dict | list | tuple)
    return [tensor for part in parts for tensor in _tensors(part)] if nested else []


@torch.no_grad()
def outputs(model: Callable[..., Any], arguments: Arguments) -> list[torch.Tensor]:
    reseed(1)
    return _tensors(model(*copied(arguments)))


def agree(got: Sequence[torch.Tensor], want: Sequence[torch.Tensor], tolerance: float) -> bool:
    if [(t.shape, t.dtype) for t in got] != [(t.shape, t.dtype) for t in want]:
        return False
    for mine, theirs in zip(got, want, strict=True):
        if theirs.is_floating_point() and theirs.numel():
            allowed = tolerance * float(theirs.nan_to_num(0, 0, 0).abs().max())
            if not mine.isclose(theirs, rtol=0, atol=allowed, equal_nan=True).all():
                return False
        elif not mine.equal(theirs):
            return False
    return True


def _built(build: Builder) -> nn.Module:
    reseed()
    model = build()
    model.eval()  # Some models' `train` returns None.
    return model


def _with_noise(build: Builder) -> nn.Module:
    """Noise keeps a layer that starts at zero from hiding the block behind it."""
    model = _built(build)
    for weight in filter(torch.is_floating_point, model.parameters()):
        weight.detach().add_(WEIGHT_NOISE * torch.randn_like(weight))
    return model


@dataclass(frozen=True)
class Reference:
    """The original's weights, some inputs with the example first, and its outputs for them."""

    weights: dict[str, torch.Tensor]
    inputs: list[Arguments]
    expected: list[list[torch.Tensor]]

    @classmethod
    def of(cls, build: Builder, example: Arguments) -> "Reference | None":
        """None for a model that returns no tensor, or does not repeat its own results."""
        found = cls.on(build, [example, *_other_inputs(_with_noise(build), example)])
        repeats = found.replay(found.restored(build), 0).verdict == OK
        return found if repeats and found.expected[0] else None

    @classmethod
    def on(cls, build: Builder, inputs: list[Arguments]) -> "Reference":
        model = _with_noise(build)
        weights = {name: tensor.clone() for name, tensor in model.state_dict().items()}
        return cls(weights, inputs, [outputs(model, arguments) for arguments in inputs])

    def restored(self, build: Builder) -> nn.Module:
        model = _built(build)
        model.load_state_dict(self.weights, strict=True)
        return model

    def grade(self, model: nn.Module, target: str) -> Grade:
        if target == EAGER:
            return self.replay(model, EAGER_TOLERANCE)
        try:
            graph = _CAPTURES[target](model, self.inputs)
        except Exception as error:
            return failure(error)
        return self.replay(graph, GRAPH_TOLERANCE)

    def replay(self, graph: Callable[..., Any], tolerance: float) -> Grade:
        grade = Grade(OK)
        for arguments, want in zip(self.inputs, self.expected, strict=True):
            try:
                is_equal = agree(outputs(graph, arguments), want, tolerance)  # Fake tensors raise.
            except Exception as error:
                if arguments is self.inputs[0]:
                    return failure(error)
                grade = failure(error)._replace(verdict=STATIC)
            else:
                if not is_equal:
                    return Grade(WRONG, f"differs on {[tuple(t.shape) for t in arguments]}")
        return grade


def _other_inputs(model: nn.Module, example: Arguments) -> list[Arguments]:
    """Another batch size, and twice each size after the second: those that the model accepts."""
    batches = [(OTHER_BATCH, *t.shape[1:]) for t in example]
    doubled = [tuple(n * 2 if i > 1 else n for i, n in enumerate(t.shape)) for t in example]
    accepted = []
    for shapes in (batches, doubled):
        arguments = tuple(torch.rand(s).to(t.dtype) for s, t in zip(shapes, example, strict=True))
        with suppress(Exception):
            outputs(model, arguments)
            accepted.append(arguments)
    return accepted


def failure(error: BaseException) -> Grade:
    lines = [
        frame.line or ""
        for frame in traceback.extract_tb(error.__traceback__)
        if not any(map(Path(frame.filename).is_relative_to, _NOT_MODEL_CODE))
    ]
    text = str(error).strip()
    if "failed in the TorchScript interpreter" in text:  # The reason comes after two stacks.
        text = text.rpartition("\nRuntimeError: ")[2]
    message = " ".join(text.split())[:300]
    return Grade(FAILS, f"{type(error).__name__}: {message}", lines[-1] if lines else "")


def _fx(model: nn.Module, inputs: list[Arguments]) -> nn.Module:
    module = torch.fx.symbolic_trace(model)
    module.graph.eliminate_dead_code()  # Nearly every consumer of the graph does.
    module.recompile()
    return module


def _trace(model: nn.Module, inputs: list[Arguments]) -> nn.Module:
    return torch.jit.trace(model, copied(inputs[0]), strict=False, check_trace=False)


def _varying(inputs: list[Arguments]) -> list[list[int]]:
    """For each argument, the axes on which the inputs differ."""
    return [
        [axis for axis, size in enumerate(first.shape) if any(t.shape[axis] != size for t in rest)]
        for first, *rest in zip(*inputs, strict=True)
    ]


def exported(
    model: nn.Module, inputs: list[Arguments], strict: bool = False
) -> torch.export.ExportedProgram:
    example, dynamic = copied(inputs[0]), torch.export.ShapesCollection()
    for tensor, axes in zip(example, _varying(inputs), strict=True):
        dynamic[tensor] = dict.fromkeys(axes, torch.export.Dim.AUTO)
    return torch.export.export(model, example, dynamic_shapes=dynamic, strict=strict)


def _legacy_onnx(model: nn.Module, inputs: list[Arguments]) -> Callable[..., Any]:
    import onnxruntime

    file, names = io.BytesIO(), [f"input_{at}" for at in range(len(inputs[0]))]
    axes = dict(zip(names, _varying(inputs), strict=True))
    example = copied(inputs[0])
    torch.onnx.export(model, example, file, dynamo=False, input_names=names, dynamic_axes=axes)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(file.getvalue(), options)

    def run(*arguments: torch.Tensor) -> list[torch.Tensor]:
        given = dict(zip(names, arguments, strict=True))
        feed = {entry.name: given[entry.name].numpy() for entry in session.get_inputs()}
        return [torch.from_numpy(result) for result in session.run(None, feed)]

    return run


def _onnx(model: nn.Module, inputs: list[Arguments]) -> Callable[..., Any]:
    return torch.onnx.export(exported(model, inputs), dynamo=True, verbose=False)


def _compiled(model: nn.Module, inputs: list[Arguments]) -> Callable[..., Any]:
    torch.compiler.reset()  # Graphs are counted for each code object, across models.
    return torch.compile(model, fullgraph=True, backend="eager")


_CAPTURES: dict[str, Callable[[nn.Module, list[Arguments]], Callable[..., Any]]] = {
    "fx": _fx,
    "trace": _trace,
    "script": lambda model, inputs: torch.jit.script(model),
    "export": lambda model, inputs: exported(model, inputs).module(),
    "onnx": _onnx,
    "compile": _compiled,
    "strict-export": lambda model, inputs: exported(model, inputs, strict=True).module(),
    "legacy-onnx": _legacy_onnx,
}
