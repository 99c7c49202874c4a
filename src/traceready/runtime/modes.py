"""Watch the calls of an eager run, also those in the arms of `torch.cond` and its kind."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Self

import torch
from torch.overrides import TorchFunctionMode

from traceready.runtime.private import higher_order_name, is_dynamo_loaded, with_bodies


class EagerMode(TorchFunctionMode):
    """While active, `handle` gets each call of a torch function, and nothing is compiled.

    An eager `torch.cond` has Dynamo trace its arms and any active mode, which fails on a mode that
    keeps notes. Here it is a plain `if`, and `torch.while_loop` a plain `while`.
    """

    def __init__(self) -> None:
        super().__init__()
        self._entered: list[ExitStack] = []

    def __enter__(self) -> Self:
        self._entered.append(stack := ExitStack())
        if is_dynamo_loaded():  # It takes a second to load, and any `cond` has done so.
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        super().__enter__()  # type: ignore[no-untyped-call]
        return self

    def __exit__(self, *error: Any) -> None:
        with self._entered.pop():
            super().__exit__(*error)  # type: ignore[no-untyped-call]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not (name := higher_order_name(func)):
            return self.handle(func, args, kwargs or {})
        if plain := {"cond": self.cond, "while_loop": self.while_loop}.get(name):
            with self:
                return plain(*args)
        return func(*with_bodies(args, self._inside), **(kwargs or {}))

    def handle(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        return func(*args, **kwargs)

    def cond(self, test: Any, then: Any, otherwise: Any, operands: Any) -> Any:
        return (then if test else otherwise)(*operands)

    def while_loop(self, test: Any, body: Any, carried: Any, others: Any) -> Any:
        while test(*carried, *others):
            carried = body(*carried, *others)
        return tuple(carried)

    def _inside(self, body: Callable[..., Any]) -> Callable[..., Any]:
        def watched(*args: Any, **kwargs: Any) -> Any:
            with self:
                return body(*args, **kwargs)

        return watched
