"""Each producer's data, made by its own collator where that installs."""

import numpy as np
import pytest
import torch
import transformers
from trl.trainer.sft_trainer import DataCollatorForLanguageModeling as SftCollator

import batchlens
from batchlens.core.conventions.convention import Overrides, Role, Task
from batchlens.core.errors import BatchlensError
from batchlens.views.summary import SampleSummary
from tests.support.data import BERT, GPT2, SENTENCES, SMOL, T5, chat_rows, hf, readings


def encoded(name):
    return [dict(hf(name)(sentence)) for sentence in SENTENCES]


def streams():
    return [row["input_ids"][:12] for row in encoded(GPT2)]


def trained_text(reading, track=-1):
    track = reading.tracks[track]
    return reading.tokenizer.decode(track.ids[track.trained])


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("tokenizer", [SMOL, None])
def test_causal_batch(side, tokenizer, monkeypatch):
    monkeypatch.setattr(hf(SMOL), "padding_side", side)
    batch = transformers.DataCollatorForLanguageModeling(hf(SMOL), mlm=False)(encoded(SMOL))
    rows = readings(batch, tokenizer)
    assert str(rows[0].convention) == "causal, labels aligned"
    assert [row.tokens for row in rows] == batch["attention_mask"].sum(1).tolist()
    assert [row.trained for row in rows] == (batch["labels"][:, 1:] != -100).sum(1).tolist()


def test_the_seq2seq_collator_on_causal_data_is_causal():
    rows = readings(transformers.DataCollatorForSeq2Seq(hf(SMOL))(chat_rows(4)), SMOL)
    assert str(rows[0].convention) == "causal, labels aligned"
    assert trained_text(rows[1]) == f"Answer 1. {SENTENCES[1]}<|im_end|>\n"


@pytest.mark.parametrize("tokenizer", [T5, None])
@pytest.mark.parametrize("padding", [False, "max_length"])
def test_seq2seq(tokenizer, padding):
    pairs = zip(SENTENCES, SENTENCES[1:] + SENTENCES[:1], strict=True)
    rows = [dict(hf(T5)(a, text_target=b[:30], padding=padding, max_length=40)) for a, b in pairs]
    first = readings(rows, tokenizer)[0]
    assert first.convention.task is Task.SEQ2SEQ
    assert [track.name for track in first.tracks] == ["input", "target"]
    assert first.trained == len(rows[0]["labels"])


def test_labels_equal_to_the_input_are_read_by_the_kind_of_model():
    for name, task in [(T5, Task.SEQ2SEQ), (GPT2, Task.CAUSAL), (BERT, Task.MASKED_LM)]:
        rows = [{**row, "labels": row["input_ids"]} for row in encoded(name)]
        assert readings(rows, name)[0].convention.task is task


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("tokenizer", [BERT, None])
def test_masked_lm(seed, tokenizer):
    torch.manual_seed(seed)
    batch = transformers.DataCollatorForLanguageModeling(hf(BERT))(encoded(BERT))
    rows = readings(batch, tokenizer)
    assert rows[0].convention.task is Task.MASKED_LM
    assert sum(row.trained for row in rows) == (batch["labels"] != -100).sum()


@pytest.mark.parametrize("label", [1, 0.5, [0.0, 1.0, 1.0], [0, 1, 0], [2], "spam"])
def test_classification(label):
    first = readings([{**row, "label": label} for row in encoded(BERT)], BERT)[0]
    assert first.convention.task is Task.CLASSIFICATION
    assert first.trained is None
    expected = ", ".join(map(str, label)) if isinstance(label, list) else str(label)
    assert SampleSummary(first).decoded()["target"] == expected


def test_classification_batch():
    rows = [{**row, "label": n % 3} for n, row in enumerate(encoded(BERT))]
    batch = transformers.DataCollatorWithPadding(hf(BERT))(rows)
    assert [row.label_text for row in readings(batch, BERT)] == list("01201201")


def test_tagging():
    rows = [
        {**row, "labels": [-100, *(n % 5 for n in row["input_ids"][1:-1]), -100]}
        for row in encoded(BERT)
    ]
    batch = transformers.DataCollatorForTokenClassification(hf(BERT))(rows)
    assert readings(batch, BERT)[0].convention.task is Task.TAGGING


@pytest.mark.parametrize(
    "options", [{}, {"return_flash_attn_kwargs": True}, {"return_seq_idx": True}]
)
def test_flattening_collator(options):
    rows = [{"input_ids": row["input_ids"]} for row in encoded(SMOL)]
    (packed,) = readings(transformers.DataCollatorWithFlattening(**options)(rows), SMOL)
    assert str(packed.convention) == "causal, packed, labels aligned"
    lengths = [len(row["input_ids"]) for row in rows]
    assert packed.tracks[0].documents.tolist() == [0, *np.cumsum(lengths)[:-1]]


