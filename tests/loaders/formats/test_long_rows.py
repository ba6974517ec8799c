"""What is held of Parquet is bounded by bytes, however long its rows are."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import batchlens
from batchlens.core.block import BlockSpec
from batchlens.loaders import detection_samples
from batchlens.loaders.formats import parquet
from batchlens.loaders.opening import open_dataset
from batchlens.loaders.request import Request
from batchlens.scan.executors import local
from batchlens.scan.walk import Walk

ROWS, WIDTH = 40, 20_000
ROW_BYTES = 8 * WIDTH


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(parquet, "_PAGE_BYTES", ROW_BYTES)


def save(path):
    """Equal values encode to almost nothing, so the sizes in the footer do not show the rows'."""
    offsets = np.arange(ROWS + 1, dtype=np.int32) * WIDTH
    ids = pa.ListArray.from_arrays(offsets, np.repeat(np.arange(ROWS), WIDTH))
    pq.write_table(pa.table({"input_ids": ids}), path)


def test_a_worker_holds_a_few_rows_at_a_time(tmp_path):
    save(path := tmp_path / "a.parquet")
    split = open_dataset(Request(path), None).split
    before, held, seen = pa.total_allocated_bytes(), [], []
    for start in (20, 21, 30, 31, 32):
        (block,) = split.read_range(start, ROWS, BlockSpec(["input_ids"], bytes=1)).blocks
        seen.append(block.columns["input_ids"].values[0])
        held.append(pa.total_allocated_bytes() - before)
        split.release(start + 1)
    assert seen == [20, 21, 30, 31, 32]
    assert max(held) < 8 * ROW_BYTES
    assert held[-1] <= held[0]


def test_detection_reads_fewer_rows_if_they_are_long(monkeypatch):
    save("a.parquet")
    monkeypatch.setattr(detection_samples, "_ROUND_BYTES", 2 * ROW_BYTES)
    monkeypatch.setattr(detection_samples, "_NEAR_BYTES", ROW_BYTES)
    read, indices = parquet._ParquetSplit.read, set()
    monkeypatch.setattr(parquet._ParquetSplit, "read", lambda s, i: indices.add(i) or read(s, i))
    assert batchlens.open("a.parquet").convention is not None
    assert indices == {0, 1}


def test_only_the_last_shards_that_were_read_keep_their_pages(tmp_path):
    (folder := tmp_path / "data").mkdir()
    for number in range(6):
        save(folder / f"train-{number}.parquet")
    split, before, held = open_dataset(Request(folder), None).split, pa.total_allocated_bytes(), []
    for last in range(ROWS - 1, 6 * ROWS, ROWS):
        split.sample(last)
        held.append(pa.total_allocated_bytes() - before)
    assert held[-1] < 1.2 * held[1]
    split.release(6 * ROWS)
    assert pa.total_allocated_bytes() - before < ROW_BYTES


@pytest.mark.parametrize(("asked", "started"), [(4, 3), (5, 5)])
def test_long_rows_get_fewer_workers(asked, started, tmp_path, monkeypatch):
    save(path := tmp_path / "a.parquet")
    monkeypatch.setattr(local, "_ROW_BYTES_OF_ALL_WORKERS", int(3.5 * ROW_BYTES))
    counts, forked = [], local._forked
    monkeypatch.setattr(local, "_forked", lambda *job: counts.append(job[-1]) or forked(*job))
    walk = Walk(open_dataset(Request(path), None), rows=2)
    *_, (reached, _) = local.LocalExecutor(asked).map(bool, walk)
    assert (reached, counts) == (ROWS, [started])
