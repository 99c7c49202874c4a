"""`capture` writes the ONNX file that `torch.onnx.export` would be asked for."""

import dataclasses

import onnx
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

from traceready import TracereadyError, capture

IDS = torch.arange(10).view(2, 5)
EXAMPLE = {"mask": torch.ones(2, 5), "ids": IDS}


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(300, 8)

    def forward(self, ids, mask):
        tokens = self.table(ids) * mask[..., None]
        return {"tokens": tokens, "pooled": tokens.sum(1)}


def signature(file):
    graph = onnx.load(file).graph
    values = (*graph.input, *graph.output)
    return {
        v.name: [d.dim_param or d.dim_value for d in v.type.tensor_type.shape.dim] for v in values
    }


def test_names_come_from_arguments_and_fields_and_tied_axes_share_one(tmp_path):
    capture(Encoder().eval(), EXAMPLE, "onnx", f=tmp_path / "a.onnx")
    assert signature(tmp_path / "a.onnx") == {
        "ids": ["batch", "length"],
        "mask": ["batch", "length"],
        "tokens": ["batch", "length", 8],
        "pooled": ["batch", 8],
    }
    assert [path.name for path in tmp_path.iterdir()] == ["a.onnx"]


def test_the_options_of_torch(tmp_path):
    model, file = Encoder().eval(), tmp_path / "a.onnx"
    axes = {0: "n", 1: "words"}
    names = {"input_names": ["a", "b"], "output_names": ["c"]}
    options = {"opset_version": 18, "external_data": True, "optimize": False, **names}
    capture(model, (IDS, EXAMPLE["mask"]), "onnx", f=file, dynamic_shapes=(axes, axes), **options)
    assert [one.version for one in onnx.load(file).opset_import if not one.domain] == [18]
    assert signature(file)["a"] == ["n", "words"]
    assert [*signature(file)] == ["a", "b", "c", "pooled"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.onnx", "a.onnx.data"]
    ids, mask = torch.randint(300, (3, 1)), torch.ones(3, 1)
    got = onnxruntime.InferenceSession(file).run(["c"], {"a": ids.numpy(), "b": mask.numpy()})
    torch.testing.assert_close(torch.tensor(got[0]), model(ids, mask)["tokens"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_names": ["a", "a"]}, "'a' is the name of more than one"),
        ({"output_names": "y"}, "must be a list of names"),
        ({"dynamo": False}, "no dynamo=False"),
        ({"export_params": False}, "could not verify that file"),
        ({"opset_version": 13}, "needs opset 14"),
        ({"opset": 18}, "unknown option 'opset'.*opset_version"),
        ({"f": "missing/a.onnx"}, "there is no folder missing"),
        ({"dynamic_shapes": ({0: "n"},)}, "does not match the arguments"),
    ],
)
def test_a_bad_option(options, message):
    with pytest.raises(TracereadyError, match=message):
        capture(Encoder().eval(), EXAMPLE, "onnx", **options)


def test_a_tuple_of_shapes_is_in_the_order_of_the_signature():
    class Sums(nn.Module):
        def forward(self, a, b):
            return a.sum(0) + b.sum(0)

    example = {"b": torch.randn(3, 4), "a": torch.randn(2, 4)}
    graph = capture(Sums().eval(), example, dynamic_shapes=({0: Dim.DYNAMIC}, None)).module()
    other = example | {"a": torch.randn(7, 4)}
    torch.testing.assert_close(graph(**other), Sums()(**other))


@dataclasses.dataclass
class Pair:
    left: torch.Tensor
    right: torch.Tensor


def test_shapes_for_a_dataclass_and_an_int():
    class Repeats(nn.Module):
        def forward(self, pair, times):
            return (pair.left * pair.right).repeat(times, 1)

    example, shapes = (Pair(torch.randn(2, 4), torch.randn(4)), 3), ([{0: "n"}, None], Dim.DYNAMIC)
    graph = capture(Repeats().eval(), example, dynamic_shapes=shapes).module()
    other = Pair(torch.randn(5, 4), torch.randn(4)), 7
    torch.testing.assert_close(graph(*other), Repeats()(*other))


@pytest.mark.parametrize("is_additive", [False, True])
def test_attention_for_a_query_whose_keys_are_all_masked(is_additive):
    class Attends(nn.Module):
        def forward(self, x, seen):
            mask = seen[:, None, None] & torch.ones(4, 4, dtype=torch.bool).tril()
            mask = torch.where(mask, 0.0, -torch.inf) if is_additive else mask
            return F.scaled_dot_product_attention(x, x, x, mask)

    x, seen = torch.randn(2, 1, 4, 8), torch.ones(2, 4, dtype=torch.bool)
    program = capture(Attends().eval(), (x, seen), "onnx", dynamic="batch")
    seen[0, :2] = False
    torch.testing.assert_close(program(x, seen)[0], Attends()(x, seen))


def test_a_result_that_is_a_constant_number():
    class Counts(nn.Module):
        def forward(self, x):
            return 4, x + 1, 0.5

    x = torch.randn(2, 3)
    four, y, half = capture(Counts().eval(), (x,), "onnx")(x)
    assert (four, half) == (4, 0.5) and torch.equal(y, x + 1)
