"""Every format, written by its own library where that installs, and the rows that it can hold."""

import csv
import gzip
import io
import json
import pickle
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import safetensors.numpy
import torch
import webdataset
import zstandard

from tests.support.data import numbered_rows, save_lines


def even_rows(count, start=0):
    return [
        {"input_ids": [n, 500, 600, 700 + n % 4], "labels": [-100, 500, 600, 700 + n % 4]}
        for n in range(start, start + count)
    ]


def only_ids(rows):
    return lambda *span: [{"input_ids": row["input_ids"]} for row in rows(*span)]


@dataclass(frozen=True)
class Case:
    write: Callable
    rows: Callable = numbered_rows
    options: dict = field(default_factory=dict)
    needs_suffix: bool = False
    """Nothing in its content says what it is."""
    by_record: bool = False
    """Cut short, it keeps the records before the cut."""


def columns(rows):
    return {name: [row[name] for row in rows] for name in rows[0]}


def arrays(rows):
    return {name: np.array(column) for name, column in columns(rows).items()}


def tensors(rows):
    return [{name: torch.tensor(ids) for name, ids in row.items()} for row in rows]


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def flat(rows, dtype):
    return np.array([token for row in rows for token in row["input_ids"]], dtype)


def arrow_stream(path, rows, **options):
    table, settings = pa.Table.from_pylist(rows), pa.ipc.IpcWriteOptions(**options)
    with pa.ipc.new_stream(str(path), table.schema, options=settings) as writer:
        writer.write_table(table, max_chunksize=40)


def with_numpy(path, save, *parts, **named):
    with Path(path).open("wb") as stream:  # Given a name, NumPy adds its suffix.
        save(stream, *parts, **named)


def indexed(path, rows, dtype="uint16", code=8, fairseq=False, modes=False):
    """Megatron's pair or fairseq's. Neither library installs cheaply."""
    lengths = np.array([len(row["input_ids"]) for row in rows], "<i4")
    offsets = (np.cumsum(lengths) - lengths).astype("<i8") * np.dtype(dtype).itemsize
    head = b"MMIDIDX\0\0" + struct.pack("<QBQ", 1, code, len(rows))
    body = lengths.tobytes() + offsets.tobytes()
    if not fairseq:
        head += struct.pack("<Q", len(rows) + 1)
        body += np.arange(len(rows) + 1, dtype="<i8").tobytes() + bytes(len(rows) * modes)
    path = Path(path)
    case = str.upper if path.suffix.isupper() else str
    path.with_suffix(case(".idx")).write_bytes(head + body)
    path.with_suffix(case(".bin")).write_bytes(flat(rows, dtype).tobytes())


def llm_c(path, rows, magic=20240520, dtype="uint16"):
    ids, header = flat(rows, dtype), np.zeros(256, "<i4")
    header[:3] = magic, 1, len(ids)
    path.write_bytes(header.tobytes() + ids.tobytes())


def litgpt(path, rows, dtype="uint16", code=8):
    ids = flat(rows, dtype)
    path.write_bytes(b"LITPKDS" + struct.pack("<QBQ", 1, code, len(ids)) + ids.tobytes())


def datatrove(path, rows, dtype="uint16", tokenizer="Unknown Tokenizer"):
    path, ids = Path(path), flat(rows, dtype)
    case = str.upper if path.suffix.isupper() else str
    ends = np.cumsum([len(row["input_ids"]) for row in rows], dtype="<u8")
    path.write_bytes(ids.tobytes())
    path.with_suffix(case(".ds.index")).write_bytes(ends.tobytes())
    path.with_suffix(case(".ds.metadata")).write_text(
        f"{tokenizer}|{ids.itemsize}\n{len(ids)}\n1 kT"
    )


def hdf5(path, rows, **options):
    """Rows of one length become a matrix, and others a dataset of variable length."""
    with h5py.File(path, "w") as file:
        for name, cells in columns(rows).items():
            if len(set(map(len, cells))) == 1:
                file.create_dataset(name, data=cells, **options)
            else:
                ragged = np.array(list(map(np.array, cells)), h5py.vlen_dtype("int64"))
                file.create_dataset(name, data=ragged, **options)


def shard(path, samples, **options):
    with Path(path).open("wb") as stream, webdataset.TarWriter(stream, mtime=0, **options) as sink:
        for number, sample in enumerate(samples):
            sink.write({"__key__": f"{number:05}", **sample})


def npy_shard(path, rows, **options):
    shard(path, [{f"{k}.npy": np.array(v) for k, v in row.items()} for row in rows], **options)


