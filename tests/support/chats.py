"""Chats with tools and reasoning, and the stock chat templates of the installed TRL."""

import copy
import json
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import batchlens
from batchlens.pretrained.chat_template import chat_templates
from batchlens.pretrained.tokenizer_file import adopt_tokenizer
from tests.support.data import SMOL, hf

# Found without importing TRL, which takes seconds.
TEMPLATES = sorted((Path(find_spec("trl").origin).parent / "chat_templates").glob("*.jinja"))
_MARKERS = re.compile(r"<[|｜][^<>\s'\"]+>|<\w+\|>|<\w+_\w+>|</?think>|\[/?[A-Z_]{4,}\]")

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "tide_height",
            "description": "The height of the tide <in metres>.",
            "parameters": {
                "type": "object",
                "properties": {
                    "port": {"type": "string", "description": "A harbour, such as Tromsø."},
                    "hours": {"type": "array", "description": "From now.", "default": [0, 0.5]},
                },
                "required": ["port"],
            },
        },
    }
]
ARGUMENTS = {"port": "Tromsø", "hours": [1, 2.5]}


def turn(role, content, **rest):
    return {"role": role, "content": content, **rest}


def call(arguments=ARGUMENTS, content="", **rest):
    function = {"name": "tide_height", "arguments": arguments}
    calls = [{"id": "call00001", "type": "function", "function": function}]
    return turn("assistant", content, tool_calls=calls, **rest)


def as_parts(messages):
    return [{**m, "content": [{"type": "text", "text": m["content"]}]} for m in messages]


SYSTEM = turn("system", "You advise sailors.")
QUESTION = turn("user", "Can we leave the harbour?")
ANSWER = turn("assistant", "Yes, the water is deep enough.")
WRONG = turn("assistant", "Ask a gull.")
RESULT = turn("tool", "2.4 metres", name="tide_height", tool_call_id="call00001")
FOLLOW_UP = [turn("user", "And tomorrow?"), turn("assistant", "Only before noon.")]
THOUGHT = "The keel needs two metres."

# Rows as SFTTrainer takes them.
CHATS = {
    "plain": {"messages": [QUESTION, ANSWER, *FOLLOW_UP]},
    "system": {"messages": [SYSTEM, QUESTION, ANSWER]},
    "parts": {"messages": as_parts([QUESTION, ANSWER])},
    "tools as a list": {"messages": [QUESTION, call(), RESULT, ANSWER], "tools": TOOLS},
    "tools as text": {"messages": [SYSTEM, QUESTION, ANSWER], "tools": json.dumps(TOOLS)},
    "no tools": {"messages": [QUESTION, ANSWER], "tools": []},
    "arguments as text": {
        "messages": [QUESTION, call(json.dumps(ARGUMENTS)), RESULT, ANSWER],
        "tools": json.dumps(TOOLS),
    },
    "null content": {"messages": [QUESTION, call(content=None), RESULT, ANSWER], "tools": TOOLS},
    "reasoning_content": {
        "messages": [QUESTION, ANSWER | {"reasoning_content": THOUGHT}, *FOLLOW_UP]
    },
    "thinking": {"messages": [QUESTION, ANSWER | {"thinking": THOUGHT}]},
    "reasoning before a call": {
        "messages": [QUESTION, call(reasoning=THOUGHT), RESULT, ANSWER | {"reasoning": "It fits."}],
        "tools": TOOLS,
    },
    "template arguments": {
        "prompt": [QUESTION],
        "completion": [ANSWER],
        "chat_template_kwargs": {"enable_thinking": False, "reasoning_effort": "low"},
    },
}


def shown_ids(source, tokenizer, index=0):
    """The sequences that the app and `show` draw for a raw row."""
    reading = batchlens.open(source, tokenizer=tokenizer)._dataset.display_reading(index)
    return [track.ids.tolist() for track in reading.tracks]


def stock_template(name):
    return next(file for file in TEMPLATES if file.stem == name).read_text(encoding="utf-8")


@cache
def _tokenizers():
    theirs = copy.deepcopy(hf(SMOL))
    return theirs, adopt_tokenizer(theirs)


def with_template(source):
    """transformers' tokenizer and ours. Each call changes the same two, since loading is slow."""
    theirs, ours = _tokenizers()
    theirs.chat_template = source
    ours.chat_templates = chat_templates({**theirs.special_tokens_map, "chat_template": source})
    return theirs, ours


def small_tokenizer(template):
    """One of bytes, with a token for each marker of the template, as its model has."""
    import tokenizers
    from transformers import PreTrainedTokenizerFast

    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    backend = tokenizers.Tokenizer(
        tokenizers.models.BPE({c: n for n, c in enumerate(alphabet)}, [])
    )
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    theirs = PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=template
    )
    theirs.add_tokens(sorted(set(_MARKERS.findall(template))), special_tokens=True)
    return theirs, adopt_tokenizer(theirs)
