import json
import os
import sys
from pathlib import Path

import pytest

from traceready.rules import all_rules

BOTH = ["len-of-tensor", "shape-int-cast"]


def test_exit_status_tells_findings_from_none_and_nothing_is_edited(work):
    path = work.write("net.py")
    assert work.run("check").status == 1
    assert path.read_text() == work.model
    work.write("net.py", work.fixed)
    assert work.run("check") == (0, "", "Checked 1 file. Nothing to report.\n")


def test_an_empty_folder_is_not_reported_as_clean(work):
    assert "nothing was checked" in work.run("check").err


def test_select_and_ignore_take_rules_and_topics(work):
    work.write("net.py")
    assert sorted(work.rules()) == BOTH
    assert work.rules("--select", "len-of-tensor") == ["len-of-tensor"]
    assert work.rules("--select", "sizes", "--ignore", "len-of-tensor") == ["shape-int-cast"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--select", "shape-int-cats"], "did you mean 'shape-int-cast'"),
        (["--ignore", "nonsense"], "unknown rule 'nonsense'"),
        (["--target", "tvm"], "unknown target 'tvm'"),
        (["--select", "len-of-tensor", "--target", "script"], "no rule is left to run"),
        (["--ignore", "all"], "no rule is left to run"),
        (["missing.py"], "missing.py: no such file or folder"),
        (["-", "net.py"], "standard input cannot be read together"),
    ],
)
def test_bad_arguments_get_one_message(work, arguments, message):
    work.write("net.py")
    run = work.run("check", *arguments)
    assert (run.status, run.out, run.err.count("\n")) == (2, "", 1)
    assert message in run.err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"def f(:\n", "bad.py:1: syntax error"),
        (b"x = '\xff'\n", "bad.py: cannot be decoded"),
        ("x = 1\n".encode("utf-16"), "UTF-16"),
        (b"x = 1\0\n", "null bytes"),
        (b"#" * 10_000_001, "bad.py: is over 10 MB"),
    ],
    ids=["syntax", "encoding", "utf-16", "binary", "size"],
)
@pytest.mark.parametrize("command", ["check", "fix"])
def test_a_bad_file_is_refused_and_the_others_are_done(work, command, content, message):
    bad, good = work.write("bad.py", content), work.write("good.py")
    run = work.run(command)
    assert run.status == 2
    assert message in run.err
    assert bad.read_bytes() == content
    assert "good.py:7" in run.out if command == "check" else good.read_text() == work.fixed


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="this Python reads it")
def test_newer_syntax_is_named_as_such(work):
    work.write("new.py", "type Size = int\n")
    assert "newer than the running Python" in work.run("check").err


@pytest.mark.parametrize(
    "expression",
    ["(" * 5000 + "2" + ")" * 5000, "2" + " + 0" * 100_000, "-" * 100_000 + "2", "2" + "+0" * 900],
    ids=["brackets", "sum", "signs", "parses"],
)
def test_deep_nesting_is_refused_without_a_crash(work, expression):
    deep = work.model.replace("/ 2)", f"/ ({expression}))")
    path = work.write("deep.py", deep)
    run = work.python("-m", "traceready", "fix")
    assert run.status == 2
    assert "nested too deeply" in run.err
    assert "Traceback" not in run.err
    assert path.read_text() == deep


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_not_waited_for(work):
    os.mkfifo("pipe.py")
    assert "not a regular file" in work.run("check", "pipe.py").err


