"""One FX trace in which Proxies know their value on the example."""

import operator
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import torch
from torch import fx, nn
from torch.fx.proxy import TraceError
from torch.overrides import TorchFunctionMode, is_tensor_method_or_property

from traceready.backends.fx.evaluation import UNKNOWN, Evaluation, is_plain
from traceready.backends.fx.proxies import KnownProxy
from traceready.preparation import Preparation
from traceready.preparation.helpers import proxies_in
from traceready.runtime import Location, Locator, overridden
from traceready.runtime.lines import only_shows
from traceready.runtime.nodes import add_guard, eager_kind, writes_in_place
from traceready.runtime.private import flatten

_SUBSCRIPTS: dict[str, Callable[..., Any]] = {
    "__getitem__": operator.getitem,
    "__setitem__": operator.setitem,
}


class Recording(TorchFunctionMode):
    """Gives a tracer `KnownProxy` objects, and writes a guard for each value that they give away.

    With `is_literal` it also records steps without a Proxy, which FX would run just once.
    """

    def __init__(self, tracer: fx.Tracer, preparation: Preparation, is_literal: bool) -> None:
        super().__init__()
        self.tracer, self.preparation, self.is_literal = tracer, preparation, is_literal
        self.evaluation = Evaluation(tracer)
        self._locator = Locator(tracer.root)
        self._guarded: set[tuple[str, fx.Node]] = set()
        self._tentative: list[tuple[Any, KnownProxy, Location | None]] = []
        self._in_place: list[KnownProxy] = []

    @contextmanager
    def active(self) -> Iterator[None]:
        create, call_module = self.tracer.create_node, self.tracer.call_module

        def create_node(*args: Any, **kwargs: Any) -> fx.Node:
            self._settle()
            node = create(*args, **kwargs)
            self.evaluation.add(node)
            is_layer = node.op == "call_module"
            callee = self.tracer.root.get_submodule(str(node.target)) if is_layer else node.target
            if node.op.startswith("call") and writes_in_place(callee, node.kwargs):
                self._in_place.append(self.proxy(node))
            return node

        def call(module: nn.Module, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
            if module is self.tracer.root or module not in (self.tracer.submodule_paths or ()):
                return forward(*args, **kwargs)  # A layer made on the spot has no name to call.
            return call_module(module, forward, args, kwargs)

        tracer = overridden(
            self.tracer, proxy=self.proxy, create_node=create_node, call_module=call
        )
        is_tensor = overridden(torch, is_tensor=lambda value: self._isinstance(value, torch.Tensor))
        names = {"isinstance": self._isinstance, "len": self._len}
        with tracer, is_tensor, self.preparation.builtins_replaced(self.tracer.root, names):
            with self:
                yield
            self._settle()
            for result in self._in_place:  # Otherwise they count as dead code.
                if not result.node.users and isinstance(self.value(result), torch.Tensor):
                    self.call(torch._assert, result.dim() >= 0, "keeps an in-place step")

    def proxy(self, node: fx.Node) -> KnownProxy:
        return KnownProxy(node, self)

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        return self.tracer.create_proxy("call_function", function, args, {})

    def value(self, proxy: fx.Proxy) -> Any:
        return self.evaluation.value(proxy.node)

    def guard(self, proxy: fx.Proxy, seen: Any, claim: str, place: Location | None = None) -> None:
        place = place or self._locator.here()[0]
        self.preparation.report_guard(claim, place)
        add_guard(proxy, seen, claim, place)

    def _is_new(self, kind: str, proxy: fx.Proxy) -> bool:
        is_new = (kind, proxy.node) not in self._guarded
        self._guarded.add((kind, proxy.node))
        return is_new

    def refusal(self, value: Any) -> str:
        if value is UNKNOWN:
            return "FX needs a Python value here, and none can be had without tensor contents"
        return "FX needs a Python value here, and one that depends on a tensor is never frozen"

    def _plain(self, proxy: KnownProxy) -> Any:
        if not is_plain(value := self.value(proxy)):
            place = self._locator.here()[0]
            raise TraceError(self.refusal(value) + (f": {place}: {place.code}" if place else ""))
        return value

    def make_static(self, proxy: KnownProxy, asker: FrameType | None = None) -> Any:
        """Return the value that the example gave, and guard it.

        torch's argument parser asks for values that it does not need. So the guard is held back,
        and dropped if the call in the frame `asker` is then recorded with the Proxy itself.
        """
        value = self._plain(proxy)
        step = asker and (asker, asker.f_lasti)
        self._tentative.append((step, proxy, self._locator.here()[0]))
        return value

    def _settle(self) -> None:
        tentative, self._tentative = self._tentative, []
        for _, proxy, place in tentative:
            if not (place and only_shows(place)) and self._is_new("value", proxy):
                value = self.value(proxy)
                shown = tuple(value) if isinstance(value, torch.Size) else value
                self.guard(proxy, shown, f"a value is {shown!r}", place)

    def truth(self, proxy: KnownProxy) -> bool:
        if isinstance(self.value(proxy), tuple | list):
            return self.length(proxy) > 0
        value = self._plain(proxy)
        if not isinstance(value, int | float):
            return bool(self.make_static(proxy))
        test = proxy if isinstance(value, bool) else self.call(operator.ne, proxy, type(value)())
        self.guard(test, bool(value), f"a test is {bool(value)}")
        return bool(value)

    def has_length(self, proxy: KnownProxy) -> bool:
        value = self.value(proxy)
        if isinstance(value, torch.Tensor):
            return value.dim() > 0 and is_plain(value.shape[0])
        return isinstance(value, tuple | list)

    def length(self, proxy: KnownProxy) -> int:
        if not self.has_length(proxy):
            value = self.value(proxy)
            raise TypeError(f"{value!r} has no length" if is_plain(value) else self.refusal(value))
        count = len(self.value(proxy))
        if self._is_new("length", proxy):
            self.guard(self.call(len, proxy), count, f"a length is {count}")
        return count

    def _len(self, value: Any) -> Any:
        is_tensor = isinstance(value, KnownProxy) and isinstance(self.value(value), torch.Tensor)
        return value.size(0) if is_tensor else len(value)

    def _isinstance(self, subject: Any, kinds: Any) -> bool:
        if isinstance(subject, kinds):
            return True
        if not isinstance(subject, KnownProxy) or (value := self.value(subject)) is UNKNOWN:
            return False
        if subject.node.op == "placeholder" and is_plain(value):
            self.make_static(subject)
        return isinstance(eager_kind(value), kinds)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.evaluation.is_running:
            return func(*args, **kwargs)
        proxies = proxies_in((args, kwargs))
        if not proxies and not (self.is_literal and self._gives_tensors(func, args, kwargs)):
            return func(*args, **kwargs)
        caller, given = sys._getframe(1), set(map(id, proxies))
        self._tentative = [
            (step, proxy, place)
            for step, proxy, place in self._tentative
            if step != (caller, caller.f_lasti) or id(proxy) not in given
        ]
        name = getattr(func, "__name__", "")
        if name == "__get__":
            return self.call(getattr, *args, func.__self__.__name__)
        if name in _SUBSCRIPTS:
            return self.call(_SUBSCRIPTS[name], *args)
        if is_tensor_method_or_property(func):
            return self.tracer.create_proxy("call_method", name, args, kwargs)
        return self.tracer.create_proxy("call_function", func, args, kwargs)

    def _gives_tensors(self, func: Any, args: Any, kwargs: Any) -> bool:
        if getattr(func, "__name__", "") == "__setitem__":
            return True
        result = self.evaluation.preview(func, args, kwargs)
        return any(isinstance(leaf, torch.Tensor) for _, leaf in flatten(result)[0])
