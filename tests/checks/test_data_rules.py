"""Samples that cannot be used, and the data against the tokenizer and the model."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import batchlens
from tests.support.data import (
    BERT,
    GPT2,
    SMOL,
    T5,
    WHISPER,
    hf,
    save_dataset,
    save_lines,
    write_code,
)
from tests.support.rules import (
    EOS,
    causal,
    chats,
    documents,
    faults,
    finding,
    padded,
    places,
    planted,
    put,
    report_on,
)
from tests.support.trainers import flattened, translations

NAN, INF = float("nan"), float("inf")


def configured(**config):
    Path("model").mkdir(exist_ok=True)
    Path("model/config.json").write_text(json.dumps({"architectures": ["ForCausalLM"], **config}))
    return "model"


def test_an_empty_sample_raises_one_rule():
    rows = planted(documents(), lambda _: causal([]), 0, 9)
    assert faults(rows, GPT2) == {"empty-data": [0, 9]}


def test_an_empty_split_and_an_empty_dataset():
    import datasets

    data = datasets.Dataset.from_list(documents())
    datasets.DatasetDict(train=data, test=data.filter(lambda _: False)).save_to_disk("data")
    (found,) = report_on("data", GPT2).findings
    assert (found.rule, found.split, found.where) == ("empty-data", "test", [])
    assert faults("data/test") == faults([]) == {"empty-data": []}


def test_unreadable_samples_keep_their_indices():
    rows = planted(documents(), lambda row: {"labels": row["labels"]}, 3)
    rows = planted(rows, put(2, None, "input_ids"), 11)
    lines = save_lines("a.jsonl", rows).read_text().splitlines()
    lines[7] = lines[7][:30]
    Path("a.jsonl").write_text("\n".join(lines))
    assert faults("a.jsonl", GPT2) == {"unreadable-sample": [3, 7, 11]}
    assert "input_ids is missing" in finding("unreadable-sample", "a.jsonl").message


@pytest.mark.parametrize("field", ["labels", "attention_mask", "position_ids", "token_type_ids"])
def test_length_mismatch(field):
    rows = chats()
    for row in rows:
        size = len(row["labels"])
        row.update(position_ids=list(range(size)), token_type_ids=[0] * size)
    rows = planted(rows, lambda row: {**row, field: row[field][:-3]}, 2, 20)
    assert faults(rows, SMOL) == {"length-mismatch": [2, 20]}
    assert places(finding("length-mismatch", rows)) == [(2, field, None), (20, field, None)]


def test_labels_of_the_wrong_length_in_every_row_are_not_taken_for_seq2seq():
    shorter = [{**row, "labels": row["labels"][1:]} for row in chats(4) + documents(4)]
    assert faults(shorter[:4]) == faults(shorter[4:]) == {"length-mismatch": [0, 1, 2, 3]}


def test_document_lengths_that_do_not_add_up():
    rows = [{"input_ids": [5, 6, 7, n], "seq_lengths": [3, n]} for n in (1, 2, 0)]
    assert faults(rows) == {"length-mismatch": [1, 2]}


def test_non_finite_values_with_their_position():
    rows = [{**r, "score": 0.5, "features": np.ones((4, 3), np.float16)} for r in documents()]
    rows = planted(rows, put((2, 1), INF, "features"), 5)
    rows = planted(rows, lambda row: {**row, "score": NAN}, 8)
    found = finding("non-finite", rows)
    assert places(found) == [(5, "features", 2), (8, "score", None)]
    assert "features[2, 1] is inf" in found.message


def test_a_nan_among_labels_raises_one_rule():
    assert faults(planted(documents(), put(3, NAN, "labels"), 4), GPT2) == {"non-finite": [4]}


def test_non_finite_look_alikes():
    row = {
        **padded(causal([5, 6, 7]), 4, 0),
        "advantages": [0.1, 0.2, 0.3, NAN],
        "causal_mask": [[0.0, -INF], [0.0, 0.0]],
        "rewards": [1.0, NAN],
        "rewards_mask": [1, 0],
    }
    assert faults([row]) == {}
    assert faults([{**row, "rewards_mask": [0, 1]}]) == {"non-finite": [0]}
    assert faults([{**row, "causal_mask": [[0.0, NAN], [0.0, 0.0]]}]) == {"non-finite": [0]}


def test_a_nan_in_a_whole_batch_field_counts_once():
    batch = {"input_ids": torch.arange(12).reshape(3, 4), "embedding_pool": torch.tensor([[NAN]])}
    assert faults(batch) == {"non-finite": [0]}


def test_a_padded_embedding_is_a_note_with_all_three_sizes():
    report = report_on(translations(), model=T5)
    assert report.ok
    assert report.sizes == {"tokenizer": 32100, "embedding": 32128, "head": 32128}
    assert "tokenizer 32,100, embedding 32,128, head 32,128" in report.findings[0].message


def test_a_tokenizer_longer_than_the_embedding_is_reported_once():
    tokenizer = transformers.AutoTokenizer.from_pretrained(GPT2, pad_token="[PAD]")
    splits = {"train": documents()[:12], "test": documents()[12:]}
    assert faults(splits, tokenizer, model=GPT2) == {"vocab-mismatch": []}
    assert len(report_on(splits, tokenizer, model=GPT2).findings) == 1
    assert faults(splits, GPT2, model=GPT2, notes=True) == {}


def test_a_checkpoints_shapes_win_over_its_configuration():
    config = transformers.GPT2Config(n_embd=4, n_layer=1, n_head=1, tie_word_embeddings=False)
    model = transformers.GPT2LMHeadModel(config)
    model.lm_head = torch.nn.Linear(4, 50000, bias=False)
    model.save_pretrained("model")
    expected = {"tokenizer": 50257, "embedding": 50257, "head": 50000}
    assert report_on(documents(), GPT2, model="model").sizes == expected
    assert report_on(documents(), GPT2, model=model).sizes == expected
    assert faults(documents(), GPT2, model="model")["vocab-mismatch"] == []


MODELS = """
    import torch
    from torch import nn

    class Mine(nn.Module):
        def __init__(self, vocab_size, head=None, width=10**7):
            super().__init__()
            self.position_embedding = nn.Embedding(16, width)
            self.token_embedding = nn.Embedding(vocab_size, width)
            self.blocks = nn.ModuleList([nn.Linear(width, 60_000)])
            self.out = nn.Linear(width, head or vocab_size)

    class Computes(Mine):
        def __init__(self, vocab_size):
            super().__init__(vocab_size, width=int(torch.ones(2).sum().item()))

    def nothing():
        return 3
