"""How the groups and datasets of an HDF5 file become splits and samples."""

import json
import os
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

import batchlens
from batchlens import BatchlensError
from batchlens.core.block import BlockSpec
from batchlens.loaders.discovery.local import open_path
from tests.support.data import plain

IDS = np.arange(5, 17).reshape(4, 3)


def source(datasets):
    with h5py.File("a.h5", "w") as file:
        file.update(datasets)
    return open_path(Path("a.h5"))


def rows(split):
    return [plain(split.sample(index)) for index in range(split.count())]


def counts(datasets):
    return {name: split.count() for name, split in source(datasets).splits.items()}


def test_every_kind_of_column_in_a_sample_and_in_a_block():
    split = source(
        {
            "input_ids": IDS.astype(">u2"),
            "text": np.array(["a", "日本", "", "d"], h5py.string_dtype()),
            "code": np.array([b"en", b"de", b"\xff", b"af"]),
            "valid": [True, False, True, True],
            "meta/score": np.arange(4, dtype="float16"),
            "span": np.array([(n, n + 1) for n in range(4)], [("start", "i4"), ("stop", "i4")]),
        }
    ).splits["train"]
    assert rows(split)[1] == {
        "input_ids": [8, 9, 10],
        "text": "日本",
        "code": "de",
        "valid": False,
        "meta": {"score": 1.0},
        "span": {"start": 1, "stop": 2},
    }
    assert (split.sample(0)["input_ids"].dtype, split.sample(2)["code"]) == ("uint16", b"\xff")
    (block,) = split.read_range(1, 4, BlockSpec({"input_ids"})).blocks
    assert block.columns["input_ids"].values.tolist() == list(range(8, 17))
    assert block.columns["meta.score"].values.tolist() == [1, 2, 3]
    assert block.cells("text") == ["日本", "", "d"]


@pytest.mark.parametrize(
    ("datasets", "expected"),
    [
        ({"train/input_ids": IDS, "test/input_ids": IDS[:1], "seed": 3}, {"train": 4, "test": 1}),
        ({"math/x": IDS, "code/x": IDS[:2]}, {"math": 4, "code": 2}),
        ({"de/train/x": IDS, "af/train/x": IDS[:2]}, {"de/train": 4, "af/train": 2}),
        ({"train": IDS, "val": IDS[:2]}, {"train": 4, "val": 2}),
        ({"data/input_ids": IDS}, {"train": 4}),
        ({"shard_0/input_ids": IDS, "shard_1/input_ids": IDS}, {"train": 8}),
        ({f"{n:x}/input_ids": IDS[0] for n in range(70)}, {"train": 70}),
        ({"input_ids": IDS[0], "labels": IDS[0]}, {"train": 1}),
        ({"tokens": np.arange(200_000)}, {"train": 196}),
    ],
)
def test_groups_are_splits_or_parts(datasets, expected):
    assert counts(datasets) == expected


@pytest.mark.parametrize("name", ["{}", "sample_{}/input_ids"])
def test_numbered_members_are_samples_in_their_order(name):
    split = source({name.format(n): [n, 5] for n in range(12)}).splits["train"]
    assert rows(split) == [{"input_ids": [n, 5]} for n in range(12)]


def test_what_is_no_column_or_in_another_file_is_left_out():
    Path("private").write_bytes(bytes(range(4)))
    with h5py.File("a.h5", "w") as file:
        file.update({"input_ids": IDS, "labels": IDS[:3], "vocabulary": ["a", "b"]})
        file["linked"] = h5py.ExternalLink("b.h5", "x")
        file.create_dataset("outside", (4,), "u1", external=[("private", 0, 4)])
        layout = h5py.VirtualLayout((4, 3), "i8")
        layout[:] = h5py.VirtualSource("b.h5", "x", (4, 3))
        file.create_virtual_dataset("virtual", layout)
        file.create_dataset("zstd", (4,), "i8", compression=32015, allow_unknown_filter=True)
    opened = open_path(Path("a.h5"))
    assert rows(opened.splits["train"])[0] == {"input_ids": [5, 6, 7]}
    assert {each.what for each in opened.left_out} == {
        "labels",
        "linked",
        "outside, virtual",
        "zstd",
    }
    assert "vocabulary" in opened.notes[0]


def test_a_damaged_chunk_costs_only_its_rows(cli):
    with h5py.File("a.h5", "w") as file:
        ids = file.create_dataset("input_ids", data=IDS, chunks=(1, 3), compression="gzip")
        offset = ids.id.get_chunk_info(2).byte_offset
    with Path("a.h5").open("r+b") as stream:
        os.pwrite(stream.fileno(), b"????", offset)
    (finding,) = json.loads(cli("check", "a.h5", "--json").out)["findings"]
    assert [place["index"] for place in finding["where"]] == [2]
    assert "a.h5 is cut short or damaged" in cli("show", "a.h5", "--idx", 2).err


def test_a_group_that_holds_itself_is_refused():
    with h5py.File("a.h5", "w") as file:
        file["again"] = file["/"]
    with pytest.raises(BatchlensError, match="nest over 8 deep"):
        batchlens.open("a.h5")


def test_without_h5py_the_extra_is_named(monkeypatch):
    source({"input_ids": IDS})
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(BatchlensError, match=r"(?s)needs the extra `hdf5`.*'\.\[hdf5\]'"):
        batchlens.open("a.h5")
