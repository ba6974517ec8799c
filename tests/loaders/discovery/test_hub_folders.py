"""Splits and configs, compared with what `datasets` itself finds."""

import os
from pathlib import Path

import datasets
import pytest
from datasets.data_files import DataFilesDict, get_data_patterns

import batchlens
from batchlens import BatchlensError
from batchlens.loaders.discovery.local import open_path
from batchlens.loaders.discovery.several_datasets import SeveralDatasetsError
from tests.support.app import running
from tests.support.data import numbered_rows, save_lines

CARD = """---
license: mit
configs:
- config_name: "no"
  data_files:
  - split: train
    path: nordic/no-*.jsonl
  - split: holdout
    path: [extra/**/*.jsonl, ./z.jsonl]
- config_name: sv
  data_files: nordic/sv-*
- config_name: de
  data_dir: test_german
tags: [x]
---
# A dataset
"""
CARD_FILES = ["nordic/no-1", "nordic/no-2", "nordic/sv-1", "extra/a/b", "z"]
CARD_FILES += ["test_german/train", "test_german/validation"]


def repo(names, card=None):
    """Each file has one row, which names it."""
    for name in names:
        save_lines(f"repo/{name}.jsonl", [{"file": f"{name}.jsonl"}])
    if card:
        Path("repo/README.md").write_text(card)
    return Path("repo").absolute()


def ours(path):
    splits = open_path(path).splits.items()
    return {name: [s.sample(n)["file"] for n in range(s.count())] for name, s in splits}


def relative(data_files):
    return {
        str(s): [os.path.relpath(name, "repo") for name in names] for s, names in data_files.items()
    }


def choices(path):
    with pytest.raises(SeveralDatasetsError) as raised:
        open_path(path)
    return list(raised.value.choices)


@pytest.mark.parametrize(
    "names",
    [
        ["data/math-00000-of-00002", "data/math-00001-of-00002", "data/Code-00000-of-00001-8f3a"],
        ["data/sft_train-00000-of-00001", "data/train-00000-of-00001", "data/v1.5-00000-of-00001"],
        ["train/data-00000-of-00001", "test/data-00000-of-00001"],
        ["train/wiki-00000-of-00001", "train/books-00000-of-00001", "test/wiki-00000-of-00001"],
        ["train/test_cases", "train/a", "test/a"],
        ["x_train_1", "train2", "x.test", "validation"],
        ["part-00000-of-00002", "part-00001-of-00002"],
        ["latest", "contest"],
    ],
)
def test_splits_are_those_of_datasets(names):
    root = str(repo(names))
    theirs = relative(DataFilesDict.from_patterns(get_data_patterns(root), root))
    assert ours(Path(root)) == theirs


@pytest.mark.parametrize(
    ("folders", "file"),
    [
        (["af", "de"], "0"),
        (["wikitext-2-raw-v1", "wikitext-103-raw-v1"], "train"),
        (["2023", "2024"], "train-00000-of-00001"),
        (["data/af", "data/de"], "train"),
    ],
)
def test_folders_that_are_configs(folders, file):
    root = repo(f"{folder}/{file}" for folder in folders)
    assert choices(root) == folders
    assert ours(root / folders[1]) == {"train": [f"{folders[1]}/{file}.jsonl"]}


def test_the_configs_of_a_card_are_those_of_datasets():
    root = repo(CARD_FILES, CARD)
    assert choices(root) == datasets.get_dataset_config_names(str(root))
    for config in ("no", "sv", "de"):
        builder = datasets.load_dataset_builder(str(root), config, cache_dir="cache")
        assert ours(root / config) == relative(builder.config.data_files)
        assert not open_path(root / config).left_out


def test_the_default_config_opens_and_the_others_are_left_out():
    root = repo(CARD_FILES, CARD.replace(": sv\n", ": sv\n  default: true\n"))
    assert ours(root) == {"train": ["nordic/sv-1.jsonl"]}
    assert "does not list it for the config sv" in str(open_path(root).left_out[0])


def test_a_partial_download_opens_what_is_there():
    root = repo(["nordic/no-1"], CARD)
    assert ours(root) == {"train": ["nordic/no-1.jsonl"]}
    assert "not here: holdout" in open_path(root).notes[0]


@pytest.mark.parametrize(
    ("configs", "message"),
    [("[{data_files: a}]", "lacks 'config_name'"), ("[{config_name: a", "cannot be read")],
)
def test_a_bad_card_is_named_and_its_subfolders_still_open(configs, message):
    root = repo(["data/a"], f"---\nconfigs: {configs}\n---\n")
    with pytest.raises(BatchlensError, match=rf"README\.md {message}"):
        open_path(root)
    assert ours(root / "data") == {"train": ["data/a.jsonl"]}


def test_a_cached_scan_of_a_config_notices_a_changed_file(cli):
    repo(CARD_FILES, CARD)
    for count in (2, 3):
        save_lines("repo/nordic/sv-1.jsonl", numbered_rows(count))
        assert cli("check", "repo/sv", "--json").json["scanned"] == count


async def test_the_cache_of_datasets_offers_its_tables():
    files = {"train": str(save_lines("a.jsonl", [{"text": "a"}] * 6))}
    files["test"] = str(save_lines("b.jsonl", [{"text": "b"}]))
    loaded = datasets.load_dataset("json", data_files=files, cache_dir="cache")["train"]
    folder = Path(loaded.cache_files[0]["filename"]).parent
    loaded.shuffle(seed=0)
    assert {name: s.count() for name, s in open_path(folder).splits.items()} == {
        "train": 6,
        "test": 1,
    }
    mapped = loaded.map(lambda _: {"input_ids": [700, 5]}, remove_columns="text")
    step = Path(mapped.cache_files[0]["filename"])
    assert choices(folder) == [step.name, "json-test.arrow", "json-train.arrow"]
    for number in range(2):  # As `num_proc` names them.
        Path(f"{step.with_suffix('')}_0000{number}_of_00002.arrow").write_bytes(step.read_bytes())
    step.unlink()
    assert len(batchlens.open(Path("cache", choices(Path("cache"))[0]))) == 12
    async with running(str(folder)) as ui:
        await ui.press("enter")
        assert "700 5" in ui.pane("text")
