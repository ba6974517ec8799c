"""What `stats`, `show` and `explain` say of RL rollouts."""

import numpy as np
import pytest

from tests.support.data import SMOL, save_lines
from tests.support.rollouts import (
    sampled,
    write_openrlhf,
    write_slime,
    write_trl_batch,
    write_trl_log,
)


def test_stats_has_the_rewards_groups_endings_and_gap(cli):
    rollouts = sampled(tools=True)
    path, rewards = write_openrlhf("run", rollouts), [each.reward for each in rollouts]
    found = cli("stats", path, "--json").json["splits"][0]["rollouts"]
    expected = {"mean": np.mean(rewards), "std": np.std(rewards), "min": 0, "max": 1.5}
    assert found["reward"] == pytest.approx(expected)
    assert (found["groups"], found["flat_groups"]) == (3, 1)
    assert found["endings"] == {"stop": 11, "length": 1}
    assert found["generated"]["mean"] == pytest.approx(np.mean([sum(e.mask) for e in rollouts]))
    assert found["gap"]["max"] == 1 / 256
    printed = cli("stats", path).out
    assert "3, each of 4 rollouts; 1 (33%) teaches nothing" in printed
    assert "stop 92%, length 8%" in printed


def test_stats_says_which_part_of_the_reward_is_constant(cli):
    rollouts = [each._replace(parts={**each.parts, "tags": 0.0}) for each in sampled()]
    printed = cli("stats", write_trl_log("run", rollouts)).out
    assert "tags: always 0\n" in printed and "varies in 67% of groups" in printed
    assert "endings" not in printed and "--field input" not in printed


def test_show_has_a_rollouts_values(cli):
    rollouts = sampled(tools=True)
    path, first = write_slime("run", rollouts, parts=True), rollouts[0]
    found = cli("show", path, "--idx", 0, "--json").json["samples"][0]["rollout"]
    assert (found["reward"], found["reward_parts"]) == (first.reward, first.parts)
    assert (found["generated"], found["tool_output"]) == (sum(first.mask), first.mask.count(0))
    assert found["tokens"]["logprob"]["extreme"] == first.sampler_logprobs[-1]
    assert found["tokens"]["logprob"]["position"] == len(first.prompt + first.completion) - 1
    printed = cli("show", path, "--idx", 0, 11, "--tokenizer", SMOL).out
    assert "reward    1.5 (correct 1, format 0.5)" in printed
    assert "32 tokens generated · it was cut off" in printed


def test_show_keeps_tool_output_in_a_completion(cli):
    path = write_trl_batch("run", sampled(tools=True))
    printed = cli("show", path, "--idx", 0, "--tokenizer", SMOL).out
    assert "«Wait.<|im_end|>»" in printed and '{"found": 3}' in printed


def test_explain_says_where_the_values_come_from(cli):
    found = cli("explain", write_trl_log("run", sampled()), "--json").json["stages"][0]["rollout"]
    assert found["reward"].startswith("It is the sum of correct, format. In sample 0, the reward")
    assert found["group"] == "Rollouts with the same step and prompt are compared."
    printed = cli("explain", write_openrlhf("run", sampled())).out
    assert "action_log_probs less rollout_log_probs" in printed


@pytest.mark.parametrize("command", ["stats", "show", "explain"])
def test_other_data_has_no_such_section(cli, command):
    path = save_lines("a.jsonl", [{"input_ids": [5, 6, n], "score": n / 2} for n in range(9)])
    assert "rollout" not in cli(command, path, "--json").out
