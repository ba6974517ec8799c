"""Streams with files beside them, and the evidence that a `.bin` holds tokens at all."""

import gzip
import json
import os
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest

import batchlens
from batchlens import BatchlensError
from batchlens.core.block import BlockSpec
from batchlens.loaders.discovery.local import open_path
from tests.support import writers
from tests.support.data import GPT2, SENTENCES, hf, numbered_rows, plain
from tests.support.shards import TEXTS, unpack

DOCUMENTS = [
    {"input_ids": [90 + n, *range(5, 9 + n), 2], "labels_mask": [False] * 3 + [True] * (3 + n)}
    for n in range(6)
]


def olmo(part, rows=DOCUMENTS, dtype="uint32", documents=True):
    """As open-instruct's converter does, with memory maps and so without headers."""
    Path("d").mkdir(exist_ok=True)
    writers.flat(rows, dtype).tofile(ids := Path(f"d/token_ids_part_{part:04}.npy"))
    np.concatenate([row["labels_mask"] for row in rows]).tofile(f"d/labels_mask_part_{part:04}.npy")
    ends = np.cumsum([len(row["input_ids"]) for row in rows])
    if documents:
        spans = "".join(f"{a},{b}\n" for a, b in zip([0, *ends], ends, strict=False))
        ids.with_suffix(".csv.gz").write_bytes(gzip.compress(spans.encode()))
    return ids


def rows_of(source, **options):
    return list(map(plain, batchlens.open(source, **options)))


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32", "uint64"])
def test_olmo_parts_with_their_masks_and_documents(dtype):
    olmo(0, DOCUMENTS[:4], dtype)
    ids = olmo(1, DOCUMENTS[4:], dtype)
    Path("d/dataset_statistics.json").write_text('{"total_tokens": 51}')
    assert rows_of("d") == rows_of("d/token_ids*.npy") == rows_of("d/*") == DOCUMENTS
    assert rows_of(ids) == rows_of("d/labels_mask_part_0001.npy") == DOCUMENTS[4:]
    assert batchlens.open("d")[0]["input_ids"].dtype == dtype
    assert not open_path(Path("d")).left_out


def test_olmo_windows_and_blocks_keep_the_mask_on_its_token():
    olmo(0)
    ids, mask = (np.concatenate([row[name] for row in DOCUMENTS]) for name in DOCUMENTS[0])
    second = {"input_ids": ids[20:40].tolist(), "labels_mask": mask[20:40].tolist()}
    assert rows_of("d", seq_len=20)[1] == second
    split = open_path(Path("d")).splits["train"]
    (block,) = split.read_range(1, 5, BlockSpec({"input_ids", "labels_mask"})).blocks
    rows = [
        {name: column.row(n).tolist() for name, column in block.columns.items()} for n in range(4)
    ]
    assert rows == DOCUMENTS[1:5]


def test_olmo_files_that_numpy_saved_with_headers():
    np.save("input_ids.npy", np.arange(5, 11))
    np.save("label_mask.npy", np.arange(6) > 3)
    assert rows_of(".", seq_len=3)[1] == {"input_ids": [8, 9, 10], "labels_mask": [0, 1, 1]}


