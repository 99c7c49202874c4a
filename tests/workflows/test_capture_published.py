"""`capture` on models from installed packages, with no file edited."""

import pytest
import torch
from stock import reloaded

from traceready import capture, passes, verify

pytestmark = pytest.mark.sampled


def swin():
    from timm.models.swin_transformer import SwinTransformer

    sizes = {"img_size": 32, "patch_size": 2, "embed_dim": 8, "window_size": 4}
    return SwinTransformer(**sizes, depths=[2, 2], num_heads=[2, 2]), 32


def swinir():
    from spandrel.architectures.SwinIR import SwinIR

    sizes = {"img_size": 16, "embed_dim": 12, "window_size": 4, "depths": [2], "num_heads": [2]}
    return SwinIR(**sizes, upscale=2, upsampler="pixelshuffledirect"), 16


@pytest.mark.torchscript
@pytest.mark.parametrize("target", ["trace", "script"])
@pytest.mark.parametrize("build", [swin, swinir])
def test_torchscript(build, target):
    model, size = build()
    program = capture(model.eval(), (torch.rand(2, 3, size, size),), target, samples=4)
    program, x = reloaded(program), torch.rand(3, 3, size, size)
    torch.testing.assert_close(program(x), model(x))
    assert passes.int_casts(program) == []


def text(batch, length):
    ids = torch.randint(1000, (batch, length))
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids), "use_cache": False}


def image(batch, length):
    return {"pixel_values": torch.randn(batch, 3, 112, 112)}


@pytest.mark.pretrained
@pytest.mark.parametrize("target", ["export", "onnx"])
@pytest.mark.parametrize(
    ("name", "auto", "inputs"),
    [
        ("distilbert/distilgpt2", "AutoModelForCausalLM", text),
        ("facebook/dinov2-small", "AutoModel", image),
    ],
    ids=["distilgpt2", "dinov2"],
)
def test_pretrained_with_keyword_inputs(name, auto, inputs, target):
    model = getattr(pytest.importorskip("transformers"), auto).from_pretrained(name)
    torch.manual_seed(0)
    program = capture(model, (), target, inputs(2, 7))
    other = inputs(3, 12)
    if target == "onnx":
        got = program(**{key: value for key, value in other.items() if torch.is_tensor(value)})
    else:
        got = program.module()(**other)
    with torch.no_grad():
        torch.testing.assert_close(got[0], model(**other)[0], rtol=1e-3, atol=1e-3)


@pytest.mark.pretrained
def test_a_named_file_from_a_tokenizer_passes_until_one_weight_changes(tmp_path):
    import onnx

    transformers, name = pytest.importorskip("transformers"), "distilbert/distilbert-base-uncased"
    model, file = transformers.AutoModel.from_pretrained(name), tmp_path / "a.onnx"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    batch = tokenizer(["Short.", "A longer sentence."], padding=True, return_tensors="pt")
    names = {"input_names": ["ids"], "output_names": ["states"]}
    capture(model, batch, "onnx", f=file, opset_version=18, **names)
    saved = onnx.load(file)
    assert saved.opset_import[0].version == 18
    assert [saved.graph.input[0].name, saved.graph.output[0].name] == ["ids", "states"]
    assert verify(model, file, batch).ok
    table = max(saved.graph.initializer, key=lambda tensor: len(tensor.raw_data))
    table.raw_data = table.raw_data[:-4] + bytes(4)
    onnx.save(saved, file)
    assert verify(model, file, batch)["onnx"].verdict == "wrong"
