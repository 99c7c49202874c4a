"""Each silently wrong capture among the cases is flagged from one example, with its line."""

from pathlib import Path

import pytest
import torch

from traceready import verify
from traceready.workflows.sources import Source

CASES = Path(__file__).parent.parent / "corpus" / "cases"

WRONG = {
    "assignment_to_data": ("fx,trace", "self.decode(code)"),
    "data_branch_rescale": ("trace", "if (y.abs() > self.limit).any():"),
    "int_scaled_resize": ("trace,onnx", "rows = int("),
    "item_as_length": ("trace", "lengths.max().item()"),
    "len_of_tensor": ("trace,onnx", "len(feat)"),
    "loop_over_time": ("trace", "for t in range("),
    "math_sqrt_of_size": ("trace,onnx", "math.sqrt("),
    "pad_only_if_needed": ("trace,onnx", "if missing > 0:"),
    "pool_kernel_int_list": ("trace,onnx", "int(n) for n in"),
    "topk_min_of_size": ("trace", "min(self.keep"),
    "window_reverse_int_batch": ("trace,onnx", "n = int("),
}
STATIC = {"grid_cached_by_shape", "numpy_anchor_centres"}


def verified(name, targets):
    case = Source.find(str(CASES / f"{name}.py")).load()
    torch.manual_seed(0)
    return verify(case.build(), case.inputs()[0], targets=targets, placement=False)


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_capture_is_flagged_at_its_line(name):
    targets, code = WRONG[name]
    for result in verified(name, targets):
        assert result.verdict == "wrong", result
        assert code in result.location.code


@pytest.mark.parametrize("name", sorted({path.stem for path in CASES.glob("*.py")} - set(WRONG)))
@pytest.mark.torchscript
def test_no_other_trace_is_called_wrong(name):
    assert verified(name, "trace")["trace"].verdict == ("static" if name in STATIC else "ok")
