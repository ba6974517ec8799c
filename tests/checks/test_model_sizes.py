"""A model whose vocabulary size is an argument, against a tokenizer with added tokens."""

import json

import pytest
import transformers

from batchlens.loaders.pipeline.child.pipeline import Pipeline
from batchlens.loaders.pipeline.model import model_of
from batchlens.pretrained.tokenizer_file import adopt_tokenizer
from tests.support.data import T5, save_dataset, write_code
from tests.support.rules import planted, put
from tests.support.trainers import translations

BASE, FULL = 32100, 32102
MODELS = """
    from __future__ import annotations

    import dataclasses, functools
    from torch import nn

    class Required(nn.Module):
        def __init__(self, vocab_size):
            super().__init__()
            self.shared = nn.Embedding(vocab_size, 4)
            self.lm_head = nn.Linear(4, vocab_size)

    class Default(Required):
        def __init__(self, vocab_size=32128):
            super().__init__(vocab_size)

    class Exact(Required):
        def __init__(self, vocab_size=32102):
            super().__init__(vocab_size)

    class Placeholder(Required):
        def __init__(self, vocab_size=None):
            super().__init__(vocab_size)

    @dataclasses.dataclass
    class Config:
        n_vocab: int = -1

    class Configured(Required):
        def __init__(self, config: Config):
            super().__init__(config.n_vocab)

    class OptionalConfig(Required):
        def __init__(self, config=None):
            super().__init__((config or Config(32128)).n_vocab)

    class Task:
        def __init__(self, num_tokens):
            self.size = num_tokens

        def model(self):
            return Required(self.size)

    def padded(src_vocab_size):
        return Required(-(-src_vocab_size // 64) * 64)

    def fixed():
        return Required(32128)

    bound = functools.partial(Required, vocab_size=32128)
"""


@pytest.fixture(scope="module")
def tokenizer():
    tokenizer = transformers.AutoTokenizer.from_pretrained(T5)
    tokenizer.add_tokens(["<sql>", "<schema>"])
    assert (tokenizer.vocab_size, len(tokenizer)) == (BASE, FULL)
    return tokenizer


class InThisProcess:
    """Answers as the child process does, which would import torch again for each model."""

    def __init__(self, spec, arguments):
        setup = {"model": spec, "tokenizer": None, "arguments": arguments}
        self.pipeline = Pipeline(setup, dry_run=None)

    def ask(self, _activity, method, *arguments):
        return getattr(self.pipeline, method)(*arguments)


@pytest.mark.parametrize(
    ("name", "given", "rows", "origins", "if_base_size"),
    [
        ("Required", {}, FULL, ["supplied"], BASE),
        ("Required", {"vocab_size": BASE}, BASE, ["set"], None),
        ("Default", {}, 32128, ["default"], BASE),
        ("Default", {"vocab_size": 32128}, 32128, ["set"], None),
        ("Exact", {}, FULL, ["default"], None),
        ("Placeholder", {}, FULL, ["supplied"], BASE),
        ("Configured", {}, FULL, ["supplied"], BASE),
        ("Configured", {"n_vocab": BASE}, BASE, ["set"], None),
        ("OptionalConfig", {}, 32128, ["default"], BASE),
        ("Task.model", {}, FULL, ["supplied"], BASE),
        ("padded", {}, 32128, ["supplied"], None),
        ("fixed", {}, 32128, [], None),
        ("bound", {}, 32128, [], None),
    ],
)
def test_where_a_size_comes_from(tokenizer, monkeypatch, name, given, rows, origins, if_base_size):
    write_code(MODELS, "sized_models.py")
    monkeypatch.syspath_prepend(".")
    spec = f"sized_models:{name}"
    model = model_of(spec, InThisProcess(spec, given), adopt_tokenizer(tokenizer))
    assert (model.embedding, model.rows_if_base_size) == (rows, if_base_size)
    assert [argument.origin for argument in model.size_arguments] == origins


@pytest.mark.slow
def test_added_tokens_in_the_data_are_reported_until_the_size_is_set(cli, tokenizer):
    write_code(MODELS)
    rows = planted(translations(), put(1, BASE, "input_ids"), 3)
    save_dataset("data", planted(rows, put(0, BASE + 1, "labels"), 8))
    tokenizer.save_pretrained("data")

    def check(*words):
        return cli("check", "data", "--model", "lens.py:Required", *words)

    report = json.loads(check("--json").out)
    (found,) = report["findings"]
    assert (found["rule"], found["severity"]) == ("vocab-mismatch", "warning")
    assert [(p["index"], p["field"]) for p in found["where"]] == [(3, "input_ids"), (8, "labels")]
    assert report["size_arguments"] == [{"name": "vocab_size", "value": FULL, "origin": "supplied"}]
    unused = check("--limit", "3")
    assert unused.status == 0 and "(supplied by batchlens)" in unused.out
    assert "The sizes prove nothing" in unused.out
    assert check("--set", f"vocab_size={FULL}", "--json").json["findings"] == []
    assert "✖ vocab-mismatch" in check("--set", f"vocab_size={BASE}").out
