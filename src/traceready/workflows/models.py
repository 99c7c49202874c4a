"""Build a model and its example from the text that names them. torch is imported late."""

import ast
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from traceready.errors import TracereadyError
from traceready.workflows.expressions import called, expression_in, value_of
from traceready.workflows.published import LOADERS, package_for
from traceready.workflows.revisions import Original
from traceready.workflows.sources import OtherCopy, Source

if TYPE_CHECKING:
    import torch
    from torch import nn

    from traceready.runtime import Call

MODEL_HELP = (
    "file.py:Name or package.module:Name, with arguments if any: 'a.py:Net(Config(dim=8))'; "
    "or a pretrained model: hf:OWNER/NAME or timm:NAME"
)

_MODEL = re.compile(r"(?P<source>[^(]+):(?P<factory>[\w./-]+)(?P<arguments>\(.*\))?", re.DOTALL)
_TENSOR = re.compile(r"(?P<shape>\d+(x\d+)*|scalar)(:(?P<dtype>\w+)(:(?P<limit>\d+))?)?")
_KEYWORD = re.compile(r"(?P<name>[A-Za-z_]\w*)=(?P<value>.*)", re.DOTALL)
_DEFAULT_LIMIT = 10


@dataclass(frozen=True)
class ModelSpec:
    """A parsed MODEL."""

    source: Source
    factory: str
    arguments: ast.Call
    is_published: bool = False
    """Whether `factory` is known to be the name of a model on a hub."""

    @classmethod
    def parse(cls, text: str) -> "ModelSpec":
        match = _MODEL.fullmatch(text.strip())
        if not match:
            raise TracereadyError(f"cannot read the model {text!r}: expected {MODEL_HELP}")
        call = expression_in("f" + (match["arguments"] or "()"))
        if not isinstance(call, ast.Call):
            raise TracereadyError(
                f"the arguments of {match['factory']} must be Python literals, or names from its "
                "module and calls of them; for anything else, name a function that builds the model"
            )
        package = package_for(match["source"])
        return cls(Source.find(package or match["source"]), match["factory"], call, bool(package))

    def build(
        self, file: Path, load: Callable[[], ModuleType], checkpoint: str | None
    ) -> "nn.Module":
        """Import `file` through `load`, and build its model in eval mode, with a fixed seed."""
        from torch import nn

        from traceready.runtime import seeded
        from traceready.verification.weights import load_checkpoint

        with _reported(f"cannot import {file}"), seeded(0):
            module = load()
        with _reported(f"cannot build {self.factory}"), seeded(0):
            model = self._factory(module)
            if not isinstance(model, nn.Module):
                model = called(model, self.arguments, module)
        if not isinstance(model, nn.Module):
            raise TracereadyError(f"{self.factory} gives a {type(model).__name__}, not a Module")
        model.eval()
        if checkpoint:
            load_checkpoint(model, checkpoint)
        return model

    def _factory(self, module: ModuleType) -> Any:
        if not self.is_published:
            with suppress(AttributeError):
                return attrgetter(self.factory)(module)
        if loader := LOADERS.get(self.source.name):
            return partial(loader, module, self.factory)
        raise TracereadyError(f"{module.__file__} has no {self.factory}")


class ModelSetup(NamedTuple):
    """What another process needs to build a model and its example."""

    model: str
    inputs: Sequence[str]
    checkpoint: str | None

    def load(self, seed: int = 0) -> tuple["nn.Module", "Call"]:
        """Both are where the model was built, or on the GPU if it runs only there."""
        from traceready.verification.placing import on_gpu_if_needed

        model = load_model(self.model, self.checkpoint)
        return model, on_gpu_if_needed(model, load_example(model, self.inputs, seed))


@contextmanager
def _reported(what: str) -> Iterator[None]:
    """Run the user's code: what it prints goes to stderr, and what it raises becomes one line."""
    from traceready.runtime.locations import Locator

    try:
        with redirect_stdout(sys.stderr):
            yield
    except TracereadyError:
        raise
    except (Exception, SystemExit) as error:
        raise TracereadyError(f"{what}: {Locator().describe(error)}") from error


