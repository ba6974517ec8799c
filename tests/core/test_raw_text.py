"""Data that is not tokenized yet."""

import json
from pathlib import Path

import pytest

import batchlens
from batchlens import BatchlensError
from batchlens.core.reading.raw_text import RENDERED
from batchlens.pretrained import template_sandbox
from tests.support.app import running
from tests.support.data import BERT, SENTENCES, SMOL, hf, save_dataset, save_lines, write_code

CHAT = [{"role": "user", "content": "Why 日本語?"}, {"role": "assistant", "content": SENTENCES[0]}]


def shown_ids(source, tokenizer):
    reading = batchlens.open(source, tokenizer=tokenizer)._dataset.display_reading(0)
    return [track.ids.tolist() for track in reading.tracks]


def test_without_a_tokenizer_it_is_shown_as_text(cli):
    save_lines("a.jsonl", [{"messages": CHAT}])
    assert f"assistant {SENTENCES[0]}" in cli("show", "a.jsonl").out
    (sample,) = cli("show", "a.jsonl", "--json").json["samples"]
    assert sample["text"][0] == {"title": "messages · user", "text": "Why 日本語?"}


@pytest.mark.parametrize("name", [SMOL, BERT])
def test_text_gets_the_ids_of_transformers(name):
    expected = [hf(name)(SENTENCES[1])["input_ids"]]
    halves = {"prompt": SENTENCES[1][:11], "completion": SENTENCES[1][11:]}
    assert shown_ids([{"text": SENTENCES[1]}], name) == shown_ids([halves], hf(name)) == expected


def test_a_chat_goes_through_the_template():
    expected = [hf(SMOL).apply_chat_template(CHAT, return_dict=False)]
    shared = [
        {"from": f, "value": m["content"]} for f, m in zip(("human", "gpt"), CHAT, strict=True)
    ]
    for row in ({"conversations": shared}, {"prompt": CHAT[:1], "completion": CHAT[1:]}):
        assert shown_ids([row], SMOL) == expected
    assert shown_ids(save_dataset("d", [{"messages": CHAT}], SMOL), None) == expected
    pair = {"prompt": CHAT[:1], "chosen": CHAT[1:], "rejected": CHAT}
    assert shown_ids([pair], SMOL) == expected * 2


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


@pytest.mark.parametrize(
    "template",
    [
        "{{ messages.__class__.__mro__[1].__subclasses__() }}",
        "{{ messages.append(1) }}",
        "{% include 'secret' %}",
        "{{ 'a' * 100000000000 }}",
        "{% set r = range(99999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}",
    ],
)
def test_a_template_is_held_in_the_sandbox(monkeypatch, template):
    monkeypatch.setattr(template_sandbox, "MAX_SECONDS", 0.05)
    Path("secret").write_text("x")
    with pytest.raises(BatchlensError, match="The chat template failed"):
        template_sandbox.render(template, {"messages": []})


def test_the_tags_and_filters_of_transformers():
    template = "{%- generation %}{{ m | tojson }}{% endgeneration -%} "
    assert template_sandbox.render(template, {"m": ["<é>"]}) == '["<é>"]'
