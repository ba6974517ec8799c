"""MosaicML and litdata, on files that their own libraries wrote."""

import json
import os
import pickle
import random
import shutil
from pathlib import Path

import numpy as np
import pytest

import batchlens
from batchlens import BatchlensError
from batchlens.core.values import normalise
from batchlens.loaders.discovery.local import open_path
from tests.support.data import assert_same, plain
from tests.support.shards import IDS, LITDATA_ITEMS, MDS_ROWS, unpack


def assert_rows(source, rows):
    data = batchlens.open(source)
    assert len(data) == len(rows)
    for index in reversed(range(len(rows))):
        expected = normalise(rows[index])
        assert_same({name: data[index][name] for name in expected}, expected)
        assert set(data[index]) == set(expected)
    assert not open_path(Path(source)).left_out


def edit_index(folder, edit):
    index = json.loads((folder / "index.json").read_text())
    edit(index)
    (folder / "index.json").write_text(json.dumps(index))


@pytest.mark.parametrize("name", ["mds", "mds-zstd", "mds-gz", "mds-bz2", "mds-br", "mds-snappy"])
def test_mds_keeps_every_encoding(name):
    assert_rows(unpack(name), MDS_ROWS)


@pytest.mark.parametrize("name", LITDATA_ITEMS)
def test_litdata_keeps_every_serializer(name):
    assert_rows(unpack(f"litdata-{name}"), LITDATA_ITEMS[name][0])


def test_a_tuple_and_ids_that_are_stored_as_bytes():
    unpack("litdata-tuples", "foundry")
    assert list(plain(batchlens.open("litdata-tuples")[3]).values()) == [IDS[3].tolist(), 3]
    assert_rows("foundry", [{"tokens": ids.astype("int64")} for ids in IDS])


@pytest.mark.parametrize("name", ["litdata-tokens", "litdata-tokens-zstd"])
def test_the_token_loaders_blocks_start_anew_in_each_chunk(cli, name):
    chunks = json.loads((unpack(name) / "index.json").read_text())["chunks"]
    parts = np.split(np.concatenate(IDS), np.cumsum([chunk["dim"] for chunk in chunks])[:-1])
    blocks = [part[at : at + 16].tolist() for part in parts for at in range(0, len(part), 16)]
    assert len(parts) > 1
    assert [sample["input_ids"].tolist() for sample in batchlens.open(name, seq_len=16)] == blocks
    assert cli("check", name, "--seq-len", 16, "--json").json["scanned"] == len(blocks)


def test_the_index_a_shard_or_a_glob_can_be_named():
    unpack("mds-br", "litdata-chunk")
    assert_rows("mds-br/index.json", MDS_ROWS)
    assert (
        len(batchlens.open("litdata-chunk/*.bin")) == len(batchlens.open("litdata-chunk/*")) == 12
    )
    assert batchlens.open("litdata-chunk/chunk-0-1.zstd.bin")[0]["count"] == 5
    assert batchlens.open("mds-br/shard.00000.mds.br")[1]["count"] == -1
    Path("mds-br/index.json").unlink()
    with pytest.raises(BatchlensError, match=r"index\.json that describes it cannot be opened"):
        batchlens.open("mds-br/shard.00000.mds.br")


def test_subfolders_are_merged_parts_splits_or_other_datasets():
    assert_rows(folder := unpack("merged"), MDS_ROWS)
    (folder / "index.json").unlink()
    with pytest.raises(BatchlensError, match="several datasets: books, web"):
        batchlens.open(folder)
    (folder / "web").rename(folder / "0")
    (folder / "books").rename(folder / "1")
    assert_rows(folder, MDS_ROWS)
    (folder / "0").rename(folder / "val")
    (folder / "1").rename(folder / "train")
    splits = open_path(folder).splits
    assert {name: split.count() for name, split in splits.items()} == {"train": 7, "val": 5}


