"""The edges of the trained spans, and the causes that the stop rules name."""

import numpy as np
import pytest
import torch
import transformers

from tests.support.data import GPT2, SMOL, chat_rows, hf
from tests.support.rules import (
    EOS,
    IM_END,
    causal,
    chat,
    chats,
    cut,
    dialogue,
    documents,
    faults,
    finding,
    padded,
    planted,
    put,
    texts,
)
from tests.support.trainers import pairs

ALL = list(range(24))


def with_mask(row, mask):
    return {**row, "labels": np.where(mask, row["input_ids"], -100).tolist()}


def mask_of(row):
    return np.array(row["labels"]) >= 0


def shifted(row, by):
    mask = np.pad(mask_of(row), abs(by))
    return with_mask(row, np.roll(mask, by)[abs(by) : -abs(by)])


@pytest.mark.parametrize("left", [False, True])
@pytest.mark.parametrize("by", [-9, -5, -2, -1, 1, 2, 3, 7])
def test_a_shifted_mask_is_one_fault_with_its_offset(by, left):
    rows = [shifted(padded(row, 110, IM_END, left=left), by) for row in chats()]
    assert faults(rows, SMOL) == {"mask-misaligned": ALL}
    offset = f"{abs(by)} token{'s' * (abs(by) > 1)} {'late' if by > 0 else 'early'}"
    assert (
        f"shifted: the trained spans are {offset}" in finding("mask-misaligned", rows, SMOL).message
    )


def test_one_shifted_row_among_healthy_ones():
    rows = planted(chats(), lambda row: shifted(row, 2), 5)
    rows = planted(rows, put(-2, -100, "labels"), 9)
    assert faults(rows, SMOL) == {"mask-misaligned": [5], "eos-masked": [9]}


def test_a_prompt_length_that_is_counted_from_the_padding():
    rows = []
    for row in chat_rows(24):
        prompt, row = int(mask_of(row).argmax()), padded(row, 72, IM_END, left=True)
        rows.append(
            with_mask(row, (np.arange(72) >= prompt) & np.array(row["attention_mask"], bool))
        )
    assert list(faults(rows, SMOL)) == ["mask-misaligned"]
    assert "length of the row's padding" in finding("mask-misaligned", rows, SMOL).message


@pytest.mark.parametrize("left", [False, True])
def test_a_mask_that_is_padded_on_the_other_side(left):
    rows = [
        with_mask(padded(row, 120, IM_END, left=left), mask_of(padded(row, 120, 0, left=not left)))
        for row in chats()
    ]
    assert faults(rows, SMOL) == {"mask-misaligned": ALL}
    assert "same side" in finding("mask-misaligned", rows, SMOL).fix


def test_a_span_that_ends_early_is_not_told_to_append_the_eos():
    rows = [with_mask(row, mask_of(row) & np.roll(mask_of(row), -4)) for row in chats()]
    assert faults(rows, SMOL) == {"mask-misaligned": ALL}
    assert finding("mask-misaligned", rows, SMOL).note == "it ends 4 tokens before the answer does"
    plain = [{**row, "labels": [*row["labels"][:-4], *[-100] * 4]} for row in documents()]
    assert "Append" not in finding("eos-missing", plain, GPT2).fix


def answered(*parts):
    """The parts of the answer alternate between masked and trained."""
    rows = []
    for n in ALL:
        row = causal(
            hf(SMOL).encode(f"<|im_start|>user\nIs {n}?<|im_end|>\n<|im_start|>assistant\n"), 99
        )
        for number, part in enumerate(parts):
            ids = hf(SMOL).encode(part)
            row["input_ids"] += ids
            row["labels"] += ids if number % 2 else [-100] * len(ids)
        rows.append({key: row[key] for key in ("input_ids", "labels")})
    return rows


@pytest.mark.parametrize(
    "parts",
    [
        ("<think>\nLet me see\n</think>\n\n", "It is.<|im_end|>"),
        ("<think>Let me see</think>", "It is.<|im_end|>"),
        ("The answer is:", " it is<|im_end|>"),
        ('{"', 'is": true}<|im_end|>'),
        ("", "I will run it", " and it says four", " so it is.<|im_end|>\n"),
    ],
)
def test_masked_parts_of_an_answer_that_are_meant(parts):
    assert faults(answered(*parts), SMOL) == {}


