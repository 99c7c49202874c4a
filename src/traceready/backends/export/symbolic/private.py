"""The private parts of torch through which a trace with symbolic sizes is steered."""

import math
import operator
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache, partial
from itertools import takewhile
from types import MethodType
from typing import Any

import sympy
import torch
from torch import fx
from torch.fx.experimental import _config, proxy_tensor
from torch.fx.experimental.sym_node import SymNode
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils._sympy import functions
from torch.utils._sympy.functions import FloorDiv, Max, Min, Mod, PythonMod
from torch.utils._sympy.symbol import SymT, symbol_is_type

from traceready.runtime import overridden
from traceready.runtime.private import is_mutable_operator

__all__ = ["FloorDiv", "Max", "Min", "Mod", "PythonMod", "tree_leaves", "tree_map_only"]

aten = torch.ops.aten

_NUMBERS = (torch.SymInt, torch.SymFloat, torch.SymBool)
_ROUNDINGS = {
    functions.TruncToInt: math.trunc,
    functions.FloorToInt: math.floor,
    functions.CeilToInt: math.ceil,
    functions.RoundToInt: round,
}


def rounded_fraction(formula: Any, exactly: Callable[[Any, Any], Any]) -> Any:
    """For `rounding(top / bottom)` of whole numbers: those two, and the rounding. Else None.

    `exactly` gives a quotient that is always whole, which floats then hold without an error.
    """

    def fraction(number: Any) -> tuple[Any, Any] | None:
        if isinstance(number, functions.ToFloat):
            return number.args[0], sympy.Integer(1)
        if number.is_Float:  # A power of 2 scales a float exactly.
            ratio = sympy.Rational(number)
            return (ratio.numerator * sympy.S.One, ratio.q * sympy.S.One) if ratio.q <= 64 else None
        if isinstance(number, functions.IntTrueDiv):
            return number.args[0], number.args[1]
        if not (number.is_Mul or isinstance(number, functions.FloatTrueDiv)):
            return None
        pairs = [pair for pair in map(fraction, number.args) if pair]
        if len(pairs) < len(number.args):
            return None
        pairs = [p if p[1] in (1, 2, 4, 8, 16, 32, 64) else (exactly(*p), 1) for p in pairs]
        if any(top is None for top, _ in pairs):
            return None
        if not number.is_Mul:
            pairs[1] = pairs[1][::-1]
        return sympy.Mul(*(p[0] for p in pairs)), sympy.Mul(*(p[1] for p in pairs))

    found = fraction(formula.args[0]) if type(formula) in _ROUNDINGS else None
    return found and (*found, _ROUNDINGS[type(formula)])


def formula_of(number: Any) -> Any:
    """The sympy form of a number or a truth value, which may be symbolic."""
    return number.node.expr if hasattr(number, "node") else sympy.sympify(number)


def example_of(number: Any) -> Any:
    """Its value in the example. None if it comes from the contents of a tensor."""
    return number.node.hint if hasattr(number, "node") else number


@lru_cache(16384)
def is_from_shapes(formula: Any) -> bool:
    """Whether it follows from the sizes of the inputs alone."""
    if formula.is_Symbol:
        return bool(symbol_is_type(formula, SymT.SIZE) and formula.is_nonnegative)
    return all(map(is_from_shapes, formula.args))


def declared_limits(env: Any, least: int) -> Iterator[Any]:
    """The ranges of the sizes as tests. A lower bound below `least` is left out."""
    for symbol, allowed in env.var_to_range.items():
        if is_from_shapes(symbol):
            if allowed.lower.is_Integer and allowed.lower >= least:
                yield symbol >= allowed.lower
            if allowed.upper.is_Integer:
                yield symbol <= allowed.upper


def may_be_empty(formula: Any, env: Any) -> bool:
    """Whether this export has been told to reckon with a size of 0."""
    return any(env.var_to_range[symbol].lower < 1 for symbol in formula.free_symbols)


def is_about_contents(error: BaseException) -> bool:
    """Whether the model has asked for something that only the contents of a tensor can tell."""
    return type(error).__name__ == "GuardOnDataDependentSymNode"


def forget_contents(env: Any, fakes: Any) -> None:
    """Have a second trace make its own symbols for the sizes that come from contents."""
    fakes.epoch += 1
    env.pending_fresh_unbacked_symbols.clear()


def forget_formulas(env: Any) -> None:
    """Have each symbolic number ask for its formula again."""
    if hasattr(env, "_replacements_version_counter"):
        env._replacements_version_counter += 1


def is_size_oblivious() -> bool:
    """Whether torch has been told to take no shortcut for a size of 0 or 1, and to guard none."""
    return bool(getattr(_config, "backed_size_oblivious", False))


