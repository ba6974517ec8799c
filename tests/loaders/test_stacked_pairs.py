"""A `[2B, L]` batch is B samples, wherever it comes from and wherever it goes."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from trl.trainer import reward_trainer
from trl.trainer.dpo_trainer import DataCollatorForPreference

import batchlens
from batchlens.core.conventions.convention import Task
from tests.support.data import SMOL, hf, ours
from tests.support.rules import IM_END, faults, report_on
from tests.support.trainers import pairs

collate = DataCollatorForPreference(pad_token_id=IM_END)


def answers(rows):
    return [tuple(hf(SMOL).decode(row[f"{s}_ids"]) for s in ("chosen", "rejected")) for row in rows]


def shown(data):
    return [(f["target"], f["rejected"]) for f in map(data.describe, range(len(data)))]


def opened(source, **options):
    return batchlens.open(source, tokenizer=ours(SMOL), **options)


def test_batches_of_any_size_give_one_sample_for_each_pair():
    rows = pairs()[:6]
    data = opened([collate(rows[:3]), collate(rows[3:4]), collate(rows[4:])])
    assert shown(data) == answers(rows)
    assert [data[n].batch_indices for n in (2, 3, 4)] == [range(3), range(3, 4), range(4, 6)]
    assert faults(data) == {}
    assert len(opened(collate(rows), convention="causal")) == 12


@pytest.mark.parametrize("collated", [False, True])
def test_an_export_has_the_tensors_of_the_model_and_one_text_for_each_pair(collated):
    rows = [row | {"ref_chosen_logps": -n / 2} for n, row in enumerate(pairs()[:4])]
    data = opened(rows, collate=collate) if collated else opened(collate(rows))
    path = data.export("out.json", [3, 1])
    saved, wanted = json.loads(path.read_text()), answers([rows[3], rows[1]])
    assert [(each["target"], each["rejected"]) for each in saved["decoded"]] == wanted
    expected = collate([rows[3], rows[1]])["input_ids"]
    assert np.array(saved["input_ids"])[:, : expected.shape[1]].tolist() == expected.tolist()
    assert (saved["batch_size"], saved["ref_chosen_logps"]) == (2, [-1.5, -0.5])
    assert shown(opened(path)) == wanted


@pytest.mark.parametrize("name", ["out.json", "out.jsonl", "out.pt", "out.parquet"])
def test_pairs_from_two_batches_are_exported_as_pairs(name):
    rows = pairs()[:4]
    path = opened([collate(rows[:2]), collate(rows[2:])]).export(name, [1, 2])
    assert shown(opened(path)) == answers(rows[1:3])


def test_the_rules_judge_whole_pairs():
    rows = pairs()[:6]
    rows[4] = rows[1]
    rows[2] = rows[2] | {"rejected_ids": rows[2]["chosen_ids"]}
    assert faults(collate(rows), SMOL) == {"duplicate-samples": [4], "pair-without-signal": [2]}


@pytest.mark.parametrize("damaged", [[2], [2, 4], [2, 3]])
def test_a_damaged_file_among_the_batches_is_reported(damaged):
    rows = pairs()
    Path("d").mkdir()
    for n in range(6):
        torch.save(collate(rows[2 * n : 2 * n + 2]), f"d/batch_{n}.pt")
    for n in damaged:
        Path(f"d/batch_{n}.pt").write_bytes(Path(f"d/batch_{n}.pt").read_bytes()[:200])
    report = report_on("d", SMOL)
    assert [finding.rule for finding in report.findings] == ["unreadable-sample"]
    data, bad = opened("d"), {place.index for place in report.findings[0].where}
    good = [data.describe(n)["target"] for n in range(len(data)) if n not in bad]
    kept = [row for n, row in enumerate(rows[:12]) if n // 2 not in damaged]
    assert good == [chosen for chosen, _ in answers(kept)]


def test_rows_of_one_prompt_get_both_readings():
    rows = [row | {"prompt_ids": pairs()[0]["prompt_ids"]} for row in pairs()[:2]]
    one, two = opened(collate(rows[:1])), opened(collate(rows))
    assert (
        one.convention.task is Task.PREFERENCE and "--convention causal" in one.convention.doubts[0]
    )
    assert (
        two.convention.task is Task.CAUSAL and "--convention preference" in two.convention.doubts[0]
    )
    assert shown(opened(collate(rows), convention="preference")) == answers(rows)
    # Beside the samples that the collator was given, there is no doubt.
    exported = json.loads(opened(rows, collate=collate).export("a.json", [0, 1]).read_text())
    assert len(exported["decoded"]) == 2


def test_an_odd_batch_is_no_pairs():
    batch = {name: value[:3] for name, value in collate(pairs()[:2]).items()}
    assert opened(batch).convention.task is Task.CAUSAL
    with pytest.raises(batchlens.BatchlensError, match="odd number of rows"):
        opened(batch, convention="preference").describe(0)


def test_a_recorded_run_ranks_pairs(cli):
    rows = pairs()
    batches = [collate(rows[first : first + 2]) for first in range(0, 24, 2)] * 4
    tap = batchlens.tap(batches, "run")
    for step, _ in enumerate(tap):
        rejected = 41.0 if step == 45 else 1.0
        tap.log(loss=rejected + step % 2 / 100, sample_loss=torch.tensor([1, 1, 1, rejected]))
    tap.close()
    (spike,) = cli("attach", "run", "--json", "--tokenizer", SMOL).json["spikes"]
    assert [(row["row"], row["loss"]) for row in spike["rows"]] == [(1, 21), (0, 1)]
    step = opened("run", step=spike["step"])
    assert shown(step) == answers(rows[18:20])
    assert step[1].batch_indices == range(2)


@pytest.mark.parametrize("tokenizer", [SMOL, None])
def test_a_reward_batch_with_long_answers(tokenizer):
    rows = [
        {
            f"{s}_ids": r["prompt_ids"] + [300 + n] * 3 + r[f"{s}_ids"] * 5
            for s in ("chosen", "rejected")
        }
        for n, r in enumerate(pairs()[:3])
    ]
    batch = reward_trainer.DataCollatorForPreference(pad_token_id=IM_END)(rows)
    assert len(batchlens.open(batch, tokenizer=tokenizer and ours(tokenizer))) == 3


def test_rollouts_in_the_order_of_pairs_are_told_by_their_rewards():
    assert len(opened(collate(pairs()[:3]) | {"rewards": torch.rand(6)})) == 6


@pytest.mark.parametrize("container", [tuple, list])
def test_a_tuple_ends_in_prompt_lengths_or_in_margins(container):
    rows = [row | {"prompt_ids": row["prompt_ids"] * 4} for row in pairs()[:2]]
    batch = collate(rows)
    parts = [batch[name][half] for half in (slice(2), slice(2, 4)) for name in list(batch)[:2]]
    assert shown(opened(container([*parts, [len(row["prompt_ids"]) for row in rows]]))) == answers(
        rows
    )
    with_margins = opened(container([*parts, [2, 1]])).describe(0)
    assert with_margins["trained"] == with_margins["tokens"]


def test_an_export_that_holds_rows_without_their_partners_opens_whole():
    """A released batchlens gave each row an index, and so could export any of them."""
    rows = pairs()[:2]
    path = opened(collate(rows), convention="causal").export("rows.json", [0, 1, 2])
    path.write_text(path.read_text().replace('"task":"causal"', '"task":"preference"'))
    assert '"task":"preference"' in path.read_text()
    data, ((first, rejected), (second, _)) = opened(path), answers(rows)
    assert [data.describe(n)["target"] for n in range(3)] == [first, second, rejected]
