"""Streams, Megatron's pair, arrays and shards: what the contract does not cover."""

import io
import json
import os
import struct
import tarfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import batchlens
from batchlens import BatchlensError
from batchlens.core.values import normalise
from tests.support import writers
from tests.support.data import GPT2, SENTENCES, assert_same, hf, numbered_rows, plain, save_lines

ROWS = numbered_rows(10)


def ids_of(source, **options):
    return [sample["input_ids"].tolist() for sample in batchlens.open(source, **options)]


def findings(cli, *words):
    return [each["rule"] for each in json.loads(cli("check", *words, "--json").out)["findings"]]


@pytest.mark.parametrize(
    ("dtype", "vocabulary"),
    [("uint16", 50257), ("uint16", 65), ("uint16", 5), ("uint32", 250002), ("int64", 50257)],
)
def test_the_type_of_a_raw_stream_is_inferred_and_reported(cli, dtype, vocabulary):
    ids = np.random.default_rng(0).integers(vocabulary, size=2500).astype(dtype)
    ids.tofile("train.bin")
    assert ids_of("train.bin") == [ids[n : n + 1024].tolist() for n in (0, 1024, 2048)]
    assert f"read as {dtype}" in cli("show", "train.bin").err


def test_flags_override_the_guesses_also_for_a_scan_that_is_cached(cli):
    np.arange(100, dtype="uint32").tofile("a.bin")
    result = cli("show", "a.bin", "--dtype", "uint16", "--seq-len", 4, "--json")
    assert (result.json["samples"][0]["input_ids"], result.err) == ([0, 0, 1, 0], "")
    for length in (10, 50):
        assert cli("check", "a.bin", "--seq-len", length, "--json").json["scanned"] == 100 // length
    assert "not an integer dtype" in cli("show", "a.bin", "--dtype", "float32").err
    assert "only for a flat" in cli("show", save_lines("a.jsonl", ROWS), "--seq-len", 4).err


@pytest.mark.parametrize("first", [ord("{"), ord("["), 0x0280, 0x8B1F, 0xFEFF, 0x4B50])
def test_a_first_token_that_looks_like_another_format(first):
    np.array([first, 300, 7, 900], "uint16").tofile("a.bin")
    assert ids_of("a.bin") == [[first, 300, 7, 900]]


def test_a_torch_file_named_bin_is_no_stream():
    torch.save(ROWS, "a.bin")
    assert ids_of("a.bin") == [row["input_ids"] for row in ROWS]


def test_llm_c_with_wide_ids():
    writers.llm_c(Path("a.bin"), [{"input_ids": [128000, 5]}], 20240801, "uint32")
    assert ids_of("a.bin") == [[128000, 5]]


def test_the_end_of_a_huge_stream():
    with Path("a.bin").open("wb") as stream:
        stream.seek(100 << 30)
        stream.write(np.array([5000, 6000], "uint16").tobytes())
    assert batchlens.open("a.bin", dtype="uint16")[-1]["input_ids"].tolist() == [5000, 6000]


def test_check_on_streams(cli):
    rng, sentences = np.random.default_rng(0), hf(GPT2)([f" {s}" for s in SENTENCES])["input_ids"]
    documents = [
        [token for n in rng.integers(8, size=rng.integers(20, 90)) for token in sentences[n]]
        for _ in range(1300)
    ]
    closed = [{"input_ids": [*ids, 50256]} for ids in documents]
    writers.flat(closed, "uint16").tofile("good.bin")
    writers.indexed("pair.bin", closed)
    np.concatenate(documents).astype("uint16").tofile("joined.bin")
    writers.flat(closed, "int64").astype("uint8").tofile("narrow.bin")
    assert findings(cli, "good.bin", "--tokenizer", GPT2) == []
    assert findings(cli, "pair.bin", "--tokenizer", GPT2) == []
    assert findings(cli, "joined.bin", "--tokenizer", GPT2) == ["no-separators"]
    found = findings(cli, "narrow.bin", "--tokenizer", GPT2, "--dtype", "uint8")
    assert "dtype-too-narrow" in found


@pytest.mark.parametrize(
    ("dtype", "code", "options"),
    [
        ("int32", 4, {}),
        ("int32", 4, {"modes": True}),
        ("float32", 7, {}),
        ("float64", 7, {"fairseq": True}),
        ("uint64", 10, {"fairseq": True}),
    ],
)
def test_either_half_opens_the_pair(dtype, code, options):
    writers.indexed("a.bin", ROWS, dtype, code, **options)
    for name in ("a.bin", "a.idx", "*.bin", "."):
        assert_same(batchlens.open(name)[3]["input_ids"], np.array(ROWS[3]["input_ids"], dtype))


