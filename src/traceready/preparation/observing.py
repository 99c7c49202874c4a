"""Run a model once, and note what each function was given, held and executed."""

import inspect
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from types import CodeType, FrameType
from typing import Any

from torch import nn

from traceready.analysis.values import Value, join
from traceready.errors import TracereadyError, is_out_of_memory
from traceready.log import swallowed
from traceready.preparation.describing import note
from traceready.preparation.draws import draws_matter
from traceready.preparation.example import Example
from traceready.preparation.files import SourceFile, own_functions, read
from traceready.preparation.report import Note
from traceready.runtime import Call
from traceready.runtime.locations import Locator, is_user_file
from traceready.runtime.preserving import preserved
from traceready.runtime.randomness import python_state
from traceready.runtime.reachable import user_classes
from traceready.source import SourceError
from traceready.verification import Probe
from traceready.verification.behaviour import behaviour_of
from traceready.verification.choices import Noticing
from traceready.verification.fidelity import Fidelity
from traceready.verification.trials import Trial

_MAX_VISITS = 100  # After so many passes over one line, its variables are no longer read.
_MODULE_INTERNALS = frozenset(vars(nn.Module()))


@dataclass
class Run:
    """What one call of a model showed."""

    example: Example
    trial: Trial
    """The model on the example, with the result of this run."""
    files: dict[str, SourceFile] = field(default_factory=dict)
    """Each file with code of the model, and the evidence on it."""
    unreadable: list[Note] = field(default_factory=list)
    """The functions that ran and whose source cannot be had."""


@dataclass
class _Seen:
    """What one code object did."""

    namespace: dict[str, Any]
    arguments: dict[str, Value] = field(default_factory=dict)
    variables: dict[str, Value] = field(default_factory=dict)
    lines: Counter[int] = field(default_factory=Counter)


class _Watcher:
    def __init__(self) -> None:
        # By id, since equal functions in two files have equal code objects.
        self.seen: dict[int, tuple[CodeType, _Seen]] = {}
        self.attributes: dict[type, dict[str, Value]] = {}
        self.has_drawn = False

    def run(self, model: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        before = python_state()
        result = model(*args, **kwargs)
        self.has_drawn = python_state() != before
        return result

    def of(self, code: CodeType, namespace: dict[str, Any]) -> _Seen:
        if id(code) not in self.seen:
            self.seen[id(code)] = code, _Seen(namespace)
        return self.seen[id(code)][1]

    @contextmanager
    def watching(self, model: nn.Module) -> Iterator[None]:
        self._note_attributes(model)
        earlier = sys.gettrace()
        sys.settrace(self._on_call)
        try:
            yield
        finally:
            sys.settrace(earlier)
        self._note_attributes(model)

    def _on_call(self, frame: FrameType, event: str, _: Any) -> Callable[..., Any] | None:
        code = frame.f_code
        if not code.co_flags & inspect.CO_OPTIMIZED or not _is_model_code(frame):
            return None
        if id(code) not in self.seen and _serves_an_import(frame):
            return None
        seen = self.of(code, frame.f_globals)
        for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]:
            if name in frame.f_locals:
                note(seen.arguments, name, frame.f_locals[name])

        def on_step(frame: FrameType, event: str, _: Any) -> Callable[..., Any]:
            seen.lines[frame.f_lineno] += 1
            if seen.lines[frame.f_lineno] <= _MAX_VISITS:
                for name, value in frame.f_locals.items():
                    note(seen.variables, name, value)
            return on_step

        return on_step

    def _note_attributes(self, model: nn.Module) -> None:
        for module in model.modules():
            classes = list(user_classes(type(module)))
            held = _attributes(module) if classes else {}
            for cls in classes:
                table = self.attributes.setdefault(cls, {})
                for name, value in held.items():
                    note(table, name, value)


def _is_model_code(frame: FrameType) -> bool:
    path = frame.f_code.co_filename
    if path == "<string>":  # From `exec` or `python -c`, unless a library generated it.
        return frame.f_code.co_name == "forward"
    return is_user_file(path)


