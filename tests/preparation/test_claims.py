"""A run never outranks the source, and what is taken from it is printed."""

import pickle
import textwrap

import pytest
import torch
from grading import load

from traceready import changes, prepare
from traceready.cli import main
from traceready.workflows.models import load_model

pytestmark = pytest.mark.sampled

X = torch.rand(2, 3, 4)
COUNTED = "return images[0].sum() * torch.ones(len(images))"
SOURCE = """
from typing import Any, Iterable, List, Optional, Sequence, Union

import torch
from torch import Tensor

Images = List[Tensor]


def batch(images{header}):
{body}


class Net(torch.nn.Module):
    def forward(self, images):
        return batch(images)

{rest}
"""


def source(header="", body=COUNTED, rest=""):
    return SOURCE.format(header=header, body=textwrap.indent(body, "    "), rest=rest)


def prepared(text, *args):
    model = load(text).Net().eval()
    return model, prepare(model, args or (X,), check=())


ANNOTATIONS = [
    *("List[Tensor]", "list", "'List[Tensor]'", "Optional[Sequence[Tensor]]", "Iterable[Tensor]"),
    *("Union[Tensor, List[Tensor]]", "Tensor | list", "Images"),
]
TESTS = [
    "isinstance(images, list)",
    "not torch.is_tensor(images)",
    "not hasattr(images, 'shape')",
    "type(images) is list",
]
COLLATE = "def collate_fn(rows):\n    rows = list(zip(*rows))\n    return batch(rows[0])"
TAKES_A_LIST = [
    *({"header": f": {annotation}"} for annotation in ANNOTATIONS),
    {"header": "=()"},
    *({"body": f"if {test}:\n    images[0].relu()\n{COUNTED}"} for test in TESTS),
    *({"body": f"if {test}:\n    {COUNTED}\nreturn images"} for test in TESTS),
    {"body": f"assert isinstance(images, (list, Tensor))\n{COUNTED}"},
    {"body": f"match images:\n    case list():\n        pass\n{COUNTED}"},
    {"header": ": list", "body": f"images = images[1:]\n{COUNTED}"},
    {"header": ": list", "body": "return count(images)", "rest": f"def count(images): {COUNTED}"},
    {"rest": "def pair(a, b):\n    return batch([a, b])"},
    {"rest": "def predict(a, b):\n    model = Net()\n    return model([a, b])"},
    {"rest": COLLATE},
    {"rest": "def counts(batches):\n    return list(map(batch, batches))"},
    {"rest": "    def pair(self, a, b):\n        return self([a, b])"},
    {"rest": "class Pair(Net):\n    def forward(self, a, b): return super().forward([a, b])"},
]


@pytest.mark.parametrize("parts", TAKES_A_LIST, ids=lambda parts: " ".join(parts.values())[:50])
def test_a_list_that_the_source_admits_still_works(parts):
    model, ready = prepared(source(**parts))
    for images in (list(X), X):
        assert torch.equal(ready(images), model(images))


@pytest.mark.parametrize(
    "parts",
    [
        {},
        {"header": ": Any"},
        {"header": ": Optional[Tensor] = None"},
        {"body": f"assert isinstance(images, Tensor)\n{COUNTED}"},
        {"body": f"if torch.is_tensor(images):\n    {COUNTED}\nreturn len(images)"},
        {"body": f"if not torch.is_tensor(images):\n    raise TypeError\n{COUNTED}"},
        {"body": f"if isinstance(images, list):\n    images = torch.stack(images)\n{COUNTED}"},
        {"rest": "class Other(torch.nn.Module):\n    def forward(self, x): return batch(x)"},
    ],
)
def test_a_fix_that_contradicts_nothing_stays(parts):
    model, ready = prepared(source(**parts))
    assert "torch.ones(images.shape[0]" in changes(ready).diff
    assert torch.equal(ready(X[:1]), model(X[:1]))


DIVIDES = """
import torch


class Net(torch.nn.Module):
    def __init__(self, parts{stored}):
        super().__init__()
        self.parts = parts

    def forward(self, x, step{given}):
        return x[: int(x.shape[0] / self.parts)], x[: int(x.shape[0] / step)]

{rest}
"""


@pytest.mark.parametrize(
    ("stored", "given", "rest", "other"),
    [
        ("=1.5", "=1.5", "", 1.5),
        (": float", ": float", "", 1.5),
        ("=-2", "=-2", "", -2),
        ("", "", "def use(x):\n    net = Net(1.5)\n    return net(x, 1.5)", 1.5),
    ],
)
def test_a_number_that_the_source_admits_still_works(stored, given, rest, other):
    model = load(DIVIDES.format(stored=stored, given=given, rest=rest)).Net(2)
    ready, x = prepare(model, (torch.rand(8), 2), check=()), torch.rand(7)
    model.parts = ready.parts = other
    torch.testing.assert_close(ready(x, other), model(x, other))


def test_what_only_the_run_showed_is_printed():
    model = load(DIVIDES.format(stored="", given="", rest="")).Net(2)
    ready = prepare(model, (torch.rand(8), 2), check=())
    assert "x.shape[0] // self.parts" in changes(ready).diff
    assert "`self.parts` is always an int >= 0" in str(changes(ready))
    assert changes(pickle.loads(pickle.dumps(ready))).assumed == changes(ready).assumed
    report = str(changes(prepared(source(body="return images[0] * len(images)"))[1]))
    assert "len-of-tensor: `images` is always a tensor" in report.partition("Assumed:")[2]


def test_what_the_source_proves_is_not_called_assumed():
    report = changes(prepared(source(": Tensor"))[1])
    assert report.diff and not report.assumed


MISC = """from typing import List

import torch
from torch import Tensor


def nested_tensor_from_tensor_list(tensor_list{}):
    return tensor_list[0].sum() * torch.ones(len(tensor_list))
"""
MODEL = """import torch

from .misc import nested_tensor_from_tensor_list


class Net(torch.nn.Module):
    def forward(self, samples):
        rows = getattr(torch, "abs")(samples)
        total = nested_tensor_from_tensor_list(samples)
        return total, torch.ones(len(rows))
"""
LOADER = """from .misc import nested_tensor_from_tensor_list


def collate_fn(batch):
    batch = list(zip(*batch))
    batch[0] = nested_tensor_from_tensor_list(batch[0])
    return tuple(batch)
"""


@pytest.mark.parametrize("annotation", [": List[Tensor]", ""])
def test_fix_with_a_model_keeps_the_data_loader_working(annotation, tmp_path, in_project, capfd):
    files = {"__init__": "", "misc": MISC.format(annotation), "net": MODEL, "data": LOADER}
    (tmp_path / "detect").mkdir()
    for name, text in files.items():
        (tmp_path / "detect" / f"{name}.py").write_text(text)
    model = ["--model", "detect/net.py:Net()", "--input", "2x3x4", "--target", "fx"]
    assert main(["fix", "detect", *model]) == 1
    said = capfd.readouterr().err
    assert "rows.shape[0]" in (tmp_path / "detect" / "net.py").read_text()
    assert "net.py:10: len-of-tensor: " in said.partition("Assumed:")[2]
    assert "Not passed: fx" in said and "for eager only" in said
    assert "Not verified: fx (fails, as without the fixes)." in said
    load_model(model[1])
    from detect.data import collate_fn

    assert torch.equal(collate_fn([(X[0], 1), (X[1], 2)])[0], X[0].sum().expand(2))
