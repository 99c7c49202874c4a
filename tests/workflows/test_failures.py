"""A failed capture leads with its whole cause, and has each line in the way with a remedy."""

import pytest
import torch
from grading import load

from traceready import VerificationError, capture
from traceready.runtime import summarise

SOURCE = """
import torch


class Model(torch.nn.Module):
    def forward(self, x):
        x = x * {0: 1.0, 1: 2.0}[int(x.sum() > 0)]
        x = x * len(["a", "bb"][int(x.mean() > 1)])
        return x * [*range(99)][x.shape[0]]
"""


@pytest.mark.parametrize("target", ["export", "onnx"])
def test_one_run_lists_every_blocker(target):
    model = load(SOURCE).Model().eval()
    with pytest.raises(VerificationError) as raised:
        capture(model, (torch.randn(3, 4),), target, dynamic_shapes=({0: "batch"},))
    text = str(raised.value)
    assert "Could not guard on data-dependent expression" in text.splitlines()[0]
    assert [clue.location.line for clue in raised.value.report[target].clues] == [7, 8, 9]
    assert "it holds only while x.shape[0] == 3" in text
    assert "keep the value as a 0-dim tensor" in text and "`patches=`" in text
    assert "prepare" not in text


def test_a_cause_is_whole_and_has_no_advice_after_it():
    cause = "word " * 100 + "end:\n\n  - the reason,\n  on two lines."
    text = summarise(RuntimeError(f"{cause}\n\nFor more, see the manual."))
    assert text == f"RuntimeError: {'word ' * 100}end: - the reason, on two lines."


def test_a_dump_of_values_ends_after_a_word():
    assert summarise(ValueError("1234567 " * 1000)).endswith(" 1234567 ...")
