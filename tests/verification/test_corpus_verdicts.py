"""Each case gets its verdict from one example, and a graph that froze something gets its line."""

from pathlib import Path

import pytest
import torch
from marks import on_target

from traceready import verify
from traceready.workflows.sources import Source

pytestmark = pytest.mark.sampled

CASES = Path(__file__).parent.parent / "corpus" / "cases"

# A case's faulty code, the targets that it makes wrong, and those that it makes static.
FLAGGED = {
    "assignment_to_data": ("self.decode(code)", "fx trace", ""),
    "data_branch_rescale": ("if (y.abs() > self.limit).any():", "trace", ""),
    "grid_cached_by_shape": (None, "trace", "export"),
    "int_scaled_resize": ("rows = int(", "trace onnx", "export"),
    "item_as_length": ("lengths.max().item()", "trace", ""),
    "len_of_tensor": ("len(feat)", "trace onnx", "export"),
    "loop_over_time": ("for t in range(", "trace", "export"),
    "math_sqrt_of_size": ("math.sqrt(", "trace onnx", "export"),
    "numpy_anchor_centres": (None, "", "trace"),
    "pad_only_if_needed": ("if missing > 0:", "trace onnx", "export"),
    "pool_kernel_int_list": ("int(n) for n in", "trace onnx", "export"),
    "topk_min_of_size": ("min(self.keep", "trace", ""),
    "window_reverse_int_batch": ("n = int(", "trace onnx", "export"),
}
FX_TAKES = {
    "global_constant",
    "lazy_mask_cache",
    "math_sqrt_of_size",
    "next_parameter_device",
    "plain_tensor_attribute",
    "python_list_of_modules",
    "submodule_behind_flag",
    "super_forward_call",
    "unannotated_scalar_arguments",
    "unused_checkpoint_branch",
}
EXPORT_REFUSES = {
    "assignment_to_data",
    "data_branch_rescale",
    "item_as_length",
    "numpy_anchor_centres",
    "print_statistics",
}

VERDICTS = {
    (target, name): verdict
    for name, (_, wrong, static) in FLAGGED.items()
    for verdict, targets in (("wrong", wrong), ("static", static))
    for target in targets.split()
}
OTHERS = [
    (target, path.stem)
    for path in sorted(CASES.glob("*.py"))
    for target in ("fx", "trace", "export")
    if (target, path.stem) not in VERDICTS
]


def verified(name, target):
    case = Source.find(str(CASES / f"{name}.py")).load()
    torch.manual_seed(0)
    return verify(case.build(), case.inputs()[0], targets=target, placement=False)[target]


@pytest.mark.parametrize(("target", "name"), [on_target(*pair) for pair in VERDICTS])
def test_a_wrong_or_static_capture_is_flagged_at_its_line(target, name):
    result, code = verified(name, target), FLAGGED[name][0]
    assert result.verdict == VERDICTS[target, name], result
    assert code is None or code in result.location.code


@pytest.mark.parametrize(("target", "name"), [on_target(*pair) for pair in OTHERS])
def test_any_other_capture_is_right_or_refused(target, name):
    is_refused = {"fx": name not in FX_TAKES, "trace": False, "export": name in EXPORT_REFUSES}
    result = verified(name, target)
    assert result.verdict == ("fails" if is_refused[target] else "ok"), result
