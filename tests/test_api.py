import pytest
import torch
import transformers

import batchlens
from tests.support.data import GPT2, SENTENCES, SMOL, chat_rows, hf


def test_open(sft):
    data = batchlens.open(sft, split="test")
    assert (len(data), data.split, data.splits) == (10, "test", ["train", "test"])
    assert data[-1].index == 9
    assert data[0]["input_ids"].tolist() == chat_rows(51)[50]["input_ids"]
    assert data.describe(0)["target"].startswith("Answer 50.")
    for index in (10, -11):
        with pytest.raises(IndexError, match=f"Index {index} is out of range"):
            data[index]


def test_a_live_batch_and_tokenizer(capsys):
    collate = transformers.DataCollatorForLanguageModeling(hf(SMOL), mlm=False)
    batch = collate([hf(SMOL)(sentence) for sentence in SENTENCES])
    assert batchlens.open(batch, tokenizer=hf(SMOL)).describe(1)["target"] == SENTENCES[1]
    assert batchlens.browse(batch, tokenizer=hf(SMOL)) == []
    assert SENTENCES[4] in capsys.readouterr().out


def test_a_map_style_dataset_is_read_only_where_it_is_looked_at():
    class Huge(torch.utils.data.Dataset):
        def __len__(self):
            return 10**12

        def __getitem__(self, index):
            seen.append(index)
            return {"input_ids": torch.tensor([index, 7]), "w": torch.ones(1, requires_grad=True)}

    seen = []
    assert batchlens.open(Huge())[10**11]["input_ids"].tolist() == [10**11, 7]
    assert seen == [*range(8), 10**11]


def test_what_holds_no_samples():
    with pytest.raises(batchlens.BatchlensError, match="holds an object of type generator"):
        batchlens.open(row for row in [])


def test_keywords_apply_to_data_that_is_already_open():
    rows = [{"a": [n, 6, 7, 8], "b": [-1, -1, -1, -1], "labels": [n, 6, 7, 8]} for n in range(9)]
    data = batchlens.open(rows, fields={"input": "a"})
    assert batchlens.check(data).ok
    assert batchlens.check(data, convention="pre-shifted").convention.endswith("pre-shifted")
    report = batchlens.check(data, fields={"labels": "b"}, ignore_index=-1, select=["no-targets"])
    assert [(finding.rule, finding.count) for finding in report.findings] == [("no-targets", 9)]
    again = batchlens.open(data, event_names={1: "Trade"})
    assert again.convention.event_names == {1: "Trade"}
    assert again.convention.roles == data.convention.roles
    for keyword in ("step", "rank", "attempt"):
        with pytest.raises(batchlens.BatchlensError, match="not a recorded run"):
            batchlens.check(data, **{keyword: 1})
    with pytest.raises(batchlens.BatchlensError, match="not a Python interpreter"):
        batchlens.check(data, collate="a:b", python="no-such-python")


def test_opening_open_data_keeps_its_split_and_tokenizer(sft):
    data = batchlens.open(batchlens.open(sft, split="test", tokenizer=GPT2))
    assert (data.split, len(data), "gpt2" in repr(data)) == ("test", 10, True)


@pytest.mark.parametrize("keyword", ["code", "overrides", "title", "json"])
def test_only_the_documented_keywords_are_taken(keyword):
    with pytest.raises(TypeError, match=f"There is no option '{keyword}'"):
        batchlens.check([{"input_ids": [1, 2]}], **{keyword: None})
