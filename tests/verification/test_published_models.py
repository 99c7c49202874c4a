"""No false alarm on published models. Run with `pytest -m slow` and `pytest -m pretrained`."""

import pytest
import torch
import torchvision

from traceready import verify
from traceready.runtime import copy_model

TORCHVISION = {
    **dict.fromkeys(
        [
            "convnext_tiny",
            "densenet121",
            "efficientnet_b0",
            "efficientnet_v2_s",
            "googlenet",
            "mnasnet0_5",
            "mobilenet_v2",
            "mobilenet_v3_small",
            "regnet_x_400mf",
            "regnet_y_400mf",
            "resnet18",
            "resnet50",
            "resnext50_32x4d",
            "shufflenet_v2_x0_5",
            "squeezenet1_1",
            "swin_t",
            "swin_v2_t",
        ],
        64,
    ),
    "alexnet": 128,
    "inception_v3": 128,
    "vit_b_32": 224,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", TORCHVISION)
def test_torchvision(name):
    torch.manual_seed(0)
    model, size = torchvision.models.get_model(name, num_classes=10), TORCHVISION[name]
    report = verify(model, copy_model(model), (torch.randn(2, 3, size, size),), dynamic="batch")
    assert report.ok, report


@pytest.mark.pretrained
@pytest.mark.parametrize("name", ["microsoft/resnet-50", "facebook/dinov2-small"])
def test_pretrained_in_eager(name):
    model = pytest.importorskip("transformers").AutoModel.from_pretrained(name)
    torch.manual_seed(0)
    kwargs = {"pixel_values": torch.randn(2, 3, 112, 112)}
    report = verify(model, copy_model(model), (), kwargs, targets=[])
    assert report.ok, report


@pytest.mark.pretrained
def test_a_language_model_with_and_without_its_cache():
    transformers = pytest.importorskip("transformers")
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    torch.manual_seed(0)
    kwargs = {"input_ids": torch.randint(1000, (2, 7)), "attention_mask": torch.ones(2, 7).long()}
    report = verify(model, copy_model(model), (), kwargs, targets=[], mode="eval")
    assert report.ok, report
    report = verify(model, (), kwargs | {"use_cache": False}, targets="export,onnx")
    assert report.ok, report
