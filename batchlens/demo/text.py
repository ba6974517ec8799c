"""The text demo: chats, tokenized for fine-tuning, with a few faults planted in them."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import accumulate
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import pyarrow as pa
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from batchlens.demo.chats import conversation

SIZES = {"train": 3000, "validation": 200}
FAULTS = {
    5: "no-targets",
    11: "eos-masked",
    18: "double-bos",
    26: "padding-supervised",
    1207: "prompt-supervised",
    2310: "id-out-of-range",
}
"""By index in the train split."""

_SPECIAL = ("<pad>", "<s>", "<|im_start|>", "<|im_end|>")
_PAD, _BOS, _START, _END = range(4)
_IGNORE = -100
_PAD_TO_MULTIPLE = 64
_DTYPES = {"input_ids": "int32", "attention_mask": "int8", "labels": "int64"}

_Row = dict[str, list[int]]


def write_dataset(folder: Path) -> None:
    """In the layout of `DatasetDict.save_to_disk`, with the tokenizer beside the splits."""
    random = Random(7)
    tokenizer = train_tokenizer(random)
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "<|im_end|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    (folder / "dataset_dict.json").write_text(json.dumps({"splits": list(SIZES)}))
    chats = _distinct_chats(random)
    encode = cache(lambda text: tokenizer.encode(text).ids)
    for split, size in SIZES.items():
        faults = FAULTS if split == "train" else {}
        rows = [chat_row(encode, next(chats), faults.get(index)) for index in range(size)]
        _write_split(folder / split, rows)


def _distinct_chats(random: Random) -> Iterator[list[tuple[str, str]]]:
    seen = set()
    while True:
        chat = conversation(random)
        if (key := tuple(chat)) not in seen:
            seen.add(key)
            yield chat


def train_tokenizer(random: Random) -> Any:
    turns = (turn for _ in range(200) for turn in conversation(random))
    return tokenizer_for(f"{speaker}\n{text}" for speaker, text in turns)


def tokenizer_for(texts: Iterable[str]) -> Any:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=1200,
        special_tokens=list(_SPECIAL),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer


def chat_row(
    encode: Callable[[str], list[int]], chat: list[tuple[str, str]], fault: str | None
) -> _Row:
    ids = [_BOS, _BOS] if fault == "double-bos" else [_BOS]
    labels = [_IGNORE] * len(ids)
    for number, (speaker, text) in enumerate(chat):
        head, body = [_START, *encode(f"{speaker}\n")], [*encode(text), _END]
        leaked = fault == "prompt-supervised" and number == len(chat) - 2
        body_labels = body if speaker == "assistant" or leaked else [_IGNORE] * len(body)
        ids += head + body + encode("\n")
        labels += [_IGNORE] * len(head) + body_labels + [_IGNORE]
    if fault == "no-targets":  # Truncated before the first answer.
        cut = next(position for position, label in enumerate(labels) if label != _IGNORE) - 6
        ids, labels = ids[:cut], labels[:cut]
    elif fault == "eos-masked":
        labels = [_IGNORE if label == _END else label for label in labels]
    elif fault == "id-out-of-range":
        ids[4] = 32000
    padding = -len(ids) % _PAD_TO_MULTIPLE
    return {
        "input_ids": ids + [_PAD] * padding,
        "attention_mask": [1] * len(ids) + [0] * padding,
        "labels": labels + [_PAD if fault == "padding-supervised" else _IGNORE] * padding,
    }


def _write_split(folder: Path, rows: list[_Row]) -> None:
    folder.mkdir()
    offsets = _array([0, *accumulate(len(row["input_ids"]) for row in rows)], "int32")
    columns = [
        pa.ListArray.from_arrays(offsets, _array([v for row in rows for v in row[name]], dtype))
        for name, dtype in _DTYPES.items()
    ]
    batch = pa.RecordBatch.from_arrays(columns, list(_DTYPES))
    shard = "data-00000-of-00001.arrow"
    with (folder / shard).open("wb") as sink, pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    state: dict[str, Any] = {"_data_files": [{"filename": shard}]}
    state["_fingerprint"] = f"demo-{folder.name}"
    state |= dict.fromkeys(("_format_columns", "_format_type", "_split"))
    state |= {"_format_kwargs": {}, "_output_all_columns": False}
    (folder / "state.json").write_text(json.dumps(state))
    (folder / "dataset_info.json").write_text("{}")


def _array(values: list[int], dtype: str) -> pa.Array:
    # pa.array would import pandas.
    buffer = pa.py_buffer(np.array(values, dtype))
    return pa.Array.from_buffers(pa.type_for_alias(dtype), len(values), [None, buffer])
