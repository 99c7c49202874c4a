"""Run a model once, and note what it decided from numbers and contents, and which arms it took."""

import ast
import linecache
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import torch
from torch import nn

from traceready.log import swallowed, swallowing
from traceready.runtime import Call, Location, sandbox
from traceready.runtime.bounds import EagerInBounds
from traceready.runtime.locations import is_user_file
from traceready.verification.choices import Choices, Leash, Reader, Runaway
from traceready.verification.comparison import leaves
from traceready.verification.decisions import Decision, Outline, Site, outline
from traceready.verification.evaluating import NeedsContents, Unknown, evaluate

_MOST_VISITS = 64

Key = tuple[Site, int, int]
"""A site, which visit of it this is, and which of its decisions."""

Branch = tuple[Location, ast.If | ast.IfExp]


@dataclass(eq=False)
class Watched:
    """One run of the model."""

    call: Call
    error: Exception | None = None
    decisions: dict[Key, Decision] = field(default_factory=dict)
    arms: dict[Branch, set[bool]] = field(default_factory=dict)
    """The outcomes of each branch, as far as they are known."""
    on_contents: set[Branch] = field(default_factory=set)
    """The branches whose test computes on a tensor."""
    unread: set[Location] = field(default_factory=set)
    """The lines with a test such as `f(x) > 64`, whose sides could not be evaluated."""
    work: int = 1
    """How many elements all its operators returned."""
    peak: int = 1
    """How many elements the largest result had."""
    calls: int = 0
    """How many torch functions it called."""
    choices: Choices = field(default_factory=Choices)
    is_finite: bool = True
    """Whether its results, if it has read contents, are free of NaN and infinity."""
    free: dict[str, torch.Tensor] = field(default_factory=dict)
    """The inputs in which the margins of its choices can be differentiated."""

    def release(self) -> None:
        """Let go of all that autograd has recorded."""
        for visits in self.choices.visits.values():
            visits[:] = [choice._replace(margin=None) for choice in visits]


def watch(
    model: nn.Module, call: Call, leash: Leash | None = None, free: Sequence[str] = ()
) -> Watched:
    """Run `model`, which this may change. An error of the model is kept, not raised.

    Gradients are recorded only for the inputs named in `free`.
    """
    run, earlier, results = Watched(call), sys.gettrace(), None
    call = call.clone()
    watcher = _Watcher(run, call, leash or Leash())
    run.free = {name: call.tensors[name].requires_grad_() for name in free}
    with sandbox(0), torch.set_grad_enabled(bool(free)), watcher:
        call = call.with_leaves({name: tensor.clone() for name, tensor in run.free.items()})
        sys.settrace(watcher.on_call)
        try:
            results = call.apply(model)
        except Runaway:
            run.error = RuntimeError("the run was stopped, as it went far beyond the example's")
        except Exception as error:
            swallowed(f"trying {call} on the original", error)
            run.error = error.with_traceback(None)
        finally:
            sys.settrace(earlier)
    if run.choices.reads:
        tensors = filter(torch.is_tensor, leaves(results, "").values())
        run.is_finite = all(bool(tensor.isfinite().all()) for tensor in tensors)
    return run


class _Watcher(EagerInBounds):
    def __init__(self, run: Watched, call: Call, leash: Leash) -> None:
        super().__init__()
        self.run, self._leash = run, leash
        self._reader = Reader(run.choices, call.tensors.values(), leash, self._outline)
        self._outlines: dict[str, Outline | None] = {}
        self._visits: Counter[tuple[str, int]] = Counter()

    def handle(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if self.run.work > self._leash.work:
            raise Runaway
        self._reader.before(func, args)
        result = super().handle(func, args, kwargs)
        self._reader.after(func, args, kwargs, result)
        self.run.calls += 1
        if type(result) is torch.Tensor:
            self.run.work += result.numel()
            self.run.peak = max(self.run.peak, result.numel())
        return result

    def _outline(self, frame: FrameType) -> Outline | None:
        path = frame.f_code.co_filename
        if path not in self._outlines:
            self._outlines[path] = None
            if is_user_file(path):
                with swallowing(f"reading {path}"):
                    text = "".join(linecache.getlines(path, frame.f_globals))
                    self._outlines[path] = outline(path, text)
        return self._outlines[path]

    def on_call(self, frame: FrameType, event: str, _: Any) -> Callable[..., Any] | None:
        if not (file := self._outline(frame)) or frame.f_code.co_name == "<module>":
            return None
        path = frame.f_code.co_filename
        testing: list[ast.If] = []  # The statement whose arm the next line shows.

        def on_line(frame: FrameType, event: str, _: Any) -> Callable[..., Any]:
            line = frame.f_lineno if event == "line" else 0
            if testing and not testing[0].lineno <= line < testing[0].body[0].lineno:
                node = testing.pop()
                if event != "exception":
                    is_in_body = node.body[0].lineno <= line <= (node.body[-1].end_lineno or 0)
                    self._took(path, node, is_in_body)
            for branch in file.branches.get(line, ()):
                if isinstance(branch, ast.If) and branch.body[0].lineno > _last_line(branch.test):
                    testing[:] = [branch]
            visit = self._visits[path, line]
            if visit < _MOST_VISITS and (line in file.sites or line in file.branches):
                self._visits[path, line] += 1
                self._read(file, frame, visit)
            return on_line

        return on_line

    def _took(self, path: str, node: ast.If | ast.IfExp, outcome: bool) -> None:
        self.run.arms.setdefault((Location(path, node.test.lineno), node), set()).add(outcome)

    def _read(self, file: Outline, frame: FrameType, visit: int) -> None:
        """Evaluate what the line is about to. Sites that compute on tensors are passed over."""
        path, line = frame.f_code.co_filename, frame.f_lineno
        for site in file.sites.get(line, ()):
            if all(_truth(test, frame) is not (not wanted) for test, wanted in site.only_if):
                self._decide(site, frame, visit)
        for node in file.branches.get(line, ()):
            if isinstance(outcome := _truth(node.test, frame), bool):
                self._took(path, node, outcome)
            elif isinstance(outcome, NeedsContents):
                self.run.on_contents.add((Location(path, line), node))

    def _decide(self, site: Site, frame: FrameType, visit: int) -> None:
        try:
            found = enumerate(site.decisions(frame))
            self.run.decisions |= {(site, visit, i): one for i, one in found}
        except NeedsContents:
            pass
        except Unknown:
            self.run.unread |= {site.location} if site.is_threshold else set()
        except Exception as error:
            swallowed(f"reading the numbers at {site.location}", error)


def _truth(test: ast.expr, frame: FrameType) -> bool | Unknown:
    """The outcome of a test, or the reason why it is not known."""
    try:
        value = evaluate(test, frame)
        return NeedsContents() if isinstance(value, torch.Tensor) else bool(value)
    except Unknown as reason:
        return reason.with_traceback(None)
    except Exception as error:
        swallowed(f"reading the test at {frame.f_code.co_filename}:{test.lineno}", error)
        return Unknown()


def _last_line(node: ast.expr) -> int:
    return node.end_lineno or node.lineno
