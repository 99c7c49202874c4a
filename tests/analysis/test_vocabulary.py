"""What the analysis knows of tensor methods is what torch declares."""

import pytest
from tensor_methods import known, methods_by_result

from traceready import rewrite


def test_each_method_of_this_torch_is_known():
    """If this fails on a new release of torch, run `tests/support/tensor_methods.py`."""
    found = methods_by_result()
    assert set().union(*found.values()) <= set().union(*known().values())
    assert found["GIVE_A_TENSOR"] - {"cholesky"} <= known()["GIVE_A_TENSOR"]


@pytest.mark.parametrize(
    ("test", "is_reported"),
    [
        ("x.square().mean() > 4", True),
        ("x.std(1).amax() > 4", True),
        ("x.nanquantile(0.5) > 4", True),
        ("x.relu().element_size() > 2", False),
        ("x.index(3) > 4", False),
    ],
)
def test_a_branch_on_a_method_reads_a_tensor_if_the_method_gives_one(test, is_reported):
    source = f"def forward(x):\n    if {test}:\n        x = x + 1\n    return x\n"
    assert ("tensor-branch" in {one.rule for one in rewrite(source).findings}) == is_reported
