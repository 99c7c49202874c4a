"""Each private torch API still does what traceready relies on."""

import re
from pathlib import Path

import pytest
import torch
from torch import fx, nn

import traceready
from traceready.runtime import private, sandbox


def test_no_other_file_imports_a_private_torch_api():
    public = r"torch\._assert\b|torch\.__version__"
    for path in Path(traceready.__file__).parent.rglob("*.py"):
        text = re.sub(public, "", path.read_text())
        if path.match("helpers/functions.py"):  # Copied into users' files, so it imports no other.
            text = re.sub(r"torch\._VF\.split\b|torch\._assert_async\b", "", text)
        if path.match("helpers/operators.py") or path.match("helpers/sequences.py"):
            continue  # The same holds for these, and the tests of graph forms run each helper.
        if path.name != "private.py" and re.search(r"^\s*(import|from) torch", text, re.MULTILINE):
            assert not re.findall(
                r"\btorch(?:\.\w+)*\._[a-zA-Z]\w*|from torch\S* import _", text
            ), path


def test_flatten():
    leaves, rebuild = private.flatten({"a": [1, 2], "b": None})
    assert leaves == [("['a'][0]", 1), ("['a'][1]", 2), ("['b']", None)]
    assert rebuild([3, 4, 5]) == {"a": [3, 4], "b": 5}


def test_operator_hook_and_writes():
    x, seen = torch.ones(2), []
    with private.OperatorHook(lambda operator, args, kwargs: seen.append(operator)):
        x.add(x).add_(x)
    assert list(map(private.is_mutable_operator, seen)) == [False, True]


def test_the_gradient_mode_is_restored():
    with pytest.raises(KeyError), sandbox(0):
        torch.set_grad_enabled(False)
        raise KeyError
    assert torch.is_grad_enabled()


def test_non_persistent_buffers():
    module = nn.BatchNorm1d(2)
    module.register_buffer("table", torch.ones(1), persistent=False)
    assert private.non_persistent_buffers(module) == {"table"}


def test_a_batch_norm_traces_without_its_rank_check():
    norm = nn.BatchNorm1d(2).eval()
    private.skip_rank_check(norm)
    assert "batch_norm" in fx.symbolic_trace(norm).code


def test_symbolic_sizes():
    sizes = private.SymbolicSizes()
    fake = sizes.fake(torch.ones(8, 6), free={0})
    assert sizes.known(fake.shape[1] * 2) == 12
    assert isinstance(sizes.known(fake.shape[0] * 2), torch.SymInt)
    assert sizes.assumptions() == 0
    assert fake.shape[0] > 4
    assert sizes.assumptions() == 1


def test_export_joint():
    class Loss(nn.Linear):
        def forward(self, x):
            return (super().forward(x).sum(),)

    _, signature = private.export_joint(Loss(2, 2), [torch.ones(2)], 0)
    assert list(signature.backward_signature.gradients_to_parameters.values()) == ["weight", "bias"]
