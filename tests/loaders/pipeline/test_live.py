"""DataLoaders and collators that are passed from Python."""

import itertools
import json
import sys
from dataclasses import dataclass

import datasets
import pytest
import torch
import transformers
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

import batchlens
from tests.support.data import GPT2, save_lines
from tests.support.rules import documents, faults, texts
from tests.support.terminal import Terminal

ALL = list(range(24))


@pytest.fixture(scope="module")
def masks_the_eos():
    tokenizer = transformers.AutoTokenizer.from_pretrained(GPT2, pad_token="<|endoftext|>")
    return transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)


def rows():
    return [{"input_ids": row["input_ids"]} for row in documents()]


class Endless(IterableDataset):
    def __iter__(self):
        return itertools.cycle(rows())


@pytest.mark.parametrize(
    "make",
    [
        rows,
        lambda: datasets.Dataset.from_list(rows()).with_format("torch"),
        lambda: save_lines("a.jsonl", rows()),
        lambda: {"input_ids": [row["input_ids"] for row in rows()]},
        lambda: batchlens.open(rows()),
    ],
)
def test_a_live_collator_and_its_tokenizer(make, masks_the_eos):
    assert faults(make(), collate=masks_the_eos) == {"eos-masked": ALL}


def test_a_loader_is_checked_without_its_workers_or_its_sampler(masks_the_eos):
    options = {"num_workers": 2, "worker_init_fn": pytest.fail, "shuffle": True}
    loader = DataLoader(rows(), 4, collate_fn=masks_the_eos, **options)
    state = torch.get_rng_state()
    assert faults(loader) == {"eos-masked": ALL}
    assert torch.equal(state, torch.get_rng_state())
    assert batchlens.check(loader).collator == "DataCollatorForLanguageModeling"
    with batchlens.tap(loader, "run") as tapped:
        assert faults(tapped) == {"eos-masked": ALL}


def test_loaders_by_split_and_an_endless_one(masks_the_eos):
    parts = {"train": rows()[:20], "test": rows()[19:]}
    loaders = {name: DataLoader(part, 4, collate_fn=masks_the_eos) for name, part in parts.items()}
    assert faults(loaders)["split-overlap"] == [0]
    assert faults(parts, collate=masks_the_eos) == faults(loaders)
    endless = DataLoader(Endless(), 4, collate_fn=masks_the_eos)
    assert faults(endless, limit=24) == {"eos-masked": ALL}


def test_the_export_is_the_loaders_own_batch():
    loader = DataLoader(TensorDataset(torch.arange(24).reshape(6, 4), torch.arange(6)), 3)
    exported = json.loads(batchlens.open(loader).export(idx=range(3)).read_text())
    assert [exported["input_ids"], exported["labels"]] == [t.tolist() for t in next(iter(loader))]


def test_a_collator_gets_copies_in_the_datasets_own_types():
    @dataclass
    class Row:
        input_ids: list

    def collate(batch):
        for row in batch:
            row.input_ids.append(9)
        return {"input_ids": torch.tensor([row.input_ids for row in batch])}

    data = [Row([n, 5]) for n in range(4)]
    path = batchlens.open(data, collate=collate).export(idx=[1, 2])
    assert json.loads(path.read_text())["input_ids"] == [[1, 5, 9], [2, 5, 9]]
    assert data[1] == Row([1, 5])


def test_an_exception_costs_its_sample_and_names_the_line():
    def collate(batch):
        return {"input_ids": [[len(text), 1 // (not text.startswith("5."))] for text in batch]}

    (found,) = batchlens.check(DataLoader(texts(), 4, collate_fn=collate)).findings
    assert (found.rule, [place.index for place in found.where]) == ("unreadable-sample", [5])
    assert "ZeroDivisionError" in found.message and "test_live.py" in found.message


def test_the_app_flips_to_a_live_collators_row_and_scans():
    save_lines("a.jsonl", [{"input_ids": [41, 42]}, {"input_ids": [43, 44]}])
    script = """import batchlens
batchlens.browse("a.jsonl", collate=lambda rows: {
    "input_ids": [[*row["input_ids"], 777] for row in rows],
    "labels": [[-100] * 3 for _ in rows]})"""
    with Terminal([sys.executable, "-c", script]) as terminal:
        terminal.wait_for("41 42")
        terminal.send("c")
        terminal.wait_for("41 42 777")
        terminal.send("F!")
        terminal.wait_for("train · 2 samples (100%) · after the collator")
        terminal.send("\x03")
        assert terminal.wait_for_exit() == 0
