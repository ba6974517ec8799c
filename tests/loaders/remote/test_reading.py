"""Remote data reads as local data does, for a small part of its bytes."""

import json
import os
import pickle
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pytest

from batchlens.core.errors import BatchlensError
from batchlens.files.remote import store
from batchlens.files.remote.path import connect
from batchlens.files.remote.url import Url
from batchlens.loaders.discovery.local import open_path
from batchlens.loaders.discovery.remote import open_url
from batchlens.loaders.file import data_file
from batchlens.loaders.formats.arrow.ipc import _ArrowFile, _RemoteStream
from tests.support.data import assert_same, numbered_rows, save_dataset, save_lines
from tests.support.remote_files import IDS, NAMES, write


def assert_reads_the_same(site, name):
    here, there = open_path(Path(name)), open_url(Url.parse(f"{site.root}/{name}"))
    assert (there.format, there.stage, there.notes) == (here.format, here.stage, here.notes)
    assert list(there.splits) == list(here.splits)
    for key, split in here.splits.items():
        assert there.splits[key].count() == split.count() > 0
        for index in reversed(range(split.known)):
            assert_same(there.splits[key].sample(index).fields, split.sample(index).fields)


@pytest.mark.parametrize("name", NAMES)
def test_a_sample_costs_a_small_part_of_the_file(site, cli, name):
    index = 3 if name.endswith(".jsonl") else 3999
    shown = cli("export", site.publish(write(name)), "--idx", index, "--out", "-").json
    assert shown["input_ids"] == [IDS[index].tolist()]
    assert 0 < site.relay.sent < Path(name).stat().st_size / 5


def test_odd_files_read_as_they_do_locally(http):
    import torch

    base = torch.arange(60).reshape(6, 10)
    rows = [{"input_ids": row, "x": base.T[1:, ::2].bfloat16(), "y": base.T} for row in base]
    torch.save(rows, "zip.pt")
    torch.save(rows, "old.pt", _use_new_zipfile_serialization=False)
    shutil.unpack_archive("zip.pt", "unpacked", "zip")
    Path(shutil.make_archive("packed", "zip", "unpacked")).rename("packed.pt")
    Path("plain.pkl").write_bytes(pickle.dumps(rows))
    Path("rows é [1].json").write_text(json.dumps(numbered_rows(5)))
    Path("columns.json").write_text(json.dumps({"input_ids": [[1, 2], [3, 4]]}))
    words = [["a", "b"], ["a", "b", "c"], ["z"]]
    batches = [pa.record_batch({"word": pa.array(w).dictionary_encode()}) for w in words]
    options = pa.ipc.IpcWriteOptions(emit_dictionary_deltas=True, compression="zstd")
    old = pa.ipc.IpcWriteOptions(use_legacy_format=True)
    for name, new, how, count in [
        ("deltas.arrow", pa.ipc.new_stream, options, 3),
        ("legacy.arrow", pa.ipc.new_stream, old, 3),
        ("deltas.feather", pa.ipc.new_file, options, 2),
    ]:
        with new(name, batches[0].schema, options=how) as writer:
            for batch in batches[:count]:
                writer.write_batch(batch)
    for path in filter(Path.is_file, Path().iterdir()):
        assert_reads_the_same(http, path.name)


def test_folders_and_globs_read_as_they_do_locally(site):
    save_dataset("saved/one", {"train": numbered_rows(6), "test": numbered_rows(2)})
    for name in ("part 2.jsonl", "part 10.jsonl", "deep/test.jsonl", "_tmp/x.jsonl", ".x.jsonl"):
        save_lines(f"lines/{name}", numbered_rows(2, len(name)))
    Path("lines/part 3.jsonl").touch()
    site.publish("")
    for name in ("saved", "saved/one/", "saved/one/test", "saved/o*", "lines", "lines/*.jsonl"):
        assert_reads_the_same(site, name)
    assert_reads_the_same(site, "lines/**/test.jsonl")


