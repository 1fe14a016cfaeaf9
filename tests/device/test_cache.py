"""The kernel cache only saves time: compiling goes on whatever happens to it."""

import errno
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from ops_plugin.device import cache


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_OPS_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path / "cache"


def build():
    return b"code"


def must_not_build():
    raise AssertionError("the cache was not read")


def load(path):
    return Path(path).read_bytes()[: len(build())]


def fill_the_disk(monkeypatch, under):
    write = Path.write_bytes

    def write_if_there_is_room(path, data):
        if path.is_relative_to(under):
            write(path, data[:1])
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(path, data)

    monkeypatch.setattr(Path, "write_bytes", write_if_there_is_room)


def delete_after(monkeypatch, method, folder):
    """Deletes the cache once, as soon as this method of Path has run."""
    original = getattr(Path, method)

    def run(*arguments, **options):
        result = original(*arguments, **options)
        monkeypatch.setattr(Path, method, original)
        shutil.rmtree(folder)
        return result

    monkeypatch.setattr(Path, method, run)


each_reader = pytest.mark.parametrize(
    "fetch",
    [lambda build: cache.cached_bytes("key", build), lambda build: cache.load_cached("key", build, load)],
)


@each_reader
def test_code_is_built_once_and_again_if_it_is_damaged(fetch, folder):
    assert fetch(build) == fetch(must_not_build) == b"code"
    (path,) = folder.iterdir()
    path.write_bytes(b"x" + path.read_bytes())
    assert fetch(build) == fetch(must_not_build) == b"code"


@each_reader
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("moment", ["mkdir", "write_bytes", "replace", "read_bytes"])
def test_the_cache_may_be_deleted_at_any_moment(fetch, moment, folder, monkeypatch):
    if moment == "read_bytes":
        fetch(build)
    delete_after(monkeypatch, moment, folder)
    assert fetch(build) == b"code"


@each_reader
def test_a_full_cache_gives_one_warning(fetch, folder, monkeypatch):
    fill_the_disk(monkeypatch, folder)
    with pytest.warns(UserWarning, match="No space left.*CUDA_OPS_CACHE_DIR") as warnings:
        assert fetch(build) == fetch(build) == b"code"
    assert len(warnings) == 1
    assert list(folder.iterdir()) == []


def test_a_card_needs_no_room_anywhere_and_the_emulator_says_that_it_does(tmp_path, monkeypatch):
    fill_the_disk(monkeypatch, tmp_path)
    with pytest.warns(UserWarning, match="No space left"):
        assert cache.cached_bytes("key", build) == b"code"
    with pytest.raises(OSError, match="No space left.*CUDA_OPS_CACHE_DIR or TMPDIR"):
        cache.cached_file("key", build)


def test_with_no_home_nothing_is_written_to_the_working_folder(tmp_path, monkeypatch):
    for name in ("CUDA_OPS_CACHE_DIR", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(os.path, "expanduser", lambda path: path)
    monkeypatch.chdir(tmp_path)
    with pytest.warns(UserWarning, match="no home folder"):
        assert cache.cached_bytes("key", build) == b"code"
    assert not cache.is_writable()
    assert list(tmp_path.iterdir()) == []


def test_cupy_needs_no_room_if_the_home_folder_is_read_only(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path / "file")})
    cache.find_room_for_cupy()
    assert Path(os.environ["CUPY_CACHE_DIR"]).is_dir()
    assert os.environ["CUPY_CACHE_IN_MEMORY"] == "1"
    assert [path.name for path in tmp_path.iterdir()] == ["file"]
