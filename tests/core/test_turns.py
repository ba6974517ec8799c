"""The one parser of chat turns, which the timeline and `prompt-supervised` share."""

import pytest

from batchlens.core.reading.turns import turns
from tests.support.data import GPT2, SMOL, hf, readings
from tests.support.rules import chat, chats, faults


def turns_in(text, tokenizer):
    ids = hf(tokenizer)(text)["input_ids"]
    (reading,) = readings([{"input_ids": ids}], tokenizer)
    found = turns(reading.tracks[0].row, reading.tokenizer)
    return [(turn.speaker, hf(tokenizer).decode(ids[turn.start : turn.stop])) for turn in found]


@pytest.mark.parametrize(
    ("tokenizer", "expected"),
    [
        (SMOL, [("user", "<|im_start|>user\nHi"), ("assistant", "<|im_start|>assistant\nHello")]),
        (SMOL, [("ipython", "<|im_start|>ipython\n4"), ("user", "<|im_start|>user")]),
        (GPT2, [("user", "<|im_start|>user\nHi\n"), ("tool", "<|im_start|>tool\n4")]),
        (GPT2, [("user", "### Instruction:\nAdd.\n"), ("assistant", "### Response:\nTwo.")]),
        (GPT2, [("user", "<|turn>user\nHi<turn|>\n"), ("assistant", "<|turn>model\nHello")]),
        (SMOL, [("user", "[INST] Add.\n"), ("assistant", "[/INST] Two.")]),
    ],
)
def test_a_turn_runs_from_its_marker_to_the_next(tokenizer, expected):
    assert turns_in("".join(text for _, text in expected), tokenizer) == expected


def test_a_header_without_a_speaker_starts_no_turn_but_ends_one():
    assert turns_in("<|im_start|>Once upon a time", SMOL) == []
    question = "<|im_start|>user\nHi"
    assert turns_in(f"{question}<|im_start|>Once upon a time", SMOL) == [("user", question)]


def test_one_spelled_marker_is_a_quotation():
    assert turns_in("Prompts start with [INST] here.", GPT2) == []


def test_spelled_markers_inside_a_real_chat_are_quotations():
    answer = (
        "Write it so:\n### Instruction:\nAdd two and two, and explain it.\n### Response:\nFour."
    )
    quoting = chat([("user", "How does Alpaca prompt?"), ("assistant", answer)])
    assert faults([*chats(), quoting], SMOL) == {}
    text = hf(SMOL).decode(quoting["input_ids"])
    assert [speaker for speaker, _ in turns_in(text, SMOL)] == ["user", "assistant"]
