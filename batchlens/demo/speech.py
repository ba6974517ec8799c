"""The speech demo: a Whisper pipeline over a synthetic voice, with a few faults planted in it."""

from __future__ import annotations

import json
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from batchlens.core.values import Array
from batchlens.demo.voice import FRAME_SECONDS, features, speak

FAULTS = {5: "silent-audio", 11: "prefix-missing", 19: "prefix-missing"}
"""By index. 19 lacks the start token too, so the collator leaves it on the rest of its batch."""

_OPENINGS = (
    ("en", "The ferry leaves the north bank at seven."),
    ("en", "Rain is expected before the market opens."),
    ("sw", "I ni sɔgɔma, i ka kɛnɛ wa?"),  # Bambara, under a borrowed token.
    ("en", "Please say your name after the tone."),
    ("fr", "Le marché ouvre demain matin."),
    ("en", "She sold six baskets of mangoes today."),
)
_ENDINGS = {
    "en": ("Bring a coat.", "", "Nobody knows why.", "That is all for now, thank you."),
    "fr": ("Venez tôt.", "", "Il fera chaud.", "Merci à tous, et à bientôt."),
    "sw": ("I ni ce.", "", "Hɛrɛ sira.", "K'an bɛn."),
}
_END, _START, _NO_TIMES = "<|endoftext|>", "<|startoftranscript|>", "<|notimestamps|>"
_SPECIAL = (_END, _START, "<|en|>", "<|fr|>", "<|sw|>", "<|transcribe|>", _NO_TIMES)
_TIMES = [f"<|{step / 50:.2f}|>" for step in range(1501)]
_SCRIPT = [
    (language, [text, *filter(None, [_ENDINGS[language][ending]])])
    for ending, (language, text) in product(range(4), _OPENINGS)
]
_WORDS = sorted({f"▁{word}" for _, texts in _SCRIPT for text in texts for word in text.split()})
_IDS = {piece: number for number, piece in enumerate((*_WORDS, *_SPECIAL, *_TIMES))}


def write_tokenizer(folder: Path) -> None:
    from tokenizers import Tokenizer, decoders, models

    tokenizer = Tokenizer(models.WordLevel({word: _IDS[word] for word in _WORDS}))
    tokenizer.decoder = decoders.Replace("▁", " ")
    tokenizer.add_special_tokens(list(_SPECIAL))
    tokenizer.add_tokens(_TIMES)
    folder.mkdir()
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"eos_token": _END, "pad_token": _END, "tokenizer_class": "WhisperTokenizer"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


class Clips:
    """Every other clip has timestamps."""

    def __len__(self) -> int:
        return len(_SCRIPT)

    def __getitem__(self, index: int) -> dict[str, Any]:
        language, texts = _SCRIPT[index]
        power, spans = speak(texts, index)
        timed = index % 2 == 0
        pieces = [_START, f"<|{language}|>", "<|transcribe|>"]
        if not timed:
            pieces.append(_NO_TIMES)
        pieces = {11: [_START, _NO_TIMES], 19: []}.get(index, pieces)
        for text, span in zip(texts, spans, strict=True):
            words = [f"▁{word}" for word in text.split()]
            start, stop = (_TIMES[round(frame * FRAME_SECONDS * 50)] for frame in span)
            pieces += [start, *words, stop] if timed else words
        if FAULTS.get(index) == "silent-audio":
            power = np.zeros_like(power)
        return {"input_features": features(power), "labels": [_IDS[p] for p in (*pieces, _END)]}


def collate(samples: Sequence[dict[str, Any]]) -> dict[str, Array]:
    """As the usual recipe does it: the start token is cut only if every row has it."""
    labels = np.full((len(samples), max(len(sample["labels"]) for sample in samples)), -100)
    for row, sample in zip(labels, samples, strict=True):
        row[: len(sample["labels"])] = sample["labels"]
    return {
        "input_features": np.stack([sample["input_features"] for sample in samples]),
        "labels": labels[:, 1:] if (labels[:, 0] == _IDS[_START]).all() else labels,
    }
