"""A model goes in with its cache, and one graph serves each step of decoding."""

import warnings

import pytest
import torch
from grading import load
from torch import nn

from traceready import TracereadyError, capture, verify

pytestmark = pytest.mark.sampled

SOURCE = """
import torch
from torch import nn


class Layer:
    def __init__(self):
        self.keys = None

    def length(self):
        if self.keys is None or self.keys.numel() == 0:
            return {empty}
        return self.keys.shape[1]

    def extend(self, keys):
        self.keys = keys if self.keys is None else torch.cat([self.keys, keys], 1)
        return self.keys


class Memory:
    def __init__(self):
        self.layers, self.kind = [Layer(), Layer()], "plain"


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.head = nn.Embedding(20, 8), nn.Linear(8, 20)

    def forward(self, ids, **more):
        memory = more["memory"]
        places = torch.arange(ids.shape[1]) + memory.layers[0].length()
        x = self.tokens(ids) + places[:, None].sin()
        for layer in memory.layers:
            keys = layer.extend(x)
            is_seen = torch.arange(keys.shape[1]) <= places[:, None]
            x = (x @ keys.mT).masked_fill(~is_seen, -1e9).softmax(-1) @ keys
        return {result}
"""
IDS = torch.arange(8).view(2, 4)
RETURNED = '{"logits": self.head(x), "memory": memory}'


def built(empty=0, result=RETURNED):
    torch.manual_seed(0)
    module = load(SOURCE.format(empty=empty, result=result))
    return module.Model().eval(), module.Memory


