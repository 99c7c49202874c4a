"""A baseline in each released format still hides the findings that it was written for.

Each `baseline_N` folder has a baseline, and as `net.txt` the `pkg/net.py` that it was written from.
"""

import shutil
from pathlib import Path

import pytest

from traceready.baseline.stored import FORMAT, Baseline
from traceready.cli import main

HERE = Path(__file__).parent


@pytest.mark.parametrize("folder", sorted(HERE.glob("baseline_*")), ids=lambda folder: folder.name)
def test_a_stored_baseline_hides_its_findings(folder, tmp_path, capsys):
    (tmp_path / "pkg").mkdir()
    shutil.copy(folder / "net.txt", tmp_path / "pkg" / "net.py")
    baseline = shutil.copy(folder / "baseline.json", tmp_path)
    assert main(["check", "--baseline", str(baseline), str(tmp_path)]) == 0
    assert "The baseline hid 4 findings." in capsys.readouterr().err


def test_the_current_format_is_written_as_it_was_stored():
    path = HERE / f"baseline_{FORMAT}" / "baseline.json"
    assert Baseline.read(path).encode().decode() == path.read_text()
