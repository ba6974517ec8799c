"""One body of tests for every format, on files written by the format's own library."""

import json
import os
import shutil
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import torch

import batchlens
from batchlens import BatchlensError
from tests.data import numbered_rows, plain, save_dataset, save_lines

ROWS = numbered_rows(150)


def arrow_stream(path, rows, **options):
    table, settings = pa.Table.from_pylist(rows), pa.ipc.IpcWriteOptions(**options)
    with pa.ipc.new_stream(str(path), table.schema, options=settings) as writer:
        writer.write_table(table, max_chunksize=40)


def columns(rows):
    return {name: [row[name] for row in rows] for name in rows[0]}


def tensors(rows):
    return [{name: torch.tensor(ids) for name, ids in row.items()} for row in rows]


FILES = {
    "stream.arrow": arrow_stream,
    "zstd.arrow": lambda path, rows: arrow_stream(path, rows, compression="zstd"),
    "file.feather": lambda p, rows: pa.feather.write_feather(
        pa.Table.from_pylist(rows), p, chunksize=40
    ),
    "groups.parquet": lambda p, rows: pq.write_table(
        pa.Table.from_pylist(rows), p, row_group_size=70
    ),
    "lines.jsonl": save_lines,
    "array.json": lambda path, rows: path.write_text(json.dumps(rows)),
    "indented.json": lambda path, rows: path.write_text(json.dumps(rows, indent=2)),
    "columns.json": lambda path, rows: path.write_text(json.dumps(columns(rows))),
    "tensors.pt": lambda path, rows: torch.save(tensors(rows), path),
    "lists.pt": lambda path, rows: torch.save(rows, path),
    "columns.pt": lambda path, rows: torch.save(columns(tensors(rows)), path),
    "old.pt": lambda p, rows: torch.save(tensors(rows), p, _use_new_zipfile_serialization=False),
}


@pytest.fixture(params=FILES)
def path(request):
    FILES[request.param](Path(request.param), ROWS)
    return Path(request.param)


def rows_of(source, **options):
    return [plain(sample) for sample in batchlens.open(source, **options)]


def test_every_row_in_any_order(path):
    data = batchlens.open(path)
    for index in (149, 0, 70, 69, 41, 148):
        assert (data[index].index, plain(data[index])) == (index, ROWS[index])
    assert len(data) == 150
    assert rows_of(path) == ROWS


def test_out_of_range(path):
    with pytest.raises(IndexError, match=r"Index 150 is out of range\. Indices run from 0 to 149"):
        batchlens.open(path)[150]


@pytest.mark.parametrize(
    "name", ["data", "my [1] data*.TXT", "wrong.parquet", "WRONG.JSONL", "\udcff"]
)
def test_any_file_name(path, name):
    assert rows_of(path.rename(name)) == ROWS


def test_shards_go_in_natural_order(path):
    Path("shards").mkdir()
    for number, start in ((1, 0), (2, 50), (10, 100)):
        FILES[path.name](
            Path(f"shards/part-{number}{path.suffix.upper()}"), ROWS[start : start + 50]
        )
    for marker in ("_SUCCESS", ".hidden.parquet", "README.md", "tokenizer_config.json"):
        Path("shards", marker).write_text("{}")
    assert rows_of("shards") == rows_of("shards/part-*") == ROWS


def test_a_bad_shard_takes_one_index(path):
    Path("shards").mkdir()
    for number in (0, 2):
        shutil.copy(path, f"shards/{number}{path.suffix}")
    Path(f"shards/1{path.suffix}").write_text("version https://git-lfs.github.com/spec/v1\n")
    data = batchlens.open("shards")
    assert (len(data), plain(data[151])) == (301, ROWS[0])
    with pytest.raises(BatchlensError, match=r"Sample 150 .* is a Git LFS pointer"):
        data[150]


def test_a_cut_file_is_refused_by_name(path):
    path.write_bytes(path.read_bytes()[:-777])
    if path.suffix == ".jsonl":  # A file of lines loses only the line that was cut.
        data = batchlens.open(path)
        assert plain(data[-2]) == ROWS[len(data) - 2]
    with pytest.raises(BatchlensError, match=f"{path} is (cut short|not valid JSON)"):
        batchlens.open(path)[-1]


def test_a_file_that_shrinks_while_open_gives_data_or_our_error(path):
    data = batchlens.open(path)
    os.truncate(path, 10)
    try:
        assert plain(data[140]) == ROWS[140]
    except BatchlensError as error:
        assert "has changed since it was opened" in str(error)


def test_a_file_that_is_replaced_while_open_keeps_its_rows(path):
    data = batchlens.open(path)
    FILES[path.name](Path("new"), numbered_rows(3, start=900))
    Path("new").replace(path)
    assert plain(data[140]) == ROWS[140]


def test_nothing_is_written_beside_the_data(path):
    rows_of(path)
    assert list(Path().iterdir()) == [path]


@pytest.mark.parametrize("shards", [1, 7])
def test_datasets_folder(shards):
    assert rows_of(save_dataset("d", ROWS, num_shards=shards)) == ROWS


def test_datasets_after_select_and_shuffle():
    shuffled = datasets.Dataset.from_list(ROWS).shuffle(seed=1).select(range(20))
    shuffled.save_to_disk("d")
    assert rows_of("d") == list(shuffled)
    assert rows_of(shuffled) == list(shuffled)