"""


def test_the_users_own_module_is_built_without_memory(cli):
    write_code(MODELS)
    save_dataset("data", documents(4), GPT2)
    result = cli("check", "data", "--model", "lens.py:Mine", "--set", "head=50300")
    assert result.status == 1
    assert "tokenizer 50,257 · embedding 50,257 · head 50,300" in result.out
    assert "the limit is 16" in " ".join(result.out.split())
    assert report_on("data", model="lens.py:Computes").sizes["head"] == 50257
    with pytest.raises(batchlens.BatchlensError, match="of type int, not a model"):
        report_on("data", model="lens.py:nothing")


def test_a_classifiers_head_is_no_vocabulary():
    model = configured(architectures=["BertForSequenceClassification"], vocab_size=30522)
    rows = [{**hf(BERT)(f"row {n}"), "label": n} for n in range(3)]
    assert faults(rows, BERT, model=model) == {"bad-label": [2]}


def test_ids_out_of_range():
    rows = planted(documents(), put(3, -1, "input_ids"), 2)
    rows = planted(rows, put(4, 50260, "input_ids", "labels"), 6)
    rows = planted(rows, put(5, 60000, "input_ids", "labels"), 9)

    def verdicts(**options):
        found = report_on(rows, GPT2, ignore=["vocab-mismatch"], **options).findings
        return [(f.rule, f.severity, [(p.index, p.position) for p in f.where]) for f in found]

    assert verdicts() == [
        ("id-out-of-range", "error", [(2, 3)]),
        ("id-out-of-range", "warning", [(6, 4), (9, 5)]),
    ]
    assert verdicts(model=configured(vocab_size=50304)) == [
        ("id-out-of-range", "error", [(2, 3), (9, 5)]),
        ("id-out-of-range", "warning", [(6, 4)]),
    ]


def test_added_tokens_are_in_range():
    tokenizer = transformers.AutoTokenizer.from_pretrained(GPT2)
    tokenizer.add_tokens(["<tool>"])
    assert faults(planted(documents(), put(1, 50257, "input_ids", "labels"), 1), tokenizer) == {}


@pytest.mark.parametrize(
    ("dtype", "found"), [("uint16", {}), ("int16", {"dtype-too-narrow": [0, 1]})]
)
def test_a_narrow_dtype_raises_one_rule(dtype, found):
    rows = [{k: np.array(v).astype(dtype) for k, v in row.items()} for row in documents(2)]
    assert faults(rows, GPT2) == found


def test_too_long():
    rows = documents()
    rows[4] = causal([*range(100, 1124), EOS])
    rows[5] = causal([*range(100, 1123), EOS])
    assert places(finding("too-long", rows, GPT2, model=GPT2)) == [(4, "input_ids", 1024)]
    assert report_on(rows, GPT2).skipped["too-long"] == "needs --model"


def test_too_long_look_alikes():
    long = [{"input_ids": [*range(5, 900), 1], "labels": [7, 1]}]
    assert faults(long, model=T5) == {}
    short = configured(vocab_size=49152, max_position_embeddings=128)
    assert faults(flattened(), SMOL, model=short) == {}
    scaled = {"rope_type": "yarn", "factor": 8, "original_max_position_embeddings": 128}
    stretched = configured(vocab_size=999, max_position_embeddings=128, rope_scaling=scaled)
    assert faults([{"input_ids": long[0]["input_ids"]}], model=stretched) == {}


@pytest.mark.parametrize("model", [None, WHISPER])
def test_whispers_labels_end_at_448(model):
    rows = [{"input_features": np.eye(80, 3000), "labels": [*range(n), 50257]} for n in (447, 448)]
    assert places(finding("too-long", rows, WHISPER, model=model)) == [(1, "labels", 448)]


def test_image_placeholders():
    tokenizer = transformers.AutoTokenizer.from_pretrained(GPT2)
    tokenizer.add_tokens(["<|image_pad|>"], special_tokens=True)

    def row(count, *grids):
        return {"input_ids": [count, *[50257] * count, EOS], "image_grid_thw": list(grids)}

    rows = [row(6, [1, 4, 6]), row(5, [1, 4, 6]), row(1, [1, 4, 6]), row(7, [1, 4, 6], [1, 2, 2])]
    assert faults([*rows, row(0)], tokenizer, notes=True) == {"image-tokens-mismatch": [1]}
    ids = torch.tensor([[5, 50257, 50257, 50257], [6, 50257, 50257, 7]])
    for last, found in ((4, {}), (8, {"image-tokens-mismatch": [1]})):
        grids = torch.tensor([[1, 2, 2], [1, 2, 4], [1, 2, last]])
        assert faults({"input_ids": ids, "image_grid_thw": grids}, tokenizer) == found


def test_a_batch_with_fewer_rows_of_labels():
    batch = {k: np.array([padded(r, 48, EOS)[k] for r in documents(4)]) for k in causal([1])}
    short = {**batch, "labels": batch["labels"][:3]}
    assert faults(short, GPT2) == {"length-mismatch": [0, 1, 2, 3]}
    assert "labels has 3 rows, in a batch of 4" in finding("length-mismatch", short).message
    assert "length-mismatch" in faults({**batch, "labels": np.array([0, 1, 1])})
    assert faults({**batch, "labels": np.array([0, 1])}) == {}


def test_multiple_choice_is_noted_as_unchecked_and_not_as_broken():
    rows = [{"input_ids": [[101, n, a, 102] for a in range(4)], "label": n % 4} for n in range(9)]
    report = report_on(rows)
    assert [(f.rule, f.severity) for f in report.findings] == [("not-checked", "warning")]
    assert [(each.count, each.why) for each in report.left_out] == [
        (9, "multiple-choice data is not supported")
    ]
    assert report.convention == "classification"


def test_wrong_document_lengths_raise_one_rule():
    row = {**causal(list(range(10, 22))), "position_ids": [*range(5), *range(7)]}
    del row["attention_mask"]
    row["labels"][5] = -100
    assert faults([{**row, "seq_lengths": [5, 7]}], notes=True) == {}
    assert faults([{**row, "seq_lengths": [7, 7]}], notes=True) == {"length-mismatch": [0]}


@pytest.mark.parametrize(("rows", "head"), [(1000, 1000), (20_000, 20_000), (768, None), (2, None)])
def test_short_names_in_a_users_module(rows, head):
    tables = {"tok": torch.nn.Embedding(50257, 2), "pos": torch.nn.Embedding(60_000, 2)}
    model = torch.nn.ModuleDict({**tables, "fc_out": torch.nn.Linear(2, rows)})
    sizes = report_on(documents(), GPT2, model=model).sizes
    assert (sizes["embedding"], sizes["head"]) == (50257, head)


def test_what_cannot_be_passed_from_python_is_refused_in_few_words():
    rows = documents()
    with pytest.raises(batchlens.BatchlensError, match="3 does not name a collator"):
        batchlens.check(rows, collate=3)
    with pytest.raises(TypeError, match="There is no option 'set'"):
        batchlens.check(rows, set={})
    with pytest.raises(batchlens.BatchlensError, match="Model not found: nope/"):
        batchlens.check(rows, model="nope/")


def test_max_seq_len_from_python():
    pairs = [{"chosen_ids": [5, 6, 7, n], "rejected_ids": [5, 6, 7, 9]} for n in range(3)]
    assert faults(pairs) == {}
    for source in (pairs, batchlens.open(pairs)):
        assert faults(source, max_seq_len=3)["pair-without-signal"] == [0, 1, 2]


def test_a_report_of_no_rules_says_so():
    assert "nothing was checked" in str(report_on(documents(), select=["eos-masked"]))
