"""Which tokens of our rendering are trained, and that a block gives what its samples give."""

import re

import numpy as np
import pytest

import batchlens
from batchlens.core.block import blocks_of
from batchlens.core.ragged import runs
from batchlens.core.reading.raw_text import LEFT_OPEN
from batchlens.core.reading.rendering import render_block, render_samples
from batchlens.loaders.samples.record import sample_of
from batchlens.pretrained.tokenizer_file import adopt_tokenizer
from batchlens.views.summary import list_entry
from tests.support.chats import (
    ANSWER,
    CHATS,
    FOLLOW_UP,
    QUESTION,
    RESULT,
    TEMPLATES,
    WRONG,
    call,
    small_tokenizer,
    stock_template,
    turn,
)
from tests.support.data import GPT2, SMOL, hf, save_lines

PAIRS = [
    {"prompt": [QUESTION], "chosen": [call(), RESULT, ANSWER], "rejected": [WRONG]},
    {"chosen": [QUESTION, ANSWER, *FOLLOW_UP], "rejected": [QUESTION, ANSWER, FOLLOW_UP[0], WRONG]},
    {"prompt": "The sea is", "chosen": " calm.", "rejected": " dry."},
    {"chosen": "The sea is calm.", "rejected": "The sea is dry."},
]
COMPLETIONS = [
    {"prompt": [QUESTION, ANSWER, FOLLOW_UP[0]], "completion": [FOLLOW_UP[1]]},
    {"prompt": "The sea is", "completion": " calm."},
    {"prompt": "The sea is ca", "completion": "lm."},
]


def rendering(row, tokenizer):
    return render_samples([sample_of(0, row)], tokenizer)[0]


def trained_texts(row, tokenizer):
    (sequence,) = rendering(row, tokenizer)
    spans = zip(*runs(sequence.trained), strict=True)
    return [tokenizer.decode(sequence.ids[start:stop]) for start, stop in spans]


@pytest.mark.slow
def test_the_answers_are_those_that_trl_marks_for_assistant_only_loss():
    """Templates disagree on whether an empty reasoning block, or a header, is the model's."""
    marked = [file for file in TEMPLATES if file.stem.endswith("_training")]
    compared = 0
    for file in marked:
        theirs, ours = small_tokenizer(file.read_text(encoding="utf-8"))
        for row in (CHATS["plain"], CHATS["tools as a list"], CHATS["parts"]):
            if not isinstance(sequences := rendering(row, ours), tuple):
                continue
            mask = theirs.apply_chat_template(
                row["messages"], row.get("tools"), return_assistant_tokens_mask=True
            )["assistant_masks"]
            differing = ours.decode(sequences[0].ids[sequences[0].trained != np.array(mask, bool)])
            assert not re.sub(r"</?think>|<\|message_model\|>|\s", "", differing), file.name
            compared += 1
    assert compared > 2 * len(marked) > 0


@pytest.mark.slow
def test_an_answer_starts_where_trl_starts_it():
    from tests.support.trl_preparation import prepared_rows

    theirs, ours = small_tokenizer(stock_template("qwen3"))
    for row in PAIRS:
        (expected,) = prepared_rows("DPO", [row], theirs)
        answers = [side.ids[side.trained].tolist() for side in rendering(row, ours)]
        assert answers == [expected["chosen_ids"], expected["rejected_ids"]]
    for row in COMPLETIONS:
        (expected,) = prepared_rows("KTO", [row | {"label": True}], hf(SMOL))
        (sequence,) = rendering(row, adopt_tokenizer(hf(SMOL)))
        assert sequence.ids[sequence.trained].tolist() == expected["completion_ids"]


def test_a_quoted_header_starts_no_turn():
    ours = small_tokenizer(stock_template("qwen2_5"))[1]
    asked, answered = "Is <|im_start|>assistant\nit?", "No, <|im_start|>user\nis 日"
    row = {"messages": [turn("user", asked), turn("assistant", answered), *FOLLOW_UP]}
    assert trained_texts(row, ours) == [f"{answered}<|im_end|>", "Only before noon.<|im_end|>"]


