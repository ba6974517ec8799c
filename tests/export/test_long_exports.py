"""A long export is written a portion at a time, and equals one that is written whole."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import batchlens
from batchlens import BatchlensError
from batchlens.export import portions
from batchlens.export.subset import torch_file
from batchlens.loaders.formats import parquet
from tests.support.data import save_lines

SUFFIXES = [".json", ".jsonl", ".parquet", ".pt"]
ROWS = 60
ORDER = np.random.default_rng(0).permutation(ROWS).tolist()


def uneven_rows():
    """The later rows bring other types and fields."""
    for row in range(ROWS):
        fields = {"input_ids": list(range(1, 3 + row // 20)), "score": row if row < 40 else 0.5}
        fields["tags"] = [] if row < 50 else ["a"]
        fields["meta"] = {"id": row, "note": None if row < 30 else "é"}
        yield fields | ({"middle": row} if 20 < row < 25 else {})


def listed(value):
    if isinstance(value, torch.Tensor):
        return str(value.dtype), value.tolist()
    if isinstance(value, dict):
        return {key: listed(part) for key, part in value.items()}
    return list(map(listed, value)) if isinstance(value, list) else value


def loaded(path):
    if path.suffix == ".parquet":
        return (table := pq.read_table(path)).schema, table.to_pylist()
    if path.suffix == ".pt":
        return listed(torch.load(path))
    return json.loads(path.read_bytes()) if path.suffix == ".json" else path.read_bytes()


@pytest.mark.parametrize("indices", [range(ROWS), [*ORDER, 0]], ids=["rising", "shuffled"])
@pytest.mark.parametrize("source", ["a.jsonl", "a.parquet"])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_portions_give_the_same_file(suffix, source, indices, monkeypatch):
    save_lines("a.jsonl", rows := list(uneven_rows()))
    pq.write_table(pa.Table.from_pylist(rows), "a.parquet")
    data = batchlens.open(source)
    whole = loaded(data.export(f"whole{suffix}", indices))
    monkeypatch.setattr(portions, "PORTION_BYTES", 10_000)
    monkeypatch.setattr(torch_file, "_MAX_ROWS_WITH_OWN_STORAGE", 10)
    monkeypatch.setattr(torch_file, "_SHARED_STORAGE_BYTES", 256)
    path = data.export(f"parts{suffix}", indices)
    assert loaded(path) == whole
    again = [sample["input_ids"].tolist() for sample in batchlens.open(path)]
    assert again == [rows[index]["input_ids"] for index in indices]
    assert len(list(Path().iterdir())) == 4


def test_a_value_that_clashes_with_an_earlier_portion_is_refused(monkeypatch):
    monkeypatch.setattr(portions, "PORTION_BYTES", 10_000)
    source = save_lines("a.jsonl", [{"call": {"n": 3 if row else 2.5}} for row in range(ROWS)])
    for indices in (range(ROWS), range(ROWS)[::-1]):
        with pytest.raises(BatchlensError, match=r"such as 3\.0 for 3"):
            batchlens.open(source).export("out.parquet", indices)
    assert not Path("out.parquet").exists()


def save_tokens(path, rows, width):
    ids = np.random.default_rng(0).integers(1, 1000, rows * width)
    column = pa.ListArray.from_arrays(np.arange(rows + 1, dtype=np.int32) * width, ids)
    pq.write_table(pa.table({"input_ids": column}), path)
    return ids


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_memory_is_that_of_a_few_portions(suffix, monkeypatch):
    monkeypatch.setattr(portions, "PORTION_BYTES", 50_000)
    np.save("a.npy", ids := np.random.default_rng(0).integers(10**8, 10**9, (200, 2000)))
    data = batchlens.open("a.npy", stage="sample")
    data.export(f"first{suffix}", range(20))  # For its imports.
    tracemalloc.start()
    try:
        data.export(f"out{suffix}", range(200))
        assert tracemalloc.get_traced_memory()[1] < ids.nbytes / 4
    finally:
        tracemalloc.stop()


def test_a_shuffled_export_decodes_parquet_once_a_portion(monkeypatch):
    save_tokens("a.parquet", 2000, 4)
    monkeypatch.setattr(parquet, "_CACHE_BYTES", 4096)
    data, passes, iter_batches = batchlens.open("a.parquet"), [], pq.ParquetFile.iter_batches

    def counted(*arguments, **options):
        passes.append(1)
        return iter_batches(*arguments, **options)

    monkeypatch.setattr(pq.ParquetFile, "iter_batches", counted)
    data.export("out.jsonl", np.random.default_rng(0).permutation(2000).tolist())
    assert 1 <= len(passes) <= 2
