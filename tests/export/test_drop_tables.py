"""`drop` on Parquet, Arrow and folders, read back by pyarrow and `datasets`."""

import json
from datetime import datetime
from pathlib import Path

import datasets
import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

from tests.support.data import numbered_rows, save_lines
from tests.support.stores import http_server

FEATURES = datasets.Features(
    {
        "label": datasets.ClassLabel(names=["no", "yes"]),
        "grid": datasets.Array2D((1, 2), "float32"),
        "turns": [{"role": datasets.Value("string")}],
    }
)
ROWS = [{"label": n % 2, "grid": [[n, 0.5]], "turns": [{"role": f"r{n}"}] * n} for n in range(9)]
KEPT = [ROWS[n] for n in (0, 2, 6, 7, 8)]
GONE = ("--idx", 1, "3:6")


def table_of(rows):
    return datasets.Dataset.from_list(rows, features=FEATURES)


def everything():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_parquet_keeps_its_features_groups_and_codec(cli):
    pq.write_table(table_of(ROWS).data.table, "a.parquet", row_group_size=3, compression="zstd")
    assert cli("drop", "a.parquet", *GONE, "--out", "b.parquet").status == 0
    copy = datasets.Dataset.from_parquet("b.parquet", cache_dir="cache")
    assert (copy.features, copy.to_list()) == (FEATURES, KEPT)
    footer = pq.read_metadata("b.parquet")
    assert [footer.row_group(n).num_rows for n in range(footer.num_row_groups)] == [2, 3]
    assert footer.row_group(0).column(0).compression == "ZSTD"


def test_sparks_far_dates_do_not_wrap_around(cli):
    times = [datetime(2020, 1, 1), datetime(9999, 12, 31), datetime(1500, 1, 1)]
    options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    pq.write_table(pa.table({"t": times}), "a.parquet", **options)
    assert cli("drop", "a.parquet", "--idx", 0, "--out", "b.parquet").status == 0
    assert (
        pq.read_table("b.parquet", coerce_int96_timestamp_unit="us")["t"].to_pylist() == times[1:]
    )


def test_a_type_that_pyarrow_cannot_write_is_refused(cli):
    duckdb.sql("copy (select interval (n) day as wait from range(3) t(n)) to 'a.parquet'")
    result = cli("drop", "a.parquet", "--idx", 0, "--out", "b.parquet")
    assert (result.status, Path("b.parquet").exists()) == (2, False)
    assert "wait" in result.err and "Interval" in result.err


@pytest.mark.parametrize("codec", ["zstd", "lz4", "uncompressed"])
def test_an_arrow_file_keeps_its_schema_and_codec(cli, codec):
    columns = {"kind": pa.array(list("abcabcabc")).dictionary_encode(), "text": ["x" * 9999] * 9}
    feather.write_feather(table := pa.table(columns), "a.arrow", codec, chunksize=4)
    assert cli("drop", "a.arrow", *GONE, "--out", "b.arrow").status == 0
    assert feather.read_table("b.arrow").equals(table.take([0, 2, 6, 7, 8]))
    assert (Path("b.arrow").stat().st_size > 9999) == (codec == "uncompressed")


@pytest.fixture
def saved():
    splits = datasets.DatasetDict({"train": table_of(ROWS), "test": table_of(ROWS[:2])})
    splits.save_to_disk("saved", num_shards={"train": 3, "test": 1})
    Path("saved/chat_template.jinja").write_text("{{ messages }}")
    return datasets.load_from_disk("saved")


def test_a_datasets_folder_stays_one(cli, saved):
    saved["train"].map(lambda row: {"label": 0})
    result = cli("drop", "saved", *GONE, "--out", "clean")
    assert "with test unchanged" in result.err
    assert "Did not copy 1 file: train/cache-" in result.err
    copy = datasets.load_from_disk("clean")
    assert (copy["train"].features, copy["train"].to_list()) == (FEATURES, KEPT)
    assert copy["test"].to_list() == ROWS[:2]
    assert copy["train"]._fingerprint != saved["train"]._fingerprint
    assert Path("clean/chat_template.jinja").is_file()

    again = ("drop", "saved", "--split", "test", "--where", "label == 0", "--out", "clean")
    assert cli(*again).status == 2
    assert cli(*again, "--force").status == 0
    assert datasets.load_from_disk("clean").num_rows == {"train": 9, "test": 1}


