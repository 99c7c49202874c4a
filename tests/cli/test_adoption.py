import json
import re
import shlex
from pathlib import Path

import pytest

OLD = """\
from torch import nn


class Net(nn.Module):
    def forward(self, x):
        rows = len(x)  # Rows.
        while x.sum() > 0:
            x = x - torch.rand_like(x)
        return x.reshape(rows, -1)
"""
BASELINE = "--baseline", "known.json"
PAGE = (Path(__file__).parents[2] / "docs" / "adoption.md").read_text()


@pytest.fixture
def old(work):
    """A file with a finding that has a fix and one that has none, both in a baseline."""
    path = work.write("pkg/net.py", OLD)
    assert {finding["fix"] for finding in work.findings()} == {"safe", None}
    run = work.run("check", "--write-baseline", "known.json")
    assert run == (0, "", "Checked 1 file. Wrote 2 findings to known.json.\n")
    return path


def recorded():
    files = json.loads(Path("known.json").read_text())["files"]
    return {name: len(entries) for name, entries in files.items()}


@pytest.mark.parametrize("command", [["check"], ["fix"], ["fix", "--diff"]], ids=" ".join)
def test_exit_zero_forgives_findings_but_not_errors(work, command):
    work.write("net.py", OLD)
    run = work.run(*command, "--exit-zero")
    assert (run.status, "net.py" in run.out) == (0, True)
    assert work.run(*command, "--exit-zero", "net.py", "missing.py").status == 2


def test_fix_only_says_nothing_of_what_is_left(work):
    path = work.write("net.py", OLD)
    assert work.run("fix", "--fix-only", "--diff").status == 1
    assert work.run("fix", "--fix-only") == (0, "", "Checked 1 file. Fixed 1 finding in 1 file.\n")
    assert path.read_text() == OLD.replace("len(x)", "x.shape[0]")
    assert work.run("fix", "--fix-only", "--diff") == (0, "", "Checked 1 file.\n")
    assert work.run("fix", "--fix-only", "missing.py").status == 2


@pytest.mark.parametrize("command", ["check", "fix"])
@pytest.mark.parametrize(
    "edit",
    [
        lambda code: "import os\n\n" + code,
        lambda code: code.replace("    ", "\t").replace("\n", "\r\n"),
        lambda code: code.replace("Rows.", "The batch."),
        lambda code: code.replace("len(x)", "len(\n            x,  # All.\n        )"),
        lambda code: code.replace("x = x - ", "x = x + "),
        lambda code: code.replace("Net", "Other").replace("rows", "é"),
    ],
    ids=["moved", "indented", "comment", "wrapped", "body", "renamed"],
)
def test_an_accepted_finding_is_neither_reported_nor_fixed(work, old, command, edit):
    work.write(old, edit(OLD))
    closing = "Checked 1 file. Nothing to report. The baseline hid 2 findings.\n"
    assert work.run(command, *BASELINE) == (0, "", closing)
    assert old.read_bytes().decode() == edit(OLD)


@pytest.mark.parametrize(
    ("before", "copy", "line"),
    [
        ("        rows =", "        x = x.view(len(x), -1)\n", 6),
        ("        while", "        rows = len(x)\n", 7),
        (
            "class Net",
            "class A(nn.Module):\n    def forward(self, x):\n        rows = len(x)\n"
            "        return x.view(rows)\n",
            6,
        ),
    ],
)
def test_a_second_copy_is_reported_and_fixed(work, old, before, copy, line):
    work.write(old, OLD.replace(before, copy + before))
    assert [finding["line"] for finding in work.findings(*BASELINE)] == [line]
    run = work.run("fix", *BASELINE)
    assert (run.status, "hid 2 findings" in run.err) == (0, True)
    assert old.read_text() == OLD.replace(before, copy.replace("len(x)", "x.shape[0]") + before)


def test_a_copy_in_another_file_is_reported(work, old):
    work.write("pkg/new.py", OLD)
    assert work.paths(*BASELINE, "--jobs", "2") == ["pkg/new.py"]