@pytest.mark.parametrize("before", [0, 1, 4, 5, 6])
@pytest.mark.parametrize("after", [0, 1])
def test_training_on_the_header_or_the_line_break(before, after):
    def widened(row):
        masks = [np.roll(mask_of(row), by) for by in range(-before, after + 1)]
        return with_mask(row, np.any(masks, axis=0))

    assert faults(list(map(widened, chats())), SMOL) == {}


def test_rows_that_are_trained_whole_or_by_token():
    random = np.random.default_rng(0)
    chosen = [with_mask(row, random.random(len(row["labels"])) < 0.6) for row in chats()]
    assert faults(chosen, SMOL, select=["mask-misaligned"]) == {}
    pictured = [chat([("user", "<filename>" * 3 + " What is it?"), *dialogue(n)[1:]]) for n in ALL]
    image = hf(SMOL).convert_tokens_to_ids("<filename>")
    assert faults([with_mask(r, np.array(r["input_ids"]) != image) for r in pictured], SMOL) == {}


def test_an_answer_that_repeats_its_prompt():
    def prompt(n):
        return hf(SMOL).encode(f"<|im_start|>user\nWhy {n}?<|im_end|>\n<|im_start|>assistant\n")

    both = [{**pair, "prompt_ids": prompt(n)} for n, pair in enumerate(pairs())]
    assert faults(both, SMOL) == {}
    rows = [{**row, "rejected_ids": row["prompt_ids"] + row["rejected_ids"]} for row in both]
    assert faults(rows, SMOL) == faults(rows) == {"prompt-repeated": ALL}
    joined = [causal(r["prompt_ids"] + r["rejected_ids"], len(r["prompt_ids"])) for r in rows]
    assert faults(joined, SMOL) == {"prompt-repeated": ALL}
    assert faults([rows[0], *both[1:]], SMOL, notes=True) == {"prompt-repeated": [0]}
    assert faults([rows[0], *both[1:]], SMOL) == {}
    sides = ("chosen_ids", "rejected_ids")
    assert faults([{side: r["prompt_ids"] + r[side] for side in sides} for r in both], SMOL) == {}


def test_the_pad_token_is_blamed_only_if_it_is_never_trained():
    collate = transformers.DataCollatorForLanguageModeling(hf(SMOL), mlm=False)
    batch = collate([{"input_ids": row["input_ids"]} for row in chats()])
    assert "pad token's id" in finding("eos-masked", batch, SMOL).fix
    one = planted(chats(), put(-2, -100, "labels"), 4)
    every = [{**row, "labels": [*row["labels"][:-1], -100]} for row in documents()]
    for found in (finding("eos-masked", one, SMOL), finding("eos-masked", every, GPT2)):
        assert "pad" not in found.message + found.fix
    assert "pad token's id" in finding("eos-masked", [padded(r, 60, EOS) for r in every], GPT2).fix


def test_rows_that_are_cut_in_a_tool_result():
    def row(n):
        result = " ".join(texts(9 if n % 2 else 1))
        return cut(chat([*dialogue(n)[:2], ("tool", result), ("assistant", "Done.")]), 128)

    rows = list(map(row, ALL))
    assert faults(rows, SMOL) == {"truncated": ALL[1::2]}
    assert "loses its last answer: 50%" in finding("truncated", rows, SMOL).message
    assert faults([chat(dialogue(n)[:3]) for n in ALL], SMOL) == {}


@pytest.mark.parametrize("joined", [False, True])
@pytest.mark.parametrize("limit", [9, 21])
def test_rollouts_that_the_sampler_cut_off(limit, joined):
    whole = [pair["chosen_ids"] for pair in pairs()]
    prompts = [[9] * (n % 3) + pair["prompt_ids"] for n, pair in enumerate(pairs())]
    rows = [
        {"input_ids": p + a[:limit], "response_mask": [0] * len(p) + [1] * len(a[:limit])}
        if joined
        else {"prompt_ids": p, "completion_ids": a[:limit]}
        for p, a in zip(prompts, whole, strict=True)
    ]
    rows = [{**row, "advantages": torch.tensor(n % 4 - 1.5)} for n, row in enumerate(rows)]
    assert faults(rows, SMOL) == {"truncated": [n for n in ALL if len(whole[n]) > limit]}
    assert f"rollouts are cut at {limit} tokens" in finding("truncated", rows, SMOL).message
