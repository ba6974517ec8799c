"""An RL loop of the user's own, and what `attach` prints of it."""

import json
import math
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import batchlens
from tests.support.runs import curve, kept, pinned, run_state

ROWS, WIDTH, STOP = 8, 12, 2


def rollouts(step, collapses_at=math.inf):
    """Four groups of two. After the collapse, the last five loop until they are cut off."""
    random = np.random.default_rng(step)
    lengths, correct = random.integers(3, 7, ROWS), random.uniform(0.6, 1, ROWS)
    ids = random.integers(10, 60, (ROWS, WIDTH))
    ids[np.arange(ROWS), lengths - 1] = STOP
    sampler = -random.random((ROWS, WIDTH))
    trainer = sampler + random.normal(0, 0.005, sampler.shape)
    if step >= collapses_at:
        ids[3:], lengths[3:], correct[:] = 77, WIDTH, 0
        trainer[5, 4] -= 9
    mask = np.arange(WIDTH) < lengths[:, None]
    batch = {
        "prompt_ids": np.repeat(random.integers(10, 60, (ROWS // 2, 5)), 2, axis=0),
        "completion_ids": ids * mask,
        "completion_mask": mask.astype(int),
        "sampling_per_token_logps": sampler,
        "old_per_token_logps": trainer,
    }
    fields = {"reward": correct + 0.1, "group": [f"{step}:{row // 2}" for row in range(ROWS)]}
    fields["rewards"] = {"correct": correct, "format": [0.1] * (ROWS - 1) + [None]}
    fields["finish_reason"] = ["length" if n == WIDTH else "stop" for n in lengths]
    return batch, fields


def record(style, steps=24, collapses_at=math.inf, folder="run", **options):
    made = [rollouts(step, collapses_at) for step in range(steps)]
    yielded = {
        "in the batch": [batch | fields for batch, fields in made],
        "logged": [batch for batch, _ in made],
        "from prompts": [{"prompt": ["Why?"]} for _ in made],
    }
    with batchlens.tap(yielded[style], folder, **options) as loader:
        for step, (_, (batch, fields)) in enumerate(zip(loader, made, strict=True)):
            logged = {} if style == "in the batch" else fields
            if style == "from prompts":
                logged = {"rollouts": batch, **fields}
            loader.log(loss=0.5 if step == 15 else 1e-9 * (step % 2), **logged)
    return made


@pytest.mark.parametrize("style", ["in the batch", "logged", "from prompts"])
def test_rollouts_are_recorded_with_their_rewards_and_metrics(style, caplog):
    made = record(style, steps=18)
    assert kept() == list(range(18))
    for step in (0, 17):
        (batch, fields), rows = made[step], list(batchlens.open("run", step=step))
        assert [row["completion_ids"].tolist() for row in rows] == batch["completion_ids"].tolist()
        assert [row["group"] for row in rows] == fields["group"]
        assert [row["reward"] for row in rows] == list(fields["reward"])
        assert [row["rewards.correct"] for row in rows] == list(fields["rewards"]["correct"])
        mask = batch["completion_mask"] == 1
        gaps = np.abs(batch["old_per_token_logps"] - batch["sampling_per_token_logps"])[mask]
        expected = {"reward": fields["reward"].mean(), "reward_std": fields["reward"].std()}
        expected |= {"length": mask.sum() / ROWS, "cut_off": 0, "logprob_gap": gaps.mean()}
        assert {name: curve(name=name)[step] for name in expected} == pytest.approx(expected)
    assert run_state().spikes == []  # Not even the loss of step 15.
    assert "batchlens:" not in caplog.text


def test_tensors_of_several_micro_batches_make_one_step():
    made = [rollouts(step) for step in range(4)]
    tensors = [{name: torch.tensor(each) for name, each in batch.items()} for batch, _ in made]
    for batch, (_, fields) in zip(tensors, made, strict=True):
        batch["old_per_token_logps"] = batch["old_per_token_logps"].bfloat16()
        batch["reward"] = torch.tensor(fields["reward"])
    tokenizer = SimpleNamespace(name_or_path="unsaved", eos_token_id=STOP)
    with batchlens.tap(tensors, "run", tokenizer=tokenizer) as loader:
        for number, _ in enumerate(loader):
            if number % 2:
                loader.log(step=number // 2, advantages=torch.ones(ROWS).bfloat16())
    rewards = np.reshape([fields["reward"] for _, fields in made], (2, -1))
    assert list(curve(name="reward").values()) == pytest.approx(rewards.mean(axis=1))
    assert list(curve(name="reward_std").values()) == pytest.approx(rewards.std(axis=1))
    assert curve(name="cut_off") == {0: 0, 1: 0}
    assert list(batchlens.open("run"))[-1]["advantages"].dtype.name == "bfloat16"


def test_a_collapse_is_pinned_and_leads_to_the_rollout(cli):
    record("logged", steps=50, collapses_at=30, keep=8)
    assert pinned() == [27, 28, 29, 30]
    spikes = {each["metric"]: each for each in cli("attach", "run", "--json").json["spikes"]}
    assert {name: (each["step"], each["kind"]) for name, each in spikes.items()} == {
        "reward": (30, "collapse"),
        **dict.fromkeys(("length", "cut_off", "logprob_gap"), (30, "jump")),
    }
    assert spikes["reward"]["reward"] == pytest.approx(0.1)
    assert spikes["reward"]["baseline"] == pytest.approx(0.9, abs=0.05)
    assert (spikes["reward"]["ranked_by"], spikes["reward"]["rows"][0]["row"]) == ("reward", 5)
    assert spikes["logprob_gap"]["rows"][0]["gap"] == pytest.approx(9, abs=0.1)
    assert [row["length"] for row in spikes["length"]["rows"][:5]] == [WIDTH] * 5
    printed = cli("attach", "run").out
    assert "reward 0.1 at step 49" in printed and "▼ reward 0.1, usually" in printed
    assert "▲ cut_off 0.625, usually 0" in printed and "cut off after 12 tokens" in printed
    # The released reader takes every line that has a loss for a spike.
    lines = Path("run/rank-0/spikes.jsonl").read_text().splitlines()
    assert not any("loss" in json.loads(line) for line in lines)
    assert json.loads(Path("run/batchlens-run.json").read_text())["version"] == 1


def test_one_number_is_still_a_metric_and_a_loss_that_is_not_finite_is_still_marked():
    with batchlens.tap([rollouts(step)[0] for step in range(30)], "run") as loader:
        for step, _ in enumerate(loader):
            loss = math.nan if step == 12 else (-1) ** step / 100
            loader.log(loss=loss, reward=torch.tensor([float(step < 20)]), entropy=0.5, rollouts=8)
    marks = [(each.metric, each.step_id.step) for each in run_state().spikes]
    assert marks == [("loss", 12), ("reward", 20)]
    assert (curve(name="entropy")[0], curve(name="rollouts")[0]) == (0.5, 8)


def test_rewards_for_a_batch_that_is_no_dict_warn_and_keep_the_loss(caplog):
    with batchlens.tap([(np.ones((2, 3), int), np.ones(2))], "run") as loader:
        for _ in loader:
            loader.log(loss=0.25, reward=[1.0, 0.0])
    assert "reward can only be added to a batch that is a dict" in caplog.text
    assert (curve(), kept()) == ({0: 0.25}, [0])
