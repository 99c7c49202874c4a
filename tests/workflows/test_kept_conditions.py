"""Each condition that is left stays in the graph, and `capture` says what it is valid for."""

import re
import warnings

import onnx
import pytest
import torch
from grading import load
from marks import for_targets
from small_models import model_of
from stock import only_output
from torch import nn
from torch.export import Dim

from traceready import capture, prepare
from traceready.cli import main
from traceready.runtime import Call, capture_graph

pytestmark = pytest.mark.sampled

SOURCE = """
import math
import torch
from torch import nn


class Model(nn.Module):
    def forward(self, x):
        {}
        return x.sin()
"""
X = torch.randn(4, 20)
WINDOW = "x = x.sort(1)[0] if x.shape[1] > 64 else x"  # No graph would compute both arms.


def model_with(*lines):
    return load(SOURCE.format("\n        ".join(lines))).Model().eval()


def captured(model, target, x=X, **options):
    """A function that runs the graph, and the warnings of its capture."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        program = capture(model, (x,), target, **options)
    graph = program.module() if target == "export" else program
    said = [str(one.message) for one in caught if str(one.message).startswith("traceready")]
    return lambda x: only_output(graph(x)), " ".join(said)


@for_targets("fx", "trace", "export", "onnx")
def test_a_graph_raises_past_its_threshold_and_the_warning_says_where(target):
    graph, said = captured(model := model_with(WINDOW), target)
    assert "valid only while x.shape[1] <= 64 (example_" in said and ".py:9)" in said
    torch.testing.assert_close(graph(x := torch.randn(1, 64)), model(x))
    with pytest.raises(Exception, match=r"valid only while|<= 64"):
        graph(torch.randn(4, 65))


@for_targets("fx", "trace", "export", "onnx")
def test_a_graph_without_a_condition_has_no_warning(target):
    graph, said = captured(model := nn.Linear(20, 3).eval(), target)
    assert said == ""
    torch.testing.assert_close(graph(X[:1]), model(X[:1]))


def test_an_onnx_graph_without_a_condition_has_no_guard():
    program = capture(nn.Linear(20, 3).eval(), (X,), "onnx")
    assert [node.op_type for node in program.model.graph] == ["Gemm"]


def test_a_declared_axis_may_have_a_limit_that_the_model_sets():
    _, said = captured(model_with(WINDOW), "export", dynamic_shapes=({1: Dim.AUTO},))
    assert "x.shape[1] <= 64" in said


def test_onnx_guards_can_be_left_out():
    graph, said = captured(model := model_with(WINDOW), "onnx", guards=False)
    assert "has no guards of ours" in said and "x.shape[1] <= 64" in said
    assert not torch.allclose(graph(x := torch.randn(4, 65)), model(x))


@pytest.mark.parametrize("flags", [[], ["--no-guards"]])
def test_the_saved_file_is_valid_onnx_and_names_no_folder(in_project, tmp_path, capsys, flags):
    (tmp_path / "net.py").write_text(SOURCE.format(WINDOW))
    assert main(["capture", "net.py:Model()", "--input", "4x20", "-o", "net.onnx", *flags]) == 0
    assert "x.shape[1] <= 64 (net.py:9)" in capsys.readouterr().out
    onnx.checker.check_model(saved := onnx.load(tmp_path / "net.onnx"), full_check=True)
    guards = [node.name for node in saved.graph.node if "valid only" in node.name]
    assert guards == (
        [] if flags else ["net.py:9: this graph is valid only while x.shape[1] <= 64"]
    )


@pytest.mark.parametrize("target", ["export", "onnx"])
@pytest.mark.parametrize(
    "line", ["x = x.sort()[0] if x.size(0) > 1 else x", "x = x.squeeze(); x = x + x.ndim"]
)
def test_a_graph_that_is_wrong_for_a_batch_of_one_raises(target, line):
    graph, said = captured(model := model_with(line), target)
    assert "batch >= 2" in said
    torch.testing.assert_close(graph(X[:2]), model(X[:2]))
    with pytest.raises(Exception, match="valid only while"):
        graph(X[:1])


def test_the_guard_on_a_size_of_one_survives_saving(tmp_path):
    model = model_with("if x.size(0) == 1:", "    x = x.sort()[0]")
    stock = torch.export.export(prepare(model, (X,)), (X,), dynamic_shapes=({0: Dim("n")},))
    for program in (stock, capture(model_with("x = x.squeeze(0); x = x + x.ndim"), (X,))):
        torch.export.save(program, tmp_path / "graph.pt2")
        for graph in (torch.export.load(tmp_path / "graph.pt2"), program.run_decompositions()):
            assert graph.module()(X[:3]).shape == (3, 20)
            with pytest.raises(RuntimeError, match="valid only while"):
                graph.module()(X[:1])


@pytest.mark.parametrize(
    "size",
    [
        "int(x.shape[1] * 0.7)",
        "math.ceil(x.shape[1] * 0.3)",
        "math.floor(x.shape[1] / 1.1)",
        "(x.shape[1] - 20) // 7 + 4",
    ],
)
def test_onnx_computes_sizes_as_python_does(size):
    graph, _ = captured(model := model_with(f"x = x[:, : {size}]"), "onnx")
    inputs = [torch.randn(1, n) for n in range(4, 400)]
    assert [graph(x).shape for x in inputs] == [model(x).shape for x in inputs]


@pytest.mark.parametrize("how", ["size=(224, 50)", "scale_factor=0.7", "scale_factor=1.03"])
def test_onnx_resizes_to_the_pixels_that_torch_takes(how):
    model = model_with(f"x = nn.functional.interpolate(x, {how})")
    graph, _ = captured(model, "onnx", torch.randn(2, 3, 40, 12))
    for height in range(2, 520):
        torch.testing.assert_close(graph(x := torch.randn(1, 3, height, 12)), model(x))


def test_onnx_keeps_its_own_resize_for_a_power_of_two():
    program = capture(nn.Upsample(scale_factor=2).eval(), (torch.randn(2, 3, 4, 6),), "onnx")
    assert [node.op_type for node in program.model.graph] == ["Resize"]


def test_an_argument_that_onnx_keeps_is_named():
    model = model_of("return x.topk(k).values", "x, k")
    with pytest.warns(UserWarning, match="has no input for these, and keeps them: k=3"):
        capture(model, (X, 3), "onnx")


@for_targets("fx", "trace", "export", "onnx")
@pytest.mark.parametrize("test", ["x.shape[1]", "not x.numel()", "x.shape[1] > 0"])
def test_a_graph_raises_for_an_empty_input_that_the_model_tests_for(target, test):
    model = model_with(f"if {test}:", "    x = x.sum(1)")
    graph, said = captured(model, target)
    assert "valid only while" in said and ">= 2" not in said
    torch.testing.assert_close(graph(X[:1, :1]), model(X[:1, :1]))
    with pytest.raises(Exception, match="valid only while"):
        graph(X[:, :0])


@pytest.mark.parametrize(
    ("test", "length"), [("x.shape[1]", 0), ("isinstance(n := x.shape[1], int) and n > 64", 65)]
)
def test_stock_export_of_a_prepared_model_has_the_guard(test, length):
    ready = prepare(model := model_with(f"if {test}:", "    x = x.sum(1)"), (X,))
    graph = torch.export.export(ready, (X,), dynamic_shapes=({1: Dim.AUTO},)).module()
    torch.testing.assert_close(graph(X[:, :9]), model(X[:, :9]))
    with pytest.raises(Exception, match=r"valid only while|<= 64"):
        graph(torch.randn(4, length))


@for_targets("fx", "trace", "export")
@pytest.mark.parametrize(
    "factor", ["1 + (x.shape[1] in {512, 777})", "{777: 2}.get(x.shape[1], 1)"]
)
def test_a_size_as_a_key_is_guarded(target, factor):
    graph, said = captured(model := model_with(f"x = x * ({factor})"), target)
    assert "valid only while" in said
    torch.testing.assert_close(graph(X), model(X))
    with pytest.raises(Exception, match=r"valid only while|20"):
        graph(torch.randn(4, 777))


@for_targets("fx", "trace", "script")
def test_the_warning_names_the_line_of_a_static_value(target):
    _, said = captured(model_with("x = x * len(x)", "x = x + (x.shape[1] in {512, 777})"), target)
    assert re.search(r"only while a value is 20 \(example_\w+.py:10\).* See \S+.py:10\.$", said)


@for_targets("trace", "export")
def test_an_fx_graph_with_a_guard_can_be_captured_again(target):
    inner = capture(model := model_with(WINDOW), (X,), "fx")
    graph = capture_graph(inner, target, Call.of(inner, X), {"x": [1]})
    torch.testing.assert_close(graph(X[:, :9]), model(X[:, :9]))


def test_a_program_with_a_guard_can_be_unflattened():
    program = capture(model := model_with("x = x.squeeze(0); x = x + x.ndim"), (X,))
    torch.testing.assert_close(torch.export.unflatten(program)(X), model(X))


def test_onnx_keeps_a_check_on_contents_or_names_it():
    model = model_with(line := "torch._assert_async(x.isfinite().all(), 'not finite')")
    graph, said = captured(model, "onnx")
    assert not said
    with pytest.raises(Exception, match=r"\.py:9: not finite"):
        graph(X / 0)
    assert line in captured(model, "onnx", guards=False)[1]


@pytest.mark.torchscript
def test_a_trace_keeps_the_guards_that_no_sample_broke():
    chunks = model_with("x = torch.cat([x[i : i + 32].cumsum(0) for i in range(0, len(x), 32)])")
    graph = torch.jit.trace(prepare(chunks, (X,)), X)
    torch.testing.assert_close(graph(x := torch.randn(29, 20)), chunks(x))
    with pytest.raises(torch.jit.Error, match="valid only while"):
        graph(torch.randn(100, 20))
    ids, scaled = (
        torch.arange(16),
        model_with("top = x.max().item()", "x = x / (2 * top if top > 128 else 1)"),
    )
    with pytest.raises(torch.jit.Error, match="valid only while"):
        torch.jit.trace(prepare(scaled, (ids,)), ids)(ids + 500)
