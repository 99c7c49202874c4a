"""Every private torch API that traceready uses. Check a new torch release against this file."""

import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeAlias

import torch
from torch import nn
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

# TorchScript's graph classes have no public name and only partial type stubs.
ScriptGraph: TypeAlias = Any
ScriptNode: TypeAlias = Any
ScriptValue: TypeAlias = Any


def flatten(tree: Any) -> tuple[list[tuple[str, Any]], Callable[[Sequence[Any]], Any]]:
    """Return a nested value's leaves with their paths, and a function that puts leaves back."""
    leaves, structure = pytree.tree_flatten_with_path(tree)
    named = [(pytree.keystr(path), leaf) for path, leaf in leaves]
    return named, lambda new: pytree.tree_unflatten(new, structure)


class OperatorHook(TorchDispatchMode):
    """While active, calls `hook(operator, args, kwargs)` before each ATen operator runs."""

    def __init__(self, hook: Callable[[Any, Any, Any], None]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.hook = hook

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.hook(func, args, kwargs or {})
        return func(*args, **(kwargs or {}))


def operator_name(operator: Any) -> str:
    """As in `lstm`, for any of its overloads."""
    return str(operator._schema.name).partition("::")[2]


def operators_kept_whole() -> AbstractContextManager[object]:
    """Show an `OperatorHook` composite operators, which autograd otherwise splits up first."""
    return nullcontext() if torch.is_grad_enabled() else torch._C._AutoDispatchBelowAutograd()


@contextmanager
def tracer_state_restored() -> Iterator[None]:
    """Undo what a capture that fails halfway leaves in torch's global state."""
    module_map = torch.jit._trace._trace_module_map
    gradients = torch.is_grad_enabled()
    try:
        yield
    finally:
        torch.jit._trace._trace_module_map = module_map
        torch.set_grad_enabled(gradients)


def non_persistent_buffers(module: nn.Module) -> set[str]:
    """The names of the module's own buffers that stay out of its `state_dict`."""
    return set(module._non_persistent_buffers_set)


def writes_in_place(target: Any) -> bool:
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


def is_traced(module: torch.jit.ScriptModule) -> bool:
    return isinstance(module, torch.jit._trace.TracedModule)


def script_as_written() -> AbstractContextManager[None]:
    """Stop TorchScript from rewriting a graph after a few calls, and from fusing its kernels."""
    return torch.jit._fuser.optimized_execution(False)


def script_parameters(module: torch.jit.ScriptModule) -> list[str]:
    """The names of the arguments of a TorchScript module's `forward`, without `self`."""
    return [argument.name for argument in module._c._get_method("forward").schema.arguments[1:]]


def run_script_graph(graph: ScriptGraph, module: torch.jit.ScriptModule, *args: Any) -> Any:
    """Run an edited copy of `module`'s graph, which may have any number of outputs."""
    graph.makeMultiOutputIntoTuple()
    return torch._C._create_function_from_graph("forward", graph)(module._c, *args)


def inline_script_calls(graph: ScriptGraph) -> None:
    """Replace calls of submodules and functions by their bodies."""
    torch._C._jit_pass_inline(graph)


def clean_script_graph(graph: ScriptGraph) -> None:
    """Remove dead nodes, and raise if an edit left the graph malformed."""
    torch._C._jit_pass_dce(graph)
    torch._C._jit_pass_lint(graph)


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
def outside_tracers() -> Iterator[None]:
    """Let code run eagerly in the middle of an FX trace or a `jit.trace`."""
    symbolic = torch.fx._symbolic_trace
    core: Any = torch._C
    state, flag = core._get_tracing_state(), symbolic.is_fx_symbolic_tracing()
    core._set_tracing_state(None)
    # Up to torch 2.11 at least, the flag is a plain global.
    set_flag = getattr(symbolic, "_set_is_fx_tracing", None) or functools.partial(
        setattr, symbolic, "_is_fx_tracing_flag"
    )
    try:
        with symbolic._maybe_revert_all_patches(), tracer_state_restored():
            set_flag(False)
            yield
    finally:
        set_flag(flag)
        core._set_tracing_state(state)


def written_tensors(operator: Any, args: Any, kwargs: Any) -> list[torch.Tensor]:
    """The arguments that a call of an ATen operator is about to change."""
    parameters = operator._schema.arguments if writes_in_place(operator) else ()
    given = dict(zip((parameter.name for parameter in parameters), args, strict=False)) | kwargs
    written = [given.get(p.name) for p in parameters if p.alias_info and p.alias_info.is_write]
    return [leaf for leaf in pytree.tree_leaves(written) if isinstance(leaf, torch.Tensor)]


def is_scripted_as_child(caller: Any) -> bool:
    """Given the frame that called `__prepare_scriptable__`: whether a parent is being scripted."""
    return bool(caller.f_locals.get("memo"))


@contextmanager
def script_types_kept_apart() -> Iterator[None]:
    """TorchScript remembers a class that failed to compile, and then hides the cause next time."""
    recursive = torch.jit._recursive
    store, recursive.concrete_type_store = (
        recursive.concrete_type_store,
        recursive.ConcreteTypeStore(),
    )
    try:
        yield
    finally:
        recursive.concrete_type_store = store


def ones_not_special() -> AbstractContextManager[None]:
    """Stop export from fixing a size at 1 merely because the example makes it 1."""
    from torch.fx.experimental import _config

    patch: AbstractContextManager[None] = _config.patch(backed_size_oblivious=True)  # type: ignore[attr-defined]
    return patch


def is_trace_root(module: nn.Module) -> bool:
    """Whether `jit.trace` was given this module, and not one that holds it."""
    names = torch.jit._trace._trace_module_map or {}
    return names.get("__module") is module