def test_the_setting_and_the_option_work_from_any_folder(work, old, monkeypatch):
    monkeypatch.chdir("pkg")
    assert work.findings("--baseline", "../known.json") == []
    work.write("../pyproject.toml", '[tool.traceready]\nbaseline = "known.json"\n')
    assert work.findings() == []
    assert work.run("check", "--stdin-filename", "net.py", stdin=OLD.encode()).status == 0
    work.write("none.json", '{"traceready-baseline": 1, "files": {}}')
    assert len(work.findings("--baseline", "none.json")) == 2


def test_a_notebook_has_entries_that_survive_a_new_cell(work):
    def write(*sources):
        cells = [{"cell_type": "code", "source": source} for source in sources]
        work.write("a.ipynb", json.dumps({"cells": cells}))

    write(OLD)
    work.run("check", "--write-baseline", "known.json")
    write("!ls", OLD)
    assert (len(work.findings()), work.findings(*BASELINE)) == (2, [])


def test_writing_replaces_only_what_was_checked(work, old):
    other = work.write("other.py", OLD)
    work.run("check", "--write-baseline", "known.json", other)
    assert recorded() == {"other.py": 2, "pkg/net.py": 2}
    work.write(other, "def f(:")
    work.run("fix", old)
    run = work.run("check", "--write-baseline", "known.json", "--select", "len-of-tensor")
    assert (run.status, recorded()) == (2, {"other.py": 2, "pkg/net.py": 1})
    other.unlink()
    work.run("check", "--write-baseline", "known.json", "pkg")
    assert recorded() == {"other.py": 2, "pkg/net.py": 1}
    work.run("check", "--write-baseline", "known.json")
    assert recorded() == {"pkg/net.py": 1}


def test_writing_again_gives_the_same_bytes(work, old, monkeypatch):
    first = Path("known.json").read_bytes()
    work.write(old, "\n\n" + OLD.replace("    ", "  "))
    work.write("pyproject.toml", '[tool.traceready]\nbaseline = "again.json"\n')
    monkeypatch.chdir("pkg")
    assert work.run("check", "--write-baseline", "../again.json").status == 0
    assert Path("../again.json").read_bytes() == first


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("<<<<<<< HEAD\n", "is not a baseline: broken JSON"),
        (b"\xff{", "is not a baseline: broken JSON"),
        ("[]", 'is not a baseline: it has no "traceready-baseline" key'),
        ('{"traceready-baseline": 2}', "has format 2, and this traceready reads format 1"),
        ('{"traceready-baseline": 1, "files": {"a.py": [{}]}}', "is not a baseline: its entries"),
    ],
)
def test_a_broken_baseline_is_an_error_and_is_not_replaced(work, old, content, message):
    before = work.write("known.json", content).read_bytes()
    for arguments in (["fix", *BASELINE], ["check", "--write-baseline", "known.json"]):
        run = work.run(*arguments)
        assert (run.status, f"known.json: {message}" in run.err) == (2, True)
    assert (Path("known.json").read_bytes(), old.read_text()) == (before, OLD)


def test_a_missing_baseline_is_one_error_and_nothing_is_fixed(work):
    paths = work.write("a.py"), work.write("deep/b.py")
    work.write("pyproject.toml", '[tool.traceready]\nbaseline = "known.json"\n')
    for run in (work.run("fix"), work.run("fix", *BASELINE)):
        assert (run.status, run.err.count("\n")) == (2, 1)
        assert "known.json: there is no such baseline" in run.err
    assert [path.read_text() for path in paths] == [work.model] * 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere/known.json"], "cannot be written"),
        (["pkg"], "cannot be read"),
        (["known.json", *BASELINE], "cannot be used with"),
        (["known.json", "-"], "cannot be used with"),
    ],
)
def test_a_baseline_that_cannot_be_written_is_an_error(work, old, arguments, message):
    run = work.run("check", "--write-baseline", *arguments)
    assert (run.status, message in run.err) == (2, True)


def test_the_commands_of_the_guide_pass_on_an_old_codebase(work):
    work.write("models/net.py", OLD)
    work.write("pyproject.toml", re.search(r"```toml\n(.*?)```", PAGE, re.DOTALL)[1])
    commands = re.findall(r"^(?: *- run: )?traceready (.*)", PAGE, re.MULTILINE)
    assert len(commands) > 4
    for command in commands:
        run = work.run(*shlex.split(command, comments=True))
        assert run.status == 0, (command, run.err)
    assert "len(x)" not in Path("models/net.py").read_text()
