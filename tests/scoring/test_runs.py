"""Resuming, the folder, and what cannot be scored."""

import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from pytest import approx

from batchlens.scoring import model as scoring_model
from tests.support.data import save_lines, write_code
from tests.support.scoring import (
    VOCABULARY,
    ScorerHere,
    losses,
    own_loss,
    parts,
    ragged_rows,
    saved_model,
    scored_batches,
)

ROWS = ragged_rows(10)


@pytest.fixture(autouse=True)
def model(isolated):
    save_lines("d.jsonl", ROWS)
    return saved_model("gpt2")


def expected(model, rows):
    return approx([own_loss(model, **row) for row in rows], rel=1e-4)


def rows_scored(requests):
    count = sum(map(len, scored_batches(requests)))
    requests.clear()
    return count


def stored_indices():
    return sorted(i for part in parts() for i in pq.read_table(part)["index"].to_pylist())


def test_idx_and_limit_add_up_and_a_finished_run_loads_no_model(score, requests, model):
    assert [s["index"] for s in score("--idx", 7, "1:3", 7).json["samples"]] == [1, 2, 7]
    assert losses(score("--limit", 4)) == expected(model, ROWS[:4])
    assert rows_scored(requests) == 5
    assert losses(score()) == expected(model, ROWS)
    assert rows_scored(requests) == 5
    assert (score().json["reused"], requests) == (10, [])


