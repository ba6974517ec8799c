"""An encoder's special tokens and token types, and the labels of masked LM."""

import random

import pytest
import torch
import transformers

from tests.support.data import BERT, GPT2, hf
from tests.support.rules import faults, finding, places, planted, put, texts

ALL = list(range(24))
CLS, SEP, MASK = 101, 102, 103


def classified(tokenizer=BERT, pair=False, **options):
    seconds = texts()[::-1] if pair else [None] * 24
    return [
        {**hf(tokenizer)(first, second, **options), "label": n % 2}
        for n, (first, second) in enumerate(zip(texts(), seconds, strict=True))
    ]


def test_text_without_special_tokens():
    rows = classified(add_special_tokens=False)
    assert faults(rows, BERT) == {"missing-special-tokens": ALL}
    assert "does not start with [CLS]" in finding("missing-special-tokens", rows, BERT).message


def test_a_slice_cuts_off_the_last_special_token_and_truncation_does_not():
    rows = planted(classified(), lambda r: r | {k: v[:6] for k, v in r.items() if k != "label"}, 5)
    found = finding("missing-special-tokens", rows, BERT)
    assert places(found) == [(5, "input_ids", 5)] and "end with [SEP]" in found.message
    assert faults(classified(truncation=True, max_length=6), BERT) == {}


@pytest.mark.parametrize("side", ["left", "right"])
def test_padded_pairs_are_healthy(side):
    rows = classified(pair=True, padding="max_length", max_length=96, padding_side=side)
    assert faults(rows, BERT) == {}


def test_a_tokenizer_that_adds_nothing():
    assert faults(classified(GPT2), GPT2) == {}


@pytest.mark.parametrize(("offset", "value"), [(None, 1), (0, 1), (1, 0)])
def test_a_token_type_that_is_wrong_at_an_edge(offset, value):
    rows = classified(pair=True)
    at = 0 if offset is None else rows[7]["input_ids"].index(SEP) + offset
    rows = planted(rows, put(at, value, "token_type_ids"), 7)
    assert list(faults(rows, BERT)) == ["token-types-misaligned"]
    assert places(finding("token-types-misaligned", rows, BERT)) == [(7, "token_type_ids", at)]


def test_token_types_that_are_meant():
    zeros = [r | {"token_type_ids": [0] * len(r["input_ids"])} for r in classified(pair=True)]
    marked_verbs = planted(classified(), put(1, 1, "token_type_ids"), *ALL)
    assert faults(zeros, BERT) == faults(marked_verbs, BERT) == {}


def masked(label):
    """`label(ids, drawn, position)` gives each label."""
    chance, rows = random.Random(0), []
    for text in texts():
        ids = hf(BERT).encode(f"{text} {text}")
        drawn = set(chance.sample(range(2, len(ids) - 1, 2), 3))
        inputs = [MASK if at in drawn else token for at, token in enumerate(ids)]
        rows.append(
            {"input_ids": inputs, "labels": [label(ids, drawn, n) for n in range(len(ids))]}
        )
    return rows


@pytest.mark.parametrize(
    ("label", "message"),
    [
        (lambda ids, drawn, at: ids[at], "Every token is trained"),
        (lambda ids, drawn, at: ids[at] if at + 1 in drawn else -100, "has no label"),
        (lambda ids, drawn, at: MASK if at in drawn else -100, "is the mask token"),
    ],
)
def test_labels_that_do_not_go_with_the_masks(label, message):
    assert faults(masked(label), BERT) == {"masked-lm-labels": ALL}
    assert message in finding("masked-lm-labels", masked(label), BERT).message


@pytest.mark.parametrize("share", [0.15, 0.8])
def test_the_real_collator_and_a_text_that_quotes_the_mask(share):
    torch.manual_seed(0)
    rows = [hf(BERT)(text) for text in [*texts(), "BERT writes [MASK] for a hidden word."]]
    collate = transformers.DataCollatorForLanguageModeling(hf(BERT), mlm_probability=share)
    assert faults(collate(rows), BERT) == {}
