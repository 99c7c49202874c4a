"""Box suppression in a graph keeps the boxes that torchvision keeps, however many there are."""

import pytest
import torch
from grading import load
from torchvision import ops

import traceready
from traceready.helpers import operators

DETECTOR = """\
import torch
from torch import nn
from torchvision.ops import batched_nms


class Model(nn.Module):
    def forward(self, x):
        x = x[x[:, 4] > 0.5]
        kept = batched_nms(x[:, :4], x[:, 4], x[:, 5].long(), 0.4)
        return x[kept[:50]]
"""


def candidates(count, above=None):
    """Rows of a box, a score and a class, of which `above` have a score over a half."""
    generator = torch.Generator().manual_seed(count)
    corners, sides = (torch.rand(count, 2, generator=generator) * n for n in (40, 20))
    sides[::7] *= -1
    scores = torch.randperm(count, generator=generator) / (2 * count + 1)
    scores[:above] += 0.501
    classes = torch.randint(3, (count, 1), generator=generator)
    return torch.cat([corners, corners + sides, scores[:, None], classes], 1)


@pytest.mark.parametrize("count", [0, 1, 2, 300, 1000, 1001, 1500])
def test_the_helpers_equal_torchvision(count):
    boxes, scores, classes = (rows := candidates(count))[:, :4], rows[:, 4], rows[:, 5].long()
    assert torch.equal(operators._nms(boxes, scores, 0.4), ops.nms(boxes, scores, 0.4))
    want = ops.batched_nms(boxes, scores, classes, 0.4)
    assert torch.equal(operators._batched_nms(boxes, scores, classes, 0.4), want)


@pytest.mark.parametrize("target", ["export", "onnx"])
def test_a_captured_detector_gives_no_box_one_and_many(target):
    model = load(DETECTOR).Model().eval()
    program = traceready.capture(model, (candidates(20, 10),), target)
    run = program.module() if target == "export" else lambda x: program(x)[0]
    counts = []
    for x in candidates(9, 0), candidates(9, 1), candidates(400, 300), candidates(1300, 1200):
        torch.testing.assert_close(run(x), model(x))
        counts.append(len(model(x)))
    assert counts == [0, 1, 50, 50]
