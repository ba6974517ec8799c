import os
import threading
from pathlib import Path

import pytest

from batchlens.files import cache
from batchlens.files.atomic import replacing, write_new
from batchlens.files.nearby import nearby_folders


def test_a_failed_write_leaves_the_old_file_and_nothing_else():
    path = Path("a.json")
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as stream:
        stream.write(b"half")
        raise KeyboardInterrupt
    assert (list(Path().iterdir()), path.read_text()) == ([path], "old")


@pytest.mark.parametrize("links", [True, False])
def test_a_new_file_never_replaces_one(links, monkeypatch):
    def refuse(*_):
        raise PermissionError

    if not links:
        monkeypatch.setattr(os, "link", refuse)
    written = [write_new(Path("a.json"), b"%d" % number) for number in range(3)]
    assert [path.name for path in written] == ["a.json", "a-2.json", "a-3.json"]
    assert sorted(path.read_text() for path in Path().iterdir()) == ["0", "1", "2"]


def test_a_pipe_is_written_to_and_not_replaced():
    os.mkfifo("pipe")
    received = []
    reader = threading.Thread(target=lambda: received.append(Path("pipe").read_bytes()))
    reader.start()
    with replacing(Path("pipe")) as stream:
        stream.write(b"x")
    reader.join()
    assert (received, Path("pipe").is_fifo()) == ([b"x"], True)


def test_a_search_of_folders_is_shallow_and_enters_no_leaf():
    for name in ("a/b/c/d/e", "leaf/x", ".git/x", "venv/x"):
        Path(name).mkdir(parents=True)
    found = nearby_folders([Path(), Path()], is_leaf=lambda folder: folder.name == "leaf")
    assert list(map(str, found)) == [".", "a", "leaf", "a/b", "a/b/c", "a/b/c/d"]


def test_the_cache_is_bounded():
    disk = cache.DiskCache("things", 1, max_bytes=250)
    for key in range(5):
        disk.put(key, "x" * 100)
        os.utime(disk.path(key), (key, key))
    assert [key for key in range(5) if disk.get(key)] == [3, 4]
    assert cache.DiskCache("things", 2).get(4) is None


def test_an_unwritable_cache_is_no_error():
    Path("file").touch()
    os.environ["BATCHLENS_CACHE_DIR"] = "file/cache"
    disk = cache.DiskCache("things", 1)
    assert (disk.put("key", 1), disk.get("key")) == (False, None)


def test_the_cache_prunes_only_its_own_files(monkeypatch):
    monkeypatch.setenv("BATCHLENS_CACHE_DIR", "data")
    Path("data/scans").mkdir(parents=True)
    Path("data/scans/chest.json").write_text("x" * 100)
    disk = cache.DiskCache("scans", 1, max_bytes=10)
    disk.put("a", "x" * 20)
    assert [path.name for path in Path("data/scans").iterdir()] == ["chest.json"]
