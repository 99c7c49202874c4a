import operator

import pytest
import torch
from torch import fx, nn
from torch.export.graph_signature import InputKind
from torch.fx.passes.infra.pass_manager import PassManager

from traceready.passes import FoldSizes, LiftState, NameConstants, PassError, Pipeline, lift_state
from traceready.runtime import Call, capture_graph


def traced(model, *args):
    return capture_graph(model, "fx", Call.of(model, args)).program


def targets(graph):
    return [node.target for node in graph.graph.nodes]


class Constants(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(3, 3)
        self.centre = torch.ones(3)

    def forward(self, x):
        luma = torch.tensor([0.3, 0.6, 0.1])
        y = self.fc(x - self.centre) * luma
        return y + torch.tensor([1.0, 2.0, 3.0])


def test_constants_of_a_stock_fx_graph_become_named_unsaved_buffers():
    model, x = Constants(), torch.randn(2, 3)
    graph = fx.symbolic_trace(model)
    result = NameConstants()(graph)
    named = result.graph_module
    assert result.modified
    assert set(dict(named.named_buffers())) == {"centre", "mul_constant", "add_constant"}
    assert not any("constant" in key for key in named.state_dict())
    assert "_tensor_constant" not in named.code
    assert "_tensor_constant0" in targets(graph)
    assert torch.equal(named(x), model(x))
    assert named.to("meta")(x.to("meta")).is_meta
    assert not NameConstants(strict=True)(named).modified


def test_constants_of_an_exported_program(tmp_path):
    model, x = Constants(), torch.randn(2, 3)
    program = torch.export.export(model, (x,))
    torch.export.save(NameConstants()(program).graph_module, tmp_path / "named.pt2")
    named = torch.export.load(tmp_path / "named.pt2")
    buffers = [s for s in named.graph_signature.input_specs if s.kind is InputKind.BUFFER]
    assert {s.target: s.persistent for s in buffers} == dict.fromkeys(
        ["centre", "luma", "add_constant"], False
    )
    assert not named.graph_signature.lifted_tensor_constants
    assert len(program.graph_signature.lifted_tensor_constants) == 3
    assert torch.equal(named.module()(x), model(x))


@pytest.mark.parametrize("target", ["fx", "export"])
def test_strict_mode_points_at_each_constant(target):
    graph = capture_graph(Constants(), target, Call.of(Constants(), torch.randn(2, 3))).program
    with pytest.raises(PassError) as caught:
        NameConstants(strict=True)(graph)
    lines = str(caught.value).splitlines()[1:]
    assert len(lines) == 3
    assert all("test_fx_passes.py:" in line for line in lines)
    assert any(line.endswith("return y + torch.tensor([1.0, 2.0, 3.0])") for line in lines)


class Windows(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(5, 5)

    def forward(self, x):
        B, H, W, C = self.fc(x).shape
        torch._assert(H % 7 == 0, "the height must divide")
        return x.view(B, H // 7, 7, W // 7, 7, C).reshape(B * (H // 7), -1)


@pytest.mark.parametrize("target", ["fx", "export"])
def test_fixed_axes_fold_behind_guards_and_the_batch_stays_free(target):
    model, x = Windows(), torch.randn(2, 14, 14, 5)
    graph = capture_graph(model, target, Call.of(model, x), {"x": [0, 1, 2]}).program
    folded = FoldSizes((x,), fixed={"x": (1, 2, 3)})(graph).graph_module
    assert not {operator.floordiv, operator.mod} & set(targets(folded))
    for batch in (1, 3):
        other = torch.randn(batch, 14, 14, 5)
        assert torch.equal(folded(other), model(other))
    with pytest.raises(AssertionError, match="axis 1 of x is fixed at 14"):
        folded(torch.randn(2, 28, 7, 5))


def test_with_every_axis_fixed_only_the_guards_read_sizes():
    x = torch.randn(2, 14, 14, 5)
    folded = FoldSizes((x,))(fx.symbolic_trace(Windows())).graph_module
    assert "view(2, 2, 7, 2, 7, 5)" in folded.code
    assert getattr not in targets(folded)


@pytest.mark.parametrize("keep", [2, 6])
def test_a_size_that_only_looks_fixed_is_never_silently_wrong(keep):
    class Head(nn.Module):
        def forward(self, x):
            head = x[:keep]
            return head.sum(0) / head.shape[0]

    folded = FoldSizes((torch.randn(8, 3),), fixed={"x": [1]})(
        fx.symbolic_trace(Head())
    ).graph_module
    for batch in (1, 4, 9):
        x = torch.randn(batch, 3)
        try:
            got = folded(x)
        except AssertionError:
            assert batch < keep
        else:
            assert torch.equal(got, Head()(x))


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = nn.Sequential(nn.Linear(4, 4, bias=False), nn.BatchNorm1d(4), nn.Dropout())
        self.tied = nn.Linear(4, 4)
        self.tied.weight = self.block[0].weight
        self.dead = nn.Linear(4, 4)
        self.attention = nn.MultiheadAttention(4, 2)
        self.register_buffer("shift", torch.ones(4))

    def forward(self, x):
        self.dead(x)
        y = self.tied(self.block(x)) + self.shift
        y.mul_(2)
        return self.attention(y, y, y)[0]


STATE = [
    "block.0.weight",
    "block.1.weight",
    "block.1.bias",
    "tied.bias",
    "attention.in_proj_weight",
    "attention.in_proj_bias",
    "attention.out_proj.weight",
    "attention.out_proj.bias",
    "shift",
    "block.1.running_mean",
    "block.1.running_var",
]


@pytest.mark.parametrize("training", [False, True])
def test_lifted_state(training):
    model, x = Stateful().train(training), torch.randn(3, 4)
    graph = fx.symbolic_trace(model)
    code = graph.code
    lifted, state = lift_state(graph)
    assert list(state) == STATE
    assert [n.meta.get("state_name") for n in lifted.graph.find_nodes(op="placeholder")] == [
        *STATE,
        None,
    ]
    assert not lifted.state_dict()
    assert not lifted.graph.find_nodes(op="get_attr")
    assert state["tied.bias"].requires_grad == training
    assert graph.code == code
    torch.manual_seed(1)
    got = lifted(*state.values(), x)
    assert model.block[1].running_mean.tolist() == [0] * 4
    torch.manual_seed(1)
    torch.testing.assert_close(got, model(x))
    torch.testing.assert_close(state["block.1.running_mean"], model.block[1].running_mean)
    state["attention.out_proj.bias"] = state["attention.out_proj.bias"] + 1
    torch.manual_seed(1)
    torch.testing.assert_close(lifted(*state.values(), x), got + 1)


def test_a_batch_norm_without_momentum_keeps_its_counter():
    model, x = nn.Sequential(nn.BatchNorm1d(4, momentum=None)), torch.randn(3, 4)
    lifted, state = lift_state(fx.symbolic_trace(model))
    for _ in range(2):
        torch.testing.assert_close(lifted(*state.values(), x), model(x))
    torch.testing.assert_close(state, dict(model.state_dict()))


def test_lifting_an_exported_program_drops_the_counter():
    model, x = nn.Sequential(nn.BatchNorm1d(4)), torch.randn(3, 4)
    lifted, state = lift_state(torch.export.export(model, (x,)))
    assert list(state) == ["0.weight", "0.bias", "0.running_mean", "0.running_var"]
    torch.testing.assert_close(lifted(*state.values(), x), model(x))


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("target", ["fx", "export"])
def test_the_pipeline_runs_every_fx_pass(target, training):
    model = nn.Sequential(Constants(), nn.BatchNorm1d(3), nn.Dropout()).train(training)
    x = torch.randn(4, 3)
    graph = capture_graph(model, target, Call.of(model, x), {"input": [0]}).program
    passes = [NameConstants(), FoldSizes((x,)), LiftState()]
    result = Pipeline(passes, (x,))(graph)
    assert {"0.centre", "0.fc.weight"} <= result.graph_module.meta["lifted_state"].keys()


def test_the_pipeline_names_the_pass_that_broke_the_graph():
    def add_becomes_sub(graph):
        graph.graph.find_nodes(op="call_function", target=operator.add)[0].target = operator.sub

    def crashes(graph):
        raise KeyError("oops")

    x = torch.randn(2, 3)
    graph = traced(Constants(), x)
    with pytest.raises(PassError, match="add_becomes_sub: it broke the graph"):
        Pipeline([add_becomes_sub, NameConstants()], (x,))(graph)
    with pytest.raises(PassError, match="crashes: it raised KeyError"):
        Pipeline([NameConstants(), crashes], (x,))(graph)
    assert operator.add in targets(graph)


def test_the_pipeline_refuses_a_shape_that_nobody_declared_fixed():
    x = torch.randn(2, 3)

    def freezes(graph):
        return FoldSizes((x,))(graph)

    with pytest.raises(PassError, match="freezes: it broke the graph"):
        Pipeline([freezes], (x,))(traced(Constants(), x))


def test_torchs_pass_manager_takes_the_passes():
    result = PassManager([NameConstants()], run_checks_after_each_pass=True)(
        fx.symbolic_trace(Constants())
    )
    assert "add_constant" in targets(result.graph_module)


@pytest.mark.parametrize("step", [NameConstants(), FoldSizes((torch.ones(3),)), LiftState()])
def test_a_pass_needs_a_graph(step):
    with pytest.raises(PassError, match="needs a GraphModule or ExportedProgram, got Linear"):
        step(nn.Linear(3, 3))
