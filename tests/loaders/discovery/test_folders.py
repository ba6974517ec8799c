import gc
import gzip
import os
from pathlib import Path

import datasets
import psutil
import pytest
import torch

import batchlens
from batchlens import BatchlensError
from batchlens.loaders.discovery.local import open_path
from batchlens.loaders.file import LocalFile
from tests.support.data import numbered_rows, save_dataset, save_lines

ROWS = numbered_rows(12)


def counts(source):
    return {name: split.count() for name, split in open_path(Path(source)).splits.items()}


def test_a_dataset_dict(sft):
    assert counts(sft) == {"train": 50, "test": 10}
    assert counts(sft / "test") == {"test": 10}
    with pytest.raises(BatchlensError, match=r"no split 'dev'\. Its splits are train, test"):
        batchlens.open(sft, split="dev")


def test_datasets_saved_side_by_side():
    save_dataset("d/train", ROWS)
    save_dataset("d/holdout", ROWS[:2])
    assert counts("d") == counts("d/*") == {"holdout": 2, "train": 12}
    assert batchlens.open("d").split == "train"


def test_splits_from_the_hubs_shard_names():
    for name in ("train-00000-of-00002", "train-00001-of-00002", "test_sft-00000-of-00001"):
        datasets.Dataset.from_list(ROWS).to_parquet(f"repo/data/{name}.parquet")
    assert counts("repo") == counts("repo/**/*.parquet") == {"test_sft": 12, "train": 24}


def test_splits_from_words_in_names_and_folders():
    for name in ("chat_train.jsonl", "val/0.jsonl", "val/1.jsonl", "latest.jsonl"):
        save_lines(f"d/{name}", ROWS)
    assert counts("d") == {"train": 12, "val": 24, "other": 12}


def test_an_empty_shard_takes_no_index():
    for name, rows in (("0", []), ("1", ROWS), ("2", []), ("3", ROWS)):
        save_lines(f"d/{name}.jsonl", rows)
    assert counts("d") == {"train": 24}


def test_files_of_another_kind_are_named_and_our_exports_left_out():
    save_lines("d/a.jsonl", ROWS)
    save_lines("d/b.jsonl", ROWS)
    batchlens.open("d").export("d/batch-train-0-7.json")
    torch.save(ROWS, "d/c.pt")
    assert counts("d") == {"train": 24}
    assert [each.what for each in open_path(Path("d")).left_out] == ["c.pt"]


def test_one_sample_a_file_is_counted_without_opening_the_files(monkeypatch):
    Path("d").mkdir()
    for number, row in enumerate(numbered_rows(40)):
        torch.save(row, f"d/sample_{number}.pt")
    Path("d/sample_7.pt").write_bytes(b"PK\x03\x04 cut")
    opened, original = [], LocalFile.__init__
    monkeypatch.setattr(LocalFile, "__init__", lambda s, p: (opened.append(p), original(s, p))[1])
    split = open_path(Path("d")).splits["train"]
    assert (split.known, split.complete) == (40, True)
    assert len(opened) == 3
    assert split.sample(11)["input_ids"][0] == 11
    with pytest.raises(BatchlensError, match=r"Sample 7 .*sample_7.pt is cut short"):
        split.sample(7)


def test_a_folder_of_batches_keeps_them_apart():
    Path("d").mkdir()
    for number, size in enumerate((2, 3, 2, 2)):
        torch.save({"input_ids": torch.ones(size, 4, dtype=torch.long)}, f"d/{number}.pt")
    assert batchlens.open("d")[3].batch_indices == range(2, 5)


def test_many_shards_keep_few_files_open():
    for number in range(200):
        save_lines(f"d/{number}.jsonl", ROWS if number % 3 else [])
    gc.collect()
    gc.disable()
    try:
        before = psutil.Process().num_fds()
        data = batchlens.open("d")
        assert len(data) == len(list(data)) == 133 * 12
        assert psutil.Process().num_fds() - before < 20
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", b"", "a.jsonl is empty"),
        ("a.jsonl", b"\xef\xbb\xbf\n\n", "a.jsonl is empty"),
        ("a.json", b"[]", "a.json is empty: it holds no samples"),
        ("a.json", b"{}", "a.json is empty: it holds no samples"),
        ("a.json", b'{"input_ids": []}', "a.json is empty: it holds no samples"),
        ("a.json", b"42", "a.json holds an object of type int, not samples"),
        ("a.dat", b"\x01\x02\x03", "a.dat is not in a format that batchlens knows"),
        ("a.parquet", b"hello", "a.parquet is cut short or damaged"),
        ("a.pt", b"hello", "a.pt is cut short or damaged"),
        ("a.arrow", b"hello", "a.arrow is cut short or damaged"),
        ("a.jsonl.gz", gzip.compress(b""), "a.jsonl.gz is empty"),
        ("a.jsonl", "".encode("utf-16"), "a.jsonl is empty"),
    ],
)
def test_unusable_files(name, content, message):
    Path(name).write_bytes(content)
    with pytest.raises(BatchlensError, match=message):
        batchlens.open(name)


def test_unusable_paths():
    Path("train").mkdir()
    os.mkfifo("pipe")
    datasets.Dataset.from_list(ROWS).select([]).save_to_disk("none")
    for source, message in {
        "trian": "trian does not exist. Did you mean train",
        "train": "train holds no data files",
        "train/*.pt": "No file matches",
        "pipe": "is a pipe or a device",
        "none": "none is empty",
    }.items():
        with pytest.raises(BatchlensError, match=message):
            batchlens.open(source)


def test_a_model_in_place_of_data_points_to_its_flag():
    Path("tuned").mkdir()
    Path("tuned/config.json").write_text('{"model_type": "llama"}')
    Path("tuned/tokenizer_config.json").write_text("{}")
    with pytest.raises(BatchlensError, match="pass it as --model"):
        batchlens.open("tuned")


def test_a_folder_that_is_too_deep_is_named():
    save_lines("d/a.jsonl", ROWS)
    save_lines("d/1/2/3/4/5/b.jsonl", ROWS)
    assert "1 folder (1/2/3/4/5)" in str(*open_path(Path("d")).left_out)


def test_a_wrong_format_flag_is_blamed_and_not_the_file():
    with pytest.raises(BatchlensError, match=r"is arrow, not parquet\. Leave out --format"):
        batchlens.open(next(save_dataset("d", ROWS).glob("*.arrow")), format="parquet")
