from pathlib import Path

import pytest

from traceready.settings import Configuration


def settings(work, text, folder="."):
    work.write(f"{folder}/pyproject.toml", f"[tool.traceready]\n{text}\n")


def test_each_file_has_the_nearest_settings(work):
    for name in ("a.py", "own/b.py", "plain/c.py"):
        work.write(name)
    settings(work, 'ignore = ["len-of-tensor"]')
    settings(work, 'select = ["len-of-tensor"]', "own")
    work.write("plain/pyproject.toml", '[project]\nname = "plain"\n')
    assert {finding["path"]: finding["rule"] for finding in work.findings()} == {
        "a.py": "shape-int-cast",
        "own/b.py": "len-of-tensor",
        "plain/c.py": "shape-int-cast",
    }
    assert len(work.findings()) == 3


def test_options_override_the_settings(work):
    work.write("net.py")
    settings(work, 'targets = ["fx"]\nignore = ["shape-int-cast"]')
    assert work.rules() == ["len-of-tensor"]
    assert work.rules("--target", "script") == []
    assert work.rules("--ignore", "len-of-tensor") == []
    assert work.rules("--select", "shape-int-cast") == ["shape-int-cast"]


def test_per_file_ignores(work):
    for name in ("net.py", "old/deep/net.py", "new/legacy_net.py"):
        work.write(name)
    settings(work, 'per-file-ignores = { "old" = ["all"], "legacy_*.py" = ["len-of-tensor"] }')
    paths = [finding["path"] for finding in work.findings()]
    assert paths == ["net.py", "net.py", "new/legacy_net.py"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('target = ["fx"]', "unknown key 'target': the keys are targets, "),
        ('targets = ["tvm"]', "targets: unknown target 'tvm'"),
        ("select = []", "select: names no rule"),
        ('ignore = ["nonsense"]', "ignore: unknown rule 'nonsense'"),
        ("exclude = [1]", "exclude must be a list of strings"),
        ('per-file-ignores = ["a.py"]', "per-file-ignores must be a table"),
        ("baseline = true", "baseline must be the path of a file"),
        ("exclude = [", "is not valid TOML"),
    ],
)
def test_bad_settings_get_one_message_and_no_file_is_fixed_without_them(work, text, message):
    paths = work.write("a.py"), work.write("deep/b.py")
    settings(work, text)
    run = work.run("fix", *paths)
    assert (run.status, run.err.count("\n")) == (2, 1)
    assert "pyproject.toml: " in run.err
    assert message in run.err
    assert [path.read_text() for path in paths] == [work.model] * 2


def test_settings_saved_on_windows_are_read(work):
    work.write("net.py")
    work.write("pyproject.toml", '\ufeff[tool.traceready]\r\nignore = "len-of-tensor"\r\n')
    assert work.rules() == ["shape-int-cast"]


@pytest.mark.parametrize(
    ("text", "oldest"),
    [
        ('project.requires-python = ">=3.8"', (3, 8)),
        ('project.requires-python = "<4, !=3.11.*, >= 3.10.2"', (3, 10)),
        ('project.requires-python = "~=3.9.0"', (3, 9)),
        ('project.requires-python = "==3.12.*"', (3, 12)),
        ('project.requires-python = "<3.13"', None),
        ('tool.poetry.dependencies.python = "^3.11 || ~3.7"', (3, 7)),
    ],
)
def test_the_oldest_python_comes_from_the_project(work, text, oldest):
    work.write("pyproject.toml", text)
    settings(work, "", "inner")
    assert Configuration().selection(Path.cwd() / "inner" / "net.py").python == oldest


def test_discovery_honours_gitignore_as_git_does(work):
    kept = ["a.py", "gen_keep.py", "sub/gen_b.py", "sub/top.py"]
    for name in (*kept, "gen_a.py", "top.py", "out/a.py", "sub/out/a.py", "sub/x.py", "mine.py"):
        work.write(name)
    work.write(".gitignore", "gen_*.py\r\n!gen_keep.py\r\n/top.py\r\nout/\r\nbad\\\r\n")
    work.write("sub/.gitignore", "x.py\n!gen_b.py\n")
    work.write(".git/info/exclude", "mine.py\n")
    assert work.paths() == kept
    assert work.paths("sub") == kept[2:]
    assert work.paths("out", "top.py") == ["out/a.py", "top.py"]


def test_environments_and_build_products_are_passed_over(work):
    for name in (".tox/a.py", "env/a.py", "build/lib/a.py", "a.txt", "pkg/build/__init__.py"):
        work.write(name)
    work.write("env/pyvenv.cfg", "")
    Path("pkg/loop").symlink_to(".")
    assert work.paths() == ["pkg/build/__init__.py"]


def test_exclude_yields_to_a_named_path_unless_forced(work):
    for name in ("net.py", "vendor/lib/net.py", "sub/net_pb2.py"):
        work.write(name)
    settings(work, 'exclude = ["./vendor", "*_pb2.py"]')
    assert work.paths() == ["net.py"]
    for name in ("vendor", "vendor/lib", "vendor/lib/net.py"):
        assert work.paths(name) == ["vendor/lib/net.py"]
        assert work.paths("--force-exclude", name, "net.py") == ["net.py"]


@pytest.mark.parametrize(
    ("files", "length"),
    [
        ({}, None),
        ({"pyproject.toml": "[project]"}, None),
        ({"pyproject.toml": "[tool.ruff]\nline-length = 100"}, 100),
        ({"pyproject.toml": "[tool.ruff.lint]"}, 88),
        ({"pyproject.toml": "[tool.black]"}, 88),
        ({"pyproject.toml": "[tool.ruff]\n[tool.black]\nline-length = 79"}, 79),
        ({"ruff.toml": ""}, 88),
        ({"ruff.toml": "line-length = 90", "pyproject.toml": "tool.ruff.line-length = 70"}, 90),
        ({"ruff.toml": "line-length = 90", ".ruff.toml": "line-length = 70"}, 70),
        ({"ruff.toml": "line-length = 90", "inner/pyproject.toml": "[tool.traceready]"}, 90),
        ({"ruff.toml": "line-length = 90", "inner/ruff.toml": "line-length = 120"}, 120),
        ({"ruff.toml": "line-length = 90", "inner/.git/HEAD": ""}, None),
        ({"ruff.toml": "line-length = 90", "inner/ruff.toml": "line-length = ["}, 90),
        ({"ruff.toml": "line-length = true"}, None),
        ({"ruff.toml": "line-length = 0"}, None),
        ({"pyproject.toml": "tool.black = 3"}, None),
    ],
)
def test_the_line_length_comes_from_the_formatter(work, files, length):
    for name, text in files.items():
        work.write(name, text)
    assert Configuration().selection(Path.cwd() / "inner" / "net.py").line_length == length
