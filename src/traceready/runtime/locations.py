"""Find the user's line behind an error, a graph node or the code that is running now."""

import inspect
import linecache
import re
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import takewhile
from pathlib import Path
from types import FrameType
from typing import Any, TypeVar

import torch
from torch import fx, nn

T = TypeVar("T")

PUBLISHED = "<traceready "
"""How the file name of a fixed function's generated text starts."""

_LIBRARIES = ("numpy", "onnx", "onnx_ir", "onnxruntime", "onnxscript", "sympy", "_pytest", "pluggy")
_HOMES = (Path(torch.__file__).parent, Path(__file__).parent.parent)
_PYTHON_FRAME = re.compile(r'File "(?P<path>[^"]+)", line (?P<line>\d+)')
_TRACED_FRAME = re.compile(r"^(?P<path>\S.*)\((?P<line>\d+)\): \S+$", re.MULTILINE)
# The tracer prints a whole result in the middle of these sentences.
_DUMP = re.compile(
    r"(?<=^output \d) \(.*\)(?= of traced region)|(?<=^Tracer cannot infer type of).*\n(?=:)", re.S
)
_AFTER_THE_CAUSE = ('File "', "Traceback (", "Framework stack", "User stack", "Hint:", "from user")
_HOW_TO_DEBUG = re.compile(r""" For more information, run with TORCH_LOGS="[^"]*"\.?""")
_LONGEST = 1500


@dataclass(frozen=True)
class Location:
    """A line of the user's source, and the dotted path of the module that ran it."""

    path: str
    line: int
    module: str | None = None

    @property
    def code(self) -> str:
        return linecache.getline(self.path, self.line).strip()

    def __str__(self) -> str:
        path = Path(self.path)
        if path.is_relative_to(Path.cwd()):
            path = path.relative_to(Path.cwd())
        return f"{path}:{self.line}" + (f" (module {self.module})" if self.module else "")


@cache
def is_user_file(filename: str) -> bool:
    """Whether the file is model code, rather than Python's, torch's or traceready's."""
    if filename.startswith(("<frozen", "<eval_with_key", "<string>", "<lambda>")):
        return False
    path = Path(filename)
    if any(path.is_relative_to(home) for home in _HOMES):
        return False
    for index, part in enumerate(path.parts[:-1]):
        if part in ("site-packages", "dist-packages"):
            return path.parts[index + 1] not in _LIBRARIES
    return not path.is_relative_to(sysconfig.get_path("stdlib"))


class Locator:
    """Reads stacks of calls into one model."""

    def __init__(self, model: nn.Module | None = None) -> None:
        modules = model.named_modules() if model is not None else ()
        self._paths = {id(module): path for path, module in modules}

    def here(self) -> tuple[Location | None, str | None]:
        """The line and the module that are running now. torch's own modules have no line."""
        return self._innermost(traceback.walk_stack(sys._getframe()))

    def of_error(self, error: BaseException) -> Location | None:
        """The user's line at which `error`, or the error behind it, was raised."""
        chain = list(_causes(error))
        for cause in reversed(chain):
            location, _ = self._innermost(reversed(list(traceback.walk_tb(cause.__traceback__))))
            if location:
                return location
        # TorchScript and the ONNX exporter quote the source in their messages instead.
        return next(filter(None, (in_text(str(cause), first=True) for cause in chain)), None)

    def describe(self, error: BaseException) -> str:
        """One line on `error`, with its place if that is known."""
        location = self.of_error(error)
        return summarise(error) + (f" at {location}" if location else "")

    def _innermost(
        self, frames: Iterable[tuple[FrameType, int]]
    ) -> tuple[Location | None, str | None]:
        location, module = None, None
        for frame, line in frames:
            filename = frame.f_code.co_filename
            if frame.f_code is enter.__code__:
                break
            if location is None and is_user_file(filename):
                location = Location(filename, line)
            if module is None and "self" in frame.f_code.co_varnames[:1]:
                module = self._paths.get(id(frame.f_locals.get("self")))
            if location and module is not None:
                break
        return location and replace(location, module=module), module


def enter(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Call `function`, and mark the stack: frames above this one are not the model's."""
    return function(*args, **kwargs)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__


def in_text(text: str, *, first: bool = False) -> Location | None:
    """The innermost user line in a printed stack. With `first`, the innermost frame comes first."""
    python = list(_PYTHON_FRAME.finditer(text))
    for match in (*_TRACED_FRAME.finditer(text), *(python if first else reversed(python))):
        if is_user_file(match["path"]) and not match["path"].startswith("code/"):
            return Location(match["path"], int(match["line"]))
    return None


def module_of_node(node: fx.Node) -> str:
    """The path of the module in whose `forward` a node was recorded."""
    stack = list((node.meta.get("nn_module_stack") or {}).values())
    return str(stack[-1][0]) if stack else ""


def of_node(node: fx.Node) -> Location | None:
    """Where a node came from, if the tracer recorded it."""
    location = in_text(node.meta.get("stack_trace") or "")
    return location and replace(location, module=module_of_node(node))


def unwrapped(function: Any) -> Any:
    """The function inside any decorators. A fixed one has the user's own file and lines."""

    def is_fixed(outer: Any) -> bool:
        code = getattr(outer.__wrapped__, "__code__", None)
        return bool(code and code.co_filename.startswith(PUBLISHED))

    return inspect.unwrap(function, stop=is_fixed)


def of_forward(model: nn.Module, path: str = "") -> Location | None:
    """The `forward` of the submodule at `path`, or of its nearest parent that is user code."""
    modules = dict(model.named_modules())
    while True:
        forward = unwrapped(getattr(type(modules.get(path)), "forward", object))
        code = getattr(forward, "__code__", None)
        if code and is_user_file(code.co_filename):
            return Location(code.co_filename, code.co_firstlineno, path)
        if not path:
            return None
        path = path.rpartition(".")[0]


def summarise(error: BaseException) -> str:
    """What went wrong, in one line: the first paragraph, without torch's pages of advice."""
    *_, cause = _causes(error)
    lines = [line.strip() for line in _DUMP.sub("", str(cause)).strip().splitlines()]
    if lines and "TorchScript interpreter" in lines[0]:
        return _shortened(lines[-1])
    kept: list[str] = []
    for line in takewhile(lambda line: not line.startswith(_AFTER_THE_CAUSE), lines):
        if not line and not kept[-1].endswith(":"):  # After a colon, the reason is yet to come.
            break
        kept += filter(None, [line])
    text = _HOW_TO_DEBUG.sub("", " ".join(kept))
    return _shortened(f"{type(cause).__name__}: {text}".rstrip(": "))


def _shortened(text: str) -> str:
    """Only a dump of values is so long. It ends after a word."""
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST].rsplit(' ', 1)[0]} ..."
