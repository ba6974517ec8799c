"""Stop tokens that no list names: they come from the generation config or from the template."""

import copy
import json
import os
import sys
from functools import cache
from pathlib import Path

import pytest
from transformers import AutoTokenizer, GenerationConfig, GPT2Config, GPT2LMHeadModel

import batchlens
from batchlens.pretrained.tokenizer_search import load_tokenizer
from tests.support.data import GPT2, hf, save_lines, write_code
from tests.support.rules import EOS, causal, faults, texts
from tests.support.stores import http_server

OVER, CHATML_END = 50257, 50258
TEMPLATE = "{% for m in messages %}<{{ m.role }}>{{ m.content }}<over>{% endfor %}"
MASKED = {"eos-masked": [3]}


@cache
def _tokenizer():
    tokenizer = copy.deepcopy(hf(GPT2))
    tokenizer.add_tokens(["<over>", "<|im_end|>"], special_tokens=True)
    return tokenizer


def saved(folder, stops=None, template=None):
    _tokenizer().save_pretrained(folder)
    if stops:
        GenerationConfig(eos_token_id=stops).save_pretrained(folder)
    if template:
        Path(folder, "chat_template.jinja").write_text(template)
    return folder


def rows(stop=OVER):
    """Row 3 masks its stop token."""
    made = [causal([*hf(GPT2)(text)["input_ids"], stop], prompt=4) for text in texts(8)]
    made[3]["labels"][-1] = -100
    return made


def found(data, tokenizer=None, **options):
    tokenizer = Path(tokenizer) if isinstance(tokenizer, str) else tokenizer
    return faults(data, tokenizer, select=["eos-masked", "eos-missing"], **options)


def tiny_model():
    model = GPT2LMHeadModel(GPT2Config(vocab_size=50259, n_embd=4, n_layer=1, n_head=1))
    model.generation_config.eos_token_id = [EOS, OVER]
    return model


def test_a_scan_is_not_reused_once_the_stop_tokens_change():
    data = save_lines("data/a.jsonl", rows())
    assert found(data, saved("t")) == {"eos-missing": list(range(8))}
    GenerationConfig(eos_token_id=[EOS, OVER]).save_pretrained("t")
    assert found(data, "t") == MASKED


def test_generation_and_the_template_are_kept_apart():
    specials = load_tokenizer(saved("t", [EOS], TEMPLATE)).specials
    assert (specials.generation_stops, specials.turn_ends) == ({EOS}, {OVER})
    assert specials.stops == {EOS, OVER}


def test_both_come_from_a_url_too():
    with http_server(Path(saved("t", [EOS], TEMPLATE)).absolute()) as server:
        specials = load_tokenizer(f"http://127.0.0.1:{server.server_port}/tokenizer.json").specials
    assert (specials.generation_stops, specials.turn_ends) == ({EOS}, {OVER})


def test_the_common_ends_serve_only_a_tokenizer_that_has_neither():
    specials = load_tokenizer(saved("t")).specials
    assert specials.stops == {EOS, CHATML_END}
    assert specials.with_generation_stops([OVER]).stops == {EOS, OVER}
    # LlamaConfig's default, which is `#` in this vocabulary.
    assert specials.with_generation_stops([2]).stops == {EOS, CHATML_END}


def test_a_model_beside_the_tokenizer():
    tiny_model().save_pretrained("model")
    for model in ("model", tiny_model()):
        assert found(rows(), _tokenizer(), model=model) == MASKED


@pytest.mark.parametrize("options", [{"stops": [EOS, OVER]}, {"template": TEMPLATE}])
def test_a_live_tokenizer_and_its_recorded_run(options):
    live = AutoTokenizer.from_pretrained(saved("t", **options))
    assert found(rows(), live) == MASKED
    batches = [{name: [values] for name, values in row.items()} for row in rows()]
    with batchlens.tap(batches, "runs/a", tokenizer=live) as loader:
        list(loader)
    Path("t").rename("gone")
    assert found("runs/a") == MASKED


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"stops": [EOS, OVER]}, {"template": TEMPLATE}])
def test_a_tokenizer_from_the_users_code(options):
    write_code(f"""
        from transformers import AutoTokenizer

        def build():
            return {rows()}, AutoTokenizer.from_pretrained({saved("elsewhere/t", **options)!r})
    """)
    assert found("lens.py:build") == MASKED


@pytest.mark.slow
def test_a_trainer_records_its_models_stop_tokens():
    from transformers import DataCollatorForSeq2Seq, Trainer, TrainingArguments

    tokenizer = copy.deepcopy(_tokenizer())
    tokenizer.pad_token = tokenizer.eos_token
    arguments = TrainingArguments(
        "out", max_steps=1, use_cpu=True, save_strategy="no", report_to=[]
    )
    collator = DataCollatorForSeq2Seq(tokenizer)
    trainer = Trainer(tiny_model(), arguments, collator, rows(), processing_class=tokenizer)
    batchlens.tap(trainer, "runs/a").train()
    assert list(found("runs/a")) == ["eos-masked"]


def test_a_template_is_rendered_only_once(monkeypatch):
    first = load_tokenizer(saved("t", template=TEMPLATE)).chat_format
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "batchlens.pretrained.template_probe", None)
        assert load_tokenizer("t").chat_format == first
    (entry,) = Path(os.environ["BATCHLENS_CACHE_DIR"], "chat-formats").iterdir()
    entry.write_text(json.dumps([[1], 2]))
    assert load_tokenizer("t").chat_format == first


@pytest.mark.parametrize("template", ["{% if %}", "{{ raise_exception('no') }}", "nothing"])
def test_a_broken_template_counts_as_none(template):
    assert load_tokenizer(saved("t", template=template)).specials.stops == {EOS, CHATML_END}