def load_model(text: str, checkpoint: str | None = None) -> "nn.Module":
    """Import and build MODEL, in eval mode."""
    spec = ModelSpec.parse(text)
    return spec.build(spec.source.file, spec.source.load, checkpoint)


def load_pair(text: str, copy: Original, checkpoint: str | None) -> tuple["nn.Module", "nn.Module"]:
    """The original, from `copy`, and MODEL with the original's `state_dict`."""
    spec = ModelSpec.parse(text)
    other = OtherCopy(spec.source, copy.place, copy.roots)
    with other.active():
        original = spec.build(other.file, other.load, checkpoint)
        copy.require_code_of(original)
    # An import inside `forward` must find the original's modules too.
    running = ExitStack()
    original.register_forward_pre_hook(
        lambda *_: running.enter_context(other.active()), prepend=True
    )
    original.register_forward_hook(lambda *_: running.close(), always_call=True)
    candidate = load_model(text)
    with suppress(RuntimeError):  # `verify` names the keys that differ, as a verdict.
        candidate.load_state_dict(original.state_dict())
    return original, candidate


def load_example(model: "nn.Module", inputs: Sequence[str], seed: int = 0) -> "Call":
    """The call that the `--input` options describe, on the model's device."""
    import torch

    from traceready.runtime import Call
    from traceready.verification.placing import arranged_for

    if not inputs:
        raise TracereadyError("the model needs an example: add --input, such as --input 2x3x64x64")
    generator = torch.Generator().manual_seed(seed)
    args, kwargs, home = [], {}, sys.modules.get(type(model).__module__, torch)
    for text in inputs:
        if keyword := _KEYWORD.fullmatch(text):
            kwargs[keyword["name"]] = _argument(keyword["value"], generator, home)
        else:
            args.append(_argument(text, generator, home))
    call = replace(Call.of(model, args, kwargs), on_host=())
    device = call.device_with(model)
    return arranged_for(model, call, device).to(device) if device.type == "cuda" else call


def _argument(text: str, generator: "torch.Generator", home: ModuleType) -> Any:
    from traceready.verification.weights import read_tensors

    if match := _TENSOR.fullmatch(text):
        return _tensor(match.groupdict(), generator)
    if text.endswith((".pt", ".pth")):
        return read_tensors(text)
    node = expression_in(text)
    if node is None or isinstance(node, ast.Name):  # A bare word is more likely a mistake.
        raise TracereadyError(
            f"cannot read the input {text!r}: expected a shape such as 2x3x64x64 or "
            "2x16:int64:1000, a Python literal, a call such as DynamicCache(), or a .pt file"
        )
    with _reported(f"cannot build the input {text}"):
        return value_of(node, home)


def parse_dtype(name: str) -> "torch.dtype":
    import torch

    dtype = getattr(torch, name, None)
    if not isinstance(dtype, torch.dtype):
        raise TracereadyError(
            f"unknown dtype {name!r}: use torch's names, such as float16 or int64"
        )
    return dtype


def _tensor(parts: Mapping[str, str | None], generator: "torch.Generator") -> "torch.Tensor":
    import torch

    shape = [int(size) for size in re.findall(r"\d+", parts["shape"] or "")]
    dtype = parse_dtype(parts["dtype"] or "float32")
    limit = int(parts["limit"] or (2 if dtype == torch.bool else _DEFAULT_LIMIT))
    try:
        if not (dtype.is_floating_point or dtype.is_complex):
            return torch.randint(limit, shape, generator=generator).to(dtype)
        if parts["limit"]:
            return (limit * torch.rand(shape, generator=generator)).to(dtype)
        return torch.randn(shape, generator=generator).to(dtype)
    except (RuntimeError, TypeError) as error:
        reason = str(error).splitlines()[0]
        raise TracereadyError(f"cannot make an input of shape {parts['shape']}: {reason}") from None
