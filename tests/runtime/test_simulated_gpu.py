"""Without a GPU, the tests that need one run on the simulated one, in a process of their own."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch


@pytest.mark.thorough
@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
@pytest.mark.skipif(
    sys.platform != "linux" or not torch.version.cuda, reason="it needs a CUDA build"
)
def test_the_cuda_tests_pass():
    tests = Path(__file__).parents[1]
    files = [
        file for file in tests.rglob("test_*.py") if re.search("cuda|device", file.read_text())
    ]
    command = [sys.executable, "-m", "pytest", "-q", "--simulated-cuda", "-m", "cuda", *files]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-4000:]
    assert re.search(r"\d\d+ passed", done.stdout)