def test_a_bad_offset_costs_one_sequence_and_a_lost_half_is_named(cli):
    writers.indexed("a.bin", ROWS)
    with Path("a.idx").open("r+b") as index:
        index.seek(34 + 4 * 10 + 8 * 4)
        index.write(struct.pack("<q", 1 << 40))
    (finding,) = json.loads(cli("check", "a.idx", "--json").out)["findings"]
    assert (finding["rule"], finding["count"]) == ("unreadable-sample", 1)
    assert finding["where"][0]["index"] == 4
    Path("a.bin").unlink()
    assert "a.bin cannot be opened" in cli("show", "a.idx").err


def test_safetensors_keeps_every_type():
    kinds = (torch.bfloat16, torch.float8_e4m3fn, torch.float16, torch.bool, torch.uint8)
    saved = {str(kind)[6:]: torch.arange(6).reshape(2, 3).to(kind) for kind in kinds}
    safetensors.torch.save_file(saved, "a.safetensors", {"format": "pt"})
    row = batchlens.open("a.safetensors")[1]
    assert_same(dict(row), {name: normalise(tensor[1]) for name, tensor in saved.items()})


def test_a_folder_of_one_sample_a_file():
    Path("d").mkdir()
    for number, row in enumerate(ROWS):
        np.savez(f"d/{number}.npz", **row, name="x")
    assert [plain(sample) for sample in batchlens.open("d")] == [r | {"name": "x"} for r in ROWS]


def test_weights_and_caches_beside_the_data_are_no_data():
    writers.indexed("a.bin", ROWS)
    for name in ("a_doc_idx.npy", "a_sample_idx.npy", "model.safetensors", "training_args.bin"):
        Path(name).write_bytes(bytes(8))
    assert ids_of(".") == [row["input_ids"] for row in ROWS]


def test_numpy_layouts():
    matrix = np.arange(12).reshape(4, 3)
    ragged = np.array([np.arange(3), np.arange(5)], object)
    records = np.array([(row, 1) for row in matrix], [("input_ids", "i4", 3), ("label", "i1")])
    for array in (np.asfortranarray(matrix), matrix.astype(">u4"), records):
        np.save("a.npy", array)
        assert ids_of("a.npy") == matrix.tolist()
    np.save("a.npy", ragged)
    assert ids_of("a.npy") == [[0, 1, 2], [0, 1, 2, 3, 4]]
    np.savez("a.npz", matrix, matrix + 1)
    assert plain(batchlens.open("a.npz")[1]) == {"input_ids": [3, 4, 5], "labels": [4, 5, 6]}
    np.savez_compressed("a.npz", input_ids=matrix, text=np.array(["a", "b", "日本", ""]))
    assert batchlens.open("a.npz")[2]["text"] == "日本"


def test_the_members_of_a_shard_become_fields():
    sample = {"input_ids.pth": torch.tensor([1, 2]), "json": {"id": 7}, "txt": "hi", "cls": 3}
    sample |= {"meta.pyd": {"a": 1}, "npz": {"mask": np.array([1, 0])}, "jpg": b"\xff\xd8"}
    writers.shard("a.tar", [sample])
    assert plain(batchlens.open("a.tar")[0]) == {
        "__key__": "00000",
        "input_ids": [1, 2],
        "id": 7,
        "text": "hi",
        "cls": 3,
        "meta": {"a": 1},
        "mask": [1, 0],
        "jpg": b"\xff\xd8",
    }


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT, tarfile.USTAR_FORMAT])
def test_long_names_and_files_that_are_no_data(format):
    folder = "a.b/" + "é" * 60
    with tarfile.open("a.tar", "w", format=format) as archive:
        for name in ("0.json", "._0.json", "README", "1.json"):
            member = tarfile.TarInfo(f"{folder}/{name}")
            member.size = 6
            archive.addfile(member, io.BytesIO(b"[4, 5]"))
    expected = [{"__key__": f"{folder}/{n}", "input_ids": [4, 5]} for n in (0, 1)]
    assert list(map(plain, batchlens.open("a.tar"))) == expected


@pytest.mark.parametrize("place", [150, 512])
def test_a_bad_header_or_member_costs_one_sample(place):
    writers.npy_shard("a.tar", ROWS)
    with Path("a.tar").open("r+b") as stream:
        os.pwrite(stream.fileno(), b"????", stream.read().index(b"00004.input_ids.npy") + place)
    data = batchlens.open("a.tar")
    first_ids = [data[n]["input_ids"][0] for n in range(len(data)) if n != 4]
    assert first_ids == [0, 1, 2, 3, *range(5, 10)]
    with pytest.raises(BatchlensError, match=r"Sample 4 .*00004\.input_ids\.npy"):
        data[4]