def _serves_an_import(frame: FrameType | None) -> bool:
    """torch imports some of its parts on first use, which runs other people's import hooks."""
    while frame and frame.f_code is not observe.__code__:
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            return True
        frame = frame.f_back
    return False


def _attributes(module: nn.Module) -> dict[str, Any]:
    held = {name: value for name, value in vars(module).items() if name not in _MODULE_INTERNALS}
    for name in set(dir(module)) - set(dir(type(module))) - vars(module).keys():
        held[name] = getattr(module, name, None)  # Parameters, buffers and submodules.
    return held


def observe(model: nn.Module, call: Call) -> Run:
    """Run a copy of `model` on `call`.

    Raises TracereadyError if it rejects the arguments, or if the copy differs from the model.
    """
    example = Example.of(model, call)
    while True:
        trial = example.trial(model, [Probe("the example", example.call)])
        subject, watcher = trial.copy(model), _Watcher()
        fidelity = Fidelity(model, call, trial.seed_of(0), trial.gradients)
        try:
            with (
                preserved(model) as undone,
                watcher.watching(subject),
                Noticing() as reads,
            ):
                run_once = partial(watcher.run, subject)
                seen = behaviour_of(run_once, subject, call, trial.seed_of(0), trial.gradients)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            if not example.needs_gradients and "require grad" in str(error):
                swallowed("a run without gradients", error)
                example.needs_gradients = True
                continue
            fidelity.require()
            problem = Locator(subject).describe(error)
            raise TracereadyError(f"the model rejects these arguments: {problem}") from error
        else:
            fidelity.require(seen, undone)
            trial.expected, example.reads_contents = [seen], reads.has_read
            if watcher.has_drawn:
                with preserved(model):
                    example.random_in_training = (
                        model.training if draws_matter(model, call) else None
                    )
            run = Run(example, trial)
            _gather(watcher, run)
            return run


def _gather(watcher: _Watcher, run: Run) -> None:
    """Read the files that ran, and file what was seen under the names that the analysis uses."""
    for cls in watcher.attributes:  # A class may have only a constructor in its file.
        for function in own_functions(cls):
            if is_user_file(function.__code__.co_filename):
                watcher.of(function.__code__, function.__globals__)
    by_path: dict[str, list[tuple[CodeType, _Seen]]] = {}
    for code, seen in watcher.seen.values():
        by_path.setdefault(code.co_filename, []).append((code, seen))
    for path, entries in by_path.items():
        try:
            file = read(path, [code for code, _ in entries], entries[0][1].namespace)
        except SourceError as error:
            run.unreadable += [
                Note(path, code.co_firstlineno, "", f"{code.co_qualname}: the file {error}")
                for code, seen in entries
                if seen.lines and not code.co_name.startswith("<")
            ]
            continue
        run.files[path] = file
        for code, seen in entries:
            _add_evidence(file, code, seen)
        for cls, table in watcher.attributes.items():
            if found := file.class_of(cls):
                _merge(file.evidence.attributes.setdefault(found.key, {}), table)
    ran = {(file.home, key) for file in run.files.values() for key in file.evidence.arguments}
    for file in run.files.values():
        file.evidence.elsewhere = ran


def _add_evidence(file: SourceFile, code: CodeType, seen: _Seen) -> None:
    evidence, function = file.evidence, file.definition(code)
    evidence.lines |= seen.lines.keys()
    if function and seen.lines:
        _merge(evidence.arguments.setdefault(function.key, {}), seen.arguments)
    # The names of lambdas and comprehensions count as those of the function around them.
    if seen.lines and (owner := function or file.enclosing(code.co_firstlineno)):
        _merge(evidence.variables.setdefault(owner.key, {}), seen.variables)


def _merge(table: dict[str, Value], more: dict[str, Value]) -> None:
    for name, value in more.items():
        table[name] = join([table.get(name, value), value])
