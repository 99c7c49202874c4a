"""Placement, the passes, `inspect` and ONNX treat an arm or a loop body as the top graph."""

import io
import json
import warnings

import onnx
import pytest
import torch
from grading import load
from stock import only_output

from traceready import capture, inspect, verify
from traceready.passes import FoldSizes, NameConstants, PassError, Pipeline, lift_state
from traceready.runtime import Call, capture_graph
from traceready.runtime.subgraphs import subgraphs

pytestmark = pytest.mark.sampled

SOURCE = """
import torch
from torch import nn
import torch.nn.functional as F
from torch._higher_order_ops.scan import scan


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)

    def part(self, x):
        y = self.fc(x)
        {}
        return y.clone(memory_format=torch.contiguous_format)

    def forward(self, x):
        return {}
"""
RARE = "(x.abs().mean() - 9).abs() < 4"
PLACES = {
    "top": "self.part(x)",
    "if": f"self.part(x) if {RARE} else x.cos()",
    "cond": f"torch.cond({RARE}, self.part, torch.cos, (x,))",
    "nested": "torch.cond(x.sum() > -1e9, lambda x: "
    f"torch.cond(~({RARE}), torch.cos, self.part, (x,)), torch.sin, (x,))",
    "while": "torch.while_loop(lambda n, x: n < 1, lambda n, x: (n + 1, self.part(x)), "
    "(x.new_zeros(()), x))[1]",
    "scan": "scan(lambda n, _: (n + 1, self.part(x)), x.new_zeros(()), x.new_zeros(2))[1][0]",
}
OPERATORS = ["cond", "nested", "while", "scan"]
X = torch.randn(2, 6, 4, generator=torch.Generator().manual_seed(0))
LOUD = 11 * X
CONSTANT = "y = y * torch.tensor([1.0, 2, 3, 4])"

everywhere = pytest.mark.parametrize("place", OPERATORS)


def model_with(place, *lines):
    torch.manual_seed(0)
    return load(SOURCE.format("\n        ".join(lines), PLACES[place])).Model().eval()


def exported(model):
    return capture_graph(model, "export", Call.of(model, (X,)), {"x": (0, 1)}).program


