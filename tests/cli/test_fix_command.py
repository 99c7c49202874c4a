import dataclasses
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from traceready import rewrite
from traceready.cli import fix
from traceready.editing.edits import Code, Fix, Replace
from traceready.rules import Hit, all_rules

FORMS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "mixed": lambda text: text.replace(":\n", ":\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "coding": lambda text: f"# -*- coding: latin-1 -*-\n# caf\xe9\n{text}".encode("latin-1"),
    "tabs": lambda text: text.replace("    ", "\t").encode(),
    "two spaces": lambda text: text.replace("    ", "  ").encode(),
    "no final newline": lambda text: text.rstrip().encode(),
    "names": lambda text: text.replace("half", "半分").encode(),
    "semicolon": lambda text: text.replace("\n        return", "; return").encode(),
    "form feed": lambda text: text.replace("class", "\f\n# a\u2028b\nclass").encode(),
}

# The size of the window is known to be an int only once the other file has been fixed.
CALLER = """\
from torch import nn

from .windows import split


class Net(nn.Module):
    def __init__(self, window_size=4):
        super().__init__()
        self.window_size = window_size

    def forward(self, x):
        return split(x, self.window_size)
"""
WINDOWS = """\
def split(x, window_size):
    count = int(x.shape[1] / window_size)
    return x.reshape(x.shape[0], count, window_size)
"""


@pytest.mark.parametrize("form", FORMS)
def test_a_file_gets_the_clean_files_fix_and_keeps_its_form(work, form):
    path = work.write("net.py", FORMS[form](work.model))
    assert work.run("fix").status == 0
    assert path.read_bytes() == FORMS[form](work.fixed)


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.parametrize("form", FORMS)
def test_the_diff_is_a_patch_and_nothing_is_written(work, form):
    path = work.write("my models/nét.py", FORMS[form](work.model))
    run = work.run("fix", "--diff")
    assert (run.status, path.read_bytes()) == (1, FORMS[form](work.model))
    subprocess.run(["git", "apply"], input=run.out.encode(errors="surrogateescape"), check=True)
    assert path.read_bytes() == FORMS[form](work.fixed)
    assert work.run("fix", "--diff")[:2] == (0, "")


def test_a_second_fix_does_not_touch_the_file(work):
    path = work.write("net.py")
    assert "Fixed 2 findings in 1 file. Nothing left" in work.run("fix").err
    before = path.stat()
    assert work.run("fix").status == 0
    assert (path.stat().st_ino, path.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def test_an_unsafe_fix_waits_for_its_option(work):
    code = work.fixed.replace("x.shape[1] // 2", "int(x.shape[1] * 0.7)")
    path = work.write("net.py", code)
    run = work.run("fix")
    assert (run.status, path.read_text()) == (1, code)
    assert "fix (unsafe)" in run.out
    assert work.run("fix", "--unsafe-fixes").status == 0
    assert path.read_text() != code


def test_standard_input_is_fixed_to_standard_output(work):
    code = FORMS["crlf"](work.model)
    assert work.run("fix", "-", stdin=code)[:2] == (0, work.fixed.replace("\n", "\r\n"))
    assert work.run("fix", "-", stdin=b"def f(:\n")[:2] == (2, "def f(:\n")
    assert os.listdir() == [".git"]


def test_the_order_of_files_and_the_number_of_workers_do_not_matter(work):
    outcomes = []
    for arguments in (["pkg/net.py", "pkg/windows.py"], ["pkg/windows.py", "pkg", "--jobs", "2"]):
        work.write("pkg/__init__.py", "")
        paths = work.write("pkg/net.py", CALLER), work.write("pkg/windows.py", WINDOWS)
        work.python("-m", "traceready", "fix", *arguments)
        outcomes.append([path.read_text() for path in paths])
        assert work.run("fix", "--diff").out == ""
    assert outcomes[0] == outcomes[1] != [CALLER, WINDOWS]


def test_a_file_behind_a_link_is_fixed_once_and_the_link_stays(work):
    path = work.write("real/net.py")
    Path("link.py").symlink_to(path)
    assert "in 1 file" in work.run("fix").err
    assert (Path("link.py").is_symlink(), path.read_text()) == (True, work.fixed)


def test_a_read_only_file_keeps_its_findings(work):
    locked, other = work.write("locked.py"), work.write("other.py")
    locked.chmod(0o444)
    run = work.run("fix")
    assert (run.status, locked.read_text(), other.read_text()) == (2, work.model, work.fixed)
    assert "locked.py: was left as it is: it is read-only" in run.err
    assert "locked.py:7:16: shape-int-cast" in run.out


def test_an_edit_made_meanwhile_is_kept(work, monkeypatch):
    path, fix_files = work.write("net.py"), fix.fix_files

    def while_the_user_edits(*arguments, **options):
        results = fix_files(*arguments, **options)
        path.write_text("edited = True\n")
        return results

    monkeypatch.setattr(fix, "fix_files", while_the_user_edits)
    run = work.run("fix")
    assert (run.status, path.read_text()) == (2, "edited = True\n")
    assert "changed while it was being fixed" in run.err


def test_an_interrupt_while_writing_loses_nothing(work, monkeypatch):
    def interrupt(descriptor):
        raise KeyboardInterrupt

    path = work.write("net.py")
    monkeypatch.setattr(os, "fsync", interrupt)
    assert work.run("fix") == (2, "", "traceready: error: interrupted; no file was changed\n")
    assert (path.read_text(), sorted(os.listdir())) == (work.model, [".git", "net.py"])


def test_a_write_that_runs_out_of_room_loses_nothing(work):
    resource, path = pytest.importorskip("resource"), work.write("net.py")
    run = work.python(
        *("-B", "-m", "traceready", "fix"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50, 50)),
    )
    assert run.status == 2
    assert "net.py: was left as it is: File too large" in run.err
    assert (path.read_text(), sorted(os.listdir())) == (work.model, [".git", "net.py"])


def endless(call, facts):
    return Hit(call, "again", Fix([Replace(call, Code("(call)", call=call))]))


def unparsable(call, facts):
    return Hit(call, "broken", Fix([Replace(call, Code("a b"))]))


@pytest.mark.parametrize(
    ("check", "complaint"),
    [
        (lambda node, facts: 1 / 0, "crashed (ZeroDivisionError"),
        (endless, "never finishes"),
        (unparsable, "crashed"),
    ],
)
def test_a_rule_that_fails_is_named_and_costs_no_other_fix(work, monkeypatch, check, complaint):
    broken = dataclasses.replace(all_rules()["len-of-tensor"], check=check)
    monkeypatch.setitem(all_rules(), "len-of-tensor", broken)
    path = work.write("net.py")
    run = work.run("fix")
    assert (run.status, path.read_text()) == (2, work.fixed.replace("x.shape[0]", "len(x)"))
    assert f"net.py:8: the rule len-of-tensor {complaint}" in run.err
    with pytest.warns(UserWarning, match="the rule len-of-tensor"):
        assert rewrite(work.model).code == path.read_text()


def test_libcst_runs_it_as_a_codemod(work):
    path = work.write("net.py", FORMS["coding"](work.model))
    command = ["-m", "libcst.tool", "codemod", "-x", "traceready.codemod.FixCommand", "--no-format"]
    run = work.python(*command, "--ignore", "len-of-tensor", ".")
    assert run.status == 0, run.err
    assert path.read_bytes() == FORMS["coding"](work.fixed.replace("x.shape[0]", "len(x)"))
