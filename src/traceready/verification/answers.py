"""Let a run on meta tensors, which have no contents, go the way that a real run has gone."""

from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any

import torch

from traceready.log import swallowing
from traceready.runtime import Call, sandbox
from traceready.runtime.modes import EagerMode
from traceready.verification.choices import is_read, may_read, model_frames
from traceready.verification.margins import plain_name


class Answers(EagerMode):
    """What each line of a model got when it read contents, in order."""

    def __init__(self) -> None:
        super().__init__()
        self._given: defaultdict[Any, deque[Any]] = defaultdict(deque)

    def record(self, run: Callable[..., Any], call: Call) -> "Answers":
        with swallowing("a run that notes what is read"), sandbox(0), torch.no_grad(), self:
            call.clone().apply(run)
        return self

    def handle(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result = func(*args, **kwargs)
        if is_read(plain_name(func), args, kwargs, result):
            self._given[_key(func)].append(result)
        return result

    def pending(self, func: Any, args: Any, kwargs: Any) -> list[Any]:
        """The next answer to this call, or nothing."""
        queue = self._given.get(_key(func)) if may_read(plain_name(func), args, kwargs) else None
        return [queue.popleft()] if queue else []


def _key(func: Any) -> tuple[Any, ...]:
    return func.__name__, *(frame.f_lineno for frame in model_frames())
