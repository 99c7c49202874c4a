import importlib.util
import json
import runpy
import sys

import pytest
import torch
from torch import nn
from torchvision.models import SwinTransformer

from traceready import TracereadyError, inspect
from traceready.cli import main


class WithLoss(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x, target):
        output = self.model(x)
        return nn.functional.cross_entropy(output, target), output.detach()


class Offset(nn.Module):
    def forward(self, x):
        return x + torch.tensor([1.0, 2.0, 3.0])


def small():
    return WithLoss(nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3), Offset(), nn.Dropout()))


def example():
    return torch.randn(5, 4), torch.randint(3, (5,))


def named(entries, kind):
    return [entry.name for entry in entries if entry.kind == kind]


def test_each_input_has_a_kind_a_name_and_a_shape():
    found = inspect(small().eval(), example())
    assert found.counts == {
        "parameter": 4,
        "buffer": 3,
        "constant": 1,
        "user input": 2,
        "user output": 2,
    }
    assert (found.inputs[0].name, found.inputs[0].shape) == ("model.0.weight", (3, 4))
    assert "10 inputs: 4 parameters, 3 buffers, 1 constant, 2 user inputs." in str(found)
    assert "eager" not in str(found)


def test_an_exported_program_with_updates_and_a_dynamic_axis():
    shapes = ({0: torch.export.Dim("n")},) * 2
    program = torch.export.export(small(), example(), dynamic_shapes=shapes).run_decompositions({})
    found = inspect(program)
    assert isinstance(found.inputs[-1].shape[0], str)
    assert "model.1.running_mean" in named(found.outputs, "buffer update")
    assert named(found.outputs, "user output") == ["output 0", "output 1"]


def test_a_joint_graph_in_train_mode():
    model, (x, target) = small(), example()
    found = inspect(model, (x.requires_grad_(),), {"target": target}, joint=True)
    assert named(found.outputs, "gradient") == [*dict(model.named_parameters()), "x"]
    assert named(found.outputs, "buffer update") == list(dict(model.named_buffers()))
    assert all(entry.matches for entry in found.outputs), found
    assert model.model[1].num_batches_tracked == 0


def test_frozen_unused_and_tied_parameters():
    model = WithLoss(nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4)))
    model.model[2].weight = model.model[0].weight
    model.model[0].bias.requires_grad_(False)
    model.spare = nn.Parameter(torch.ones(1))
    found = inspect(model, example(), joint=True)
    assert named(found.outputs, "gradient") == ["model.0.weight", "model.2.weight", "model.2.bias"]
    assert all(entry.matches for entry in found.outputs), found
    assert len(found.notes) == 3


def test_a_gradient_that_differs_from_eager():
    class Drifts(nn.Linear):
        def forward(self, x):
            eager = type(x) is torch.Tensor
            return super().forward(x).sum() + (self.bias - self.bias.detach()).sum() * eager

    found = inspect(Drifts(4, 3), (torch.randn(2, 4),), joint=True)
    assert {e.name: e.matches for e in found.outputs} == {
        "output 0": True,
        "weight": True,
        "bias": False,
    }
    assert not found.ok


def test_the_saved_graphs_run(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    model, args = small().eval(), example()
    found = inspect(model, args, joint=True)
    values = dict(
        zip(
            [e.node for e in found.inputs],
            [*model.parameters(), *model.buffers(), *args],
            strict=True,
        )
    )
    parts = []
    for folder in found.save(tmp_path):
        spec = importlib.util.spec_from_file_location(folder.name, folder / "module.py")
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        parts.append(getattr(module, folder.name.title())())
    forward, backward = parts
    with torch.no_grad():
        loss, output, *saved = forward(*values.values())
        gradients = backward(*saved)
    expected, _ = model(*args)
    torch.testing.assert_close(loss, expected)
    assert output.shape == (5, 3)
    torch.testing.assert_close(gradients, torch.autograd.grad(expected, list(model.parameters())))


def test_a_joint_graph_needs_a_loss():
    with pytest.raises(TracereadyError, match="needs a scalar loss, but output 0 has shape 2x3"):
        inspect(nn.Linear(4, 3), (torch.randn(2, 4),), joint=True)
    with pytest.raises(TracereadyError, match="none is number 2"):
        inspect(small(), example(), joint=True, loss_index=2)


def test_the_command(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    options = ["--input", "5x4", "--input", "5:int64:3", "--joint", "--save", str(tmp_path)]
    assert main(["inspect", f"{__file__}:small", *options, "--output-format", "json"]) == 0
    assert json.loads(capsys.readouterr().out)["counts"]["gradient"] == 4
    assert (tmp_path / "backward" / "module.py").is_file()


def test_all_187_inputs_of_torchvisions_swin_are_accounted_for():
    swin = SwinTransformer(
        patch_size=[4, 4],
        embed_dim=96,
        depths=[2, 2, 6, 2],
        num_heads=[3, 6, 8, 12],
        window_size=[7, 7],
    )
    found = inspect(WithLoss(swin), (torch.randn(2, 3, 64, 64), torch.tensor([3, 7])), joint=True)
    assert "187 inputs: 173 parameters, 12 buffers, 2 user inputs." in str(found)
    assert "Equal to eager: 173 of 173 gradients." in str(found)
    assert found.ok


def test_a_plain_tensor_attribute_is_a_constant_input_of_the_joint_graph():
    class Shifted(nn.Linear):
        def forward(self, x):
            return super().forward(x + self.shift).sum()

    model = Shifted(3, 2)
    model.shift = torch.ones(3)
    found = inspect(model, (torch.randn(2, 3),), joint=True)
    assert found.ok and "shift" in vars(model)
    assert [entry.name for entry in found.inputs if entry.kind == "constant"] == ["shift"]


def test_a_saved_graph_can_be_moved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, x = nn.Linear(4, 3), torch.randn(2, 4)
    inspect(model, (x,)).save("graphs")
    (tmp_path / "graphs").rename(tmp_path / "elsewhere")
    graph = runpy.run_path(str(tmp_path / "elsewhere/forward/module.py"))["Forward"]()
    torch.testing.assert_close(graph(*model.parameters(), x)[0], model(x))