def not_size_oblivious() -> Any:
    return _config.patch(backed_size_oblivious=False)  # type: ignore[attr-defined]


@contextmanager
def formulas_respelled(env: Any, respell: Callable[[Any], Any]) -> Iterator[None]:
    """Have symbolic numbers use `respell(formula)`. torch's own solver does not see that."""
    replace, reader = env.replace, vars(SymNode)["expr"].fget.__code__

    def replaced(formula: Any) -> Any:
        formula = replace(formula)
        return respell(formula) if sys._getframe(1).f_code is reader else formula

    with overridden(env, replace=replaced):
        forget_formulas(env)
        try:
            yield
        finally:
            forget_formulas(env)


@contextmanager
def questions_answered(env: Any, answer: Callable[[Any, Callable[[], Any]], Any]) -> Iterator[None]:
    """Route each demand for the value of a symbolic number to `answer(number, torchs_way)`."""
    evaluate = env.evaluate_sym_node

    def evaluated(node: Any, *args: Any, **kwargs: Any) -> Any:
        kind = {bool: torch.SymBool, int: torch.SymInt}.get(node.pytype)
        if kind is None or node.hint is None or not is_from_shapes(node.expr):
            return evaluate(node, *args, **kwargs)
        if env._suppress_guards_tls():  # torch only copies a tensor's description.
            return sympy.sympify(node.hint)
        return sympy.sympify(answer(kind(node), lambda: evaluate(node, *args, **kwargs)))

    with overridden(env, evaluate_sym_node=evaluated):
        yield


@contextmanager
def proofs_by(env: Any, decide: Callable[[Any], bool | None]) -> Iterator[None]:
    """Replace torch's slow search for a proof, in `statically_known_true`."""
    search = env._maybe_evaluate_static

    def searched(test: Any, *args: Any, **kwargs: Any) -> Any:
        if args or kwargs or isinstance(test, sympy.Expr) or not is_from_shapes(test):
            return search(test, *args, **kwargs)
        if sys._getframe(1).f_code.co_name != "_static_eval_sym_bool":
            return search(test)
        return sympy.sympify(decide(test))

    vars(searched)["cache_clear"] = search.cache_clear
    with overridden(env, _maybe_evaluate_static=searched):
        yield


def add_guard(env: Any, test: Any) -> None:
    """Restrict the graph to where a test holds, as it does in the example."""
    env.evaluate_expr(test, True)


def storage_key(tensor: torch.Tensor) -> int:
    is_plain = tensor.layout is torch.strided and type(tensor).__name__ in (
        "FakeTensor",
        "Parameter",
    )
    if is_plain and not torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        return int(tensor.untyped_storage()._cdata)
    return id(tensor)


def is_plain_fake(tensor: torch.Tensor) -> bool:
    return type(tensor).__name__ == "FakeTensor" and tensor.layout is torch.strided


def is_aten(op: Any) -> bool:
    return bool(getattr(op, "namespace", "") == "aten")


def may_return_its_input(op: Any) -> bool:
    return any(result.alias_info for result in op._schema.returns)


def is_random(op: Any, args: Any, kwargs: Any) -> bool:
    names = (argument.name for argument in op._schema.arguments)
    given = dict(zip(names, args, strict=False)) | kwargs
    return torch.Tag.nondeterministic_seeded in op.tags and given.get("train") is not False


