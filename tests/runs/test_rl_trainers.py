"""TRL's real GRPOTrainer and RLOOTrainer, on one rank and on two."""

import json
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch

import batchlens
from tests.support.grpo import WEIGHTS, WORDS, rl_trainer, weights_of
from tests.support.rules import faults
from tests.support.runs import curve, job_on_two_ranks, kept, run_state

pytestmark = pytest.mark.slow


def prompt_of(row):
    return " ".join(WORDS[token] for token in row["prompt_ids"][row["prompt_mask"] == 1])


def assert_recorded(folder, scored, trained, rank=0):
    """The rows are those of the loss, each with what the reward functions returned for it."""
    rows = list(batchlens.open(folder, rank=rank))
    assert [(row["completion_ids"].tolist(), float(row["advantages"])) for row in rows] == [
        (ids, advantage) for _, ids, advantage, _ in trained
    ]
    returned = {(prompt, tuple(ids)): parts for prompt, ids, *parts in scored}
    by_step = defaultdict(list)
    for row, (step, *_) in zip(rows, trained, strict=True):
        ids = row["completion_ids"][row["completion_mask"] == 1].tolist()
        parts = np.array(returned[prompt_of(row), tuple(ids)], float)
        total = np.nan if np.isnan(parts).all() else np.nansum(parts * WEIGHTS)
        recorded = [row[name] for name in ("rewards.sum_of_ids", "rewards.odd", "reward")]
        np.testing.assert_array_equal(recorded, [*parts, total])
        assert row["finish_reason"] == ("stop" if ids[-1] < 2 else "length")
        by_step[step].append((total, len(ids), ids[-1] >= 2))
    for column, name in enumerate(("reward", "length", "cut_off")):
        means = {step: np.nanmean(np.array(each)[:, column]) for step, each in by_step.items()}
        assert curve(folder, name, rank) == pytest.approx(means)
    return rows


def assert_groups(rows, size):
    """Each has one prompt, and advantages that the trainer has centred."""
    groups = defaultdict(list)
    for row in rows:
        groups[row["group"]].append(row)
    for members in groups.values():
        assert (len(members), len(set(map(prompt_of, members)))) == (size, 1)
        assert sum(float(row["advantages"]) for row in members) == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize(
    ("kind", "options", "uses"),
    [
        ("GRPO", {"gradient_accumulation_steps": 3, "eval_strategy": "steps", "eval_steps": 1}, 1),
        ("GRPO", {"steps_per_generation": 2, "num_iterations": 2, "max_steps": 8}, 2),
        ("GRPO", {"steps_per_generation": 1, "gradient_accumulation_steps": 2}, 1),
        ("RLOO", {"steps_per_generation": 4, "gradient_accumulation_steps": 2}, 1),
    ],
    ids=["accumulation and evaluation", "iterations", "two generations in a step", "RLOO"],
)
def test_rollouts_are_recorded_with_their_rewards_and_training_is_unchanged(
    kind, options, uses, caplog, cli
):
    plain = rl_trainer(kind, **options)
    plain.train()
    random_state = torch.get_rng_state()
    tapped = batchlens.tap(rl_trainer(kind, **options), "run")
    tapped.train()
    assert (weights_of(tapped), tapped.trained) == (weights_of(plain), plain.trained)
    assert torch.equal(torch.get_rng_state(), random_state)
    rows = assert_recorded("run", tapped.scored, tapped.trained)
    assert_groups(rows, 4 * uses)
    assert any(np.isnan(row["reward"]) for row in rows)
    assert all(row["per_token_logps"].shape == row["completion_ids"].shape for row in rows)
    assert run_state().spikes == []
    assert faults("run", ignore=["truncated"]) == {}  # A random model seldom stops.
    assert "batchlens:" not in caplog.text
    assert cli("attach", "run").out.count(" · reward ") == 1


def test_a_resumed_run_has_new_groups_and_masked_rollouts_keep_their_ending():
    options = {"save_strategy": "steps", "save_steps": 2, "mask_truncated_completions": True}
    batchlens.tap(rl_trainer(**options), "run").train()
    resumed = batchlens.tap(rl_trainer(**options), "run")
    resumed.train(resume_from_checkpoint="out/checkpoint-2")
    assert kept() == [1, 2, 3, 4, 3, 4]
    assert_groups(batchlens.open("run"), 4)
    lines = [line for line in resumed.state.log_history if "loss" in line]
    names = {"cut_off": "completions/clipped_ratio", "length": "completions/mean_length"}
    for own, logged in (names | {"reward": "reward"}).items():
        assert curve(name=own) == pytest.approx({line["step"]: line[logged] for line in lines})


def test_a_trainer_that_reorders_its_rollouts_gets_no_wrong_rewards(caplog):
    trainer = rl_trainer(max_steps=2)
    generate = trainer._generate_and_score_completions
    trainer._generate_and_score_completions = lambda prompts: {
        name: value.flip(0) if value.ndim else value for name, value in generate(prompts).items()
    }
    batchlens.tap(trainer, "run").train()
    assert not any("reward" in row for row in batchlens.open("run"))
    assert caplog.text.count("recorded without their rewards") == 1


TWO_RANKS = """
    from tests.support.grpo import *
    for kind in ("GRPO", "RLOO"):
        # A rank generates six rollouts, so the second of the three groups spans both ranks.
        options = {"per_device_train_batch_size": 3, "steps_per_generation": 2}
        plain = rl_trainer(kind, **options, ddp_backend="gloo")
        plain.train()
        tapped = batchlens.tap(rl_trainer(kind, **options, ddp_backend="gloo"), kind)
        tapped.train()
        assert weights_of(tapped) == weights_of(plain)
        truth = json.dumps([tapped.scored, tapped.trained])
        Path(f"{kind}-{os.environ['RANK']}.json").write_text(truth)
"""


def test_a_group_spans_two_ranks():
    code, _, err = job_on_two_ranks(TWO_RANKS)
    assert code == 0, err
    for kind in ("GRPO", "RLOO"):
        first, second = (
            assert_recorded(kind, *json.loads(Path(f"{kind}-{rank}.json").read_text()), rank)
            for rank in (0, 1)
        )
        assert_groups(first + second, 4)
        assert {row["group"] for row in first} & {row["group"] for row in second} == {"1-1", "3-1"}
        assert "reward_all_ranks" in run_state(kind).metrics
