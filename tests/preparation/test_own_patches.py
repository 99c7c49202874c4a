"""`patches=` replaces a function in the copy only, once it has been compared with the original."""

import pickle
import traceback

import pytest
import torch
from torch import nn

from traceready import TracereadyError, capture, changes, prepare

X = torch.randn(3, 4, generator=torch.Generator().manual_seed(0))
SCALES = {False: 1.0, True: 2.0}


def shifted(x):
    return x + len(str(x.shape[0]))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)

    def scale(self, x):
        return x * SCALES[bool(x.sum() > 0)]

    def unused(self, x):
        return x

    def forward(self, x):
        half = int(x.shape[1] / 2)
        return shifted(self.scale(self.fc(x))).view(-1, half)


def scale(self, x):
    return x * torch.where(x.sum() > 0, 2.0, 1.0)


def always_doubles(self, x):
    return x * 2


def stops_gradients(self, x):
    return scale(self, x).detach()


@pytest.fixture
def model():
    torch.manual_seed(0)
    return nn.Sequential(Block()).eval()


def test_a_patch_holds_in_the_copy_only_and_beside_the_fixes(model):
    before = Block.scale
    ready = prepare(model, (X,), patches={Block.scale: scale})
    assert Block.scale is before and type(model[0]) is Block
    report = changes(ready)
    assert "scale replaces Block.scale" in str(report) and "x.shape[1] // 2" in report.diff
    assert report.checked[0].startswith("your patches")
    for one in ready, pickle.loads(pickle.dumps(ready)), prepare(ready, (X,)):
        graph = torch.export.export(one, (X,)).module()
        for x in X + 5, X - 5:
            torch.testing.assert_close(graph(x), model(x))


def test_a_patch_for_a_function_may_call_the_original(model):
    calls = []

    def counted(x):
        calls.append(x)
        return shifted(x)

    ready = prepare(model, (X,), patches={shifted: counted}, targets="export", check=())
    calls.clear()
    torch.testing.assert_close(ready(X), model(X))
    assert len(calls) == 1


def test_capture_takes_patches(model):
    graph = capture(model, (X,), patches={Block.scale: scale}, dynamic="none").module()
    torch.testing.assert_close(graph(X - 5), model(X - 5))


def test_a_patch_that_changes_a_result_is_refused_with_its_line(model):
    line = always_doubles.__code__.co_firstlineno
    patches = {shifted: lambda x: shifted(x), Block.scale: always_doubles}
    with pytest.raises(TracereadyError, match=f"Block.scale at .*py:{line} changes") as refusal:
        prepare(model, (X,), patches=patches)
    assert "return x * 2" in str(refusal.value)


@pytest.mark.parametrize(
    ("patches", "message"),
    [
        ({Block.scale: stops_gradients}, "in train mode"),
        ({Block.scale: lambda self: 1}, "it raises .*TypeError"),
        ({Block.unused: scale}, "Block.unused did not run: no input leads"),
        ({torch.where: scale}, "written in Python"),
        ({Block().scale: scale}, "give Block.scale from its class"),
        ([scale], "must be a dict"),
    ],
)
def test_other_refusals(model, patches, message):
    with pytest.raises(TracereadyError, match=message):
        prepare(model, (X,), patches=patches)


def test_a_traceback_has_the_line_that_ran(model):
    ready = prepare(model, (X,), targets="export", check=())
    with pytest.raises(IndexError) as raised:
        ready(X[0])
    text = "".join(traceback.format_exception(raised.value))
    assert "half = int(x.shape[1] / 2)" in text
    assert text.endswith("ran as:\n    half = x.shape[1] // 2\n")


class Limited(nn.Module):
    def halve(self, x):
        return x / 2 if x.shape[0] > 64 else x

    def cut(self, x):
        return x[:100]

    def forward(self, x):
        return self.cut(self.halve(x))


@pytest.mark.parametrize("method", [Limited.halve, Limited.cut])
def test_a_patch_that_is_wrong_only_past_a_size(method):
    with pytest.raises(TracereadyError, match="changes the result"):
        prepare(Limited().eval(), (X,), patches={method: lambda self, x: x})
