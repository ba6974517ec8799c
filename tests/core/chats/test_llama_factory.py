"""LLaMA-Factory's rows keep their text. The expected messages follow its converters."""

import json
from dataclasses import replace

import pytest

import batchlens
from batchlens.core.reading.raw_text import RENAMED_ROLES
from batchlens.core.reading.rendering import rendered
from tests.support.chats import (
    ANSWER,
    ARGUMENTS,
    FOLLOW_UP,
    QUESTION,
    SYSTEM,
    TEMPLATES,
    THOUGHT,
    TOOLS,
    WRONG,
    shown_ids,
    stock_template,
    turn,
    with_template,
)
from tests.support.data import GPT2, SMOL, hf, save_dataset, save_lines

FUNCTION = {"name": "tide_height", "arguments": ARGUMENTS}
CALL = turn("assistant", "", tool_calls=[{"type": "function", "function": FUNCTION}])
ASKED, GOOD, BAD, RULES = (message["content"] for message in (QUESTION, ANSWER, WRONG, SYSTEM))


def said(speaker, value):
    return {"from": speaker, "value": value}


def typed(role, **parts):
    return turn(role, [{"type": k, "value": v} for k, v in parts.items()], loss_weight=1.0)


# Each row, and the chats that it stands for.
ROWS = {
    "tools": (
        {
            "conversations": [
                *(said("human", ASKED), said("function_call", json.dumps(FUNCTION))),
                *(said("observation", "2.4 metres"), said("gpt", GOOD)),
            ],
            "system": RULES,
            "tools": json.dumps([TOOLS[0]["function"]]),
        },
        [[SYSTEM, QUESTION, CALL, turn("tool", "2.4 metres"), ANSWER]],
    ),
    "pair": (
        {
            "conversations": [said("system", RULES), said("human", ASKED)],
            "chosen": said("gpt", GOOD),
            "rejected": said("gpt", BAD),
            "tools": "",
        },
        [[SYSTEM, QUESTION, ANSWER], [SYSTEM, QUESTION, WRONG]],
    ),
    "parts": (
        {"messages": [typed("user", text=ASKED), typed("assistant", reasoning=THOUGHT, text=GOOD)]},
        [[QUESTION, ANSWER | {"reasoning_content": THOUGHT}]],
    ),
    "pair of parts": (
        {
            "chosen_messages": [typed("user", text=ASKED), typed("assistant", text=GOOD)],
            "rejected_messages": [typed("user", text=ASKED), typed("assistant", text=BAD)],
        },
        [[QUESTION, ANSWER], [QUESTION, WRONG]],
    ),
    "Alpaca pair": (
        {
            "instruction": ASKED,
            "input": "",
            "chosen": GOOD,
            "rejected": BAD,
            "system": RULES,
            "history": [[message["content"] for message in FOLLOW_UP]],
        },
        [[SYSTEM, *FOLLOW_UP, QUESTION, ANSWER], [SYSTEM, *FOLLOW_UP, QUESTION, WRONG]],
    ),
}


def words_of(chat):
    texts = [message.get(key) for message in chat for key in ("content", "reasoning_content")]
    return [*filter(None, texts), *(["2.5"] if CALL in chat else [])]


@pytest.mark.parametrize("name", ROWS)
def test_a_row_is_rendered_as_the_chats_that_it_stands_for(name):
    theirs, ours = with_template(stock_template("qwen3"))
    row, chats = ROWS[name]
    tools = TOOLS if row.get("tools") else None
    expected = [theirs.apply_chat_template(chat, tools, return_dict=False) for chat in chats]
    assert shown_ids([row], ours) == shown_ids(save_dataset("d", [row]), ours) == expected


@pytest.mark.parametrize("name", ROWS)
def test_the_text_is_kept_without_a_tokenizer_or_a_template(cli, name):
    row, chats = ROWS[name]
    plain = cli("show", save_lines("a.jsonl", [row])).out
    for chat, ids in zip(chats, shown_ids([row], hf(GPT2)), strict=True):
        for text in (plain, hf(GPT2).decode(ids)):
            assert [words for words in words_of(chat) if words not in text] == []


@pytest.mark.parametrize(
    "names",
    [
        ["smollm2", "gemma", "phi3"],
        pytest.param([f.stem for f in TEMPLATES], marks=pytest.mark.slow),
    ],
    ids=["without tools", "all"],
)
def test_no_template_drops_the_text(names):
    readings = [(batchlens.open([row])._dataset.reading(0), chats) for row, chats in ROWS.values()]
    lost = []
    for name in names:
        _, ours = with_template(stock_template(name))
        if name.startswith(("idefics", "smolvlm", "llava")):  # These read nothing but parts.
            ours.chat_templates = ours.chat_templates._replace(of_processor=True)
        for stored, chats in readings:
            reading = rendered(replace(stored, tokenizer=ours))
            lost += [(name, problem) for problem in reading.problems]
            for track, chat in zip(reading.tracks, chats, strict=False):
                text = ours.decode(track.ids)
                lost += [(name, words) for words in words_of(chat) if words not in text]
    assert lost == []


def test_show_gives_both_answers_and_says_that_roles_are_renamed(cli):
    hf(SMOL)
    out = cli("show", save_lines("a.jsonl", [ROWS["pair"][0]]), "--tokenizer", SMOL).out
    assert GOOD in out
    assert BAD in out
    assert RENAMED_ROLES in " ".join(out.split())


def test_pairs_that_differ_in_one_short_answer_are_no_duplicates(cli):
    row = ROWS["pair of parts"][0]
    rows = [row | {"rejected_messages": [typed("assistant", text=word)]} for word in "abb"]
    assert cli(
        "find", save_lines("a.jsonl", rows), "--where", "has('duplicate-samples')"
    ).out.split() == ["2"]
