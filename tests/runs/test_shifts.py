"""What is marked in the metrics of RL, on simulated runs with hard and easy prompts."""

import numpy as np
import pytest

from batchlens.runs.shifts import ShiftDetector

LIMIT = 600


def steps(count, prompts, skill, seed=0):
    """Binary rewards, and long-tailed lengths that grow. `skill` gives the log-odds at a step."""
    random = np.random.default_rng(seed)
    for step in range(count):
        hardness = random.normal(0, 2, (prompts, 1))
        rewards = random.random((prompts, 8)) < 1 / (1 + np.exp(hardness - skill(step)))
        lengths = np.exp(random.normal(5 + hardness / 4 + step / 600, 0.3, (prompts, 8)))
        yield {
            "reward": rewards.mean(),
            "reward_std": rewards.std(),
            "length": np.minimum(lengths, LIMIT).mean(),
            "cut_off": (lengths > LIMIT).mean(),
            "logprob_gap": 0.01 * np.exp(random.normal(0, 0.25)),
        }


def marks(run, prompts):
    detector = ShiftDetector()
    shifts = (detector.add(step, metrics, prompts) for step, metrics in enumerate(run))
    return [(shift.metric, shift.step) for found in shifts for shift in found]


SKILLS = {"learning": lambda step: step / 100 - 1, "solved": lambda _: 6, "stuck": lambda _: -3}


@pytest.mark.parametrize("prompts", [1, 2, 16])
@pytest.mark.parametrize("skill", SKILLS)
def test_a_healthy_noisy_run_has_no_mark(prompts, skill):
    assert marks(steps(200, prompts, SKILLS[skill], seed=prompts), prompts) == []


@pytest.mark.parametrize("prompts", [4, 32])
def test_a_collapse_that_lasts_is_marked_once_where_it_began(prompts):
    run = steps(120, prompts, lambda step: 1 if step < 60 else -6)
    assert marks(run, prompts) == [("reward", 60)]


def test_a_slow_collapse_is_marked_on_the_way_down():
    (metric, step), *_ = marks(steps(160, 16, lambda step: min(2, 6 - step / 10)), 16)
    assert metric == "reward" and 40 < step < 80


@pytest.mark.parametrize(
    ("metric", "value"), [("length", 590), ("cut_off", 0.9), ("logprob_gap", 0.3), ("reward", 0)]
)
def test_one_bad_step_of_many_prompts_does_not_hide_the_next(metric, value):
    run = list(steps(60, 32, lambda _: 2))
    for step in (40, 44):
        run[step] |= {metric: value}
    assert marks(run, 32) == [(metric, 40), (metric, 44)]


def test_rewards_below_zero_and_a_rise_of_the_reward():
    noise = np.random.default_rng(0).normal(0, 0.05, 90)
    run = [{"reward": level} for level in np.repeat([-3.0, -1.0, -3.0], 30) + noise]
    assert marks(run, 8) == [("reward", 60)]


def test_a_hard_prompt_that_is_used_again_is_no_collapse():
    detector, rewards = ShiftDetector(), [1.0] * 160 + [0.0] * 8 + [1.0] * 8
    for step, reward in enumerate(rewards):
        assert detector.add(step, {"reward": reward}, prompts=int(step % 8 == 0)) == []
