"""Finding, sorting and dropping rollouts by their measures and by those of their groups."""

import json
from pathlib import Path
from statistics import fmean, pstdev

import pytest
import torch

from tests.support.data import SMOL, save_lines
from tests.support.rollouts import sampled, slime_dump, trl_batch, verl_batch, write_trl_log


def where(cli, path, test, *more):
    return cli("find", path, "--where", test, "--json", *more).json["indices"]


def those(rollouts, test):
    return [n for n, each in enumerate(rollouts) if test(each)]


def rewards_beside(rollouts, one):
    return [each.reward for each in rollouts if (each.step, each.group) == (one.step, one.group)]


def test_a_reward_that_is_stored_for_each_token(cli):
    rollouts = sampled()
    batch = verl_batch(rollouts)
    batch["uid"] = batch["uid"].tolist()
    batch["reward"] = batch.pop("token_level_scores") / 5
    batch["rollout_log_probs"][6, 2] -= 3
    torch.save(batch, "a.pt")
    for test, expected in {
        "reward == 0.3": those(rollouts, lambda each: each.reward == 1.5),
        "advantage < 0": those(rollouts, lambda each: each.advantage < 0),
        "completion_length > 8": those(rollouts, lambda each: len(each.completion) > 8),
        "ended == 'length'": [11],
        "logprob_gap > 1": [6],
        "group_flat": [4, 5, 6, 7],
    }.items():
        assert expected and where(cli, "a.pt", test, "--tokenizer", SMOL) == expected, test
    order = cli("find", "a.pt", "--sort", "reward", "--reverse", "--json").json["indices"]
    assert order == sorted(range(12), key=lambda n: -rollouts[n].reward)
    assert "holds many values" in cli("find", "a.pt", "--where", "field('reward') > 0").err
    torch.save(trl_batch(rollouts), "b.pt")  # Without a tokenizer, its stop token is not known.
    refused = cli("find", "b.pt", "--where", "ended == 'stop'")
    assert refused.status == 2 and "These rollouts have no ended" in refused.err


def test_parts_and_lengths_in_a_log_of_text(cli):
    rollouts = sampled()
    path = write_trl_log(".", rollouts)
    wrong = those(rollouts, lambda each: not each.parts["correct"])
    assert where(cli, path, "rewards.correct == 0") == where(cli, path, "correct == 0") == wrong
    assert where(cli, path, "reward == 0") == [11]
    short = those(rollouts, lambda each: len(each.answer) == 8)
    assert where(cli, path, "completion_length == 8", "--tokenizer", SMOL) == short
    assert "Did you mean rewards.format?" in cli("find", path, "--where", "rewards.fromat").err


def test_groups_may_lie_anywhere_and_belong_to_their_step(cli):
    steps = sampled(1) + sampled(2)
    rollouts = [steps[n * 7 % 24] for n in range(24)]
    rows = [
        {"prompt": f"Sum {r.group}", "completion": r.answer, "reward": r.reward, "step": r.step}
        for r in rollouts
    ]
    path = save_lines("a.jsonl", rows)
    above = those(rollouts, lambda each: each.reward > fmean(rewards_beside(rollouts, each)))
    assert where(cli, path, "reward > group_mean and group_size == 4") == above
    spreads = [round(pstdev(rewards_beside(rollouts, each)), 9) for each in rollouts]
    order = cli("find", path, "--sort", "group_spread", "--json").json["indices"]
    assert [spreads[n] for n in order] == sorted(spreads)
    assert cli("drop", path, "--where", "group_flat", "--out", "b.jsonl").status == 0
    kept = list(map(json.loads, Path("b.jsonl").read_text().splitlines()))
    assert kept == [row for row, each in zip(rows, rollouts, strict=True) if each.group != 1]


def test_a_rollout_that_cannot_be_read_is_neither_matched_nor_ruled_out(cli):
    rows = slime_dump(sampled())["samples"]
    rows = [row | {"loss_mask": [1] * row["response_length"], "rollout_id": 1} for row in rows]
    rows[5]["tokens"] = "lost"
    result = cli("find", save_lines("a.jsonl", rows), "--where", "not group_flat")
    assert (result.status, result.out.split()) == (1, ["0", "1", "2", "3", "8", "9", "10", "11"])
    assert "cannot be read" in result.err


@pytest.mark.parametrize("beside", [{}, {"advantages": 0.5}], ids=["other data", "rollouts"])
def test_a_stored_field_keeps_its_meaning(cli, beside):
    rows = [
        {"input_ids": [5, 6, 7], "labels": [-100, 6, 7], "ended": f"day {n}"}
        | {"completion_length": 100 + n, "group_size": n, **beside}
        for n in range(3)
    ]
    test = "completion_length == 101 and group_size == 1 and ended == 'day 1'"
    assert where(cli, save_lines("a.jsonl", rows), test) == [1]
    unknown = cli("find", "a.jsonl", "--where", "group_mean > 0")
    assert ("There is no field group_mean" in unknown.err) == (not beside)
