"""Finding, choosing and running chat templates."""

import json
from pathlib import Path

import numpy as np
import pytest
from tokenizers import Tokenizer, models
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from batchlens import BatchlensError
from batchlens.pretrained import template_sandbox
from batchlens.pretrained.chat_template import chat_templates
from batchlens.pretrained.tokenizer_search import load_tokenizer
from tests.support.chats import QUESTION, TOOLS

NAMED = {
    "default": "{{ eos_token }}{{ image_token }}{{ documents is none }}{{ mood }}",
    "tool_use": "{{ tools | tojson(indent=1) }}",
    "rag": "{{ documents[0].title }}",
}


def save(template, **options):
    backend = Tokenizer(models.WordLevel({"?": 0}, unk_token="?"))
    tokens = {"eos_token": "<e>", "extra_special_tokens": {"image_token": "<i>"}}
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=template, **tokens)
    tokenizer.save_pretrained("model", **options)


def render(source, message=QUESTION, **options):
    return chat_templates({"chat_template": source}).render([message], options=options)


@pytest.mark.parametrize("as_files", [True, False])
def test_named_templates_and_tokens_are_those_of_transformers(as_files):
    save(NAMED, save_jinja_files=as_files)
    theirs, ours = AutoTokenizer.from_pretrained("model"), load_tokenizer("model").chat_templates
    rag = {"chat_template": "rag", "documents": [{"title": "Tides"}]}
    for tools, options in ((None, {"mood": "calm"}), (TOOLS, {}), (None, rag)):
        expected = theirs.apply_chat_template([QUESTION], tools, tokenize=False, **options)
        assert ours.render([QUESTION], tools, options=options) == expected


def test_the_template_of_a_processor_wins():
    save("the tokenizer's")
    Path("model/chat_template.json").write_text(json.dumps({"chat_template": "the processor's"}))
    assert load_tokenizer("model").chat_templates.render([QUESTION]) == "the processor's"


def test_data_cannot_bring_its_own_template():
    with pytest.raises(BatchlensError, match=r"no chat template named .* It has: default"):
        render("a", chat_template="{{ 1 + 1 }}")


def test_a_template_cannot_reach_the_methods_of_an_array():
    with pytest.raises(BatchlensError, match="The chat template failed"):
        render("{{ messages[0].content.tofile('out') }}", {"content": np.arange(3)})
    assert not Path("out").exists()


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
        render(template)


def test_the_tags_and_filters_of_transformers():
    template = "{%- generation %}{% set m = m * 2 %}{{ m | tojson }}{% endgeneration -%} {{ m }}"
    assert render(template, m=["<é>"]) == """["<é>", "<é>"]['<é>']"""
