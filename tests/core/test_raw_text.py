"""Data that is not tokenized yet."""

import json

import pytest

from batchlens.core.reading.raw_text import RENDERED
from tests.support.app import running
from tests.support.chats import CHATS, call, shown_ids
from tests.support.data import BERT, SENTENCES, SMOL, T5, hf, save_dataset, save_lines, write_code

CHAT = [{"role": "user", "content": "Why 日本語?"}, {"role": "assistant", "content": SENTENCES[0]}]


def test_without_a_tokenizer_it_is_shown_as_text(cli):
    save_lines("a.jsonl", [{"messages": CHAT}])
    assert f"assistant {SENTENCES[0]}" in cli("show", "a.jsonl").out
    (sample,) = cli("show", "a.jsonl", "--json").json["samples"]
    assert sample["text"][0] == {"title": "messages · user", "text": "Why 日本語?"}


@pytest.mark.parametrize("name", [BERT, T5])
def test_a_model_that_is_no_decoder_gets_no_further_eos(name):
    expected = [hf(name)(SENTENCES[1])["input_ids"]]
    halves = {"prompt": SENTENCES[1][:11], "completion": SENTENCES[1][11:]}
    assert shown_ids([{"text": SENTENCES[1]}], name) == shown_ids([halves], hf(name)) == expected


def test_a_chat_goes_through_the_template_beside_the_data():
    expected = [hf(SMOL).apply_chat_template(CHAT, return_dict=False)]
    assert shown_ids(save_dataset("d", [{"messages": CHAT}], SMOL), None) == expected


def test_a_text_prompt_beside_whole_chats_is_not_repeated():
    expected = [hf(SMOL).apply_chat_template(CHAT, return_dict=False)]
    pair = {"prompt": CHAT[0]["content"], "chosen": CHAT, "rejected": CHAT, "messages": CHAT}
    assert shown_ids([pair], SMOL) == expected * 2


def test_calls_and_tools_are_shown_as_json_without_a_tokenizer(cli):
    row = CHATS["null content"]
    (sample,) = cli("show", save_lines("a.jsonl", [row]), "--json").json["samples"]
    texts = [part["text"] for part in sample["text"]]
    assert texts[1] == "tool_calls: " + json.dumps(call()["tool_calls"], ensure_ascii=False)
    assert texts[-1] == json.dumps(row["tools"], ensure_ascii=False)


def test_our_rendering_is_labelled_and_goes_nowhere_else(cli):
    hf(SMOL)
    source = [save_lines("a.jsonl", [{"text": text} for text in SENTENCES]), "--tokenizer", SMOL]
    assert RENDERED in cli("show", *source).out
    assert cli("show", *source, "--json").json["samples"][0]["tokenized_by"] == "batchlens"
    exported = cli("export", *source, "--out", "-").json
    assert (exported["text"], "input_ids" in exported) == (SENTENCES[:1], False)
    checked, bare = (cli("check", *words, "--json").out for words in (source, source[:1]))
    assert json.loads(checked)["findings"] == json.loads(bare)["findings"]
    write_code("def collate(rows):\n    return {'keys': [list(row) for row in rows]}")
    assert cli("export", *source, "--collate", "lens:collate", "--out", "-").json["keys"] == [
        ["text"]
    ]


async def test_in_the_app():
    hf(SMOL)
    async with running(save_lines("a.jsonl", [{"id": "x1", "messages": CHAT}])) as ui:
        assert "messages · assistant" in ui.pane("text")
        assert "Why 日本語?" in ui.pane("samples")
        ui.session.choose_tokenizer(SMOL)
        await ui.until("<|im_start|>assistant")
        assert "Tokenized by batchlens" in ui.pane("text")
        await ui.press("t", "2", "l")
        assert "system" in ui.pane("text")
