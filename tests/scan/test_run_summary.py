"""What `attach` prints: the worst spike, and the way from its row to the dataset."""

import math

import numpy as np
import pytest

import batchlens
from batchlens.runs.ranking import rank_rows
from tests.support.data import GPT2, readings, save_dataset
from tests.support.runs import batch, record

NAN_TO_THE_END = dict.fromkeys(range(150, 200), math.nan)


@pytest.mark.parametrize(
    ("losses", "step"),
    [
        ({20: 4.0, 40: 9.0, 60: 3.0}, 40),
        ({20: 90.0, 40: math.nan, 60: math.inf, 80: 9.0}, 40),
        ({20: 90.0, 40: 4.0, 41: math.nan}, 40),
        ({20: math.nan} | dict.fromkeys(range(40, 190, 12), 9.0), 20),
        ({20: math.nan} | NAN_TO_THE_END, 150),
    ],
    ids=["highest", "not finite", "ends in NaN", "before the last ten", "never came back"],
)
def test_the_worst_spike_is_shown_and_suggested(losses, step, cli):
    record(steps=200, losses=losses, keep=4)
    out = cli("attach").out
    assert f"\nstep {step}, rank 0" in out and f"batchlens export run --step {step}\n" in out
    assert ("loss NaN since step 150" in out) == (step == 150)


def test_a_run_with_no_loss_says_how_to_log_one(cli):
    with batchlens.tap([batch(0)], "run") as loader:
        list(loader)
    assert "Call log(loss=...)" in cli("attach").out


def test_a_flat_reward_is_named_with_the_next_step(cli):
    rows = {"prompt_ids": [[9, 10]] * 4, "completion_ids": [[20, 21]] * 4, "reward": [0.0] * 4}
    with batchlens.tap([rows] * 3, "run") as loader:
        for _ in loader:
            loader.log(loss=0)
    out = cli("attach").out
    assert "The reward is 0 at every step." in out and "batchlens check run\n" in out


def odd(step, rank):
    rows = batch(step, rank)
    rows["labels"][2] = -100 if step == 20 else rows["labels"][2]
    return rows


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"idx": np.arange(1775, 1779)}, "idx 1777"),
        ({"task_id": np.arange(4), "meta": {"sample_id": list("abcd")}}, "meta.sample_id c"),
    ],
)
def test_a_row_is_named_by_its_own_id(fields, name, cli):
    record(losses={20: math.nan}, make=lambda *at: odd(*at) | fields)
    out = cli("attach").out
    assert f"row 2   ({name})" in out and f"Row 2 of that batch has {name}." in out


def test_the_printed_command_singles_out_a_long_padded_row_behind_a_shared_prompt(cli):
    own = np.random.default_rng(0).integers(1000, 9000, (120, 6)).tolist()
    ids = [[*range(100, 180), *tokens, *range(200, 250)] for tokens in own]
    save_dataset("data", [{"input_ids": row} for row in ids])

    def collated(step, rank):
        rows = np.pad(ids[4 * step : 4 * step + 4], [(0, 0), (0, 40)])
        labels = np.where(rows, rows, -100)
        labels[2] = -100 if step == 20 else labels[2]
        return {"input_ids": rows, "labels": labels, "attention_mask": np.sign(rows)}

    record(losses={20: math.nan}, make=collated)
    _, *words = cli("attach").out.splitlines()[-1].replace("DATA", "data").split()
    assert cli(*words).out == "82\n"
    assert len(words) < 40


def test_the_ids_leave_out_what_a_collator_did():
    added = {"input_ids": [50256, 11, 12, 13, 50256], "labels": [50256, 11, 12, 13, 50256]}
    assert rank_rows(readings([added], GPT2), [])[0].locator.ids == (11, 12, 13)
    masked = {"input_ids": [11, 103, 13, 14, 103, 16], "labels": [-100, 12, -100, -100, 15, -100]}
    assert rank_rows(readings([masked]), [])[0].locator.ids == (11, 12, 13, 14, 15, 16)
    packed = {"input_ids": [11, 12, 21, 22, 23], "position_ids": [0, 1, 0, 1, 2]}
    assert rank_rows(readings([packed]), [])[0].locator.ids == (21, 22, 23)
