"""Chats go through transformers and a template, and their turns are found again from the ids."""

import json
import re
from contextlib import suppress
from functools import cache, partial
from itertools import groupby

import numpy as np
import pytest
import tokenizers
from jinja2 import TemplateError
from transformers.utils.chat_template_utils import render_jinja_template

from batchlens.core.ragged import RowLayout
from batchlens.core.reading.track import BlockTrack
from batchlens.core.reading.turns import find_spelled_markers, find_turns
from batchlens.pretrained.tokenizer_file import FastTokenizer
from tests.support.chats import (
    ANSWER,
    FOLLOW_UP,
    QUESTION,
    RESULT,
    SYSTEM,
    TEMPLATES,
    THOUGHT,
    TOOLS,
    as_parts,
    call,
    stock_template,
    turn,
)
from tests.support.data import GPT2, hf
from tests.support.rules import faults

NAMED = {"bos_token": "<s>", "eos_token": "</s>"}
MARKER = re.compile(r"<[^<>\s\"']{3,}>|\[/?[A-Z_]{4,}\]|\[gMASK\]")
THINKING = {"reasoning_content": THOUGHT, "thinking": THOUGHT}
SECOND_RESULT = RESULT | {"content": "Falling fast"}
CHATS = [
    ([QUESTION, ANSWER, *FOLLOW_UP], None),
    ([SYSTEM, QUESTION, ANSWER | THINKING, FOLLOW_UP[0], FOLLOW_UP[1] | THINKING], None),
    ([SYSTEM, QUESTION, call(**THINKING), RESULT, ANSWER, *FOLLOW_UP], TOOLS),
    ([QUESTION, call('{"port": "Bergen"}'), RESULT, SECOND_RESULT, ANSWER], TOOLS),
    ([QUESTION, call(), RESULT, SECOND_RESULT, ANSWER], TOOLS),
]


def each_turn(text):
    loop = "{% for m in messages %}" + text + "{% endfor %}"
    return "{{ bos_token }}" + loop.replace("TEXT", "{{ m.content }}")


def by_role(user, assistant, prompt):
    turns = "{% if m.role == 'user' %}" + user + "{% elif m.role == 'assistant' %}" + assistant
    return each_turn(turns + "{% endif %}") + "{{ " + repr(prompt) + " * add_generation_prompt }}"


# Formats that TRL has no template for.
OTHERS = {
    "vicuna": by_role("USER: TEXT ", "ASSISTANT: TEXT</s>", "ASSISTANT:"),
    "alpaca": by_role("### Task:\nTEXT\n\n", "### Reply:\nTEXT</s>\n\n", "### Reply:\n"),
    "llama 2": by_role("<s>[INST] TEXT [/INST]", " TEXT </s>", ""),
    "unheard of": by_role("<:ask:>TEXT<:over:>", "<:say:>\nTEXT<:out:>\n", "<:say:>\n"),
}
QUICK = ("gemma4_v3_training", "gptoss_training", "glm4moe_training", "qwen3_5_think", "smolvlm")
NAMES = [
    *OTHERS,
    *(pytest.param(t.stem, marks=() if t.stem in QUICK else pytest.mark.slow) for t in TEMPLATES),
]


def rendered(source, messages, tools, **options):
    """The text, and the spans that `{% generation %}` marks. None if the template refuses."""
    for chat in (messages, as_parts(messages)):
        with suppress(TemplateError, TypeError):
            texts, spans = render_jinja_template(
                [chat], tools, None, source, "endgeneration" in source, **NAMED, **options
            )
            if QUESTION["content"] in texts[0]:
                return texts[0], spans[0] if spans else []
    return None


@cache
def vocabulary(markers):
    backend = tokenizers.Tokenizer.from_str(plain_vocabulary())
    backend.add_special_tokens([*NAMED.values(), *markers])
    return backend


@cache
def plain_vocabulary():
    """The first part of GPT-2's, because loading all of it for each template is slow."""
    content = json.loads(hf(GPT2).backend_tokenizer.to_str())
    model, size = content["model"], 8000
    model["vocab"] = {piece: number for piece, number in model["vocab"].items() if number < size}
    model["merges"], content["added_tokens"] = model["merges"][: size - 256], []
    return json.dumps(content)


def prepared(name, spelled):
    source = OTHERS.get(name) or stock_template(name)
    chats = [(*chat, found) for chat in CHATS if (found := rendered(source, *chat))]
    markers = {marker for *_, (text, _) in chats for marker in MARKER.findall(text)}
    backend = vocabulary(() if spelled else tuple(sorted(markers)))
    return (
        source,
        chats,
        backend,
        FastTokenizer(name, backend, {**NAMED, "chat_template": source}, ()),
    )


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


def trained_rows(chats, backend):
    """As TRL's `assistant_only_loss` makes them."""
    for *_, (text, spans) in chats:
        encoding = backend.encode(text)
        labels = [
            token if any(start < high and low < stop for low, high in spans) else -100
            for token, (start, stop) in zip(encoding.ids, encoding.offsets, strict=True)
        ]
        yield {"input_ids": encoding.ids, "labels": labels}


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
    start, stop = (encoding.char_to_token(text.index(word)) for word in ("2.4 metres", "deep"))
    labels = [token if start <= n < stop else -100 for n, token in enumerate(encoding.ids)]
    row = {"input_ids": encoding.ids, "labels": labels}
    assert faults([row], tokenizer, select=["prompt-supervised"]) == {"prompt-supervised": [0]}
