"""The tests that every format must pass. Each entry of `writers.FILES` runs through them all."""

import os
from pathlib import Path

import datasets
import numpy as np
import pytest

import batchlens
from batchlens import BatchlensError
from batchlens.core.block import BlockSpec
from batchlens.loaders.formats.registry import FORMATS, format_by_suffix
from tests.support import stores
from tests.support.data import numbered_rows, plain, save_dataset
from tests.support.writers import FILES

ROWS = numbered_rows(150)


class Written:
    def __init__(self, name):
        self.case, self.path, self.suffix = FILES[name], Path(name), name[name.index(".") :]
        self.rows = self.case.rows(150)
        self.case.write(self.path, self.rows)

    def open(self, source=None):
        return batchlens.open(source or self.path, **self.case.options)

    def read(self, source=None):
        return list(map(fields, self.open(source)))


@pytest.fixture(params=FILES)
def file(request):
    return Written(request.param)


def fields(sample):
    return {name: value for name, value in plain(sample).items() if name != "__key__"}


def rows_of(source):
    return list(map(plain, batchlens.open(source)))


def test_every_format_has_a_writer():
    """Those that have no suffix of their own, or an index, have tests of their own."""
    others = {"litgpt", "olmo", "mds", "litdata"}
    assert {format_by_suffix(name) for name in FILES} == set(FORMATS) - others


def test_every_row_in_any_order(file):
    data = file.open()
    for index in (149, 0, 70, 69, 41, 148):
        assert (data[index].index, fields(data[index])) == (index, file.rows[index])
    assert len(data) == 150
    assert file.read() == file.rows
    with pytest.raises(IndexError, match=r"Index 150 is out of range\. Indices run from 0 to 149"):
        data[150]


def test_a_scan_sees_the_same_rows(file):
    split, start, seen = file.open()._dataset.split, 3, []
    while split.reaches(start):
        block_range = split.read_range(start, 1000, BlockSpec({"input_ids"}, rows=64))
        for block in block_range.blocks:
            for row, index in enumerate(block.indices):
                ids = block.columns["input_ids"].row(row).tolist()
                assert np.array_equal(block.cells("input_ids")[row], ids)
                assert fields(block.sample(row)) == file.rows[index]
                seen.append(ids)
        start = block_range.stop
    assert seen == [row["input_ids"] for row in file.rows[3:]]


def test_any_file_name(file):
    path = file.path
    for name in ("data", "my [1] data*.TXT", "wrong.parquet", "WRONG.JSONL", "\udcff"):
        if file.case.needs_suffix:
            file.case.write(path := Path(name + file.suffix.upper()), file.rows)
        else:
            path = path.rename(name)
        assert file.read(path) == file.rows, name


def test_shards_go_in_natural_order(file):
    Path("shards").mkdir()
    for number, start in ((1, 0), (2, 50), (10, 100)):
        path = Path(f"shards/part-{number}{file.suffix.upper()}")
        file.case.write(path, file.rows[start : start + 50])
    for marker in ("_SUCCESS", ".hidden.parquet", "README.md", "tokenizer_config.json"):
        Path("shards", marker).write_text("{}")
    assert file.read("shards") == file.read("shards/part-*") == file.rows


def test_a_bad_shard_takes_one_index(file):
    Path("shards").mkdir()
    for number in range(3):
        file.case.write(Path(f"shards/{number}{file.suffix}"), file.rows)
    Path(f"shards/1{file.suffix}").write_text("version https://git-lfs.github.com/spec/v1\n")
    data = file.open("shards")
    assert (len(data), fields(data[151])) == (301, file.rows[0])
    with pytest.raises(BatchlensError, match=r"Sample 150 .* is a Git LFS pointer"):
        data[150]


def test_a_cut_file_is_refused_by_name(file):
    os.truncate(file.path, file.path.stat().st_size * 3 // 4 | 1)
    if file.case.by_record:
        data = file.open()
        assert fields(data[-2]) == file.rows[len(data) - 2]
    with pytest.raises(BatchlensError, match=f"{file.path} is (cut short|not valid JSON)"):
        file.open()[-1]


def test_a_file_that_shrinks_while_open_gives_data_or_our_error(file):
    data = file.open()
    os.truncate(file.path, 10)
    try:
        assert fields(data[140]) == file.rows[140]
    except BatchlensError as error:
        assert "has changed since it was opened" in str(error)


def test_a_file_that_is_replaced_while_open_keeps_its_rows(file):
    data = file.open()
    Path("new").mkdir()
    file.case.write("new" / file.path, file.case.rows(3, 900))
    for path in Path("new").iterdir():
        path.replace(path.name)
    assert fields(data[140]) == file.rows[140]


def test_a_read_only_folder_opens_and_nothing_is_written_there(file):
    before = set(Path().iterdir())
    Path().chmod(0o555)
    try:
        assert file.read() == file.rows
    finally:
        Path().chmod(0o755)
    assert set(Path().iterdir()) == before


@pytest.mark.parametrize("shards", [1, 7])
def test_datasets_folder(shards):
    assert rows_of(save_dataset("d", ROWS, num_shards=shards)) == ROWS


def test_datasets_after_select_and_shuffle():
    shuffled = datasets.Dataset.from_list(ROWS).shuffle(seed=1).select(range(20))
    shuffled.save_to_disk("d")
    assert rows_of("d") == list(shuffled)
    assert rows_of(shuffled) == list(shuffled)


def test_every_format_over_http():
    written = []
    for name, case in FILES.items():
        case.write(Path(name), rows := case.rows(20))
        written.append((name, case.options, rows))
    with stores.http_server(Path.cwd()) as server, stores.serving(stores.Relay(server)) as relay:
        site = stores.Site(server, relay)
        for name, options, rows in written:
            assert list(map(fields, batchlens.open(site.publish(name), **options))) == rows, name
