"""The private parts of Dynamo that the compile backend uses."""

import linecache
import re
import weakref
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch import fx, nn

from traceready.runtime import Call, Location, overridden
from traceready.runtime.functions import with_own_code
from traceready.runtime.locations import is_user_file, summarise
from traceready.runtime.overriding import items_overridden

COMPILED_MODULE = "torch._dynamo.eval_frame:OptimizedModule"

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


class Compilation:
    """The one frame that Dynamo is compiling."""

    def __init__(self) -> None:
        translator: Any = torch._dynamo.symbolic_convert.InstructionTranslator.current_tx()
        self._output = translator.output
        self.env, self.fakes = self._output.shape_env, self._output.fake_mode

    def while_tracing(self, context: AbstractContextManager[Any]) -> None:
        """Enter a context, which ends before the graph goes to the backend."""
        context.__enter__()
        self._output.add_cleanup_hook(lambda: context.__exit__(None, None, None))

    def calls_replaced(self, stand_ins: Mapping[Any, Any]) -> AbstractContextManager[None]:
        """Have the graph call other functions in place of some of torch's."""
        create, by_id = self._output.create_proxy, {id(k): v for k, v in stand_ins.items()}

        def created(kind: str, target: Any, *args: Any, **kwargs: Any) -> Any:
            return create(kind, by_id.get(id(target), target), *args, **kwargs)

        return overridden(self._output, create_proxy=created)


def recurrent_layers_allowed() -> Any:
    return torch._dynamo.config.patch(allow_rnn=True)


def is_fake(tensor: torch.Tensor) -> bool:
    return torch._subclasses.fake_tensor.is_fake(tensor)


@contextmanager
def autograd_resumed() -> Iterator[None]:
    """Inside a custom operator, where `enable_grad` alone has no effect."""
    keys, excluded = torch._C.DispatchKey, torch._C._dispatch_tls_local_exclude_set()
    for name in ("AutogradFunctionality", "AutogradOther", "ADInplaceOrView"):
        excluded = excluded.remove(getattr(keys, name))
    included = torch._C._dispatch_tls_local_include_set()
    with torch._C._ForceDispatchKeyGuard(included, excluded), torch.enable_grad():
        yield


def script_type_tests_traced() -> AbstractContextManager[None]:
    """Have Dynamo trace `torch.jit.isinstance`, which is plain Python in a file that it skips."""
    names = ["_isinstance", "container_checker", "check_args_exist", "check_empty_containers"]
    functions = [torch.jit.isinstance, *(getattr(torch._jit_internal, name) for name in names)]
    rules = dict.fromkeys(functions, torch._dynamo.variables.UserFunctionVariable)
    return items_overridden(torch._dynamo.trace_rules.get_torch_obj_rule_map(), rules)


def _call(model: nn.Module, /, *args: Any, **kwargs: Any) -> tuple[bool, Any]:
    return torch.compiler.is_compiling(), model(*args, **kwargs)


class Runner:
    """Runs a compiled module from an empty cache, and leaves those of the user's code alone."""

    def __init__(self, program: Any) -> None:
        entry = with_own_code(_call)
        self._code, self._function = entry.__code__, compiled_like(program, entry)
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