def table(path, rows, encoding="utf-8", **options):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), **options)
    writer.writeheader()
    writer.writerows(rows)
    Path(path).write_bytes(text.getvalue().encode(encoding))


def _as_bytes(encode):
    return lambda path, rows: path.write_bytes(encode(rows))


def _zstd_frames(rows):
    return b"".join(zstandard.compress(lines([row]).encode()) for row in rows)


_IDS, _WINDOWS = only_ids(numbered_rows), only_ids(even_rows)
_FOUR = {"seq_len": 4}
FILES = {
    "stream.arrow": Case(arrow_stream),
    "zstd.arrow": Case(lambda path, rows: arrow_stream(path, rows, compression="zstd")),
    "file.feather": Case(
        lambda p, rows: pa.feather.write_feather(pa.Table.from_pylist(rows), p, chunksize=40)
    ),
    "groups.parquet": Case(
        lambda p, rows: pq.write_table(pa.Table.from_pylist(rows), p, row_group_size=70)
    ),
    "lines.jsonl": Case(save_lines, by_record=True),
    "wide.jsonl": Case(_as_bytes(lambda rows: lines(rows).encode("utf-16")), by_record=True),
    "lines.jsonl.gz": Case(
        _as_bytes(lambda rows: gzip.compress(lines(rows).encode(), mtime=0)), by_record=True
    ),
    "lines.jsonl.zst": Case(_as_bytes(lambda rows: zstandard.compress(lines(rows).encode()))),
    "frames.jsonl.zst": Case(_as_bytes(_zstd_frames)),
    "array.json": Case(_as_bytes(lambda rows: json.dumps(rows).encode())),
    "array.json.gz": Case(_as_bytes(lambda r: gzip.compress(json.dumps(r).encode(), mtime=0))),
    "indented.json": Case(_as_bytes(lambda rows: json.dumps(rows, indent=2).encode())),
    "columns.json": Case(_as_bytes(lambda rows: json.dumps(columns(rows)).encode())),
    "pandas.csv": Case(lambda path, rows: pd.DataFrame(rows).to_csv(path), by_record=True),
    "tabs.tsv": Case(lambda path, rows: table(path, rows, delimiter="\t"), by_record=True),
    "tensors.pt": Case(lambda path, rows: torch.save(tensors(rows), path)),
    "lists.pt": Case(lambda path, rows: torch.save(rows, path)),
    "columns.pt": Case(lambda path, rows: torch.save(columns(tensors(rows)), path)),
    "old.pt": Case(
        lambda p, rows: torch.save(tensors(rows), p, _use_new_zipfile_serialization=False)
    ),
    "lists.pkl": Case(_as_bytes(pickle.dumps)),
    "arrays.pkl": Case(_as_bytes(lambda rows: pickle.dumps(arrays(rows), 5)), even_rows),
    "columns.safetensors": Case(
        _as_bytes(lambda rows: safetensors.numpy.save(arrays(rows))), even_rows
    ),
    "columns.npz": Case(lambda p, rows: with_numpy(p, np.savez, **arrays(rows)), even_rows),
    "packed.npz": Case(
        lambda p, rows: with_numpy(p, np.savez_compressed, **arrays(rows)), even_rows
    ),
    "matrix.npy": Case(lambda p, r: with_numpy(p, np.save, arrays(r)["input_ids"]), _WINDOWS),
    "objects.npy": Case(lambda p, rows: with_numpy(p, np.save, np.array(rows))),
    "stream.npy": Case(lambda p, rows: with_numpy(p, np.save, flat(rows, "i4")), _WINDOWS, _FOUR),
    "olmo.npy": Case(lambda p, r: flat(r, "u4").tofile(p), _WINDOWS, _FOUR, needs_suffix=True),
    "nanogpt.bin": Case(lambda p, r: flat(r, "u2").tofile(p), _WINDOWS, _FOUR, needs_suffix=True),
    "llmc.bin": Case(llm_c, _WINDOWS, _FOUR),
    "litgpt.bin": Case(litgpt, _WINDOWS, _FOUR),
    "datatrove.ds": Case(datatrove, _IDS, needs_suffix=True),
    "ragged.h5": Case(hdf5),
    "packed.hdf5": Case(lambda path, rows: hdf5(path, rows, compression="gzip"), even_rows),
    "megatron.idx": Case(indexed, _IDS, needs_suffix=True),
    "fairseq.bin": Case(
        lambda p, rows: indexed(p, rows, "uint32", 9, fairseq=True), _IDS, needs_suffix=True
    ),
    "shard.tar": Case(npy_shard, by_record=True),
    "shard.tar.gz": Case(lambda p, rows: npy_shard(p, rows, compress=True), by_record=True),
}
