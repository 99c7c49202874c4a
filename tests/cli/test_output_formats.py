import json

from traceready.report.terminal import printable

HOSTILE = "\x1b[2J\u202e[red]"


def test_full_underlines_the_source(work):
    work.write("net.py")
    lines = work.run("check", "--select", "shape-int-cast").out.splitlines()
    assert lines[0].startswith("net.py:7:16: shape-int-cast: ")
    assert lines[1:4] == [
        "  |",
        "7 |         half = int(x.shape[1] / 2)",
        "  |                ^^^^^^^^^^^^^^^^^^^",
    ]
    assert "silently wrong" in lines[4]
    assert lines[5].startswith("  = fix (safe)")


def test_the_underline_follows_tabs_and_wide_characters(work):
    work.write("net.py", work.model.replace("    ", "\t").replace("half", "半分"))
    lines = work.run("check", "--select", "shape-int-cast").out.splitlines()
    assert lines[0].startswith("net.py:7:8: ")
    assert lines[2:4] == [
        "7 |         半分 = int(x.shape[1] / 2)",
        "  |                ^^^^^^^^^^^^^^^^^^^",
    ]


def test_silently_wrong_results_come_before_loud_failures(work):
    work.write(
        "a.py", work.fixed.replace("        half", "        assert x.shape[1] > 1\n        half")
    )
    work.write("b.py")
    lines = work.run("check", "--output-format", "concise").out.splitlines()
    assert [line.split(": ")[:2] for line in lines] == [
        ["b.py:7:16", "shape-int-cast"],
        ["b.py:8:26", "len-of-tensor"],
        ["a.py:7:9", "shape-assert"],
    ]


def test_json_is_a_list_even_when_a_file_is_bad(work):
    work.write("bad.py", "def f(:\n")
    assert work.run("check", "--output-format", "json")[:2] == (2, "[]\n")
    work.write("net.py")
    first = json.loads(work.run("check", "--output-format", "json").out)[0]
    place = {"path": "net.py", "line": 7, "column": 16, "end_line": 7, "end_column": 35}
    assert first.items() >= {**place, "rule": "shape-int-cast", "fix": "safe"}.items()
    assert "trace" in first["silent"]


def test_a_file_name_cannot_forge_an_annotation(work):
    work.write("a,b%\n::warning::c.py")
    lines = work.run("check", "--output-format", "github").out.splitlines()
    assert len(lines) == 2
    assert lines[0].startswith(
        "::error title=traceready (shape-int-cast),file=a%2Cb%25%0A%3A%3Awarning%3A%3Ac.py,"
        "line=7,endLine=7,col=16,endColumn=35::"
    )


def test_users_text_stays_text(work):
    name = f"{HOSTILE}.py"
    work.write(name, work.model.replace("/ 2)", f"/ 2)  # {HOSTILE}"))
    work.write(f"bad{name}", "def f(:\n")
    assert work.findings(name)[0]["path"] == name
    shown = [work.run("check", "--output-format", f)[1:] for f in ("full", "concise", "github")]
    shown.append([work.on_terminal("-m", "traceready", "fix", "--diff", NO_COLOR="1")])
    for text in map("".join, shown):
        assert "\x1b" not in text
        assert "\u202e" not in text
        assert printable(HOSTILE) in text


def test_statistics_count_each_rule(work):
    work.write("a.py")
    work.write("b.py", work.model.replace("len(x)", "-1"))
    run = work.run("check", "--statistics")
    assert run.status == 1
    assert [line.split() for line in run.out.splitlines()] == [
        ["count", "safe", "unsafe", "manual", "rule"],
        ["2", "2", "0", "0", "shape-int-cast"],
        ["1", "1", "0", "0", "len-of-tensor"],
    ]
    assert [row["count"] for row in work.findings("--statistics")] == [2, 1]


def test_colour_appears_only_on_a_terminal_that_wants_it(work):
    work.write("net.py")
    assert "\x1b[31mshape-int-cast" in work.on_terminal("-m", "traceready", "check")
    assert "\x1b" not in work.on_terminal("-m", "traceready", "check", NO_COLOR="1")
    assert "\x1b" not in work.run("check").out


def test_a_long_run_shows_a_bar_on_a_terminal_only(work):
    program = (
        "import traceready.report.terminal as t; t._QUIET_SECONDS = -1;"
        "print(list(t.with_progress(range(4), 4)))"
    )
    shown = work.on_terminal("-c", program)
    assert "25%" in shown
    assert "[0, 1, 2, 3]" in shown
    assert work.python("-c", program) == (0, "[0, 1, 2, 3]\n", "")


def test_a_fault_of_placement_is_not_called_a_failed_capture(work):
    work.write(
        "net.py",
        "import torch\nclass Net(torch.nn.Module):\n"
        "    def forward(self, x):\n        return x.sum(1) + torch.tensor([1.0, 2.0])\n",
    )
    assert "onnx can fail after a move to another device" in work.run("check").out


def test_only_the_targets_that_mind_a_move_are_said_to_fail_after_one(work):
    source = work.model.replace("class Net", "SCALE = torch.ones(2)\n\n\nclass Net")
    work.write("net.py", source.replace("half, 2)", "half, 2) * SCALE"))
    out = work.run("check", "--target", "script", "--select", "global-tensor").out
    assert "= script fails; fx, trace, export and onnx can fail after a move" in out
