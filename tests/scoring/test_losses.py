"""Every expected loss is the one that transformers computes for that row alone."""

import copy
from pathlib import Path

import pytest
import torch
from pytest import approx

from batchlens.loaders.pipeline.child import logits
from tests.support.data import SMOL, hf, save_lines, write_code
from tests.support.scoring import (
    SEQ2SEQ,
    VOCABULARY,
    losses,
    own_loss,
    ragged_rows,
    saved_model,
    scored_batches,
    tiny_model,
)

ROWS = ragged_rows()


def close_to(values):
    return approx(values, rel=1e-4)


def halves(row):
    cut = row["labels"].count(-100)
    return row["input_ids"][:cut], row["input_ids"][cut:]


@pytest.mark.parametrize("kind", ["llama", "gpt2", "gemma2", "cohere"])
def test_causal_models(score, kind):
    model = saved_model(kind)
    save_lines("d.jsonl", ROWS)
    result = score()
    assert losses(result) == close_to([own_loss(model, **row) for row in ROWS])
    assert [s["trained"] for s in result.json["samples"]] == [len(halves(r)[1]) for r in ROWS]
    assert result.json["notes"] == []  # Capped and scaled logits are sliced too.


@pytest.mark.parametrize("kind", SEQ2SEQ)
def test_seq2seq_models(score, kind):
    model = saved_model(kind)
    rows = [{"input_ids": [*b, 2], "labels": [*a, 2]} for a, b in map(halves, ROWS)]
    save_lines("d.jsonl", rows)
    result = score()
    assert losses(result) == close_to([own_loss(model, **row) for row in rows])
    assert result.json["notes"] == []


def test_a_padded_seq2seq_batch_with_its_own_decoder_input(score):
    model = saved_model("t5")
    row = {"input_ids": [9, 8, 7, 1, 0, 0], "attention_mask": [1, 1, 1, 1, 0, 0]}
    row |= {"labels": [20, 21, 1, -100], "decoder_input_ids": [44, 20, 21, 0]}
    save_lines("d.jsonl", [row])
    assert losses(score()) == close_to([own_loss(model, **row)])


def test_each_token_and_what_was_expected(score):
    model, row = saved_model(), ROWS[0]
    save_lines("d.jsonl", ROWS)
    (sample,) = score("--idx", 0, "--tokens").json["samples"]
    with torch.no_grad():
        table = model(torch.tensor([row["input_ids"]])).logits[0].softmax(-1)
    trained = [at for at, label in enumerate(row["labels"]) if label != -100]
    assert [token["position"] for token in sample["tokens"]] == trained
    for token in sample["tokens"]:
        before = table[token["position"] - 1]
        assert token["id"] == row["input_ids"][token["position"]]
        assert token["loss"] == close_to(-before[token["id"]].log().item())
        assert [each["id"] for each in token["expected"]] == before.topk(3).indices.tolist()
        assert token["expected"][0]["probability"] == close_to(before.max().item())


def _padded(row, left):
    def pad(values, filler):
        fill = [filler] * (32 - len(values))
        return fill + values if left else values + fill

    mask = pad([1] * len(row["labels"]), 0)
    return {"input_ids": pad(row["input_ids"], 0), "labels": pad(row["labels"], -100)} | {
        "attention_mask": mask
    }


