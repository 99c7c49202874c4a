"""Run passes in turn, and verify the graph after each."""

from collections.abc import Callable, Container, Iterable, Mapping
from operator import attrgetter
from typing import Any

from torch import fx, nn
from torch.fx.passes.infra.pass_base import PassBase, PassResult

from traceready.passes.editing import PassError, as_module
from traceready.passes.lifting import STATE, drop_batch_counters
from traceready.passes.sizes import FoldSizes
from traceready.runtime import Call, Captured, adopt, copy_model, summarise
from traceready.runtime.nodes import graph_inputs
from traceready.verification import Verdict, verify

Pass = Callable[[Any], Any]


def pass_name(step: Pass) -> str:
    return getattr(step, "__name__", type(step).__name__)


def run_pass(step: Pass, graph: Any) -> PassResult:
    """Apply a pass of any of the forms that `Pipeline` takes. Whatever it raises is a PassError."""
    try:
        result = step(graph)
    except PassError:
        raise
    except Exception as error:
        raise PassError(pass_name(step), f"it raised {summarise(error)}") from error
    if not isinstance(result, PassResult):
        result = PassResult(graph if result is None else result, True)
    if isinstance(result.graph_module, fx.GraphModule):
        result.graph_module.recompile()  # A pass may leave that to its caller.
    return result


class Pipeline(PassBase):
    """Apply each pass, then compare its result with the graph that the pipeline was given.

    Raises PassError with the name of the first pass that fails or changes the results.

    Args:
        passes: Callables that take a graph, and return a `PassResult`, a graph, or None if they
            worked in place.
        args: The positional arguments of an example call.
        kwargs: Its keyword arguments.
        **options: The options of `verify`.
    """

    def __init__(
        self,
        passes: Iterable[Pass],
        args: Any,
        kwargs: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        self.passes, self.args, self.kwargs, self.options = list(passes), args, kwargs, options

    def call(self, graph_module: Any) -> PassResult:
        is_module = isinstance(graph_module, nn.Module)
        reference = graph_module if is_module else as_module(graph_module, "Pipeline")
        example = Call.of(reference, self.args, self.kwargs)
        graph, modified = _adopted(graph_module, example, "Pipeline").copy().program, False
        fixed: set[tuple[str, int]] = set()
        for step in self.passes:
            result = run_pass(step, graph)
            graph, modified = result.graph_module, modified or result.modified
            if isinstance(step, FoldSizes):
                fixed |= {(n, i) for n, axes in step.fixed_axes(example).items() for i in axes}
            self._verify(pass_name(step), reference, graph, example, fixed)
        return PassResult(graph, modified)

    def _verify(
        self, name: str, reference: Any, graph: Any, example: Call, fixed: set[tuple[str, int]]
    ) -> None:
        candidate = _adopted(graph, example, name)
        if isinstance(graph, fx.GraphModule) and STATE in graph.meta:
            reference = copy_model(reference)
            drop_batch_counters(reference)
            parameters = dict(reference.named_parameters(remove_duplicate=False))
            candidate = Captured(candidate.target, _WithState(graph, example, parameters), example)
        mode = "train" if getattr(reference, "training", False) else "eval"
        options = {"mode": mode, **self.options}
        report = verify(reference, candidate, example.args, example.kwargs, **options)
        result = report.results[0]
        raised = {(n, i) for n, axes in result.fixed_axes.items() for i in axes}
        if not report.ok and not (result.verdict is Verdict.STATIC and raised and raised <= fixed):
            doubt = result.verdict is Verdict.INCONCLUSIVE
            what = "its result could not be verified" if doubt else "it broke the graph"
            raise PassError(name, f"{what}\n{report}")


def _adopted(graph: Any, example: Call, name: str) -> Captured:
    captured = adopt(graph, example)
    if captured is None:
        raise PassError(name, f"needs a captured graph, got {type(graph).__name__}")
    return captured


class _WithState(nn.Module):
    """A lifted graph with its tensors back under their names, so that it can be verified."""

    def __init__(self, lifted: fx.GraphModule, example: Call, parameters: Container[str]) -> None:
        super().__init__()
        self.lifted, self.positions = lifted, example.positions
        self.training = lifted.training
        self.names = list(lifted.meta[STATE])
        for name, tensor in lifted.meta[STATE].items():
            *path, attribute = name.split(".")
            owner: nn.Module = self
            for part in path:
                if part not in dict(owner.named_children()):
                    owner.add_module(part, nn.Module())
                owner = owner.get_submodule(part)
            if name in parameters:
                owner.register_parameter(
                    attribute, nn.Parameter(tensor, tensor.is_floating_point())
                )
            else:
                owner.register_buffer(attribute, tensor)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        state = [attrgetter(name)(self) for name in self.names]
        inputs = graph_inputs(self.lifted, Call(args, kwargs, self.positions), skip=len(state))
        return self.lifted(*state, *inputs)
