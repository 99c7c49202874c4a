"""The cases are found and repaired."""

from pathlib import Path

import pytest
from capture_grading import reseed
from grading import QUICK_TARGETS, load, reference, verdict

import traceready

CASES = Path(__file__).parents[1] / "corpus" / "cases"

FAULTS = {
    "assignment_to_data": ("data-attribute", "code.data ="),
    "buffer_sliced_by_size": ("constant-sliced-by-size", "self.table[:"),
    "cuda_call_in_forward": ("cuda-call", ".cuda()"),
    "data_branch_rescale": ("tensor-branch", ".any():"),
    "generator_expression": ("traced-iteration", "for p in"),
    "global_constant": ("global-constant", "LOG_STD_LOW"),
    "grid_cached_by_shape": ("lazy-cache", "if self.columns"),
    "int_scaled_resize": ("shape-int-cast", "rows = int("),
    "item_as_length": ("tensor-to-number", ".item()"),
    "lazy_mask_cache": ("lazy-cache", "if self.future"),
    "len_of_tensor": ("len-of-tensor", "len(feat)"),
    "loop_over_time": ("loop-over-size", "for t in"),
    "math_sqrt_of_size": ("math-of-size", "math.sqrt("),
    "module_built_in_forward": ("layer-in-forward", "nn.Upsample("),
    "next_parameter_device": ("next-parameter", "next("),
    "numpy_anchor_centres": ("numpy-in-forward", "np.arange("),
    "pad_only_if_needed": ("conditional-pad", "if missing"),
    "plain_tensor_attribute": ("tensor-attribute", "self.centre ="),
    "pool_kernel_int_list": ("size-list", "[int(n)"),
    "print_statistics": ("print-in-forward", "print("),
    "python_list_of_modules": ("plain-module-list", "self.order"),
    "raise_on_shape": ("raise-on-shape", "if tokens.dim()"),
    "slice_assignment": ("slice-assignment", "late[:, 1:] ="),
    "star_unpacked_sizes": ("starred-sizes", "*x.shape"),
    "submodule_behind_flag": ("absent-layer", "self.gate(x)"),
    "super_forward_call": ("super-forward", "super().forward"),
    "topk_min_of_size": ("min-max-of-sizes", "min(self.keep"),
    "unannotated_scalar_arguments": ("argument-annotation", "def shuffle("),
    "unused_checkpoint_branch": ("checkpoint-branch", "checkpoint(block"),
    "window_reverse_int_batch": ("shape-int-cast", "n = int("),
    "zeros_with_loose_sizes": ("loose-sizes", "torch.zeros("),
}
"""For each case, a rule that must report it and a piece of the line that it must point to."""


each_case = pytest.mark.parametrize("path", sorted(CASES.glob("*.py")), ids=lambda path: path.stem)


@each_case
def test_a_case_is_reported_at_its_line(path):
    source, (rule, code) = path.read_text(), FAULTS[path.stem]
    findings = traceready.rewrite(source, targets="all").findings
    lines = [source.splitlines()[finding.line - 1] for finding in findings if finding.rule == rule]
    assert any(code in line for line in lines), findings


@each_case
def test_a_case_is_repaired(path):
    source = path.read_text()
    code = traceready.rewrite(source, targets="all", unsafe_fixes=True).code
    assert traceready.rewrite(code, targets="all", unsafe_fixes=True).code == code
    before, after = load(source), load(code)
    reseed()
    original = reference(before.build, before.inputs())
    for target in ("eager", *QUICK_TARGETS):
        assert verdict(original, after.build, target) == "ok", target