@pytest.mark.parametrize("name", ["token_ids_part_0000.npy", "labels_mask_part_0000.npy"])
def test_an_olmo_file_that_is_cut_in_half_is_not_taken_for_another_type(name):
    olmo(0, DOCUMENTS[:4], documents=False)
    os.truncate(path := Path("d", name), path.stat().st_size // 2)
    with pytest.raises(BatchlensError, match=f"{name} is cut short .* covers 15 tokens"):
        batchlens.open("d")


def test_a_missing_olmo_mask_or_wrong_documents_are_named(cli):
    olmo(0)
    ids = olmo(1)
    assert cli("check", ids, "--json").json["left_out"] == []
    Path("d/labels_mask_part_0001.npy").unlink()
    assert "(labels_mask_part_0001.npy): it is missing" in str(*open_path(Path("d")).left_out)
    assert "labels_mask_part_0001.npy is missing" in cli("show", ids).err
    ids.with_suffix(".csv.gz").write_bytes(gzip.compress(b"0,6\n"))
    assert "do not cover the 51 tokens" in cli("show", ids).err


def test_datatrove_gives_its_documents_its_mask_and_its_tokenizer(cli):
    expected = [[*hf(GPT2).encode(text), 50256] for text in TEXTS]
    rows = rows_of(folder := unpack("datatrove"))
    assert [row["input_ids"] for row in rows] == expected
    assert rows[3]["loss_mask"] == [False] + [True] * (len(expected[3]) - 1)
    assert " 3: the answer is 9.<|endoftext|>" in cli("show", folder, "--idx", 3).out
    assert (
        rows_of(folder, seq_len=5)[1]["input_ids"]
        == expected[0][5:] + expected[1][: 10 - len(expected[0])]
    )
    assert not open_path(folder).left_out


@pytest.mark.parametrize("lost", ["metadata", "index"])
def test_either_file_beside_a_ds_tells_the_width_of_its_ids(lost):
    # By their values, these ids could be pairs of uint16.
    writers.datatrove("a.ds", [{"input_ids": [5_000_000, 6_000_000]}], "uint32")
    Path(f"a.ds.{lost}").unlink()
    assert rows_of("a.ds") == [{"input_ids": [5_000_000, 6_000_000]}]


def test_damage_beside_a_ds_is_named(cli):
    writers.datatrove("a.ds", numbered_rows(6), tokenizer="nobody/nothing")
    assert "tokenizer is nobody/nothing, which is not on this machine" in cli("show", "a.ds").err
    with Path("a.ds.index").open("r+b") as index:
        os.pwrite(index.fileno(), struct.pack("<Q", 1 << 40), 16)
    (finding,) = json.loads(cli("check", "a.ds", "--json").out)["findings"]
    assert [place["index"] for place in finding["where"]] == [2, 3]
    os.truncate("a.ds.index", 16)
    assert "a.ds.index is cut short" in cli("show", "a.ds").err
    Path("a.ds.metadata").write_text("gpt2|3")
    assert "'3' bytes a token" in cli("show", "a.ds").err


def test_litgpt_with_wide_ids_and_an_unknown_type():
    writers.litgpt(Path("a.bin"), rows := [{"input_ids": [128000, 5]}], "int32", 4)
    assert rows_of("a.bin") == rows
    writers.litgpt(Path("a.bin"), rows, "int32", 44)
    with pytest.raises(BatchlensError, match="dtype code 44"):
        batchlens.open("a.bin")


RNG = np.random.default_rng(0)
ZIPF = (RNG.zipf(1.2, 6000) % 50257).astype("<u2")
NOISE = RNG.normal(0, 0.02, 4000)
NOT_TOKENS = {
    "word": (b"MYTOKENS" + ZIPF.tobytes(), r"a header \(MYTOKENS"),
    "word and version": (b"tok\0" + struct.pack("<I", 1) + ZIPF.tobytes(), r"a header \(tok\)"),
    "count": (struct.pack("<Q", len(ZIPF)) + ZIPF.tobytes(), "a header"),
    "shape": (struct.pack("<II", 60, 100) + ZIPF.astype("<u4").tobytes(), "a header"),
    "padded": (struct.pack("<2i", 20250101, 1).ljust(1024, b"\0") + ZIPF.tobytes(), "a header"),
    "number": (struct.pack("<I", 0x1BADB002) + ZIPF.astype("<u4").tobytes(), "a header"),
    "text": (" ".join(SENTENCES).encode(), "text"),
    "random": (RNG.bytes(4096), "random or compressed"),
    "deflated": (zlib.compress(ZIPF.tobytes()), "random or compressed"),
    "mask": (np.repeat(RNG.random(100) > 0.5, 20).tobytes(), "a mask"),
    "sound": ((NOISE * 9000).astype("<i2").tobytes(), "signed numbers"),
    "pixels": ((128 + 99 * np.sin(np.arange(4000) / 50)).astype("u1").tobytes(), "single bytes"),
    **{kind: (NOISE.astype(kind).tobytes(), "floating-point") for kind in ("f2", "f4", "f8")},
}


@pytest.mark.parametrize("kind", NOT_TOKENS)
def test_a_bin_that_is_no_stream_is_refused_until_it_is_forced(kind):
    content, message = NOT_TOKENS[kind]
    Path("a.bin").write_bytes(content)
    with pytest.raises(BatchlensError, match=f"(?s){message}.*--format tokens"):
        batchlens.open("a.bin")
    assert batchlens.open("a.bin", format="tokens", dtype="uint8")[0]["input_ids"][3] == content[3]


def test_unusual_streams_still_open():
    text = np.array(hf(GPT2).encode(" ".join(SENTENCES) * 9))
    rows = np.pad(text[:400].reshape(4, 100), [(0, 0), (0, 412)])
    for ids in (
        text,
        rows.ravel(),
        rows[:, ::-1].ravel(),
        np.where(rows, rows, 65535).ravel(),
        np.where(text < 300, 63999 - text, text),  # SentencePiece puts single characters last.
        np.zeros(2000),
        np.arange(20000),
    ):
        for dtype in ("<u2", "<u4", "<i8"):
            ids.astype(dtype).tofile("a.bin")
            assert batchlens.open("a.bin")[0]["input_ids"][:500].tolist() == ids[:500].tolist()
