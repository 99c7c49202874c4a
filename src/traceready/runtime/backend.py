"""What traceready needs of a target. Each target's subclass of `Backend` is in `backends/`."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from importlib import import_module
from importlib.util import find_spec
from operator import attrgetter
from pathlib import Path
from typing import Any

import torch
from torch import nn

from traceready.errors import TracereadyError, is_out_of_memory
from traceready.runtime.axes import Axes, Dims, as_dims
from traceready.runtime.call import Axis, Call, Resize
from traceready.runtime.conditions import SizeCondition
from traceready.runtime.copying import copy_model, load_buffers
from traceready.runtime.lending import settle_gains
from traceready.runtime.locations import Location, Locator, enter, summarise
from traceready.runtime.preserving import preserved
from traceready.runtime.sandbox import sandbox
from traceready.runtime.silence import quiet
from traceready.runtime.steps import Step, module_steps
from traceready.runtime.working import unwatched
from traceready.targets import SCRIPT, TARGETS, parse_targets

CAPTURE_SEED = 0

FrozenValues = Iterable[tuple[str, Location]]
"""Values that a graph has kept from the example: each in words, and the line that took it."""

Blockers = Iterable[tuple[str, Location]]
"""What stops a capture: each thing in words, and its line."""


class CaptureError(TracereadyError):
    """A tracer refused the model. `__cause__` is its own error."""

    def __init__(self, target: str, reason: str, location: Location | None) -> None:
        super().__init__(
            f"{target} capture failed: {reason}" + (f" at {location}" if location else "")
        )
        self.target, self.reason, self.location = target, reason, location


class Backend(ABC):
    """Captures, runs, saves and explains the graphs of one target. It has no state.

    A *program* is torch's own object for a graph. The defaults suit one that is an `nn.Module`.
    """

    entry_point: str
    """The name under `torch` without which the target is unavailable."""
    program_type: str
    """The class of its programs, as `module:Class`."""
    packages: tuple[str, ...] = ()
    """What must be installed beside torch."""
    adapter: Callable[..., Any] | None = None
    """The `preparation.Adapter` through which a prepared model helps this tracer."""
    via: str | None = None
    """A target whose graph `capture` may take in place of a model that this one refuses."""
    takes_axes = False
    """Whether the tracer has to be told which axes are dynamic."""
    opens_objects = False
    """Whether a program takes the tensors out of an object, so that it cannot change the object."""
    follows_mode = True
    """Whether a program accepts `train()` and `eval()`."""
    is_movable = True
    """Whether a program can be moved to another device."""
    is_portable = True
    """Whether a program runs without the model's code, so that `capture` can hand it out."""
    is_quick = True
    """Whether `prepare` checks this target without being asked."""
    is_interruptible = False
    """Whether the tracer tolerates the torch function mode that enforces a deadline."""
    runs_on_fakes = False
    """Whether the tracer runs the model on fake tensors, so that it cannot change a weight."""

    folds_weights = False
    """Whether a program has the values of the weights built in, in place of their tensors."""

    keeps_state = True
    """Whether a program can update its buffers. If not, `capture` passes state in and out."""
    has_own_random = False
    """Whether a program may draw other random numbers than eager, from the same seed."""
    freezes_tests = False
    """Whether a program may keep one outcome of a test on a size, and have no record of that."""
    most_shapes = sys.maxsize
    """How many unrelated shapes one program can be expected to take."""

    def __init__(self, name: str) -> None:
        self.name = name

    @abstractmethod
    def program_of(self, model: nn.Module, call: Call, dims: Dims) -> Any:
        """Run torch's tracer. `model` and `call` are copies, which it may change."""

    def best_program_of(self, model: nn.Module, call: Call, dims: Dims, **settings: Any) -> Any:
        """The same for `capture`, which need not behave as torch's tracer does by default."""
        return self.program_of(model, call, dims)

    @property
    def settings(self) -> set[str]:
        """The options of torch's own function that `capture` takes for this target."""
        return set()

    def checked(self, call: Call, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Raise if `settings` cannot be met. Returns the options of `verify` that they imply."""
        return {}

    def blockers(self, model: nn.Module, call: Call, dims: Dims) -> Blockers:
        """After a failure: all that stands in the way, if the tracer can go on past the first."""
        return ()

    def recognises(self, program: Any) -> bool:
        """Whether `program` is one of this target's. Nothing is imported to find out."""
        home, _, name = self.program_type.partition(":")
        return isinstance(program, getattr(sys.modules.get(home), name, ()))

    def module(self, program: Any) -> nn.Module | None:
        """The module with the program's weights and buffers. None for a pure function."""
        module: nn.Module = program
        return module

    def runner(self, graph: "Captured") -> Callable[[Call], Any]:
        """A function that runs the graph on the arguments that the model would get."""
        module: Any = graph.module
        return lambda call: call.apply(module)

    def copy(self, program: Any) -> Any:
        """A program with state of its own."""
        return copy_model(program)

    def standalone(self, program: Any) -> Any:
        """A program that shares no memory with the model. Call it after `lending` has ended."""
        return self.copy(program)

    def move(self, program: Any, device: torch.device) -> Any:
        """Move a program to `device`. It may be changed in place."""
        program.to(device)
        return program

    def save(self, program: Any, file: Path, **settings: Any) -> Any:
        """Write the program, and return it as the file gives it back: None if it cannot differ."""
        torch.save(program, file)
        return torch.load(file, weights_only=False)

    def load(self, file: Path, call: Call, result: Any) -> Any:
        """Read a program from any exporter, which is to take such a call and give such a result."""
        raise NotImplementedError

    def unread(self, graph: "Captured") -> set[str]:
        """The tensors of the example for which the graph has no input. Raises if it lacks one."""
        return set()

    def weights(self, program: Any) -> Iterable[tuple[str, torch.Tensor]]:
        """The tensors that are stored in a program."""
        module = self.module(program)
        return module.state_dict().items() if module is not None else ()

    def named(self, graph: "Captured", result: Any) -> Any:
        """A result of the graph, with the names that it has for the parts."""
        return result

    def imports(self, program: Any) -> list[str]:
        """The Python modules, other than torch's and Python's own, that a saved program needs."""
        return []

    def align(self, graph: "Captured", got: dict[str, Any], want: dict[str, Any]) -> None:
        """Edit a program's results and eager's, by path, where no program could return eager's."""
        return

    def size_conditions(self, graph: "Captured") -> list[SizeCondition]:
        """What the tracer has assumed of the sizes of the inputs."""
        return []

    def guard_messages(self, graph: "Captured") -> Iterable[str]:
        """The texts that the graph can raise, among which are those of its static values."""
        return ()

    def guarded(self, graph: "Captured", conditions: Sequence[SizeCondition], /) -> Any:
        """A program that raises unless these hold, which are `size_conditions` without a guard."""
        raise NotImplementedError

    def drop_checks(self, program: Any) -> None:
        """Take out the checks that `best_program_of` has kept and torch's own graph lacks."""
        return

    def name_axes(
        self, graph: "Captured", names: Callable[[], Mapping[Axis, str]]
    ) -> list[SizeCondition]:
        """Give the axes their names, if a program has any. Returns the ties that this claims."""
        return []

    def further_inputs(self, example: Call, others: list[Call], resize: Resize) -> list[Call]:
        """Calls that one graph must also get through. `others` are those that `verify` derived."""
        return []

    def remarks(self, graph: "Captured") -> Iterable[str]:
        """Notes for the report on a graph that has been replayed."""
        return ()

    def steps(self, graph: "Captured", call: Call) -> list[Step]:
        """The tensors that the graph computes on its way, to find the first that is wrong."""
        return module_steps(graph.module, call) if graph.module is not None else []

    def frozen_values(self, graph: "Captured", model: nn.Module, call: Call) -> FrozenValues:
        """The frozen values that `call` contradicts. `model` is a copy of the captured one."""
        return ()

    def passes(self, graph: "Captured", fixed_shapes: bool) -> list[Callable[[Any], Any]]:
        """The passes that `capture` runs on the graph."""
        return []

    def caveats(self, graph: "Captured", model: nn.Module, refusal: str | None) -> Iterable[str]:
        """What `capture` warns of. `refusal` is why it went `via` another target, if it did."""
        return ()


@dataclass(eq=False)
class Captured:
    """A captured graph. Call it with the same arguments as the model."""

    target: str
    program: Any
    """torch's own object, such as a GraphModule or an ExportedProgram."""
    example: Call
    assumed: Sequence[SizeCondition] = ()
    """The conditions that the caller has promised to meet, so that the program has no guard."""
    axes: Dims | None = None
    """The axes that `capture_graph` was to keep dynamic. None for a graph from elsewhere."""
    is_best: bool = False
    """Whether it is from `Backend.best_program_of`."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """What that was given."""
    guarded: Sequence[SizeCondition] = ()
    """The conditions for which `Backend.guarded` has added a guard."""
    input_names: Sequence[str] = ()
    """The graph's name for each tensor of a call, where it has its own."""
    outputs: Callable[[Any], Any] | None = None
    """Turns a result of the graph into the model's, or into a part of that."""

    @property
    def backend(self) -> Backend:
        return backend_of(self.target)

    @cached_property
    def module(self) -> nn.Module | None:
        return self.backend.module(self.program)

    @cached_property
    def runner(self) -> Callable[[Call], Any]:
        return self.backend.runner(self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if len(args) != len(self.example.args):
            raise TypeError(f"the graph takes {len(self.example.args)} positional arguments")
        sizes = replace(self.example, args=args, kwargs=kwargs).sizes if self.assumed else {}
        if not all(condition.holds(sizes) for condition in self.assumed):
            raise ValueError("the graph is not valid at these sizes")
        if kwargs.keys() == self.example.kwargs.keys():
            kwargs = {name: kwargs[name] for name in self.example.kwargs}
        result = self.runner(replace(self.example, args=args, kwargs=kwargs))
        return self.outputs(self.backend.named(self, result)) if self.outputs else result

    def copy(self) -> "Captured":
        """A graph with state of its own."""
        with quiet():
            return replace(self, program=self.backend.copy(self.program))


@cache
def backend_of(target: str) -> Backend:
    """The backend that a target's record names. It is imported on first use."""
    home, _, name = TARGETS[target].backend.partition(":")
    backend: Backend = getattr(import_module(f"traceready.backends.{home}"), name)(target)
    return backend


def installed_backends() -> Iterator[Backend]:
    """The backend of each target, except those whose folder has been removed."""
    for target in TARGETS.values():
        if find_spec(f"traceready.backends.{target.backend.partition(':')[0]}"):
            yield backend_of(target.name)


def unavailable(target: str) -> str | None:
    """Why `target` cannot be used here, or None if it can."""
    backend = next((one for one in installed_backends() if one.name == target), None)
    if backend is None:
        return "its backend is not installed"
    try:
        attrgetter(backend.entry_point)(torch)
    except AttributeError:
        return f"torch {torch.__version__} has no torch.{backend.entry_point}"
    if missing := [package for package in backend.packages if find_spec(package) is None]:
        return f"not installed: pip install {' '.join(missing)}"
    return None


def require_target(target: str) -> Backend:
    """Return the backend of `target`. Raises unless it is one target that can be used here."""
    if not isinstance(target, str) or parse_targets(target) != (target,):
        names = ", ".join(backend.name for backend in installed_backends() if backend.is_portable)
        raise TracereadyError(f"capture takes one of {names}, got {target!r}")
    if reason := unavailable(target):
        raise TracereadyError(f"cannot capture for {target}: {reason}")
    return backend_of(target)


def capture_graph(
    model: nn.Module,
    target: str,
    call: Call,
    axes: Axes | None = None,
    *,
    best: bool = False,
    settings: Mapping[str, Any] = {},
) -> Captured:
    """Capture a copy of `model` as it is: in its present mode, on its device, with no fix.

    `axes` are to stay dynamic. For `best` and `settings`, see `Backend.best_program_of`.
    Raises CaptureError if the tracer fails.
    """
    backend, dims = require_target(target), as_dims(axes or {}, call)
    subject = copy_model(model)
    locator = Locator(subject)
    program_of = partial(backend.best_program_of, **settings) if best else backend.program_of
    if backend.folds_weights:
        settle_gains(subject)
    try:
        with sandbox(CAPTURE_SEED), preserved(model):
            with unwatched() if backend.runs_on_fakes else nullcontext():
                program = enter(program_of, subject, call.clone(), dims)
            graph = Captured(target, program, call, axes=dims, is_best=best, settings=settings)
            if graph.module is not None:  # Tracing ran the model, which may update buffers.
                load_buffers(graph.module, dict(model.named_buffers()))
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise CaptureError(target, summarise(error), locator.of_error(error)) from error
    return graph


def adopt(program: Any, call: Call) -> Captured | None:
    """Wrap a graph that was captured elsewhere. Returns None for anything else."""
    if isinstance(program, Captured):
        return program
    backend = next((one for one in installed_backends() if one.recognises(program)), None)
    return Captured(backend.name, program, call) if backend else None


def load_graph(file: Path, call: Call, result: Any) -> Captured:
    """Open a saved graph. A file that has no target's own suffix is taken for TorchScript."""
    if not file.is_file():
        raise TracereadyError(f"no such file: {file}")
    known = {target.suffix: target.name for target in TARGETS.values()}
    backend = require_target(known.get(file.suffix.lower(), SCRIPT))
    try:
        with quiet():
            program = backend.load(file, call, result)
    except Exception as error:
        kinds = ", ".join(filter(None, known))
        raise TracereadyError(
            f"cannot read {file}, which must be {kinds} or TorchScript: {summarise(error)}"
        ) from error
    return adopt(program, call) or Captured(backend.name, program, call)
