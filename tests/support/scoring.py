"""Tiny models, their own losses, and a scorer that runs without a child process."""

from functools import cache
from pathlib import Path

import numpy as np

from batchlens.loaders.pipeline import failure
from batchlens.loaders.pipeline.child import wire
from batchlens.loaders.pipeline.child.naming import UsageError
from batchlens.loaders.pipeline.child.scorer import Scorer
from batchlens.loaders.pipeline.process import BUILDERS

VOCABULARY = 96
_DECODER = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "head_dim": 8,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "initializer_range": 0.5,
}
_BART = {
    "d_model": 16,
    "encoder_layers": 1,
    "decoder_layers": 1,
    "init_std": 0.5,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": 2,
    "encoder_ffn_dim": 16,
    "decoder_ffn_dim": 16,
}
_CONFIGS = {
    "llama": _DECODER,
    "gpt2": {"n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 40, "initializer_range": 0.5},
    "gemma2": _DECODER | {"final_logit_softcapping": 2.0},
    "cohere": _DECODER | {"logit_scale": 0.3},
    "t5": {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "decoder_start_token_id": 0},
    "bart": _BART,
    "mbart": _BART,
    "m2m_100": _BART,
}
SEQ2SEQ = ("t5", "bart", "mbart", "m2m_100")


@cache
def tiny_model(kind="llama", vocabulary=VOCABULARY, seed=0):
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    torch.manual_seed(seed)
    ends = {} if kind in SEQ2SEQ else {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=vocabulary, **_CONFIGS[kind], **ends
    )
    auto = "AutoModelForSeq2SeqLM" if kind in SEQ2SEQ else "AutoModelForCausalLM"
    model = getattr(transformers, auto).from_config(config).eval()
    if hasattr(model, "final_logits_bias"):  # It is added after the output layer.
        model.final_logits_bias.normal_()
    return model


def saved_model(kind="llama", folder="model", **options):
    tiny_model(kind, **options).save_pretrained(folder)
    return tiny_model(kind, **options)


def own_loss(model, **row):
    """What transformers itself gives for one row."""
    import torch

    with torch.no_grad():
        batch = {name: torch.as_tensor(values)[None] for name, values in row.items()}
        return model(**batch, use_cache=False).loss.item()


def ragged_rows(count=6, seed=0):
    """The first third of each is a prompt."""
    random = np.random.default_rng(seed)
    rows = [random.integers(5, VOCABULARY, n).tolist() for n in random.integers(6, 30, count)]
    return [
        {"input_ids": ids, "labels": [-100] * (len(ids) // 3) + ids[len(ids) // 3 :]}
        for ids in rows
    ]


class ScorerHere:
    """In place of a `Process`: the same scorer and messages, without importing torch again."""

    activity, output = None, ""
    requests = []  # noqa: RUF012

    def __init__(self, python, allowance):
        self.allowance = allowance

    def configure(self, setup):
        self._scorer = Scorer(setup)

    def opened(self):
        return self.ask("Loading", "open")

    def ask(self, what, name, *arguments):
        self.requests.append((name, *arguments))
        try:
            return wire.loads(wire.dumps(getattr(self._scorer, name)(*arguments)), BUILDERS)
        except UsageError as error:
            raise failure.refused(*error.args, []) from None

    def cancel(self):
        pass

    def close(self):
        pass


def score_here(monkeypatch):
    """Returns the list that the requests to the model are added to."""
    monkeypatch.setattr("batchlens.scoring.model.Process", ScorerHere)
    monkeypatch.setattr(ScorerHere, "requests", [])
    return ScorerHere.requests


def scored_batches(requests):
    return [request[1] for request in requests if request[0] == "score"]


def losses(result):
    return [sample["loss"] for sample in result.json["samples"]]


def parts(folder="scores"):
    return sorted(Path(folder).glob("*.parquet"))
