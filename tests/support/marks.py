"""Test parameters for each target, with the `torchscript` marker on those that need it."""

import pytest

TORCHSCRIPT = ("trace", "script")


def on_target(target, *values, id=None):
    """One set of parameters that starts with a target."""
    marks = [pytest.mark.torchscript] if target in TORCHSCRIPT else []
    return pytest.param(target, *values, marks=marks, id=id)


def for_targets(*targets):
    """Run a test once for each of the targets, which it takes as `target`."""
    return pytest.mark.parametrize("target", [on_target(target) for target in targets])
