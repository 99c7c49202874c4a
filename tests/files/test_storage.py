import errno
import os

import pytest

from traceready.files import storage
from traceready.files.documents import document
from traceready.source import SourceError


@pytest.fixture
def path(tmp_path):
    (tmp_path / "net.py").write_bytes(b"old")
    return tmp_path / "net.py"


def test_a_write_keeps_the_mode_and_the_link(path):
    path.chmod(0o751)
    link = path.with_name("link.py")
    link.symlink_to(path.name)
    storage.write(link, b"new", expected=b"old")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", 0o751)
    assert link.is_symlink()
    assert sorted(os.listdir(path.parent)) == ["link.py", "net.py"]


@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid(), reason="needs root")
def test_root_keeps_the_owner(path):
    os.chown(path, 1234, 5678)
    storage.write(path, b"new", expected=b"old")
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)


@pytest.mark.parametrize("step", ["fsync", "chmod", "replace"])
def test_a_full_disk_at_any_step_leaves_the_file_and_nothing_else(path, monkeypatch, step):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, step, full)
    with pytest.raises(SourceError, match="was left as it is: No space left"):
        storage.write(path, b"new", expected=b"old")
    assert (path.read_bytes(), os.listdir(path.parent)) == (b"old", ["net.py"])


def test_a_file_deleted_meanwhile_is_not_brought_back(path):
    path.unlink()
    with pytest.raises(SourceError):
        storage.write(path, b"new", expected=b"old")
    assert os.listdir(path.parent) == []


def test_an_encoding_that_would_change_other_bytes_is_refused():
    script = document(b"# coding: cp932\n# \x87\x90\n", "net.py")  # cp932 has two codes for it.
    with pytest.raises(SourceError, match="cannot be written back exactly"):
        script.encode(script.text)
