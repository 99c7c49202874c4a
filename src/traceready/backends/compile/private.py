"""The private parts of Dynamo that the compile backend uses."""

import itertools
import linecache
import re
import weakref
from collections.abc import Iterator
from types import FunctionType
from typing import Any

import torch
from torch import fx, nn

from traceready.runtime import Call, Location
from traceready.runtime.locations import is_user_file, summarise

COMPILED_MODULE = "torch._dynamo.eval_frame:OptimizedModule"

_NUMBERS = itertools.count()
_PLACE = re.compile(r"# (?P<path>[^#\n]+):(?P<line>\d+) in \S+")


class CompileError(Exception):
    """Dynamo's own error in one line, followed by the user's line as a traceback would show it."""

    def __init__(self, reason: str, place: Location | None = None) -> None:
        super().__init__(reason + (f'\nFile "{place.path}", line {place.line}' if place else ""))


def original_of(program: Any) -> nn.Module:
    """The model inside a compiled module."""
    model: nn.Module = program._orig_mod
    return model


def compiled_like(program: Any, model: Any) -> Any:
    """Compile a module or a function with the options that `program` was compiled with."""
    return program.dynamo_ctx(model)


def graph_limit() -> int:
    """How many graphs one function may have."""
    return int(torch._dynamo.config.recompile_limit)


def _call(model: nn.Module, /, *args: Any, **kwargs: Any) -> tuple[bool, Any]:
    return torch.compiler.is_compiling(), model(*args, **kwargs)


class Runner:
    """Runs a compiled module from an empty cache, and leaves the caches of the user's code alone.

    Dynamo keeps graphs with the code object that it entered by, and the sizes that it has seen with
    that code's name. So each runner enters by a code object and a name of its own.
    """

    def __init__(self, program: Any) -> None:
        self._code = _call.__code__.replace(co_name=f"call_{next(_NUMBERS)}")
        self._function = compiled_like(program, FunctionType(self._code, dict(globals())))
        self._has_compiled = False
        self._model = original_of(program)
        weakref.finalize(self, torch._C._dynamo.eval_frame.reset_code, self._code)

    @property
    def graphs(self) -> int:
        """How many graphs have been compiled."""
        return len(torch._dynamo.eval_frame._debug_get_cache_entry_list(self._code))

    def __call__(self, call: Call) -> Any:
        errors = torch._dynamo.exc
        try:
            is_compiled, result = self._function(self._model, *call.args, **call.kwargs)
        except errors.FailOnRecompileLimitHit:
            raise self._too_many_graphs() from None
        except errors.TorchDynamoException as error:
            frames = reversed(getattr(error, "real_stack", None) or ())
            places = (Location(f.filename, f.lineno) for f in frames if is_user_file(f.filename))
            raise CompileError(summarise(error), next(places, None)) from None
        self._has_compiled |= is_compiled
        if not self._has_compiled:
            raise CompileError("torch.compile is turned off in this process, and compiled nothing")
        return result

    def _too_many_graphs(self) -> CompileError:
        failed = torch._dynamo.utils.guard_failures.get(self._code)
        guard = str(failed[-1]) if failed else ""
        test = re.sub(r"^\d+/\d+: ", "", guard).partition("\n")[0].partition("  #")[0]
        reason = f"it needs more than the {graph_limit()} graphs that torch allows"
        return CompileError(
            f"{reason}; one guard that broke is `{test}`" if test else reason, _in(guard)
        )


def _in(text: str) -> Location | None:
    """The user's line in Dynamo's description of a guard, which shortens the path to the file."""
    for match in _PLACE.finditer(text):
        for path in [*linecache.cache]:  # Dynamo has just read the line from there.
            if path.endswith(match["path"]) and is_user_file(path):
                return Location(path, int(match["line"]))
    return None


def constant_sizes(model: nn.Module, first: Call, second: Call) -> Iterator[tuple[Any, Location]]:
    """Each size that differs in two calls and that Dynamo still takes as a constant, and where."""
    guards: list[Any] = []

    def record(graph: fx.GraphModule, inputs: Any) -> Any:
        mode: Any = torch._guards.TracingContext.get().fake_mode
        guards[:] = mode.shape_env.guards
        return graph

    run = Runner(torch.compile(model, fullgraph=True, backend=record))
    run(first.clone())
    run(second.clone())
    for guard in guards:
        place = _in(guard.sloc.maybe_user_loc or "")
        if place and guard.expr.is_Equality and guard.expr.rhs.is_number:
            yield guard.expr.rhs, place