def captured(model, memory, target, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        program = capture(model, (IDS,), target, {"memory": memory}, **options)
    return program, " ".join(str(one.message) for one in caught)


def test_one_onnx_file_decodes_from_an_empty_cache(tmp_path):
    import onnxruntime

    (model, memory_type), file = built(), tmp_path / "a.onnx"
    _, said = captured(model, given := memory_type(), "onnx", f=file)
    assert "valid only" not in said
    assert [layer.keys for layer in given.layers] == [None, None]
    session = onnxruntime.InferenceSession(file)
    names = [f"memory_layers_{number}_keys" for number in range(2)]
    for batch, length in (1, 1), (3, 6):
        ids, memory = torch.randint(20, (batch, length)), memory_type()
        past = [torch.zeros(batch, 0, 8).numpy()] * 2
        for _ in range(4):
            feed = {"ids": ids.numpy(), **dict(zip(names, past, strict=True))}
            logits, *past = session.run(["logits", *(f"next_{name}" for name in names)], feed)
            torch.testing.assert_close(torch.tensor(logits), model(ids, memory=memory)["logits"])
            ids = torch.tensor(logits[:, -1:].argmax(-1))
    report = verify(model, file, (IDS,), {"memory": memory_type()})
    assert report.ok
    assert any("step 4 of decoding" in text for text in report.inputs)


def test_an_exported_program_takes_and_returns_the_object(tmp_path):
    model, memory_type = built()
    model(IDS, memory=(filled := memory_type()))
    before = filled.layers[0].keys.detach().clone()
    captured(model, filled, "export", f=tmp_path / "a.pt2")
    assert torch.equal(filled.layers[0].keys, before)
    graph = torch.export.load(tmp_path / "a.pt2").module()
    got = graph(IDS[:, :1], memory=filled)
    assert type(got["memory"]) is memory_type and got["memory"].kind == "plain"
    want = model(IDS[:, :1], memory=filled)
    torch.testing.assert_close(got["logits"], want["logits"])
    torch.testing.assert_close(got["memory"].layers[1].keys, filled.layers[1].keys)


def test_a_cache_that_is_only_changed_is_returned():
    model, memory_type = built(result="self.head(x)")
    program, said = captured(model, memory_type(), "export")
    assert "a graph cannot change memory" in said
    model(IDS, memory=(memory := memory_type()))
    logits, caches = program.module()(IDS, memory=memory)
    torch.testing.assert_close(logits, model(IDS, memory=memory))
    torch.testing.assert_close(caches["memory"].layers[0].keys, memory.layers[0].keys)


def test_an_empty_cache_that_gives_another_number_keeps_its_guard():
    model, memory_type = built(empty=1)
    program, said = captured(model, memory_type(), "onnx")
    assert "raises" in said
    with pytest.raises(Exception, match="valid only while"):
        program(IDS, *[torch.zeros(2, 0, 8)] * 2)


SMALL = """
import torch


class Kept:
    def __init__(self):
        self.keys, self.gain, self.count = None, 1.0, 0


class Model(torch.nn.Module):
    def forward(self, x, kept):
        keys = {first} if kept.keys is None else torch.cat([kept.keys, x], 1)
        kept.keys = {stored}
        {more}
        return x * kept.gain + keys.sum(1, keepdim=True) + kept.count
"""
X = torch.randn(2, 3, 4, generator=torch.Generator().manual_seed(0))


def small(first="x", stored="keys", more="pass"):
    module = load(SMALL.format(first=first, stored=stored, more=more))
    return module.Model().eval(), module.Kept


@pytest.mark.parametrize(
    "parts",
    [{"stored": "keys[:, -2:]"}, {"stored": "keys[:, -4:]"}, {"more": "kept.count += x.shape[1]"}],
    ids=["a full window", "a window", "a count"],
)
def test_other_caches_decode_from_the_first_step(parts, tmp_path):
    import onnxruntime

    (model, kept_type), file = small(**parts), tmp_path / "a.onnx"
    capture(model, (X, kept_type()), "onnx", f=file)
    session, kept = onnxruntime.InferenceSession(file), kept_type()
    state = {"kept_keys": torch.zeros(2, 0, 4).numpy()}
    state |= {"kept_count": torch.tensor(0).numpy()} if "more" in parts else {}
    for length in 3, 1, 1, 2:
        x, names = torch.randn(2, length, 4), ["output_0", *(f"next_{name}" for name in state)]
        got, *later = session.run(names, {"x": x.numpy(), **state})
        torch.testing.assert_close(torch.tensor(got), model(x, kept))
        state = dict(zip(state, later, strict=True))
    assert verify(model, file, (X, kept_type())).ok


def test_a_first_step_of_its_own_is_not_passed_off_as_an_empty_cache(tmp_path):
    (model, kept_type), file = small(first="x + 1"), tmp_path / "a.onnx"
    with pytest.raises(TracereadyError, match="one graph cannot serve both"):
        capture(model, (X, kept_type()), "onnx")
    with pytest.warns(UserWarning, match="for later steps only"):
        capture(model, (X, kept_type()), "onnx", first_step=False, f=file)
    assert verify(model, file, (X, kept_type()))["onnx"].verdict == "inconclusive"


def test_a_float_that_each_step_changes_is_not_frozen():
    model, kept_type = small(more="kept.gain *= 0.9")
    with pytest.raises(TracereadyError, match=r"each step changes kept\.gain"):
        capture(model, (X, kept_type()), "onnx")


def test_an_empty_dict_that_the_model_fills():
    class Fills(nn.Module):
        def forward(self, x, kept):
            kept["all"] = torch.cat([kept["all"], x], 1) if kept else x
            return kept["all"].sum(1)

    graph = capture(Fills().eval(), (X, {}), "onnx").model.graph
    assert [value.name for value in graph.inputs] == ["x", "kept_all"]
    assert graph.outputs[1].name == "next_kept_all"


def test_a_graph_that_is_wrong_only_in_later_steps_is_found():
    (model, memory_type), (other, _) = built(), built()
    other.register_forward_pre_hook(
        lambda _, args: (args[0] * (args[0].shape[1] > 1),)  # It forgets a lone token.
    )
    model(IDS, memory=(memory := memory_type()))
    report = verify(model, other, (IDS,), {"memory": memory}, targets=[], mode="eval", samples=0)
    assert report["eager"].verdict == "wrong"
    assert "of decoding" in report["eager"].detail


def test_a_plain_object_goes_in_and_out():
    class Box:
        def __init__(self, values, scale):
            self.values, self.scale = values, scale

    class Scales(nn.Module):
        def forward(self, box):
            return Box({"twice": box.values[0] * box.scale}, box.scale)

    graph = capture(Scales().eval(), (Box([torch.randn(2, 3)], 2.0),)).module()
    x = torch.randn(5, 3)
    torch.testing.assert_close(graph(Box([x], 2.0)).values["twice"], 2 * x)
    with pytest.raises(ValueError, match=r"tree spec|treespec|structure"):
        graph(Box([x], 3.0))
