"""Chats that transformers renders with each template, and a vocabulary that has its markers."""

import json
import re
from contextlib import suppress
from functools import cache

import pytest
import tokenizers
from jinja2 import TemplateError
from transformers.utils.chat_template_utils import render_jinja_template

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
)
from tests.support.data import GPT2, hf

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


def trained_rows(chats, backend):
    """As TRL's `assistant_only_loss` makes them."""
    for *_, (text, spans) in chats:
        encoding = backend.encode(text)
        labels = [
            token if any(start < high and low < stop for low, high in spans) else -100
            for token, (start, stop) in zip(encoding.ids, encoding.offsets, strict=True)
        ]
        yield {"input_ids": encoding.ids, "labels": labels}
