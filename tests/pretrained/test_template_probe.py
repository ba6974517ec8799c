"""Chats go through transformers and a template, and their turns are found again from the ids."""

from functools import partial
from itertools import groupby

import numpy as np
import pytest

from batchlens.core.ragged import RowLayout
from batchlens.core.reading.track import BlockTrack
from batchlens.core.reading.turns import find_spelled_markers, find_turns
from tests.support.chats import (
    FOLLOW_UP,
    QUESTION,
    turn,
)
from tests.support.rules import faults
from tests.support.templates import NAMES, OTHERS, prepared, rendered, trained_rows


def turns_of(ids, tokenizer):
    track = BlockTrack(
        "input", "", RowLayout.of([len(ids)]), np.array(ids), np.zeros(len(ids), bool)
    )
    return find_turns(track, tokenizer, partial(find_spelled_markers, track, tokenizer))


@pytest.mark.parametrize("name", NAMES)
def test_speakers_and_edges(name):
    for spelled in (False, True):
        source, chats, backend, tokenizer = prepared(name, spelled)
        assert chats
        for messages, tools, (text, _) in chats:
            encoding = backend.encode(text)
            found = turns_of(encoding.ids, tokenizer)
            check_turns(source, messages, tools, text, encoding, found)


def check_turns(source, messages, tools, text, encoding, found):
    speakers = [found.names[number] for number in found.speakers]
    token_at, spoken = encoding.char_to_token, []
    for index, message in enumerate(messages):
        role, at = message["role"], text.find(message["content"] or "\0")
        if role != "system" and (at >= 0 or role == "assistant"):
            spoken.append(role)
        if at < 0:  # A call has no text, and some templates drop tools or system prompts.
            continue
        number = np.searchsorted(found.starts, token_at(at), side="right") - 1
        if role == "system":  # It may stand before any header, or inside the user's turn.
            assert number < 0 or speakers[number] in ("system", "developer", "user", "")
            continue
        assert speakers[number] == role
        assert found.bodies[number] <= token_at(at) < found.stops[number]
        if role == "user" and index > 1:
            assert found.bodies[number] == token_at(at)
        if role == "assistant" and messages[index - 1]["role"] == "user":
            before, prompt = (
                rendered(source, messages[:index], tools, add_generation_prompt=wanted)[0]
                for wanted in (False, True)
            )
            if prompt != before and text.startswith(prompt):
                assert token_at(len(prompt)) in found.bodies[found.by_model]
                if prompt.startswith(before):
                    header = prompt[len(before) :].lstrip()
                    assert token_at(len(prompt) - len(header)) in found.starts[found.by_model]
    if found.bodies[-1] == found.stops[-1] and speakers[-1] == "user":  # GLM's answers end so.
        speakers.pop()
    others = [name for name in speakers if name not in ("system", "developer", "")]
    assert [name for name, _ in groupby(others)] == [name for name, _ in groupby(spoken)]


TRAINING = [name for name in NAMES[len(OTHERS) :] if name.values[0].endswith("_training")]


@pytest.mark.parametrize("name", TRAINING)
def test_the_stop_tokens_are_those_that_trl_trains(name):
    _, chats, backend, tokenizer = prepared(name, spelled=False)
    rows = list(trained_rows(chats, backend))
    rules = ["eos-masked", "eos-missing", "repeated-stop", "prompt-supervised", "truncated"]
    assert faults(rows, tokenizer, select=rules) == {}
    ids, labels = rows[0].values()
    text, answer = chats[0][2][0], FOLLOW_UP[1]["content"]
    last = backend.encode(text).char_to_token(text.index(answer) + len(answer) - 1) + 1
    masked = {"input_ids": ids, "labels": labels[:last] + [-100] * (len(ids) - last)}
    assert faults([*rows, masked], tokenizer, select=rules) == {"eos-masked": [len(rows)]}


def test_a_speakers_name_in_the_text_is_no_header():
    source, _, backend, tokenizer = prepared("smolvlm", spelled=False)
    script = turn("assistant", "A short play:\nUser: Hello.\nAssistant: Hi.")
    ids = backend.encode(rendered(source, [QUESTION, script], None)[0]).ids
    assert turns_of(ids, tokenizer).by_model.tolist().count(True) == 1


def test_a_result_inside_a_user_turn_is_part_of_the_prompt():
    _, chats, backend, tokenizer = prepared("qwen2_5", spelled=False)
    text, _ = chats[2][2]
    encoding = backend.encode(text)
    start, stop = (encoding.char_to_token(text.index(word)) for word in ("2.4 metres", " enough"))
    stop = encoding.tokens.index("<|im_end|>", stop) + 1
    labels = [token if start <= n < stop else -100 for n, token in enumerate(encoding.ids)]
    row = {"input_ids": encoding.ids, "labels": labels}
    assert faults([row], tokenizer, select=["prompt-supervised"]) == {"prompt-supervised": [0]}