def in_onnx(model, x=X, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        program = capture(model, (x,), "onnx", samples=4, **options)
    onnx.checker.check_model(program.model_proto)
    return program, " ".join(str(w.message) for w in caught if "traceready" in str(w.message))


def assert_same(got, model, x):
    with torch.no_grad():
        torch.testing.assert_close(only_output(got), model(x), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("place", ["if", *OPERATORS])
def test_placement_looks_into_each_arm(place):
    def placed(line):
        return verify(model_with(place, line), (X,), targets=[], device="cpu")["placement"]

    assert placed("y = y * torch.arange(4, device=y.device)").verdict == "ok"
    result = placed("y = y * torch.arange(4)")
    assert result.verdict == "fails" and "arange" in result.location.code


def test_placement_gets_past_a_selection_and_a_number():
    lines = "y = y[y > 0] * y.max().item()", "y = y * torch.ones(len(y))"
    result = verify(model_with("top", *lines), (X,), targets=[], device="cpu")["placement"]
    assert result.verdict == "fails" and "ones" in result.location.code


def test_a_constant_in_an_arm_does_not_follow_a_moved_graph():
    result = verify(model_with("cond", CONSTANT), (X,), targets="export", device="cpu")["export"]
    assert result.moved.verdict == "fails"


@everywhere
def test_a_constant_becomes_a_buffer_of_the_outermost_graph(place):
    program = exported(model := model_with(place, CONSTANT))
    for graph in (program, program.module()):
        with pytest.raises(PassError, match="has tensor constants"):
            NameConstants(strict=True)(graph)
        named = NameConstants()(graph).graph_module
        if graph is program:
            torch.export.save(named, io.BytesIO())
            named = named.module()
        ((name, _),) = named.named_buffers()
        assert "." not in name
        assert_same(named(LOUD), model, LOUD)
    pure, state = lift_state(program)
    assert len(state) == 3 and not list(pure.buffers())
    assert_same(pure(*state.values(), LOUD), model, LOUD)


@everywhere
@torch.no_grad()  # With gradients, `scan` fixes the sizes of what its body reads from outside.
def test_sizes_are_folded_inside(place):
    def arithmetic(module):
        nodes = (node for part in subgraphs(module) for node in part.module.graph.nodes)
        return [node for node in nodes if "floordiv" in node.name]

    program = exported(model_with(place, "y = y * (x.shape[1] // 2) + x.shape[0] // 2"))
    folded = Pipeline([FoldSizes((X,), fixed={"x": (1, 2)})], (X,), samples=8)(program).graph_module
    assert (len(arithmetic(program.graph_module)), len(arithmetic(folded))) == (2, 1)


def test_an_arm_that_only_checks_is_no_dead_code():
    source = SOURCE.format(
        "torch._assert_async(x.max() < 20, 'loud')", f"({PLACES['cond']}, x + 1)[1]"
    )
    pure, state = lift_state(exported(load(source).Model().eval()))
    with pytest.raises(RuntimeError), torch.no_grad():
        pure(*state.values(), LOUD)


@pytest.mark.parametrize("place", ["cond", "while", "scan"])
def test_the_node_that_diverges_is_found_inside(place):
    graph = exported(model_with(place, "y = y.tanh() * 2"))
    result = verify(model_with(place, "y = y.sigmoid() * 2"), graph, (X,))["export"]
    assert result.verdict == "wrong"
    assert [clue.node.rpartition("_0.")[2] for clue in result.clues if clue.node] == ["tanh"]


def test_inspect_counts_and_shows_the_nodes_inside(tmp_path):
    found = inspect(model_with("nested", CONSTANT), (X,))
    roles = [(part.operator, part.role) for part in found.subgraphs]
    assert roles == [("cond", role) for role in ("then", "then", "else", "else")]
    part = found.subgraphs[2]
    assert (part.name, part.calls["linear"], part.constants) == ("true_graph_0.false_graph_0", 1, 1)
    assert "4 subgraphs, with " in str(found) and "linear" in str(found)
    assert json.loads(found.to_json())["subgraphs"][2]["nodes"] == part.nodes
    assert inspect(model_with("cond"), (X,)).save(tmp_path)


@pytest.mark.parametrize("place", ["top", *OPERATORS])
def test_onnx_keeps_an_assert_where_it_stands(place):
    model = model_with(place, "torch._assert_async(x[0, 0, 0] != 7, 'no seven, please')", CONSTANT)
    program, said = in_onnx(model, ignore="devices")
    assert "lacks the check" not in said
    assert_same(program(LOUD), model, LOUD)
    quiet, loud = X.clone(), LOUD.clone()
    quiet[0, 0, 0] = loud[0, 0, 0] = 7
    with pytest.raises(Exception, match="no seven, please"):
        program(loud)
    if place in ("cond", "nested"):
        assert_same(program(quiet), model, quiet)


def test_onnx_keeps_a_check_on_a_selection_in_an_arm():
    lines = "n = y[x == 7].shape[0]", "torch._check(n < 2)", "y = y + n"
    program, _ = in_onnx(model := model_with("cond", *lines))
    assert_same(program(LOUD), model, LOUD)
    with pytest.raises(Exception, match="example_"):
        program(torch.full_like(X, 7))


def test_onnx_without_guards_names_the_assert_that_it_lacks():
    model = model_with("cond", "torch._assert_async(x[0, 0, 0] != 7, 'seven')")
    program, said = in_onnx(model, guards=False)
    assert "lacks the check on tensor contents at" in said
    program(torch.full_like(X, 7))


@everywhere
@torch.no_grad()
def test_onnx_computes_sizes_exactly_inside(place):
    program, said = in_onnx(model := model_with(place, "y = y + (x.shape[1] - 400) // 160"))
    assert "raises at other sizes" not in said
    assert_same(program(x := 11 * torch.randn(3, 9, 4)), model, x)


@pytest.mark.parametrize("descending", [False, True])
def test_onnx_sorts_a_selection_stably(descending):
    line = f"y = x[x > 1].floor().sort(stable=True, descending={descending})[1].float()"
    program, _ = in_onnx(model := model_with("top", line))
    for x in (0 * X, X, torch.randn(9, 50, 4) * 3):
        assert_same(program(x), model, x)


def test_a_detector_is_right_with_no_box_one_and_many():
    model = model_with(
        "top",
        "from torchvision.ops import nms",
        "scores, y = x[..., 0].flatten().sigmoid(), y.flatten(0, 1)",
        "boxes = torch.cat([y[:, :2], y[:, :2] + y[:, 2:].abs() + 0.1], 1)[scores > 0.6]",
        "y = boxes[nms(boxes, scores[scores > 0.6], 0.5)]",
    )
    report = verify(model, (X,), targets="onnx", placement=False)
    assert report.ok and not [arm for arm in report.unreached if arm.text]
    program = capture(model, (X,), "onnx")
    for count in (0, 1, 6):
        x = -X.abs()
        x[0, :count, 0] = torch.arange(1.0, count + 1)
        assert_same(program(x), model, x)