def test_an_interrupted_run_keeps_what_it_finished(score, requests, model, monkeypatch):
    ask = ScorerHere.ask

    def interrupted(self, what, name, *arguments):
        if len(scored_batches(requests)) == 4:
            raise KeyboardInterrupt
        return ask(self, what, name, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(scoring_model, "_CPU_BATCH_TOKENS", 1)
        patch.setattr(ScorerHere, "ask", interrupted)
        assert score("--out", "scores").status == 130
    assert rows_scored(requests) == len(stored_indices()) == 4
    assert losses(score("--out", "scores")) == expected(model, ROWS)
    assert rows_scored(requests) == 6


def test_only_changed_samples_are_scored_again(score, requests, model):
    score("--out", "scores")
    save_lines("d.jsonl", rows := [*ROWS[:3], ROWS[9], *ROWS[4:8]])
    requests.clear()
    assert losses(score("--out", "scores")) == expected(model, rows)
    assert (rows_scored(requests), stored_indices()) == (1, list(range(8)))


def test_other_weights_or_data_replace_scores_only_by_force(score):
    score("--out", "scores")
    before = [part.read_bytes() for part in parts()]
    shutil.copy("d.jsonl", "e.jsonl")
    assert "made with another source" in score("--out", "scores", source="e.jsonl").err
    other = saved_model("gpt2", seed=1)
    assert "made with other weights" in score("--out", "scores").err
    assert "cannot be used" in score("--out", "scores", "--force", "--device", "cuda:99").err
    assert [part.read_bytes() for part in parts()] == before
    assert losses(score("--out", "scores", "--force")) == expected(other, ROWS)


def test_the_cache_never_answers_for_other_weights(score):
    score()
    other = saved_model("gpt2", seed=1)
    assert losses(score()) == expected(other, ROWS)


def test_out_is_never_the_users_own_folder(score):
    save_lines("data/train.jsonl", ROWS)
    assert "holds no scores" in score("--out", "data", "--force").err
    assert "holds no scores" in score("--out", "d.jsonl", "--force").err
    assert "inside the source" in score("--out", "data/scores", source="data").err
    assert [file.name for file in Path("data").iterdir()] == ["train.jsonl"]


def test_a_damaged_part_and_a_newer_version_are_named(score, model):
    score("--out", "scores")
    (part,) = parts()
    part.write_bytes(part.read_bytes()[:200])
    assert f"Cannot read {part}" in score("--out", "scores").err
    part.unlink()
    assert losses(score("--out", "scores")) == expected(model, ROWS)
    manifest = Path("scores/scores.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 2}))
    assert "version 2" in score("--out", "scores", "--force").err


def test_bad_rows_are_left_out_and_named(score, model):
    bad = [[5, VOCABULARY], [5] * 60]
    rows = [ROWS[0], *({"input_ids": ids, "labels": ids} for ids in bad)]
    rows += [{"input_ids": [5, 6, 7], "labels": [6]}, {"input_ids": [5, 6], "labels": [-100] * 2}]
    save_lines("d.jsonl", [*rows, *ROWS[1:], ROWS[0] | {"pixel_values": [[0.5, 0.5]]}])
    with Path("d.jsonl").open("a") as file:
        file.write("{broken\n")
    result = score()
    assert result.status == 1
    found = json.loads(result.out)
    assert [sample["index"] for sample in found["samples"]] == [0, *range(4, 14)]
    assert found["samples"][1] == {"index": 4, "loss": None, "trained": 0}
    reasons = ["vocabulary of 96 (#1)", "40 positions (#2)", "3 tokens (#3)", "(#14)", "(#15)"]
    assert all(r in each["why"] for r, each in zip(reasons, found["left_out"], strict=True))
    assert score("--ignore", "not-checked").json["complete"] is False


def test_a_mask_that_has_no_role_is_reported(score):
    rows = [row["input_ids"] for row in ROWS]
    save_lines("d.jsonl", [{"input_ids": r, "my_mask": [0, 0] + [1] * (len(r) - 2)} for r in rows])
    result = score()
    assert (result.status, "my_mask" in result.err) == (1, True)


def test_a_batch_that_is_too_large_is_halved(score, model, monkeypatch):
    forward = type(model).forward

    def short_of_memory(self, input_ids, **rest):
        if input_ids.numel() > 30:
            raise RuntimeError("CUDA out of memory")
        return forward(self, input_ids, **rest)

    wanted = expected(model, ROWS)
    monkeypatch.setattr(type(model), "forward", short_of_memory)
    assert losses(score()) == wanted


@pytest.mark.parametrize(
    ("rows", "kind", "message"),
    [
        ([{"input_ids": [5, 6, 7], "label": n % 2} for n in range(4)], "gpt2", "classification"),
        ([{"input_ids": [5, 6, 7, 8], "labels": [9, 1]}], "gpt2", "the model is causal"),
        (ROWS, "t5", "The model is seq2seq"),
        ([{"text": "Some words."}], "gpt2", "--tokenizer"),
        ([{"input_features": [[0.5, 0.1]] * 2, "labels": [5, 6]}], "t5", "takes only tokens"),
        ([{"input_ids": [5, 500]}], "gpt2", "No sample could be scored"),
    ],
)
def test_data_that_does_not_fit_the_model(score, rows, kind, message):
    saved_model(kind)
    save_lines("d.jsonl", rows)
    result = score()
    assert (result.status, result.out) == (2, "")
    assert message in result.err


def test_models_that_would_give_a_meaningless_loss(score, cli):
    import transformers

    assert "no model" in cli("score", "d.jsonl").err
    sizes = {"vocab_size": VOCABULARY, "hidden_size": 8, "num_attention_heads": 1}
    sizes |= {"num_hidden_layers": 1, "intermediate_size": 8}
    transformers.BertForMaskedLM(transformers.BertConfig(**sizes)).save_pretrained("model")
    assert "is an encoder" in score().err
    transformers.LlamaModel(transformers.LlamaConfig(**sizes)).save_pretrained("model")
    assert "no weights for lm_head.weight" in score().err


def test_a_checkpoints_own_code_runs_only_when_trusted(score):
    config = Path("model/config.json")
    own = {"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}
    config.write_text(json.dumps(json.loads(config.read_text()) | own))
    write_code(f"open({str(Path('ran').absolute())!r}, 'w')", "model/mine.py")
    assert "--trust-remote-code" in score().err
    assert not Path("ran").exists()


@pytest.mark.slow
def test_only_device_lets_the_model_see_a_gpu(cli, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    write_code(
        "import os\nraise SystemExit(f'sees [{os.environ[\"CUDA_VISIBLE_DEVICES\"]}]')",
        "env/torch.py",
    )
    write_code("raise SystemExit('it came from the working directory')", "torch.py")
    monkeypatch.setenv("PYTHONPATH", str(Path("env").absolute()))
    assert "sees []" in cli("score", "d.jsonl", "--model", "model").err
    assert "sees [3]" in cli("score", "d.jsonl", "--model", "model", "--device", "cuda").err


@pytest.mark.slow
def test_a_model_that_code_builds(cli, model):
    write_code(
        """
        import transformers
        def build(folder):
            return transformers.AutoModelForCausalLM.from_pretrained(folder)
        """
    )
    result = cli("score", "d.jsonl", "--model", "lens.py:build", "--set", "folder=model", "--json")
    assert losses(result) == expected(model, ROWS)
