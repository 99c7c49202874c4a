"""How the commands load a model, an older copy of it, and its inputs."""

import pytest
import torch
from shop_package import NET, package

from traceready import TracereadyError
from traceready.workflows.models import load_example, load_model, load_pair
from traceready.workflows.revisions import Original

pytestmark = pytest.mark.usefixtures("in_project")


@pytest.mark.parametrize("model", ["shop/net.py:Net", "shop.net:Net"])
@pytest.mark.parametrize(
    ("copy", "place"),
    [
        ("old/shop", "old"),
        ("old/shop", "old/shop"),
        ("old/shop", "old/shop/net.py"),
        ("shop_v1", "shop_v1"),
    ],
)
def test_two_copies_of_a_package_keep_their_own_modules(tmp_path, model, copy, place):
    package(tmp_path / "shop", gain=2)
    package(tmp_path / copy, "def flatten(x):\n    return -x.flatten(1)\n", gain=6)
    original, candidate = load_pair(model, Original(tmp_path / place), None)
    x = torch.randn(2, 3, 4)
    for _ in range(2):
        torch.testing.assert_close(original(x), -3 * candidate(x))


def test_a_lone_copy_of_one_file_borrows_the_package(tmp_path):
    package(tmp_path / "shop")
    (tmp_path / "before.py").write_text(NET.replace("* GAIN", "* GAIN + 1"))
    original, candidate = load_pair("shop.net:Net", Original(tmp_path / "before.py"), None)
    x = torch.randn(2, 4)
    torch.testing.assert_close(original(x), candidate(x) + 1)


def test_two_scripts_keep_their_own_neighbours(tmp_path):
    for folder, width in (("new", 3), ("old", 5)):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "sizes.py").write_text(f"WIDTH = {width}")
        (tmp_path / folder / "copy.py").write_text(
            "import sizes, torch\ndef build():\n    return torch.nn.Linear(4, sizes.WIDTH)"
        )
    original, candidate = load_pair("new/copy.py:build", Original(tmp_path / "old"), None)
    assert (original.out_features, candidate.out_features) == (5, 3)


def test_inputs(tmp_path):
    torch.save({"a": [torch.ones(2)]}, tmp_path / "batch.pt")
    inputs = ["2x3", "batch.pt", "ids=2x50:int64:7", "mask=2x3:bool", "size=(4, 4)", "t=scalar"]
    call = load_example(torch.nn.Identity(), inputs)
    assert call.args[0].shape == (2, 3)
    assert call.args[1]["a"][0].tolist() == [1, 1]
    assert call.kwargs["ids"].unique().tolist() == list(range(7))
    assert (call.kwargs["mask"].dtype, call.kwargs["size"], call.kwargs["t"].dim()) == (
        torch.bool,
        (4, 4),
        0,
    )
    for bad, message in [
        ([], "add --input"),
        (["2xx3"], "cannot read"),
        (["2:float7"], "unknown dtype"),
    ]:
        with pytest.raises(TracereadyError, match=message):
            load_example(torch.nn.Identity(), bad)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("shop/net.py", "cannot read the model"),
        ("missing.py:Net", "no such file: missing.py"),
        ("shop.missing:Net", "no module named 'shop.missing'"),
        ("shop.net:Missing", "has no Missing"),
        ("shop.net:Net(width=2 * 2)", "must be Python literals"),
        ("shop.net:Net(width=int('4'))", "net.py has no int"),
        ("shop.net:Net(depth=2)", "cannot build Net: TypeError"),
        ("shop.late:GAIN.bit_length", "gives a int, not a Module"),
        ("broken.py:Net", r"cannot import .*No module named 'absent' at broken.py:1"),
    ],
)
def test_a_model_that_does_not_load(tmp_path, model, message):
    package(tmp_path / "shop")
    (tmp_path / "broken.py").write_text("import absent\n")
    with pytest.raises(TracereadyError, match=message):
        load_model(model)