@pytest.mark.parametrize("tokenizer", [SMOL, None])
def test_padding_in_a_trl_pack_starts_no_document(tokenizer):
    rows = [
        {"input_ids": [5, 6, 7, 8, 9], "seq_lengths": [3, 2]},
        {"input_ids": [10, 11, 12], "seq_lengths": [3]},
    ]
    batch = SftCollator(pad_token_id=2, padding_free=True, pad_to_multiple_of=16)(rows)
    (packed,) = readings(batch, tokenizer)
    assert packed.tracks[0].documents.tolist() == [0, 3, 5]
    assert packed.tokens == 8


def test_masks_stand_in_for_labels_and_lose_to_them():
    row = {
        "input_ids": [10, 11, 12, 13, 14],
        "completion_mask": [0, 0, 1, 1, 1],
        "assistant_masks": [0, 1, 1, 0, 1],
    }
    assert readings([row])[0].tracks[0].trained.tolist() == [0, 0, 1, 0, 1]
    labelled = {**row, "labels": [-100, 11, -100, 13, -100]}
    assert readings([labelled])[0].tracks[0].trained.tolist() == [0, 1, 0, 1, 0]


def pairs(suffix="ids"):
    texts = {"prompt": "Question {}?", "chosen": " Yes, {}.", "rejected": " No way, not {} at all."}
    return [
        {f"{side}_{suffix}": hf(SMOL)(text.format(n))["input_ids"] for side, text in texts.items()}
        for n in range(3)
    ]


@pytest.mark.parametrize("suffix", ["ids", "input_ids"])
def test_preference_pairs(suffix):
    assert SampleSummary(readings(pairs(suffix), SMOL)[1]).decoded() == {
        "input": "Question 1?",
        "target": " Yes, 1.",
        "rejected": " No way, not 1 at all.",
    }


def test_kto():
    row = {"prompt_ids": [10, 11], "completion_ids": [12, 13, 14], "label": False}
    (reading,) = readings([row])
    assert (reading.convention.task, reading.trained) == (Task.COMPLETION, 3)
    assert reading.label_text == "False"


def test_grpo_is_padded_on_both_sides_and_tool_output_is_not_trained():
    row = {
        "prompt_ids": [0, 10, 11],
        "prompt_mask": [0, 1, 1],
        "completion_ids": [12, 13, 14, 0],
        "completion_mask": [1, 1, 1, 0],
        "tool_mask": [1, 0, 1, 1],
    }
    (reading,) = readings([row])
    assert reading.tokens == 5
    assert reading.tracks[1].trained.tolist() == [1, 0, 1, 0]


def test_verl():
    row = {
        "input_ids": [0, 10, 11, 12, 13, 0],
        "attention_mask": [0, 1, 1, 1, 1, 0],
        "prompts": [0, 10, 11],
        "responses": [12, 13, 0],
        "response_mask": [1, 1, 0],
    }
    (reading,) = readings([row])
    assert (reading.tokens, reading.trained, reading.problems) == (4, 2, ())


def test_torchtune():
    rows = [
        {"tokens": ids, "mask": [True] * 4 + [False] * 8, "labels": [-100] * 3 + ids[4:] + [-100]}
        for ids in streams()
    ]
    first = readings(rows)[0]
    assert str(first.convention) == "causal, labels pre-shifted"
    assert first.tracks[0].trained.tolist() == [False] * 4 + [True] * 8
    assert first.tokens == 12
    unlabelled = readings([{key: row[key] for key in ("tokens", "mask")} for row in rows])[0]
    assert unlabelled.tracks[0].trained.tolist() == [False] * 4 + [True] * 8


def test_megatron():
    ids = np.array(streams())
    batch = {
        "tokens": ids[:, :-1],
        "labels": ids[:, 1:],
        "loss_mask": np.tile([0, 0, 0.5, *[1.0] * 8], (8, 1)),
        "position_ids": np.tile(np.arange(11), (8, 1)),
        "attention_mask": np.tile(~np.tri(11, dtype=bool), (8, 1, 1, 1)),
    }
    first = readings(batch)[0]
    assert str(first.convention) == "causal, labels pre-shifted"
    assert first.tracks[0].ids.tolist() == ids[0].tolist()
    assert first.tracks[0].weights.tolist() == [0, 0, 0, 0.5, *[1] * 8]
    facts = SampleSummary(first).as_json()
    assert (facts["input_length"], facts["ignored"], facts["trained"]) == (11, 2, 9)


def test_nanogpt():
    rows = [{"x": ids[:-1], "y": [-1, *ids[2:]]} for ids in streams()]
    first = readings(rows)[0]
    assert str(first.convention) == "causal, labels pre-shifted, ignore -1"
    assert first.trained == 10


