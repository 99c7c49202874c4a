"""`verify` takes the file that ships, from any exporter."""

import onnx
import pytest
import torch
from torch import nn

from traceready import TracereadyError, verify

EXAMPLE = torch.arange(6).view(2, 3), torch.rand(2, 3)
AXES = {0: torch.export.Dim.AUTO, 1: torch.export.Dim.AUTO}


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(500, 4)

    def forward(self, ids, scale):
        return self.table(ids) * scale.unsqueeze(-1)


@pytest.fixture
def model():
    return Net().eval()


def as_onnx(model, file, **options):
    options |= {"dynamic_shapes": (AXES, AXES), "external_data": False, "verbose": False}
    torch.onnx.export(model, EXAMPLE, file, **options)


def as_program(model, file):
    torch.export.save(torch.export.export(model, EXAMPLE, dynamic_shapes=(AXES, AXES)), file)


def as_trace(model, file):
    torch.jit.trace(model, EXAMPLE).save(file)


@pytest.mark.parametrize(
    ("save", "name"),
    [
        (as_onnx, "a.onnx"),
        (as_program, "a.pt2"),
        pytest.param(as_trace, "a.pt", marks=pytest.mark.torchscript),
    ],
)
def test_a_file_passes_until_one_weight_changes(model, tmp_path, save, name):
    save(model, tmp_path / name)
    assert verify(model, str(tmp_path / name), EXAMPLE).ok
    model.table.weight.data[499, 0] += 1  # No input looks this row up.
    (result,) = verify(model, tmp_path / name, EXAMPLE)
    assert result.verdict == "wrong"
    assert "`table.weight` differs from the model's in 1 of the values" in result.detail


def test_inputs_are_matched_by_name_and_else_as_the_user_says(model, tmp_path):
    file = tmp_path / "a.onnx"
    for names, options in (None, {}), (["a", "b"], {"input_names": ["a", "b"]}):
        as_onnx(model, file, input_names=names)
        graph = onnx.load(file)
        graph.graph.input.reverse()
        onnx.save(graph, file)
        assert verify(model, file, EXAMPLE, **options).ok


@pytest.mark.torchscript
def test_results_of_another_structure_are_not_called_wrong(model, tmp_path):
    class WithLosses(Net):
        def forward(self, ids, scale):
            return scale.sum(), [super().forward(ids, scale)]

    other = WithLosses()
    other.load_state_dict(model.state_dict())
    as_trace(other, file := tmp_path / "a.pt")
    (result,) = verify(model, file, EXAMPLE)
    assert result.verdict == "inconclusive"
    assert "another structure" in result.detail and "output[1][0] (2x3x4)" in result.detail
    assert verify(model, file, EXAMPLE, outputs=lambda result: result[1][0]).ok
    assert verify(model, file, EXAMPLE, outputs={"output": "[1][0]"}).ok
    assert not verify(model, file, EXAMPLE, outputs={"output": "[0]"}).ok


@pytest.mark.parametrize("name", ["a.onnx", "a.pt2"])
def test_a_file_that_is_missing_or_no_graph(model, tmp_path, name):
    with pytest.raises(TracereadyError, match="no such file"):
        verify(model, tmp_path / name, EXAMPLE)
    (tmp_path / name).write_text("no graph")
    with pytest.raises(TracereadyError, match=name):
        verify(model, tmp_path / name, EXAMPLE)


def test_a_file_is_fed_by_the_names_that_it_has(tmp_path):
    class Gap(nn.Module):
        def forward(self, a, b):
            return a - b

    example, file = (torch.rand(3), torch.rand(3)), tmp_path / "a.onnx"
    torch.onnx.export(Gap().eval(), example, file, input_names=["b", "a"], verbose=False)
    assert verify(Gap(), file, example)["onnx"].verdict == "wrong"
