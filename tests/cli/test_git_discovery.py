import os
import shutil
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")

FILES = ["a.py", "b c.py", "src/a.py", "src/gen/a.py", "src/gen/b.py", "out/a.py", "out/src/é.py"]


def git(*arguments):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("GIT_") or "CONF" in k}
    done = subprocess.run(["git", *arguments], check=True, capture_output=True, env=environment)
    return done.stdout.decode()


@pytest.fixture
def repository(work):
    git("init", "-q")
    for name in FILES:
        work.write(name)
    return work


@pytest.mark.parametrize("setting", ["git", "no git", "no repository"])
@pytest.mark.parametrize(
    "patterns",
    [
        "*\n!*/\n!*.py",
        "*\n!*/\n!a.py",
        "/*\n!/src\n/src/*\n!/src/gen",
        "out/\n!out/a.py",
        "out/**\n!out/a.py",
        "a.py\n!src",
        "**/gen/[^a].py\nb\\ c.py  ",
        "src/**/a.py\n*.py/",
        "src/gen/*.py\nout/src/*",
    ],
)
def test_the_files_are_those_that_git_keeps(repository, monkeypatch, patterns, setting):
    repository.write(".gitignore", patterns)
    listed = git("ls-files", "-z", "--others", "--exclude-standard", "*.py")
    kept = sorted(filter(None, listed.split("\0")))
    if setting == "no git":
        monkeypatch.setenv("PATH", "")
    if setting == "no repository":
        shutil.rmtree(".git")
    assert repository.paths() == kept
    if setting != "no repository":
        assert repository.paths("src") == [name for name in kept if name.startswith("src/")]


def test_a_tracked_file_is_read_whatever_matches_it(repository):
    repository.write(".gitignore", "a.py\nout/\n")
    git("add", "--force", "src/a.py", "out/a.py")
    assert repository.paths() == ["b c.py", "out/a.py", "src/a.py", "src/gen/b.py"]


def test_an_ignored_folder_is_searched_if_it_is_named(repository):
    repository.write(".gitignore", "out/\n")
    assert repository.paths("out") == ["out/a.py", "out/src/é.py"]
    assert repository.paths("out/src") == ["out/src/é.py"]


def test_a_folder_of_ignored_files_has_none_to_read(repository):
    repository.write(".gitignore", "*.py\n")
    assert repository.paths("src", "out/src") == []


def test_a_nested_repository_has_its_own_patterns(repository):
    repository.write(".gitignore", "a.py\nout/\n")
    repository.write("src/.gitignore", "b.py\n")
    git("init", "-q", "src")
    git("init", "-q", "out")
    assert repository.paths() == ["b c.py", "src/a.py", "src/gen/a.py"]


def test_the_variables_of_a_hook_do_not_mislead_git(repository, monkeypatch):
    repository.write("src/.gitignore", "*.py\n")
    git("init", "-q", "src")
    git("-C", "src", "add", "--force", "a.py")
    monkeypatch.setenv("GIT_DIR", str(Path(".git").resolve()))
    monkeypatch.setenv("GIT_INDEX_FILE", str(Path(".git/index").resolve()))
    assert [name for name in repository.paths() if name.startswith("src")] == ["src/a.py"]


def test_the_users_own_ignore_file_counts(repository):
    repository.write(".config/git/ignore", "src\nout\n")
    assert repository.paths() == ["a.py", "b c.py"]


def test_git_is_not_started_for_a_named_file(repository, monkeypatch):
    monkeypatch.delattr(subprocess, "run")
    assert repository.paths("a.py") == ["a.py"]
