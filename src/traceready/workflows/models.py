"""Build a model and its example from the text that names them. torch is imported late."""

import ast
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from traceready.errors import TracereadyError
from traceready.workflows.sources import OtherCopy, Source

if TYPE_CHECKING:
    import torch
    from torch import nn

    from traceready.runtime import Call

MODEL_HELP = "file.py:Name or package.module:Name, with literal arguments if any: 'a.py:Net(dim=8)'"

_MODEL = re.compile(r"(?P<source>[^(]+):(?P<factory>[\w.]+)(?P<arguments>\(.*\))?", re.DOTALL)
_TENSOR = re.compile(r"(?P<shape>\d+(x\d+)*|scalar)(:(?P<dtype>\w+)(:(?P<limit>\d+))?)?")
_KEYWORD = re.compile(r"(?P<name>[A-Za-z_]\w*)=(?P<value>.*)", re.DOTALL)
_DEFAULT_LIMIT = 10


@dataclass(frozen=True)
class ModelSpec:
    """A parsed MODEL."""

    source: Source
    factory: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @classmethod
    def parse(cls, text: str) -> "ModelSpec":
        match = _MODEL.fullmatch(text.strip())
        if not match:
            raise TracereadyError(f"cannot read the model {text!r}: expected {MODEL_HELP}")
        try:
            call = ast.parse("f" + (match["arguments"] or "()"), mode="eval").body
            if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
                raise ValueError
            args = tuple(map(ast.literal_eval, call.args))
            kwargs = {str(word.arg): ast.literal_eval(word.value) for word in call.keywords}
        except (SyntaxError, ValueError, TypeError):
            raise TracereadyError(
                f"the arguments of {match['factory']} must be Python literals; "
                "for anything else, name a function that builds the model"
            ) from None
        return cls(Source.find(match["source"]), match["factory"], args, kwargs)

    def build(
        self, file: Path, load: Callable[[], ModuleType], checkpoint: str | None
    ) -> "nn.Module":
        """Import `file` through `load`, and build its model in eval mode, with a fixed seed."""
        from torch import nn

        from traceready.runtime import seeded
        from traceready.verification.weights import load_checkpoint

        with _reported(f"cannot import {file}"), seeded(0):
            module = load()
        try:
            factory = attrgetter(self.factory)(module)
        except AttributeError:
            raise TracereadyError(f"{module.__file__} has no {self.factory}") from None
        with _reported(f"cannot build {self.factory}"), seeded(0):
            model = (
                factory if isinstance(factory, nn.Module) else factory(*self.args, **self.kwargs)
            )
        if not isinstance(model, nn.Module):
            raise TracereadyError(f"{self.factory} gives a {type(model).__name__}, not a Module")
        model.eval()
        if checkpoint:
            load_checkpoint(model, checkpoint)
        return model


class ModelSetup(NamedTuple):
    """What another process needs to build a model and its example."""

    model: str
    inputs: Sequence[str]
    checkpoint: str | None

    def load(self, seed: int = 0) -> tuple["nn.Module", "Call"]:
        model = load_model(self.model, self.checkpoint)
        return model, load_example(model, self.inputs, seed)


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


def load_pair(text: str, place: Path, checkpoint: str | None) -> tuple["nn.Module", "nn.Module"]:
    """The original, from the copy at `place`, and MODEL with the original's `state_dict`."""
    spec = ModelSpec.parse(text)
    other = OtherCopy(spec.source, place)
    with other.active():
        original = spec.build(other.file, other.load, checkpoint)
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
    """The call that the `--input` options describe."""
    import torch

    from traceready.runtime import Call

    if not inputs:
        raise TracereadyError("the model needs an example: add --input, such as --input 2x3x64x64")
    generator = torch.Generator().manual_seed(seed)
    args, kwargs = [], {}
    for text in inputs:
        if keyword := _KEYWORD.fullmatch(text):
            kwargs[keyword["name"]] = _argument(keyword["value"], generator)
        else:
            args.append(_argument(text, generator))
    return Call.of(model, args, kwargs)


def _argument(text: str, generator: "torch.Generator") -> Any:
    from traceready.verification.weights import read_tensors

    if match := _TENSOR.fullmatch(text):
        return _tensor(match.groupdict(), generator)
    if text.endswith((".pt", ".pth")):
        return read_tensors(text)
    try:
        return ast.literal_eval(text)
    except (SyntaxError, ValueError, TypeError):
        raise TracereadyError(
            f"cannot read the input {text!r}: expected a shape such as 2x3x64x64 or "
            "2x16:int64:1000, a Python literal, or a .pt file"
        ) from None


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
