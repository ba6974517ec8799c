"""Real tokenizers, and data written by the libraries that users write theirs with."""

import json
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from textwrap import dedent

import numpy as np

from batchlens.loaders.opening import open_with_tokenizer
from batchlens.loaders.request import Request
from batchlens.pretrained.tokenizer_search import load_tokenizer

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
T5 = "google-t5/t5-small"
GPT2 = "openai-community/gpt2"
BERT = "google-bert/bert-base-uncased"
WHISPER = "openai/whisper-tiny"

SENTENCES = [
    "The lighthouse keeper counted forty ships before the fog came in from the north.",
    "A tokenizer splits text into pieces, and a model only ever sees their numbers.",
    "Bread needs flour, water, salt and time, and the last of these matters most.",
    "She didn't expect the train to be early, so she missed it by two minutes.",
    "Rivers carry sand to the sea, where storms push it back onto the beaches.",
    "Every map is wrong somewhere, yet a traveller without one is worse off.",
    "The committee met on Tuesday and agreed to meet again on the next Tuesday.",
    "Copper conducts heat so well that cooks have prized it for centuries.",
]


@cache
def hf(name):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(name)


@cache
def ours(name):
    hf(name)  # Fills the hub cache.
    return load_tokenizer(name)


def chat_row(question, answer):
    messages = [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
    encode = partial(hf(SMOL).apply_chat_template, return_dict=False)
    ids, prompt = encode(messages), len(encode(messages[:1], add_generation_prompt=True))
    labels = [-100] * prompt + ids[prompt:]
    return {"input_ids": ids, "attention_mask": [1] * len(ids), "labels": labels}


def chat_rows(count):
    return [chat_row(f"Question {n}?", f"Answer {n}. {SENTENCES[n % 8]}") for n in range(count)]


def numbered_rows(count, start=0):
    """Row n is recognisable by its first id."""
    return [
        {"input_ids": [n, *range(5, 8 + n % 4)], "labels": [-100, *range(5, 8 + n % 4)]}
        for n in range(start, start + count)
    ]


def save_dataset(folder, rows, tokenizer=None, **options):
    import datasets

    datasets.disable_progress_bars()
    if isinstance(rows, dict):
        data = datasets.DatasetDict({k: datasets.Dataset.from_list(v) for k, v in rows.items()})
    else:
        data = datasets.Dataset.from_list(rows)
    data.save_to_disk(folder, **options)
    if tokenizer:
        hf(tokenizer).save_pretrained(folder)
    return Path(folder)


def save_lines(path, rows):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_code(text, name="lens.py"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(dedent(text))


def readings(content, tokenizer=None, overrides=None):
    request = Request(content, tokenizer=tokenizer and ours(tokenizer))
    dataset = open_with_tokenizer(replace(request, overrides=overrides or request.overrides))
    return list(map(dataset.reading, range(dataset.split.count())))


def plain(value):
    if isinstance(value, np.ndarray):
        return value.tolist()
    if hasattr(value, "items"):
        return {key: plain(part) for key, part in value.items()}
    return [plain(item) for item in value] if isinstance(value, list) else value


def assert_same(left, right):
    """The same structure, dtypes, shapes and values, with NaN equal to NaN and -0.0 not to 0.0."""
    if isinstance(left, np.ndarray):
        assert isinstance(right, np.ndarray)
        assert (left.dtype, left.shape) == (right.dtype, right.shape)
        assert repr(left.tolist()) == repr(right.tolist())
    elif hasattr(left, "items"):
        assert set(left) == set(right)
        for key in left:
            assert_same(left[key], right[key])
    elif isinstance(left, list):
        assert isinstance(right, list)
        for pair in zip(left, right, strict=True):
            assert_same(*pair)
    else:
        assert (type(left), repr(left)) == (type(right), repr(right))
