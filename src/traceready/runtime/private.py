"""The private torch APIs that traceready uses. A backend may have a `private.py` of its own."""

import functools
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from inspect import isfunction
from typing import Any

import torch
from torch import nn
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from traceready.log import holding


def flatten(
    tree: Any, is_leaf: Callable[[Any], bool] | None = None
) -> tuple[list[tuple[str, Any]], Callable[[Sequence[Any]], Any]]:
    """Return a nested value's leaves with their paths, and a function that puts leaves back."""
    leaves, structure = pytree.tree_flatten(tree, is_leaf)
    named = list(zip(_paths(tree, is_leaf), leaves, strict=True))
    return named, lambda new: pytree.tree_unflatten(new, structure)


def _paths(tree: Any, is_leaf: Callable[[Any], bool] | None) -> Iterator[str]:
    """A library may register its class without names for the parts, which torch's paths need."""
    if pytree.tree_is_leaf(tree, is_leaf):
        yield ""
        return
    kind = pytree.SUPPORTED_NODES[pytree._get_node_type(tree)]
    if kind.flatten_with_keys_fn:
        steps = [(str(key), part) for key, part in kind.flatten_with_keys_fn(tree)[0]]
    else:
        parts = kind.flatten_fn(tree)[0]
        is_keyed = isinstance(tree, Mapping) and len(tree) == len(parts)
        keys = tree if is_keyed else range(len(parts))
        steps = [(f"[{key!r}]", part) for key, part in zip(keys, parts, strict=True)]
    yield from (step + rest for step, part in steps for rest in _paths(part, is_leaf))


def is_int(value: Any) -> bool:
    """Whether it is an int, or what export has put in the place of one."""
    return type(value) in (int, torch.SymInt, torch.export.dynamic_shapes._IntWrapper)


def writes_to(tensor: torch.Tensor) -> int:
    """How often a tensor has been changed in place. One from inference mode keeps no count."""
    return 0 if tensor.is_inference() else int(tensor._version)


def is_dynamo_loaded() -> bool:
    return "torch._dynamo" in sys.modules


def higher_order_name(func: Any) -> str | None:
    """As in `cond`, for an operator that takes functions. None for any other."""
    return str(func.name()) if isinstance(func, torch._ops.HigherOrderOperator) else None


def with_bodies(args: Sequence[Any], wrap: Callable[[Any], Any]) -> list[Any]:
    """The arguments of such an operator, with each function among them wrapped."""

    def is_body(one: Any) -> bool:
        return isfunction(one) or isinstance(one, nn.Module | functools.partial)

    return [wrap(one) if is_body(one) else one for one in args]


_ERRORS: ContextVar[list[Exception] | None] = ContextVar("errors", default=None)


class OperatorMode(TorchDispatchMode):
    """While active, `handle` runs each ATen operator of this thread.

    That includes those in the arms of `torch.cond`, and in the bodies of its kind.
    """

    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Let Dynamo run, through which an eager `torch.cond` finds what its arms read."""
        return True

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    def handle(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if higher_order_name(func):
            return func(*with_bodies(args, self._watching), **(kwargs or {}))
        try:
            return self.handle(func, _rewrapped(func, args), kwargs or {})
        except Exception as error:
            if (errors := _ERRORS.get()) is not None:
                errors.append(error)
            raise

    def _watching(self, body: Callable[..., Any]) -> Callable[..., Any]:
        """torch runs the body of a higher-order operator outside all modes."""

        def watched(*args: Any, **kwargs: Any) -> Any:
            with self:
                return body(*args, **kwargs)

        return watched


def _rewrapped(operator: Any, args: Sequence[Any]) -> Sequence[Any]:
    """A trace's constants reach a mode as numbers, which few operators take back as tensors."""
    places = _strict_tensor_places(operator)
    if not any(type(args[i]) in (bool, int, float) for i in places if i < len(args)):
        return args
    dtype = torch.double if any(one.is_floating_point() for one in tensors_in(args)) else None
    return [
        torch.tensor(one, dtype=dtype if type(one) is float else None, device="cpu")
        if index in places and type(one) in (bool, int, float)
        else one
        for index, one in enumerate(args)
    ]


