"""Models as people build them: from a config, from a new file, or by a published name."""

import subprocess

import pytest
import torch

from traceready import TracereadyError
from traceready.workflows.models import ModelSpec, load_example, load_model, load_pair
from traceready.workflows.revisions import locate_original

pytestmark = pytest.mark.usefixtures("in_project")

LAYERS = """
import dataclasses, torch

@dataclasses.dataclass
class Config:
    width: int = 4

class Net(torch.nn.Module):
    def __init__(self, config):
        super().__init__()
        assert isinstance(config, Config)
        self.width = config.width

    def forward(self, x):
        return x * self.width + 1
"""


@pytest.fixture
def changed(tmp_path):
    """A repository whose model adds 1 in the last commit, and 2 now."""
    (file := tmp_path / "committed_layers.py").write_text(LAYERS)
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "First"]):
        subprocess.run([*git, *command], check=True)
    file.write_text(LAYERS.replace("+ 1", "+ 2"))


def results(text, scratch):
    original = locate_original(ModelSpec.parse(text).source, "HEAD", scratch)
    return [float(model(torch.ones(()))) for model in load_pair(text, original, None)]


def test_each_side_has_its_own_config_class(changed, tmp_path_factory):
    text = "committed_layers.py:Net(Config(width=6))"
    assert results(text, tmp_path_factory.mktemp("old")) == [7, 8]


@pytest.mark.parametrize("place", ["root", "folder", "outside"])
def test_a_factory_that_is_not_committed(changed, tmp_path, tmp_path_factory, place):
    folder = {"root": tmp_path, "folder": tmp_path / "tools"}.get(place)
    (folder := folder or tmp_path_factory.mktemp("outside")).mkdir(exist_ok=True)
    (tmp_path / "new_parts.py").write_text("from committed_layers import Config, Net\n")
    (folder / "new_factory.py").write_text(
        "from new_parts import *\nbuild = lambda: Net(Config())\n"
    )
    assert results(f"{folder}/new_factory.py:build", tmp_path_factory.mktemp("old")) == [5, 6]


def test_a_model_that_is_all_new_is_not_compared_with_itself(changed, tmp_path, tmp_path_factory):
    (tmp_path / "new_layers.py").write_text(LAYERS)
    with pytest.raises(TracereadyError, match=r"HEAD has no new_layers\.py, and no other file"):
        results("new_layers.py:Net(Config())", tmp_path_factory.mktemp("old"))


def test_an_input_can_call_a_name_from_the_module_of_the_model(changed):
    model = load_model("committed_layers.py:Net(Config())")
    assert load_example(model, ["x=Config(width=9)"]).kwargs["x"].width == 9


def test_a_model_from_timm():
    for text in (
        "resnet18(pretrained=False, num_classes=3)",
        "create_model('resnet18', num_classes=3)",
    ):
        assert load_model(f"timm:{text}")(torch.ones(1, 3, 32, 32)).shape == (1, 3)


@pytest.mark.pretrained
def test_a_model_from_hugging_face_has_its_head():
    pytest.importorskip("transformers")
    model = load_model("hf:distilbert/distilgpt2")
    call = load_example(model, ["2x5:int64:1000", "cache=DynamicCache()"])
    assert call.apply(model).logits.shape == (2, 5, 50257)
