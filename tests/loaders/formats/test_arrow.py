import datetime as dt
from decimal import Decimal
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import batchlens
from batchlens.core.block import BlockSpec
from batchlens.loaders.discovery.local import open_path
from tests.support.data import assert_same, numbered_rows, plain, save_dataset

NUMBERS = ["bool", "int8", "uint16", "int32", "uint64", "float16", "float32", "float64"]


def write(table, kind):
    if kind == "parquet":
        pq.write_table(table, "data")
    else:
        with pa.ipc.new_stream("data", table.schema) as writer:
            writer.write_table(table, max_chunksize=2)
    return batchlens.open("data")


@pytest.mark.parametrize("kind", ["parquet", "arrow"])
@pytest.mark.parametrize("dtype", NUMBERS)
def test_dtypes_are_kept(kind, dtype):
    values = (np.arange(33).reshape(3, 11) % 5 / 3).astype(dtype)
    data = write(pa.table({"row": list(values), "one": values[:, 3]}), kind)
    for index in range(3):
        assert_same(data[index]["row"], values[index])
        assert_same(data[index]["one"], np.asarray(values[index, 3]))


@pytest.mark.parametrize("kind", ["parquet", "arrow"])
def test_nested_values_and_nulls(kind):
    columns = {
        "ragged": [[[1], [2, 3]], [[4, 5], [6, 7]], []],
        "holes": [[1, None], None, [3]],
        "deep": [[[1], None], [[]], [[2], [3]]],
        "meta": [{"id": "a", "ids": [1, 2]}, None, {"id": None, "ids": []}],
        "events": [[{"t": 1.5, "kind": "a"}], [], [{"t": None, "kind": "b"}, None]],
        "when": [dt.datetime(2026, 1, 2, 3, 4, 5, 6), None, dt.datetime(1999, 1, 1)],
        "price": [Decimal("1.10"), None, Decimal("2.25")],
        "raw": [b"\xff", b"", None],
    }
    table = pa.table(columns).append_column("kind", pa.array(list("xyx")).dictionary_encode())
    assert [plain(sample) for sample in write(table, kind)] == table.to_pylist()


def test_nanoseconds_are_not_dropped():
    table = pa.table({"t": pa.array([1_700_000_000_123_456_789], pa.timestamp("ns"))})
    assert str(write(table, "arrow")[0]["t"]) == "2023-11-14T22:13:20.123456789"


def test_features_of_datasets():
    features = datasets.Features(
        input_ids=datasets.List(datasets.Value("int32"), length=3),
        mel=datasets.Array2D((2, 2), "float64"),
        label=datasets.ClassLabel(names=["no", "yes"]),
    )
    row = {"input_ids": [5, 6, 7], "mel": [[0.1, 0.2], [0.3, 0.4]], "label": 1}
    live = datasets.Dataset.from_list([row, row], features).with_format("torch")
    live.save_to_disk("d")
    for data in (batchlens.open("d"), batchlens.open(live)):
        assert_same(data[1]["mel"], np.array(row["mel"]))
        assert data.describe(1)["target"] == "yes"


def test_only_the_first_shard_is_opened_for_the_first_sample():
    folder = save_dataset("d", numbered_rows(90), num_shards=9)
    for shard in sorted(folder.glob("*.arrow"))[1:]:
        shard.unlink()
    split = open_path(folder).splits["train"]
    assert plain(split.sample(9)) == numbered_rows(10)[9]
    assert (split.known, split.complete) == (10, False)


def test_parquet_reads_only_the_row_group_that_it_needs(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.Table.from_pylist(numbered_rows(300)), path, row_group_size=100)
    chunk = pq.read_metadata(path).row_group(1).column(0)
    with path.open("r+b") as stream:
        stream.seek(chunk.dictionary_page_offset)
        stream.write(b"\xff" * chunk.total_compressed_size)
    data = batchlens.open(path)
    with pytest.raises(batchlens.BatchlensError, match=r"Sample 150 .* damaged"):
        data[150]
    assert data[250]["input_ids"][0] == 250


@pytest.mark.parametrize("name", ["a.parquet", "a.feather"])
def test_only_an_unnamed_index_of_pandas_is_left_out(cli, name):
    rows = numbered_rows(4)
    frame = pd.DataFrame(rows, index=[[4, 9, 11, 7], pd.Index(list("wxyz"), name="doc")])
    getattr(frame, f"to_{name[2:]}")(name)
    split = open_path(Path(name)).splits["train"]
    (block,) = split.read_range(0, 4, BlockSpec({"input_ids"})).blocks
    assert plain(split.sample(1)) == plain(block.sample(1)) == rows[1] | {"doc": "x"}
    assert "index is left out: __index_level_0__" in cli("show", name).err


def test_an_index_that_datasets_would_give_to_a_collator_stays():
    live = datasets.Dataset.from_pandas(pd.DataFrame(numbered_rows(3), index=[4, 9, 11]))
    live.save_to_disk("d")
    assert plain(batchlens.open("d")[1]) == datasets.load_from_disk("d")[1]
    assert batchlens.open("d")[1]["__index_level_0__"] == 9
