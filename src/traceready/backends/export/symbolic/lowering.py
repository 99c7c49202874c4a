"""Keeps sizes free while a program is traced again for ONNX, which has no memory layouts."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.overrides import TorchFunctionMode

from traceready.analysis.vocabulary import words
from traceready.backends.export.private import tracing_of
from traceready.backends.export.symbolic import private, recurrent
from traceready.backends.export.symbolic.memory import depends_on_layout
from traceready.backends.export.symbolic.operators import Operators, symbolic_in
from traceready.backends.export.symbolic.private import is_from_shapes
from traceready.backends.export.symbolic.sizes import Sizes
from traceready.backends.export.symbolic.views import views_kept_general
from traceready.runtime.private import operator_name

_ONE_FORMULA = words(
    "clone copy fill masked_fill where cat stack matmul mm bmm linear einsum conv1d conv2d conv3d "
    "conv_transpose1d conv_transpose2d conv_transpose3d layer_norm batch_norm group_norm "
    "instance_norm rms_norm softmax log_softmax dropout sum mean amax cumsum index_select gather "
    "embedding pixel_shuffle pixel_unshuffle repeat flip type_as zeros_like ones_like full_like "
    "scaled_dot_product_attention _assert_tensor_metadata"
)
"""With views and pointwise operators: those that are lowered alike at all sizes, but for layout."""


class _Lowering(TorchFunctionMode):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes, self.operators = sizes, Operators(sizes)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        run = partial(func, *args, **(kwargs or {}))
        if not hasattr(func, "namespace"):  # The exporter's own look at a tensor.
            return run()
        numbers = map(private.formula_of, symbolic_in((args, kwargs)))
        if not private.is_aten(func) or not all(map(is_from_shapes, numbers)):
            with self.sizes.answered_by(None):
                return run()
        lengths = self.operators.lengths_of((args, kwargs))
        with recurrent.kept_whole(func, args):
            result, questions = self.operators.asking(run, lengths)
        name = operator_name(func).removesuffix("_")
        if not (func.is_view or torch.Tag.pointwise in func.tags or name in _ONE_FORMULA):
            for question in self.operators.unsettled(
                questions, lengths | self.operators.lengths_of(result)
            ).items():
                self.sizes.require(*question)
        for formula, value in questions.items():
            if not isinstance(value, bool):  # A size that has become a number.
                self.sizes.require(formula, value)
        return result


@contextmanager
def sizes_kept_free(program: ExportedProgram) -> Iterator[None]:
    """For a program whose shapes have all the guards that they need."""
    inputs = program.graph.find_nodes(op="placeholder")
    found = tracing_of(node.meta.get("val") for node in inputs)
    if not found or depends_on_layout(program.graph):
        yield
        return
    sizes = Sizes(*found)
    with (
        sizes.in_use(),
        views_kept_general(sizes, has_layouts=False),
        sizes.as_in_the_example(),
        _Lowering(sizes),
    ):
        yield