def test_every_command_agrees_with_the_local_folder(http, cli, sft):
    shutil.copytree(sft, "sft")
    url = http.publish("sft/train")  # The tokenizer is in the folder above.
    for words in (["show"], ["check"], ["stats"], ["find", "--text", "Answer 7."]):
        there, here = (cli(*words, source, "--json").out for source in (url, "sft/train"))
        here = here.replace(str(Path.cwd() / "sft"), "sft").replace('"sft', f'"{http.root}/sft')
        assert json.loads(there) == json.loads(here)


def test_the_tokenizer_is_found_in_a_bucket(s3, cli, sft):
    shutil.copytree(sft, "sft")
    assert "Answer 0." in cli("show", s3.publish("sft")).out


def test_a_datasets_folder_opens_where_nothing_may_be_listed(http):
    save_dataset("saved", numbered_rows(6), num_shards=2)
    http.server.lists = False
    assert_reads_the_same(http, "saved")


@pytest.mark.parametrize("name", ["a.arrow", "a.feather", "a.parquet", "a.pt"])
def test_a_cut_file_is_damage(http, cli, name):
    os.truncate(write(name, IDS[:400]), 500_000)
    result = cli("show", http.publish(name))
    assert result.status == 2 and f"{http.root}/{name} is cut short" in result.err


@pytest.mark.parametrize(("name", "kind"), [("a.arrow", _RemoteStream), ("a.feather", _ArrowFile)])
def test_corrupt_arrow_headers_give_rows_or_an_error(name, kind):
    content, outcomes = Path(write(name, IDS[:3, :2])).read_bytes(), set()
    for at in range(len(content)):
        Path(name).write_bytes(content[:at] + b"\x9f" + content[at + 1 :])
        with suppress(pa.ArrowException, OSError, UnicodeDecodeError):  # As pyarrow refuses it.
            split = kind(data_file(Path(name)))
            assert split.count() <= 4
            assert split.damage is None or "cut short or damaged" in split.damage.cause
            outcomes.add(split.damage is None)
    assert outcomes == {True, False}


def test_a_file_url_is_a_path_and_a_run_is_never_remote(http, cli):
    url = Path(write("a.jsonl", IDS[:2])).absolute().as_uri()
    assert "part of the data being read" in cli("export", url, "--out", "a.jsonl").err
    refused = cli("attach", http.publish("run?sig=hunter22"))
    assert refused.status == 2 and "hunter" not in refused.err


def test_small_reads_share_requests_and_the_cache_is_bounded(http, monkeypatch):
    monkeypatch.setattr(store, "_CACHED_BLOCKS", 300)
    Path("a.bin").write_bytes(content := IDS.tobytes())
    Path("a.idx").write_bytes(b"index")
    url, asked = connect(Url.parse(http.publish("a.bin"))), []
    read = url.store.read
    monkeypatch.setattr(url.store, "read", lambda *what: asked.append(what) or read(*what))
    file = data_file(url)
    assert b"".join(file.read(at, at + 999) for at in range(0, file.size, 999)) == content
    assert len(asked) < 12 and len(url.store._blocks) <= 300
    assert http.relay.sent < 1.01 * len(content)
    assert file.read(5, 10**12) == content[5:] and file.read(10**12, 10**13) == b""
    assert (file.path.name, file.path.stem, file.path.suffix) == ("a.bin", "a", ".bin")
    for each in (file, data_file(Path("a.bin"))):
        assert each.with_suffix(".idx").read(0, 9) == b"index"
        with pytest.raises(BatchlensError, match=r"Cannot open .*b\.idx"):
            data_file(each.path.parent / "b.idx")
        assert each.with_suffix(".other") is None


def test_a_local_file_imports_no_fsspec():
    code = "from batchlens.cli.main import main; main(['show', 'a.arrow']); import sys"
    write("a.arrow", IDS[:2])
    assert not subprocess.run(
        [sys.executable, "-c", f"{code}; exit('fsspec' in sys.modules)"]
    ).returncode