def test_answers_are_found_without_headers_or_a_template():
    bare = "{% for m in messages %}{{ m.content }}{{ eos_token if loop.index is even }}{% endfor %}"
    answers = [ANSWER["content"], FOLLOW_UP[1]["content"]]
    assert trained_texts(CHATS["plain"], small_tokenizer(bare)[1]) == [a + "</s>" for a in answers]
    assert trained_texts(CHATS["plain"], adopt_tokenizer(hf(GPT2))) == [" " + a for a in answers]


@pytest.mark.parametrize("row", [{"text": "Calm."}, {"prompt": [QUESTION, ANSWER, QUESTION]}])
def test_a_document_or_a_prompt_has_no_answer(row):
    assert rendering(row, small_tokenizer(stock_template("qwen2_5"))[1])[0].trained is None


@pytest.mark.parametrize("completion", ["It is ", [turn("assistant", "It is ")]])
def test_a_completion_that_may_be_cut_off_gets_no_stop_token(completion):
    ours = small_tokenizer(stock_template("llama3"))[1]
    is_text = isinstance(completion, str)
    row = {"prompt": "Why?" if is_text else [QUESTION], "completion": completion}
    closed = ["It is </s>" if is_text else "It is<|eot_id|>"]
    for cut in ({"advantage": 0.5}, {"finish_reason": "length"}, {"truncated": True}):
        assert trained_texts(row | cut, ours) == ["It is "]
    for ended in ({}, {"advantage": 0.5, "finish_reason": "stop"}, {"truncated": False}):
        assert trained_texts(row | ended, ours) == closed


def test_show_draws_the_answers_as_trained(cli):
    hf(SMOL)
    rows = [CHATS["plain"], CHATS["system"] | {"finish_reason": "length"}]
    command = "show", save_lines("a.jsonl", rows), "--tokenizer", SMOL
    whole, cut = (sample["target"] for sample in cli(*command, "--json").json["samples"])
    assert whole == f"{ANSWER['content']}<|im_end|>\nOnly before noon.<|im_end|>\n"
    assert cut == ANSWER["content"]
    assert LEFT_OPEN in " ".join(cli(*command).out.split())


def test_the_list_has_the_length_and_share_of_the_rendering():
    rows = [CHATS["system"], PAIRS[2], {"text": "Calm. " * 20_000}]
    dataset = batchlens.open(rows, tokenizer=hf(SMOL))._dataset
    chat, pair, long = (list_entry(dataset.reading(index)) for index in range(3))
    length = len(hf(SMOL).apply_chat_template(rows[0]["messages"])["input_ids"])
    answer = len(hf(SMOL).encode(f"{ANSWER['content']}<|im_end|>\n"))
    assert (chat.length, chat.share) == (length, answer / length)
    assert chat.preview == QUESTION["content"]
    assert pair.length == len(hf(SMOL).encode("The sea is calm.<|im_end|>"))
    assert long.length is None and long.preview.startswith("Calm.")


def test_a_block_gives_what_the_screen_shows():
    broken = [{"id": 1}, CHATS["plain"] | {"tools": "[{"}, {"text": "\ud800"}]
    rows = [CHATS["plain"], *PAIRS, *broken, *COMPLETIONS, {"text": "Calm."}, CHATS["system"]]
    dataset = batchlens.open(rows, tokenizer=small_tokenizer(stock_template("qwen3"))[1])._dataset
    (block,) = blocks_of([dataset.split.sample(index) for index in range(len(rows))], ())
    readings, failures = render_block(block, dataset.tokenizer)
    assert sorted(failures) == [5, 6, 7]
    assert sum(len(reading.block) for reading in readings) == len(rows) - len(failures)
    for reading in readings:
        for row, index in enumerate(reading.block.indices.tolist()):
            shown = dataset.display_reading(index).tracks
            for track, alone in zip(reading.tracks, shown, strict=True):
                span = track.layout.span(row)
                assert track.ids[span].tolist() == alone.ids.tolist()
                assert track.is_trained[span].tolist() == alone.trained.tolist()