def test_olmo():
    row = {"input_ids": [5, 6, 7, 8], "label_mask": [False, False, True, True], "doc_lens": [3, 1]}
    (reading,) = readings([row])
    assert str(reading.convention) == "causal, packed, loss mask"
    assert (reading.trained, reading.tracks[0].documents.tolist()) == (2, [0, 3])


def test_shifting_is_told_from_the_values_and_not_the_names():
    rows = [{"input_ids": ids[:-1], "labels": ids[1:]} for ids in streams()]
    assert readings(rows)[0].convention.shifted
    assert not readings([{"x": ids, "y": ids} for ids in streams()])[0].convention.shifted


def test_whisper_has_only_a_target():
    rows = [{"input_features": np.zeros((80, 30), np.float32), "labels": ids} for ids in streams()]
    assert [track.name for track in readings(rows)[0].tracks] == ["target"]


def test_broken_rows_are_outvoted_and_reported():
    rows = chat_rows(8)
    rows[0]["labels"] = rows[0]["labels"][:-3]
    rows[1]["labels"] = [-100] * len(rows[1]["labels"])
    del rows[2]["input_ids"]
    short, untrained, missing, *_ = readings(rows, SMOL)
    assert str(short.convention) == "causal, labels aligned"
    length = len(rows[0]["input_ids"])
    assert short.problems == (f"labels has {length - 3} values for {length} tokens",)
    assert untrained.trained == 0
    assert missing.problems == ("input_ids is missing",)


@pytest.mark.parametrize(
    ("ids", "padding"),
    [([905, 2, 2, 2], [0, 0, 1, 1]), ([905, 2, 198, 2, 2], [0, 0, 0, 1, 1]), ([905, 2], [0, 0])],
)
def test_without_a_mask_a_closing_eos_is_not_padding(ids, padding):
    assert readings([{"input_ids": ids}], SMOL)[0].tracks[0].padding.tolist() == padding


def test_nested_and_unusual_names():
    nested = readings([{"net_input": {"src_tokens": [5, 6, 7]}, "target": [8, 9]}])[0].convention
    assert nested.roles == {Role.INPUT: "net_input.src_tokens", Role.LABELS: "target"}
    odd = readings([{"flags": [0, 1, 1], "wordpieces": [5, 6, 7]}])[0].convention
    assert odd.roles == {Role.INPUT: "wordpieces"}


def test_overrides():
    row = {"a": [5, 6, 7], "b": [6, 0, 9], "labels": [1, 1, 1]}
    overrides = Overrides.parse({"input": "a", "labels": "b"}, "pre-shifted", 0)
    (reading,) = readings([row], overrides=overrides)
    assert reading.tracks[0].trained.tolist() == [0, 1, 0, 1]
    off = readings(chat_rows(1), overrides=Overrides.parse({"labels": ""}))[0]
    assert str(off.convention) == "causal, no labels"


@pytest.mark.parametrize(
    ("fields", "convention", "message"),
    [
        ({"input": "nope"}, None, "no field 'nope'.*fields are input_ids, attention_mask, labels"),
        ({"inptu": "labels"}, None, "no role 'inptu'.*Roles: input, labels"),
        ({}, "casual", "no convention 'casual'.*Conventions: causal"),
        ({}, "preference", "--field chosen=NAME --field rejected=NAME"),
    ],
)
def test_wrong_overrides(fields, convention, message):
    with pytest.raises(BatchlensError, match=message):
        readings(chat_rows(1), overrides=Overrides.parse(fields, convention))


def test_a_correction_that_resembles_its_input_is_seq2seq():
    rows = [{**r, "labels": [*r["input_ids"][:3], 1550, *r["input_ids"][4:]]} for r in encoded(T5)]
    assert readings(rows)[0].convention.task is Task.SEQ2SEQ


def test_rows_that_say_nothing_do_not_decide():
    silent = [{"input_ids": [5, 6, 7], "labels": [-100] * 3}] * 9
    shifted = [{"input_ids": ids[:-1], "labels": ids[1:]} for ids in streams()]
    assert batchlens.open(silent + shifted).convention.shifted
    for hole in (None, float("nan")):
        broken = {"input_ids": [5, 6], "labels": [5, hole]}
        assert readings([broken, shifted[0]])[0].convention.shifted


def test_input_ids_that_are_no_ids_say_why():
    (reading,) = readings([{"input_ids": [1.0, 2.0, 3.0]}])
    assert reading.problems == ("input_ids is float64[3], not a row of integers",)


def test_the_input_can_be_its_own_labels():
    overrides = Overrides.parse({"labels": "input_ids"})
    assert readings([{"input_ids": [5, 6, 7]}], overrides=overrides)[0].trained == 2


def test_an_encoders_rows_are_not_called_causal():
    assert str(readings(encoded(BERT), BERT)[0].convention) == "encoder, no labels"