LAYOUTS = {
    "right": lambda row: _padded(row, left=False),
    "left": lambda row: _padded(row, left=True),
    "pre-shifted": lambda row: {"input_ids": row["input_ids"][:-1], "labels": row["labels"][1:]},
    "mask": lambda row: {
        "input_ids": row["input_ids"],
        "completion_mask": [int(label != -100) for label in row["labels"]],
    },
    "halves": lambda row: dict(zip(("prompt_ids", "completion_ids"), halves(row), strict=True)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_layout_does_not_change_the_loss(score, layout):
    model = saved_model("gpt2")  # Its positions are absolute, so padding that was fed would show.
    save_lines("d.jsonl", map(LAYOUTS[layout], ROWS))
    assert losses(score()) == close_to([own_loss(model, **row) for row in ROWS])


def test_without_labels_every_token_counts(score):
    model, rows = saved_model(), [row["input_ids"] for row in ROWS]
    save_lines("d.jsonl", [{"input_ids": ids} for ids in rows])
    result = score()
    assert losses(result) == close_to([own_loss(model, input_ids=ids, labels=ids) for ids in rows])
    assert "no labels" in result.json["notes"][0]


def test_trained_padding_counts_as_it_does_in_training(score):
    model, row = saved_model(), _padded(ROWS[0], left=False)
    row["labels"] = row["input_ids"]
    save_lines("d.jsonl", [row])
    assert losses(score()) == close_to([own_loss(model, **row)])


def test_packed_documents_do_not_see_each_other(score):
    model, row = saved_model(), {"input_ids": [], "labels": [], "position_ids": []}
    for each in ROWS[:3]:
        row["input_ids"] += each["input_ids"]
        row["labels"] += each["input_ids"]  # So a first token is predicted from the one before.
        row["position_ids"] += range(len(each["labels"]))
    save_lines("d.jsonl", [row])
    expected = own_loss(model, **row)
    assert expected != close_to(own_loss(model, input_ids=row["input_ids"], labels=row["labels"]))
    assert losses(score()) == close_to([expected])


def test_both_answers_of_a_pair_follow_the_prompt(score):
    model, (prompt, chosen), rejected = saved_model(), halves(ROWS[0]), halves(ROWS[1])[1]
    save_lines("d.jsonl", [{"prompt_ids": prompt, "chosen_ids": chosen, "rejected_ids": rejected}])
    total = sum(
        len(side) * own_loss(model, input_ids=prompt + side, labels=[-100] * len(prompt) + side)
        for side in (chosen, rejected)
    )
    assert losses(score()) == close_to([total / len(chosen + rejected)])


def test_raw_chats_are_scored_on_their_answers(score):
    tokenizer = hf(SMOL)
    model = saved_model(vocabulary=len(tokenizer))
    chat = [{"role": "user", "content": "Why?"}, {"role": "assistant", "content": "It is so."}]
    save_lines("d.jsonl", [{"prompt": chat[:1], "completion": chat[1:]}])
    ids = tokenizer.apply_chat_template(chat, return_dict=False)
    start = len(tokenizer.apply_chat_template(chat[:1], add_generation_prompt=True)["input_ids"])
    for stop, flags in ((None, ()), (start + 2, ("--max-seq-len", start + 2))):
        expected = own_loss(model, input_ids=ids[:stop], labels=[-100] * start + ids[start:stop])
        result = score("--tokenizer", SMOL, *flags)
        assert losses(result) == close_to([expected])
        assert "Tokenized by batchlens" in result.json["notes"][0]


COLLATORS = """
import numpy as np

def sorting(rows):
    rows = sorted((row["input_ids"] for row in rows), key=len)
    width = len(rows[-1])
    ids = np.array([[0] * (width - len(row)) + row for row in rows])
    labels = np.where(np.arange(width) >= width - 3, ids, -100)
    return {"input_ids": ids, "attention_mask": (ids > 0).astype(int), "labels": labels}

def flattening(rows):
    rows = [row["input_ids"] for row in rows]
    labels = [[-100] * (len(row) - 3) + row[-3:] for row in rows]
    positions = [list(range(len(row))) for row in rows]
    columns = {"input_ids": rows, "labels": labels, "position_ids": positions}
    return {name: np.array([sum(parts, [])]) for name, parts in columns.items()}
"""


@pytest.mark.parametrize("collator", ["sorting", "flattening"])
def test_each_sample_gets_the_loss_of_its_own_collated_tokens(score, collator):
    model, rows = saved_model(), [row["input_ids"] for row in ROWS]
    save_lines("d.jsonl", [{"input_ids": ids} for ids in rows])
    write_code(COLLATORS)
    expected = [own_loss(model, input_ids=r, labels=[-100] * (len(r) - 3) + r[-3:]) for r in rows]
    assert losses(score("--collate", f"lens.py:{collator}")) == close_to(expected)


@pytest.mark.parametrize(("kind", "added"), [("llama", 0), ("llama", 8), ("t5", 0)])
def test_lora_adapters(score, kind, added):
    import peft

    saved_model(kind, "base")
    base = type(tiny_model(kind)).from_pretrained(str(Path("base").absolute()))
    if added:
        base.resize_token_embeddings(VOCABULARY + added, mean_resizing=False)
    task = "SEQ_2_SEQ_LM" if kind == "t5" else "CAUSAL_LM"
    model = peft.get_peft_model(base, peft.LoraConfig(task_type=task, init_lora_weights=False))
    model.eval().save_pretrained("model", save_embedding_layers=bool(added))
    ids = [9, 10, 11, VOCABULARY + added - 1, 1]
    row = {"input_ids": ids, "labels": [30, 31, 1] if kind == "t5" else ids}
    save_lines("d.jsonl", [row])
    with model.disable_adapter():
        without = own_loss(model, **row)
    assert losses(score()) == close_to([own_loss(model, **row)]) != [without]


def test_rows_are_batched_by_length(score, requests):
    saved_model()
    save_lines("d.jsonl", [{"input_ids": [7] * length} for length in [10, 200, 11, 201] * 3])
    assert score().status == 0
    lengths = [sorted({len(row["ids"]) for row in rows}) for rows in scored_batches(requests)]
    assert lengths == [[199, 200], [9, 10]]


@pytest.mark.parametrize("kind", ["llama", "gemma2"])
def test_a_long_row_never_has_all_its_logits(score, monkeypatch, kind):
    model, ids = saved_model(kind), [5 + at % 70 for at in range(300)]
    expected = own_loss(model, input_ids=ids, labels=ids)
    save_lines("d.jsonl", [{"input_ids": ids}])
    monkeypatch.setattr(logits, "_LOGITS_AT_ONCE", 32 * VOCABULARY)
    sizes = []

    def note(module, given, output):
        if torch.is_tensor(output) and output.shape[-1] == VOCABULARY:
            sizes.append(output.numel() // VOCABULARY)

    with torch.nn.modules.module.register_module_forward_hook(note):
        assert losses(score()) == close_to([expected])
    assert max(sizes) == 32


def test_nan_weights_are_reported(score):
    model = copy.deepcopy(tiny_model())
    model.model.embed_tokens.weight.data[3] = torch.nan
    model.save_pretrained("model")
    save_lines("d.jsonl", [ROWS[0], {"input_ids": [9, 3, 9], "labels": [9, 3, 9]}])
    result = score().json
    assert result["samples"][1]["loss"] == "NaN"
    assert result["loss"] == result["samples"][0]["loss"]
    assert (result["standouts"][0]["kind"], result["standouts"][0]["indices"]) == (
        "not-finite",
        [1],
    )


@pytest.mark.slow
def test_in_a_child_process_through_trls_collator(cli):
    from trl.trainer.sft_trainer import DataCollatorForLanguageModeling

    model, rows = saved_model(), ROWS
    save_lines("d.jsonl", rows)
    write_code(
        """
        from trl.trainer.sft_trainer import DataCollatorForLanguageModeling
        collator = DataCollatorForLanguageModeling(pad_token_id=0, pad_to_multiple_of=8)
        """
    )
    batch = DataCollatorForLanguageModeling(pad_token_id=0)(rows)
    result = cli("score", "d.jsonl", "--model", "model", "--collate", "lens.py:collator", "--json")
    expected = [own_loss(model, **{k: v[n] for k, v in batch.items()}) for n in range(len(rows))]
    assert losses(result) == close_to(expected)
    with torch.no_grad():
        assert result.json["loss"] == close_to(model(**batch).loss.item())