@functools.cache
def _strict_tensor_places(operator: Any) -> list[int]:
    if torch._C._should_allow_numbers_as_tensors(operator_name(operator)):
        return []
    kinds = (one.type for one in operator._schema.arguments)
    return [index for index, kind in enumerate(kinds) if isinstance(kind, torch.TensorType)]


class OperatorHook(OperatorMode):
    """While active, calls `hook(operator, args, kwargs)` before each ATen operator runs."""

    def __init__(self, hook: Callable[[Any, Any, Any], None]) -> None:
        super().__init__()
        self.hook = hook

    def handle(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        self.hook(func, args, kwargs)
        return func(*args, **kwargs)


@contextmanager
def operator_errors() -> Iterator[list[Exception]]:
    """What is raised meanwhile under an `OperatorMode`. TorchScript loses the text of those."""
    errors: list[Exception] = []
    with holding(_ERRORS, errors):
        yield errors


def without_operator_modes() -> AbstractContextManager[Any]:
    return _disable_current_modes()


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether torch's own kernels run on it, unlike on a fake tensor or a wrapper."""
    return type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__


COPYING_OPERATORS = (torch.ops.aten.clone.default, torch.ops.aten._to_copy.default)


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def map_tensors(change: Callable[[torch.Tensor], Any], tree: Any) -> Any:
    return pytree.tree_map_only(torch.Tensor, change, tree)


CAN_EXCHANGE_MEMORY = hasattr(torch.UntypedStorage, "_swap_data_ptr_")


def exchange_memory(first: Any, second: torch.UntypedStorage) -> None:
    """Point each of two storages of one size, with all its tensors, at the other's memory."""
    first._swap_data_ptr_(second)


def storage_copy(memo: dict[Any, Any], storage: Any, make: Callable[[Any], Any]) -> Any:
    """The copy of a storage under this memo of `deepcopy`. The first time, `make` gives it."""
    if storage._cdata not in (copies := memo.setdefault("torch", {})):
        copies[storage._cdata] = make(storage)
    return copies[storage._cdata]


PRECISION_SWITCHES = (
    ("generic", "all"),
    *((backend, op) for op in ("all", "matmul", "conv", "rnn") for backend in ("cuda", "mkldnn")),
)
"""Each `fp32_precision` under `torch.backends`, the most general first."""


def precision_of(switch: tuple[str, str]) -> str:
    return str(torch._C._get_fp32_precision_getter(*switch))


def set_precision(switch: tuple[str, str], value: str) -> None:
    torch._C._set_fp32_precision_setter(*switch, value)


def operator_name(operator: Any) -> str:
    """As in `lstm`, for any of its overloads."""
    return str(operator._schema.name).partition("::")[2]


def non_persistent_buffers(module: nn.Module) -> set[str]:
    """The names of the module's own buffers that stay out of its `state_dict`."""
    return set(module._non_persistent_buffers_set)


def is_mutable_operator(target: Any) -> bool:
    """Whether `target` is an ATen operator that changes one of its arguments."""
    return isinstance(target, torch._ops.OpOverload) and target._schema.is_mutable


def skip_rank_check(module: nn.Module) -> None:
    """Stop a batch norm from testing its input's rank, which a symbolic tracer cannot follow."""
    if isinstance(module, nn.modules.batchnorm._BatchNorm):
        vars(module)["_check_input_dim"] = lambda x: None


class SymbolicSizes:
    """Fake tensors, which have sizes but no values, and may have symbols for sizes."""

    def __init__(self) -> None:
        from torch._subclasses.fake_tensor import FakeTensorMode
        from torch.fx.experimental.symbolic_shapes import ShapeEnv

        self._sizes = ShapeEnv()
        self.mode = FakeTensorMode(shape_env=self._sizes, allow_non_fake_inputs=True)

    def fake(self, tensor: torch.Tensor, free: Collection[int]) -> torch.Tensor:
        """A fake of `tensor` with a new symbol for each axis in `free`."""
        from torch.fx.experimental.symbolic_shapes import DimDynamic, StatelessSymbolicContext

        kinds = [
            DimDynamic.DYNAMIC if i in free else DimDynamic.STATIC for i in range(tensor.dim())
        ]
        context: Any = StatelessSymbolicContext(dynamic_sizes=kinds)
        return self.mode.from_tensor(tensor, symbolic_context=context)

    def assumptions(self) -> int:
        """How many times an operator has relied on the example's value of a symbol."""
        return sum(type(guard.expr).__name__ != "Unequality" for guard in self._sizes.guards)

    @staticmethod
    def known(value: Any) -> Any:
        """A symbolic number as a plain one, if it depends on no symbol."""
        if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
            kind = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}[type(value)]
            return value if value.node.expr.free_symbols else kind(value.node.expr)
        return value