def test_a_remote_datasets_folder_is_copied_here(cli, saved):
    with http_server(Path.cwd()) as server:
        url = f"http://127.0.0.1:{server.server_port}/saved"
        assert cli("drop", url, *GONE, "--out", "clean").status == 0
    assert datasets.load_from_disk("clean")["train"].to_list() == KEPT


def test_a_hub_folder_still_loads_with_its_card(cli):
    Path("repo/data").mkdir(parents=True)
    for n in range(3):
        table_of(ROWS[3 * n : 3 * n + 3]).to_parquet(f"repo/data/train-0000{n}-of-00003.parquet")
    table_of(ROWS).to_parquet("repo/data/test-00000-of-00001.parquet")
    card = "---\ndataset_info:\n  splits:\n  - name: train\n    num_examples: {}\n"
    card += "  - name: test\n    num_examples: 9\n---\n# Café\n"
    Path("repo/README.md").write_text(card.format(9))
    assert cli("drop", "repo", *GONE, "--out", "clean").status == 0
    assert Path("clean/README.md").read_text() == card.format(5)
    copy = datasets.load_dataset("./clean", cache_dir="cache")
    assert (copy["train"].to_list(), copy["test"].to_list()) == (KEPT, ROWS)


def test_a_config_is_copied_as_the_folder_that_was_named(cli):
    card = "---\nconfigs:\n"
    for name in ("de", "fr"):
        for n, rows in enumerate((ROWS[:4], ROWS[4:])):
            table_of(rows).to_parquet(f"repo/{name}/train-0000{n}-of-00002.parquet")
        card += f"- config_name: {name}\n  data_files: {name}/train-*\n"
    Path("repo/README.md").write_text(f"{card}---\n")
    assert cli("drop", "repo/de", *GONE, "--out", "clean").status == 0
    assert datasets.load_dataset("./clean", cache_dir="cache")["train"].to_list() == KEPT
    assert not Path("clean/fr").exists()


def test_shards_that_lose_nothing_are_copied_even_if_damaged(cli):
    save_lines("shards/part-0.jsonl", numbered_rows(3))
    Path("shards/part-1.jsonl").write_bytes(b"")
    Path("shards/part-2.jsonl.gz").write_bytes(b"\x1f\x8b broken")
    assert cli("drop", "shards/part-*", "--idx", 1, "--out", "clean").status == 0
    assert Path("clean/part-0.jsonl").read_text().count("\n") == 2
    assert Path("clean/part-1.jsonl").read_bytes() == b""
    assert Path("clean/part-2.jsonl.gz").read_bytes() == b"\x1f\x8b broken"


@pytest.mark.parametrize(
    ("source", "out", "message"),
    [
        ("saved", "saved", "part of the data"),
        ("saved", "saved/clean", "part of the data"),
        ("saved/train", "saved", "being read"),
        ("saved", ".", "being read"),
        ("saved", "mine", "notes.txt"),
        ("saved", "mine/notes.txt", "not a folder"),
        ("saved", "clean.jsonl", "--out clean."),
        ("astray", "deep/clean", "outside"),
    ],
)
def test_force_deletes_nothing_else(cli, saved, source, out, message):
    for name in ("mine", "astray"):
        Path(name).mkdir()
    Path("mine/notes.txt").write_text("keep")
    shards = [{"filename": "../saved/test/data-00000-of-00001.arrow"}]
    Path("astray/state.json").write_text(json.dumps({"_data_files": shards}))
    before = everything()
    result = cli("drop", source, "--idx", 0, "--out", out, "--force")
    assert (result.status, everything()) == (2, before)
    assert message in result.err