@contextmanager
def shapes_by(fakes: Any, functions: dict[Any, Callable[..., Any]]) -> Iterator[None]:
    """Compute the fake results of some operators as `function(torchs_way, *arguments)`."""
    dispatch = fakes.dispatch

    def dispatched(op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        torchs_way = partial(dispatch, op, types, args, kwargs or {})
        return functions[op](torchs_way, *args, **kwargs or {}) if op in functions else torchs_way()

    with overridden(fakes, dispatch=dispatched):
        yield


def below_autograd() -> Any:
    return torch._C._AutoDispatchBelowAutograd()


def uncached(fakes: Any) -> Any:
    """A cached result would hide the questions that its operator has asked."""
    return overridden(fakes, cache_enabled=False)


def buffers_of(module: torch.nn.Module) -> dict[str, Any]:
    return module._buffers


def buffer_hooks_suspended() -> Any:
    """Keep export from seeing the assignments to buffers."""
    return overridden(torch.nn.modules.module, _global_buffer_registration_hooks={})


def real_tensors() -> Any:
    """For a block whose tensors have contents, and are not recorded."""
    return _disable_current_modes()


class Recorder:
    """The tracer of the export that is under way."""

    def __init__(self, mode: Any) -> None:
        self._mode, self.graph = mode, mode.tracer.graph
        self._record = mode.__torch_dispatch__
        self._discarded: set[fx.Node] = set()

    @classmethod
    def current(cls) -> "Recorder | None":
        """None unless a tracer records operators as the model calls them, and nobody steers it."""
        mode = proxy_tensor.get_proxy_mode()
        is_free = mode and mode.pre_dispatch and "__torch_dispatch__" not in vars(mode)
        return cls(mode) if is_free else None

    @property
    def is_active(self) -> bool:
        """False inside an operator, and inside the subgraph of one such as `cond`."""
        return proxy_tensor.get_proxy_mode() is self._mode

    def intercepted(self, handle: Callable[[Any, Any, Any], Any]) -> Any:
        """Send each operator to `handle(op, args, kwargs)`, which calls `record`."""

        def dispatch(_: Any, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            return handle(op, args, kwargs or {})

        return overridden(self._mode, __torch_dispatch__=MethodType(dispatch, self._mode))

    def record(self, op: Any, args: Any, kwargs: Any) -> Any:
        return self._record(op, (), args, kwargs)

    @contextmanager
    def resumed(self) -> Iterator[None]:
        """Inside a handler, record what the block computes."""
        with ExitStack() as stack:
            if not self.is_active:
                stack.enter_context(self._mode)
            yield

    def size_named(self, symbol: Any) -> Any:
        """The size of an input that a symbol stands for, or None."""
        found = self._mode.tracer.sympy_expr_tracker.get(symbol)
        return found and found.value

    def twin_of(self, tensor: torch.Tensor) -> torch.Tensor:
        """Another object for the same node, for an operator that may return what it is given."""
        tracked = self._mode.tracer.tensor_tracker
        if tensor not in tracked:
            return tensor
        with proxy_tensor.disable_proxy_modes_tracing():
            twin: torch.Tensor = torch.ops.aten.alias.default(tensor)
        tracked[twin] = tracked[tensor]
        return twin

    def nodes_from_now(self) -> Callable[[], list[fx.Node]]:
        """A function that lists the nodes that have been recorded since this call."""
        last = next(iter(reversed(self.graph.nodes)))
        return lambda: list(takewhile(lambda node: node is not last, reversed(self.graph.nodes)))

    def checkpoint(self) -> Callable[[], None]:
        """A function that takes back what has been recorded since this call. See `sweep`."""
        tracer, later = self._mode.tracer, self.nodes_from_now()
        modules, calls = tracer.module_stack.copy(), tracer.num_calls.copy()

        def take_back() -> None:
            tracer.module_stack, tracer.num_calls = modules, calls
            self._discarded.update(later())
            for node in later():
                if is_mutable_operator(node.target):  # The tracer takes it for the tensor now.
                    node.target, node.args = aten.alias.default, node.args[:1]
                    node.kwargs = {}

        return take_back

    def discard(self, tensor: torch.Tensor) -> None:
        """Have `sweep` remove the node of a tensor, unless something uses it after all."""
        self._discarded.update(self.nodes_of([tensor]))

    def nodes_of(self, values: Any) -> set[fx.Node]:
        tracer, nodes = self._mode.tracer, set()
        for value in values:
            if issubclass(type(value), torch.Tensor) and value in tracer.tensor_tracker:
                nodes.add(tracer.tensor_tracker[value].proxy.node)
            elif type(value) in _NUMBERS and value in tracer.symnode_tracker:
                nodes.add(tracer.symnode_tracker[value].force().node)
        return nodes

    def sweep(self, alive: Any) -> None:
        """Remove the discarded nodes, but for those of the `alive` values. Export would run them.

        Arithmetic that cannot raise stays, since the tracer may come back to it.
        """
        for node in self.graph.find_nodes(op="get_attr"):
            if not node.users:  # Export crashes on a constant that nothing reads.
                self.graph.erase_node(node)
        if not self._discarded:
            return
        kept, doomed = self.nodes_of(alive), dict[fx.Node, None]()
        for node in (node for node in self.graph.nodes if node in self._discarded):
            is_sure = isinstance(node.meta.get("val"), _NUMBERS) and divisor_of(node) is None
            if not is_sure or any(source in doomed for source in node.all_input_nodes):
                doomed[node] = None
        for node in reversed(doomed):
            if not node.users and node not in kept and node.op != "placeholder":
                self.graph.erase_node(node)


def divisor_of(node: fx.Node) -> Any:
    """For a division of sizes, the formula by which it divides, unless that is a constant."""
    is_division = node.target in (operator.floordiv, operator.mod, operator.truediv)
    if is_division and isinstance(divisor := node.args[1], fx.Node):
        return formula_of(divisor.meta["val"])
    return None
