"""The tokens that a loss trains, and the ones that batchlens marks, in one form.

A sequence is a dict from the position of each trained token, counted from the end of any left
padding, to its label. A sample is a list of sequences: one, or the two sides of a pair.
"""

import json
from functools import partial
from pathlib import Path

import numpy as np
import torch

import batchlens
from tests.support.data import hf, ours, save_dataset, save_lines
from tests.support.rules import report_on

IGNORE = -100


def sequence(labels, weights, attention=None, first=0):
    """`weights[t]` is the weight on the label of token `first + t`."""
    labels, weights = np.ravel(labels), np.ravel(weights)
    assert len(labels) == len(weights)
    start = 0 if attention is None else int(np.argmax(np.ravel(attention) != 0))
    return {first + int(t) - start: int(labels[t]) for t in np.flatnonzero(weights)}


def next_tokens(ids, weights, attention=None):
    """`weights[t]` is the weight on the logits at t, which predict token t + 1."""
    return sequence(np.ravel(ids)[1:], weights, attention, first=1)


def singles(sequences):
    return [[each] for each in sequences]


def halves(sequences):
    """The pairs of a `[2B, L]` batch, whose chosen rows come first."""
    half = len(sequences) // 2
    return [list(pair) for pair in zip(sequences[:half], sequences[half:], strict=True)]


def save(data, kind):
    if kind == "datasets":
        return save_dataset("data", list(data))
    if kind == "jsonl":
        return save_lines("data.jsonl", data)
    torch.save(data, "data.pt")
    return Path("data.pt")


def marked(source, tokenizer):
    """What batchlens marks as trained in each sample, with no flag but the tokenizer."""
    data = batchlens.open(source, tokenizer=ours(tokenizer))
    return [_sequences(data._dataset.reading(index)) for index in range(len(data))]


def _sequences(reading):
    assert not reading.problems, reading.problems
    prompts = [track for track in reading.tracks if track.name == "prompt"]
    found = []
    for answer in reading.tracks:
        if answer.name != "prompt" and answer.weights is not None:
            tracks = [*prompts, answer]
            labels = np.concatenate([t.ids if t.targets is None else t.targets for t in tracks])
            trained = np.concatenate([t.trained for t in tracks])
            found.append(sequence(labels, trained, ~np.concatenate([t.padding for t in tracks])))
    return found


def assert_shown(source, tokenizer, samples, first_labels=None, decode=None):
    """`show` and `export` give the trained tokens as text, and `show` their number.

    `first_labels` has each row's first label. The text holds that too, though nothing predicts it.
    """
    decode = decode or partial(hf(tokenizer).decode, clean_up_tokenization_spaces=False)
    texts = [
        [decode([first] * (first != IGNORE) + list(side.values())) for side in sample]
        for sample, first in zip(samples, first_labels or [IGNORE] * len(samples), strict=True)
    ]
    data = batchlens.open(source, tokenizer=ours(tokenizer))
    shown = [data.describe(index) for index in range(len(data))]
    exported = json.loads(data.export("out.json", range(len(data))).read_text())["decoded"]
    for entries in (shown, exported):
        found = [[each[key] for key in ("target", "rejected") if key in each] for each in entries]
        assert found == texts, (found, texts)
    counts = [each["trained"] for each in shown]
    assert counts == [sum(map(len, sample)) for sample in samples], counts


def assert_clean(source, tokenizer):
    """No warning or error, and not because the labels were passed over."""
    report = report_on(source, tokenizer)
    assert report.ok and report.complete, report
    assert report.most_read.value == "tokens and labels", report
