"""Formats that are recognised and not read."""

import base64
import sqlite3
from contextlib import closing
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pytest
from pyarrow.parquet import encryption

import batchlens
from batchlens import BatchlensError
from batchlens.loaders.discovery.local import open_path
from tests.support.data import numbered_rows, save_lines, write_code

TABLE = pa.table({"input_ids": [[5, 6]], "secret": [1]})
# The length 24 and its checksum, with which TensorFlow starts each of its event files.
TFRECORD = bytes.fromhex("1800000000000000a37f4b22") + bytes(28)


class PlainKeys(encryption.KmsClient):
    def wrap_key(self, key, master):
        return base64.b64encode(key)


def encrypted(path, **options):
    settings = encryption.EncryptionConfiguration("a", column_keys={"b": ["secret"]}, **options)
    factory = encryption.CryptoFactory(lambda _: PlainKeys())
    keys = factory.file_encryption_properties(encryption.KmsConnectionConfig(), settings)
    pq.write_table(TABLE, path, encryption_properties=keys)


def database(library):
    def write(path):
        with closing(library.connect(str(path))) as connection:
            connection.execute("create table samples (x int)")

    return write


@pytest.mark.parametrize(
    ("name", "write", "what"),
    [
        ("a.parquet", encrypted, "encrypted Parquet"),
        ("a.parquet", lambda path: encrypted(path, plaintext_footer=True), "encrypted Parquet"),
        ("a.db", database(sqlite3), "SQLite"),
        ("a.bin", database(sqlite3), "SQLite"),
        ("a.db", database(duckdb), "DuckDB"),
        ("part-0", lambda path: pa.orc.write_table(TABLE, path), "ORC"),
        ("train-00000-of-00002", lambda path: path.write_bytes(TFRECORD), "TFRecord"),
    ],
)
def test_by_content_alone_and_in_a_folder(name, write, what):
    Path("d").mkdir()
    write(Path("d", name))
    for source in ("d", f"d/{name}"):
        with pytest.raises(
            BatchlensError, match=f"{name} is {what}, which batchlens does not read"
        ):
            batchlens.open(source)


@pytest.mark.parametrize(
    ("names", "what"),
    [
        ([".zgroup", "ids/.zarray", "ids/0.0"], "Zarr"),
        (["store/.zarray", "store/0"], "Zarr"),
        (["zarr.json", "ids/zarr.json", "ids/c/0", "mask/zarr.json", "mask/c/0"], "Zarr"),
        (["data/0a.lance", "_versions/1.manifest"], "Lance"),
        (["features.json", "dataset_info.json", "c4-train.tfrecord-00000-of-00001"], "TFRecord"),
        (["data.mdb", "lock.mdb"], "LMDB"),
        (["part-0.avro"], "Avro"),
    ],
)
def test_by_the_names_in_a_folder(names, what):
    for name in names:
        write_code('{"version": 3}', f"d/{name}")
    with pytest.raises(BatchlensError, match=f"is {what}, which batchlens does not read"):
        batchlens.open("d")


def test_beside_data_it_is_left_out_by_name():
    save_lines("d/a.jsonl", numbered_rows(2))
    Path("d/b.tfrecord").write_bytes(TFRECORD)
    assert "(b.tfrecord): TFRecord is not read" in str(*open_path(Path("d")).left_out)
