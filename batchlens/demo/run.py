"""The demo run: a real tap records the demo's chats, while a bigram model trains on them."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from random import Random
from types import SimpleNamespace
from typing import Any

import numpy as np

from batchlens.core.values import Array
from batchlens.demo.chats import conversation
from batchlens.demo.text import chat_row, train_tokenizer
from batchlens.runs.recorder.tap import tap

STEPS = 400
POISONED = {
    137: "Rm9yIHRoZSBhdHRhY2hlZCBpbnZvaWNlLCBzZWUgcGFnZSB0d28u" * 4,
    289: "Ã©Ã¨ â€œ Ã¼ber â€™ Ã±Ã¶ Â°C â€” " * 5,
}
"""By step, a garbage answer such as a scraper lets through."""
UNTRAINED_AT = 371
_ROWS, _POISONED_ROW = 8, 5
_PAD_VALUES = {"input_ids": 0, "attention_mask": 0, "labels": -100}
_SMOOTHING = 0.002


def _batches(tokenizer: Any, random: Random) -> Iterator[dict[str, Array]]:
    encode = cache(lambda text: tokenizer.encode(text).ids)
    for step in range(STEPS):
        chats = [conversation(random) for _ in range(_ROWS)]
        if step in POISONED:
            chats[_POISONED_ROW][-1] = "assistant", POISONED[step]
        faults = {2: "no-targets"} if step == UNTRAINED_AT else {}
        rows = [chat_row(encode, chat, faults.get(n)) for n, chat in enumerate(chats)]
        width = max(len(row["labels"]) for row in rows)
        yield {
            name: np.array([row[name] + [fill] * (width - len(row[name])) for row in rows])
            for name, fill in _PAD_VALUES.items()
        }


def write_run(folder: Path) -> None:
    """The model counts token pairs. Each batch is scored before its pairs are counted."""
    random = Random(7)
    tokenizer = train_tokenizer(random)
    hf_tokenizer = SimpleNamespace(
        backend_tokenizer=tokenizer,
        name_or_path="tiny-chat",
        pad_token="<pad>",
        bos_token="<s>",
        eos_token="<|im_end|>",
    )
    size = tokenizer.get_vocab_size()
    pairs, totals = np.full((size, size), _SMOOTHING), np.full(size, size * _SMOOTHING)
    batches = _batches(tokenizer, random)
    with tap(batches, folder, keep=48, tokenizer=hf_tokenizer, rank=0) as loader:
        for batch in loader:
            trained = batch["labels"][:, 1:] >= 0
            before, after = batch["input_ids"][:, :-1][trained], batch["labels"][:, 1:][trained]
            losses = np.zeros(trained.shape, np.float32)
            losses[trained] = -np.log(pairs[before, after] / totals[before])
            np.add.at(pairs, (before, after), 1)
            np.add.at(totals, before, 1)
            loader.log(losses[trained].mean(), token_loss=losses, trained_tokens=trained.sum())