@pytest.mark.parametrize(
    ("old", "new", "left"),
    [
        ("/ 2)", "/ 2)  # traceready: ignore[shape-int-cast]", ["len-of-tensor"]),
        ("/ 2)", "/ 2)  # noqa  # traceready: ignore", ["len-of-tensor"]),
        ("/ 2)", "/ 2)  # traceready: ignore[len-of-tensor]", BOTH),
        ("/ 2)", "/ 2); note = '# traceready: ignore'", BOTH),
        ("/ 2)", "/ 2\n        )  # traceready: ignore", ["len-of-tensor"]),
        ("        return", "        # traceready: ignore[sizes]\n        return", BOTH[1:]),
        ("    def", "    # traceready: ignore\n    def", []),
        ("import torch\n", "# traceready: ignore[len-of-tensor]\nimport torch\n", BOTH[1:]),
        ("/ 2)", "/ 2)  # traceready: ignore-file[len-of-tensor, shape-int-cast]", []),
    ],
)
def test_suppression_comments_hide_findings_and_stop_their_fixes(work, old, new, left):
    path = work.write("net.py", work.model.replace(old, new))
    assert sorted(work.rules()) == left
    assert work.run("fix").status == 0
    assert ("int(x.shape" in path.read_text()) == ("shape-int-cast" not in left)
    assert ("len(x)" in path.read_text()) == ("len-of-tensor" not in left)


def test_a_comment_that_names_no_rule_is_an_error(work):
    work.write("net.py", work.model.replace("/ 2)", "/ 2)  # traceready: ignore[int-cats]"))
    run = work.run("check")
    assert run.status == 2
    assert "net.py:7: a comment ignores an unknown rule 'int-cats'" in run.err


def test_standard_input_takes_the_name_and_settings_that_it_is_given(work):
    work.write("pkg/pyproject.toml", '[tool.traceready]\nignore = ["len-of-tensor"]\n')
    arguments, code = ["check", "--output-format", "json", "-"], work.model.encode()
    found = json.loads(work.run(*arguments, stdin=code).out)
    assert [finding["path"] for finding in found] == ["<stdin>"] * 2
    found = json.loads(work.run(*arguments, "--stdin-filename", "pkg/a.py", stdin=code).out)
    assert [(finding["path"], finding["rule"]) for finding in found] == [("pkg/a.py", BOTH[1])]


@pytest.mark.parametrize(
    ("command", "unwanted"), [("check", {"libcst", "rich", "torch"}), ("fix", {"rich", "torch"})]
)
def test_neither_the_users_code_nor_heavy_libraries_are_imported(work, command, unwanted):
    work.write("pkg/__init__.py", "open('ran', 'w')\n")
    work.write("pkg/net.py", f"import pkg\nopen('ran', 'w')\n{work.model}")
    program = f"import sys, traceready.cli as c; c.main(['{command}']); print(*sys.modules)"
    modules = set(work.python("-c", program).out.splitlines()[-1].split())
    assert "traceready.engine" in modules
    assert modules.isdisjoint({*unwanted, "pkg"})
    assert not Path("ran").exists()


def test_without_torch_verify_says_what_to_install(work):
    work.write("net.py")
    program = (
        "import sys, traceready.cli as c; sys.modules['torch'] = None;"
        "sys.exit(c.main(['verify', 'net.py:Net', '--input', '2x4']))"
    )
    run = work.python("-c", program)
    assert run.status == 2
    assert "needs torch" in run.err
    assert "Traceback" not in run.err


def test_workers_report_what_one_process_does(work):
    for number in range(6):
        work.write(f"net{number}.py")
    work.write("net3.py", "def f(:\n")
    one, three = (work.python("-m", "traceready", "check", "--jobs", jobs) for jobs in "13")
    assert one == three
    assert one.out.count("shape-int-cast") == 5


def test_rule_lists_every_rule_and_prints_its_page(work):
    listed = {line.split()[0] for line in work.run("rule").out.splitlines()}
    assert listed >= set(all_rules())
    page = Path(__file__).parents[2] / "rewrites" / "shape-int-cast.md"
    assert work.run("rule", "shape-int-cast") == (0, page.read_text("utf-8"), "")
    assert work.run("rule", "../README").status == 2


def test_selected_rules_that_did_not_run_are_named(work):
    work.write("net.py")
    assert "for another --target: absent-layer" in work.run("check", "--select", "script").err
    assert "warning" not in work.run("check", "--select", "script", "--target", "script").err