def fake_like(tensor: torch.Tensor, others: Sequence[Any]) -> Any:
    """A fake of `tensor` that can meet the fake tensors among `others`."""
    mode = next((one.fake_mode for one in others if hasattr(one, "fake_mode")), None)
    return mode.from_tensor(tensor, static_shapes=True) if mode else tensor


def export_joint(model: nn.Module, args: Sequence[Any], loss_index: int) -> tuple[Any, Any]:
    """Return the forward-and-backward GraphModule of `aot_export_module`, and its signature."""
    from torch._functorch.aot_autograd import aot_export_module

    return aot_export_module(model, args, trace_joint=True, output_loss_index=loss_index)


CONVERSION_METHOD = "_apply"
"""The method through which `Module.to`, `half` and their like reach every tensor."""


def is_fx_tracing() -> bool:
    """Whether `fx.Tracer.trace` is running, other than as a part of export or compile."""
    return bool(torch.fx._symbolic_trace.is_fx_symbolic_tracing())


def is_fx_wrapped(namespace: dict[str, Any], name: str) -> bool:
    """Whether `fx.wrap` has made this global name a leaf."""
    return (id(namespace), name) in torch.fx._symbolic_trace._wrapped_fns_to_patch


@contextmanager
def outside_fx() -> Iterator[None]:
    """Let code run eagerly in the middle of an FX trace."""
    symbolic = torch.fx._symbolic_trace
    flag = symbolic.is_fx_symbolic_tracing()
    # Up to torch 2.11 at least, the flag is a plain global.
    set_flag = getattr(symbolic, "_set_is_fx_tracing", None) or functools.partial(
        setattr, symbolic, "_is_fx_tracing_flag"
    )
    try:
        with symbolic._maybe_revert_all_patches():
            set_flag(False)
            yield
    finally:
        set_flag(flag)


def written_tensors(operator: Any, args: Any, kwargs: Any) -> list[torch.Tensor]:
    """The arguments that a call of an ATen operator is about to change."""
    if not (places := _written_places(operator)):
        return []
    return tensors_in([args[i] if i < len(args) else kwargs.get(name) for i, name in places])


@functools.cache
def _written_places(operator: Any) -> list[tuple[int, str]]:
    """The schemas of batch norm do not own up to its running statistics."""
    parameters = operator._schema.arguments if isinstance(operator, torch._ops.OpOverload) else ()
    return [
        (index, one.name)
        for index, one in enumerate(parameters)
        if (one.alias_info and one.alias_info.is_write) or one.name.startswith("running_")
    ]


def apply_expression(expression: Any, values: dict[Any, Any]) -> Any:
    """Evaluate one of torch's sympy expressions with Python's operators, as on FX Proxies."""
    from torch.utils._sympy.interp import sympy_interp
    from torch.utils._sympy.reference import PythonReferenceAnalysis

    return sympy_interp(PythonReferenceAnalysis, values, expression)


def python_source(expression: Any) -> str:
    """One of torch's sympy expressions over sizes, in Python. It may use `math` and `torch`."""
    from torch.utils._sympy.printers import PythonPrinter

    return str(PythonPrinter().doprint(expression))


def run_while_tracing(function: Callable[..., Any]) -> Callable[..., Any]:
    """Have Dynamo call a function when it meets the call, and keep only the result."""
    vars(function)["_dynamo_marked_constant"] = True  # The public decorator imports all of Dynamo.
    return function


@run_while_tracing
def compiles_one_graph() -> bool:
    """While Dynamo traces, whether a graph break is an error."""
    translator: Any = torch._dynamo.symbolic_convert.InstructionTranslator.current_tx()
    return bool(translator.one_graph)