def test_a_missing_shard_keeps_its_indices_and_an_unlisted_one_is_named():
    folder = unpack("litdata-tensors")
    (folder / "chunk-0-1.bin").rename(folder / "chunk-1-0.bin")
    data = batchlens.open(folder)
    assert data[10]["count"] == 10
    with pytest.raises(BatchlensError, match=r"Sample 9 .* lists chunk-0-1\.bin, which cannot be"):
        data[9]
    assert "(chunk-1-0.bin): no index.json lists it" in str(*open_path(folder).left_out)
    (folder / "index.json").unlink()
    with pytest.raises(BatchlensError, match="seems to start with a header"):
        batchlens.open(folder)


SHARDS = [
    "mds/shard.00000.mds",
    *(f"mds-{codec}/shard.00000.mds.{codec}" for codec in ("zstd", "gz", "br", "snappy")),
    *(f"litdata-{kind}/chunk-0-0.bin" for kind in ("tensors", "json", "batch", "sample", "tokens")),
    *(f"litdata-{kind}/chunk-0-0.zstd.bin" for kind in ("chunk", "tokens-zstd")),
]


@pytest.mark.parametrize("name", SHARDS)
def test_a_cut_or_damaged_shard_gives_data_or_our_error(name):
    unpack((path := Path(name)).parent.name)
    sound, rng = path.read_bytes(), random.Random(0)
    os.truncate(path, len(sound) * 3 // 4)
    with pytest.raises(BatchlensError, match=f"{path.name} is cut short"):
        batchlens.open(path)[-1]
    refused = 0
    for at in [0, 4, *rng.sample(range(len(sound)), 10)]:
        path.write_bytes(sound[:at] + b"\xff\xff\xff\x7f" + sound[at + 4 :])
        try:
            list(batchlens.open(path))
        except BatchlensError as error:
            refused += 1
            assert path.name in str(error)
    assert refused


@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        ("mds", lambda i: i["shards"][0].pop("samples"), "lacks the key 'samples'"),
        ("mds", lambda i: i["shards"][0].update(samples=-1), "counts -1 samples"),
        ("mds", lambda i: i["shards"][0].update(samples=2), "items, and its index 2"),
        ("mds", lambda i: i["shards"][0].update(format="csv"), "only mds is read"),
        ("mds", lambda i: i["shards"][0]["raw_data"].update(basename="../a"), "outside its folder"),
        ("litdata-json", lambda i: i["config"].update(encryption={"level": "chunk"}), "encrypted"),
        ("litdata-json", lambda i: i["config"].update(item_loader="Own"), "litdata's Own"),
    ],
)
def test_an_index_that_cannot_be_followed(name, edit, message):
    edit_index(unpack(name), edit)
    with pytest.raises(BatchlensError, match=message):
        batchlens.open(name)[0]


@pytest.mark.parametrize("damage", [lambda text: text[:600], lambda text: f"// a, b\n{text}\n"])
def test_an_index_that_is_no_json_is_named(damage):
    index = unpack("mds") / "index.json"
    index.write_text(damage(index.read_text()))
    with pytest.raises(BatchlensError, match=r"index\.json is cut short or damaged"):
        batchlens.open("mds")


def test_a_pickled_column_runs_no_code():
    shard = unpack("mds") / "shard.00000.mds"
    sound = pickle.dumps(MDS_ROWS[0]["pickled"])
    start = shard.read_bytes().index(sound[:2] + b"\x95")
    size = 11 + int.from_bytes(shard.read_bytes()[start + 3 : start + 11], "little")
    with shard.open("r+b") as stream:
        os.pwrite(stream.fileno(), b"\x80\x02cos\nmkdir\n(Vran\ntR.".ljust(size, b"."), start)
    assert batchlens.open("mds")[0]["pickled"].name == "os.mkdir"
    assert not Path("ran").exists()


def test_a_cached_scan_of_the_index_notices_a_changed_shard(cli):
    index = unpack("litdata-json") / "index.json"
    assert "unreadable-sample" not in cli("check", index).out
    shutil.copy("litdata-json/chunk-0-2.bin", "litdata-json/chunk-0-1.bin")
    assert "unreadable-sample" in cli("check", index).out
