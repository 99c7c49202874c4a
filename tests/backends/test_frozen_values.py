"""A verdict of wrong or static names the line at which a graph kept a value of the example."""

import pytest
import torch
from marks import on_target
from small_models import model_of

from traceready import verify

VALUE = "a value is frozen at 2; this input needs 4"
OUTCOME = "the outcome of a test is frozen; this input needs the other"


def first_clue(target, line, verdict):
    """The text of the first clue for a model with `line` in the middle, which it must name."""
    model = model_of(f"x = x.relu()\n{line}\nreturn y + 1")
    options = {"targets": target, "dynamic": "batch", "placement": False}
    result = verify(model, (torch.randn(2, 3),), **options)[target]
    assert result.verdict == verdict, result
    assert (result.clues[0].location.line, result.clues[0].location.code) == (6, line)
    return result.clues[0].text


@pytest.mark.parametrize(
    ("target", "verdict", "text"),
    [
        on_target("trace", "wrong", "a length is frozen at 2; this input needs 4", id="trace"),
        on_target("export", "static", VALUE, id="export"),
        on_target("onnx", "wrong", VALUE, id="onnx"),
    ],
)
def test_a_frozen_size(target, verdict, text):
    assert first_clue(target, "y = x.reshape(len(x), -1)", verdict) == text


@pytest.mark.parametrize(("target", "verdict"), [("export", "static"), ("onnx", "wrong")])
def test_a_frozen_test_of_a_size(target, verdict):
    assert first_clue(target, "y = x * 2 if x.shape[0] < 4 else x * 3", verdict) == OUTCOME


def test_an_assumption_that_the_input_meets_is_not_blamed():
    model = model_of("x = x / float(x.shape[1])\nreturn x.reshape(len(x), -1)")
    options = {"targets": "export", "samples": 0, "dynamic": {"x": [0, 1]}, "placement": False}
    result = verify(model, (torch.randn(2, 3),), inputs=[(torch.randn(4, 3),)], **options)["export"]
    assert [(c.location.line, c.text) for c in result.clues if "frozen" in c.text] == [(6, VALUE)]
