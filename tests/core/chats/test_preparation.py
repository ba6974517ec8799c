"""Raw rows get the ids that TRL's own trainers prepare."""

import json
from dataclasses import replace
from pathlib import Path

import datasets
import pytest
from transformers import Qwen2AudioProcessor, WhisperFeatureExtractor

import batchlens
from batchlens.core.reading.rendering import rendered
from tests.support.chats import (
    ANSWER,
    CHATS,
    QUESTION,
    RESULT,
    SYSTEM,
    TEMPLATES,
    TOOLS,
    WRONG,
    call,
    shown_ids,
    stock_template,
    with_template,
)
from tests.support.data import SMOL, hf, save_lines
from tests.support.trl_preparation import prepared

TEXTS = {"prompt": "The sea is", "chosen": " calm.", "rejected": " dry.<|im_end|>"}
EXTRAS = {"tools": json.dumps(TOOLS), "chat_template_kwargs": {"enable_thinking": False}}
PAIR = {"prompt": [QUESTION], "chosen": [call(), RESULT, ANSWER], "rejected": [WRONG]} | EXTRAS
PAIRS = {
    "chats": PAIR,
    "chats without a prompt": {"chosen": [QUESTION, ANSWER], "rejected": [QUESTION, WRONG]},
    "chats that repeat the prompt": PAIR | {"chosen": [QUESTION, ANSWER]},
    "texts": TEXTS,
    "texts without a prompt": {"chosen": "The sea is calm.", "rejected": "The sea is dry."},
}
COMPLETIONS = {
    "chats": {"prompt": [SYSTEM, QUESTION], "completion": [ANSWER]} | EXTRAS,
    "texts": {"prompt": "The sea is", "completion": " calm."},
}
SHAREGPT = [{"from": "user", "value": "Why?"}, {"from": "assistant", "value": "", "thinking": "Hm"}]
ROWS = {
    **{f"SFT {name}": row for name, row in COMPLETIONS.items()},
    **{f"KTO {name}": row | {"label": False} for name, row in COMPLETIONS.items()},
    **{f"{kind} {name}": row for kind in ("DPO", "Reward") for name, row in PAIRS.items()},
    "SFT text": {"text": "The sea is calm."},
    "SFT ShareGPT": {"conversations": SHAREGPT},
    "SFT system column": {"messages": [QUESTION, ANSWER], "system": "TRL does not read it."},
    "GRPO chat": {"prompt": [SYSTEM, QUESTION], "answer": "42"},
    "GRPO text": {"prompt": "The sea is"},
}


@pytest.mark.slow
def test_every_stock_template():
    readings = {name: batchlens.open([row])._dataset.reading(0) for name, row in CHATS.items()}
    compared = 0
    for file in TEMPLATES:
        theirs, ours = with_template(file.read_text(encoding="utf-8"))
        for name, row in CHATS.items():
            reading = rendered(replace(readings[name], tokenizer=ours))
            try:
                (expected,) = prepared("SFT", [row], theirs)
            except Exception as error:
                (problem,) = reading.problems
                assert "The chat template failed" in problem, (file.name, name, error)
            else:
                assert [t.ids.tolist() for t in reading.tracks] == expected, (file.name, name)
                compared += 1
    assert compared > 0.8 * len(TEMPLATES) * len(CHATS) > 0


@pytest.mark.parametrize("name", ROWS)
def test_each_form_of_each_trainer(name):
    theirs, ours = with_template(stock_template("qwen3"))
    assert [shown_ids([ROWS[name]], ours)] == prepared(name.split()[0], [ROWS[name]], theirs)


def stored_rows(form):
    """The file or folder, and its rows as `datasets` loads them."""
    function = TOOLS[0]["function"] | {"parameters": {"properties": {"depth": {"type": "number"}}}}
    other_tool = {"type": "function", "function": function}
    other_call = {"messages": [QUESTION, call({"depth": 3}), RESULT, ANSWER], "tools": [other_tool]}
    rows = [CHATS["reasoning before a call"], CHATS["null content"], other_call]
    path = save_lines("a.jsonl", rows)
    if form == "json":
        (path := Path("a.json")).write_text(json.dumps(rows, indent=1))
    data = datasets.Dataset.from_json(str(path), cache_dir="cache")
    if "structs" in form:  # Each message and each call gets the keys of all the others.
        data = datasets.Dataset.from_list(rows)
    if "parquet" in form:
        data.to_parquet(path := "a.parquet")
    elif "arrow" in form:
        data.save_to_disk(path := "saved")
    return path, data


@pytest.mark.parametrize(
    "form", ["jsonl", "json", "parquet", "arrow", "parquet of structs", "arrow of structs"]
)
def test_each_file_format(form):
    theirs, ours = with_template(stock_template("qwen3"))
    path, data = stored_rows(form)
    assert [shown_ids(path, ours, row) for row in range(3)] == prepared("SFT", data, theirs)


def test_a_processor_gets_texts_as_parts():
    template, row = stock_template("smolvlm"), CHATS["plain"]
    processor = Qwen2AudioProcessor(WhisperFeatureExtractor(), with_template(None)[0], template)
    processor.save_pretrained("model")
    assert [shown_ids([row], "model")] == prepared("SFT", [row], processor)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"tools": "[{"}, "Its tools are not valid JSON"),
        ({"tools": TOOLS[0]}, "Its tools are not a list of JSON schemas"),
        ({"chat_template_kwargs": "{}"}, "Its chat_template_kwargs is not a mapping"),
        ({"messages": [QUESTION, call(content=None)]}, "has no attribute 'content'"),
    ],
)
def test_a_row_that_trl_refuses_gets_a_message_and_stays_text(cli, fault, message):
    row = CHATS["plain"] | fault
    with pytest.raises(Exception):  # noqa: B017 (Each fails in its own way.)
        prepared("SFT", [row], hf(SMOL))
    shown = cli("show", save_lines("a.jsonl", [row]), "--tokenizer", SMOL, "--json")
    (sample,) = shown.json["samples"]
    assert message in sample["problems"][0]
    assert sample["text"][0]["text"] == QUESTION["content"]
