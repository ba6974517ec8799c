"""A run under the commands."""

import json
import math
import os
import runpy
import shutil
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

import batchlens
from batchlens.demo import run as demo
from batchlens.runs.format.folder import RunFolder
from batchlens.runs.history import RunReader
from batchlens.runs.losses import token_losses
from batchlens.runs.ranking import rank_rows
from tests.support.data import readings
from tests.support.runs import ROOT, batch, calm, record, run_state, status

VERSION_1 = Path(__file__).with_name("version_1")  # Never rewritten: users have runs like it.


def test_a_run_of_version_1_opens(cli):
    exported = cli("export", VERSION_1, "--step", 10, "--out", "-").json
    assert exported["decoded"][1]["input"] == "the cat junk junk"
    assert exported["meta"] == {"weight": [0.5, 10], "name": ["a", "b"]}
    assert (exported["cu_seqlens"], exported["day"]) == ([0, 4, 8], "2024-02-29")
    metadata = exported["_batchlens"]
    dtypes = [metadata["fields"][name]["dtype"] for name in ("input_ids", "meta.weight")]
    assert dtypes == ["int32", "bfloat16"]
    assert metadata["convention"]["event_names"] == {"0": "view", "1": "buy"}
    summary = cli("attach", VERSION_1, "--json").json
    assert [(s["step"], s["loss"]) for s in summary["spikes"]] == [(10, 9), (12, "NaN")]
    assert [row["loss"] for row in summary["spikes"][0]["rows"]] == [16, 2]
    assert (summary["state"], summary["metrics"]["lr"]["values"]) == ("finished", [0.5] * 13)


@pytest.mark.parametrize("command", ["show", "check", "attach"])
def test_a_newer_version_is_refused(command, cli):
    shutil.copytree(VERSION_1, "run")
    Path("run/batchlens-run.json").write_text('{"version": 2}')
    result = cli(command, "run")
    assert result.status == 2
    assert "run of version 2" in result.err and "Upgrade" in result.err


def untrained_at_20(step, rank):
    rows = batch(step, rank)
    if (step, rank) == (20, 1):
        rows["labels"][2] = -100
    return rows


@pytest.fixture
def two_ranks():
    for rank in (1, 0):
        record(losses={20: 9.0} if rank else {}, make=untrained_at_20, keep=4, rank=rank)


def test_every_command_says_which_step_and_rank_a_row_is_of(two_ranks, cli):
    where = {"step": 20, "rank": 1, "attempt": 1, "micro_batch": 0, "row": 2}
    result = cli("check", "run", "--json")
    (finding,) = (f for f in json.loads(result.out)["findings"] if f["rule"] == "no-targets")
    (place,) = finding["where"]
    assert result.status == 1 and place.items() >= where.items()
    assert "step 20, rank 1, row 2" in cli("check", "run").out
    assert "step 20, rank 1, row 2" in cli("show", "run", "--idx", place["index"]).out
    (match,) = cli("find", "run", "--where", "trained == 0", "--json").json["matches"]
    (shown,) = cli("show", "run", "--idx", match["index"], "--json").json["samples"]
    assert match.items() >= where.items() <= shown.items()
    assert cli("stats", "run", "--rank", 0, "--json").json["scanned"] == 8 * 4
    assert cli("export", "run", "--step", 20, "--rank", 1).status == 0
    exported = json.loads(Path("collator_dump.json").read_text())
    assert exported["labels"] == untrained_at_20(20, 1)["labels"].tolist()
    assert exported["_batchlens"]["origins"][2] == where
    assert len(batchlens.open("collator_dump.json")) == 4


def test_without_a_rank_an_export_has_the_first_and_says_so(two_ranks, cli):
    result = cli("export", "run", "--step", 20, "--out", "-")
    assert result.json["input_ids"] == batch(20)["input_ids"].tolist()
    assert "--rank picks one" in result.err


def test_an_export_has_every_micro_batch_of_the_step(cli):
    batches = [{"input_ids": np.full((2, 3 + n), 10 + n)} for n in range(3)]
    with batchlens.tap(batches, "run") as loader:
        list(loader), loader.log(loss=1, step=7)
    exported = cli("export", "run", "--step", 7, "--out", "-").json
    assert exported["input_ids"] == [row for each in batches for row in each["input_ids"].tolist()]
    assert [at["micro_batch"] for at in exported["_batchlens"]["origins"]] == [0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("export run --step 23", "Step 23 was not kept. The nearest kept steps are 20 and 26."),
        ("export run --step 99", "The nearest kept step is 29."),
        ("export run --rank 5", "no rank 5. Its ranks are 0-1."),
        ("attach run --rank 5", "no rank 5."),
        ("export run --attempt 2", "no batch of attempt 2"),
        ("export run/rank-0 --step 1", "is not a recorded run"),
        ("attach run/rank-0", "no recorded run in or below"),
        ("attach elsewhere", "elsewhere does not exist"),
    ],
)
def test_what_is_not_there_is_explained(words, message, two_ranks, cli):
    result = cli(*words.split())
    assert result.status == 2
    assert message in " ".join(result.err.split())


@pytest.mark.parametrize("small", [True, False])
def test_an_open_run_survives_the_job_pinning_and_deleting_its_batches(small, monkeypatch):
    if not small:
        monkeypatch.setattr("batchlens.loaders.run.split._CACHE_BYTES", 0)
    with batchlens.tap(map(batch, range(60)), "run", keep=20) as loader:
        for step, _ in enumerate(loader):
            if step == 20:
                loader.flush()
                data = batchlens.open("run")
                assert len(data) == 80
            loader.log(loss=9.0 if step == 20 else calm(step))
    assert data[79]["input_ids"][0] == 120
    gone = pytest.raises(batchlens.BatchlensError, match="step 10, rank 0 is no longer kept")
    with nullcontext() if small else gone:
        assert data[36]["input_ids"][0] == 110


@pytest.mark.parametrize("cut", [0, 30, -100])
def test_a_damaged_batch_is_one_finding(cut):
    file = next(record(steps=3).glob("*/recent/step1-*"))
    file.write_bytes(file.read_bytes()[:cut])
    (finding,) = (f for f in batchlens.check("run").findings if f.rule == "unreadable-sample")
    assert "is damaged" in finding.message
    assert batchlens.open("run")[-1]["input_ids"][0] == 102


def test_a_line_that_is_still_being_written_waits_for_the_next_poll():
    history, file = RunReader(RunFolder(record(steps=3))), Path("run/rank-0/metrics-1.jsonl")
    for more, steps in (('\0\0torn\n{"step":3,"lo', [0, 1, 2]), ('ss":1}\n', [0, 1, 2, 3])):
        file.write_text(file.read_text() + more)
        assert history.poll().metrics["loss"].steps.tolist() == steps


def test_a_job_on_another_machine_is_alive_while_its_heart_beats():
    record(steps=1)
    for age, state in ((0, "running"), (3600, "dead")):
        beat = status() | {"state": "running", "host": "elsewhere", "pid": 2**22 + 1}
        Path("run/rank-0/status.json").write_text(json.dumps(beat | {"time": beat["time"] - age}))
        assert run_state().state == state


def test_attach_takes_the_newest_run_nearby_and_not_the_projects_dataset(cli):
    Path("batchlens.toml").write_text('source = "data"\nsplit = "validation"')
    record("runs/a/new", losses={20: 9.0})
    for path in record("runs/old").glob("*"):
        os.utime(path, (0, 0))
    result = cli("attach")
    assert result.out.startswith("runs/a/new ■ finished")
    assert "step 20, rank 0 ▲ loss 9, usually 2.01 · rows by difference" in result.out
    assert "batchlens export runs/a/new --step 20" in result.out


def test_the_demo_leads_to_its_planted_rows(cli):
    spikes = cli("demo", "run", "--json").json["spikes"]
    assert [(s["step"], s["rows"][0]["row"]) for s in spikes] == [(s, 5) for s in demo.POISONED]


def test_the_example_leads_to_its_poisoned_row(cli):
    import torch

    threads = torch.get_num_threads()
    example = runpy.run_path(f"{ROOT}/examples/training/train.py")  # torch needs a str `__file__`.
    example["main"]("run", steps=120, pause=0)
    torch.set_num_threads(threads)
    while run_state().state != "finished":  # It never closes its tap, and nobody has to.
        pass
    (spike,) = cli("attach", "--json").json["spikes"]
    assert (spike["step"], spike["ranked_by"], spike["rows"][0]["row"]) == (80, "loss", 3)
    exported = cli("export", "run", "--step", 80, "--out", "-").json
    assert example["JUNK"] in exported["decoded"][3]["input"]


USUAL = np.random.default_rng(0).integers(10, 60, (40, 24)).tolist()
ODD = {
    "240 tokens, usually 24": {"input_ids": [token for row in USUAL[:10] for token in row]},
    "0% trained, usually 96%": {"labels": [-100] * 24},
    "95% repeated, usually 0%": {"input_ids": [11] * 24},
    "100% rare tokens, usually 0%": {"input_ids": list(range(500, 524))},
    "weight is not finite": {"weight": [math.nan, 1.0]},
}


@pytest.mark.parametrize("reason", ODD)
@pytest.mark.parametrize("alone", [False, True], ids=["among recent rows", "in its own batch"])
def test_without_losses_the_row_that_differs_comes_first_and_says_how(reason, alone):
    rows = [{"input_ids": ids} for ids in USUAL]
    rows[5] |= ODD[reason]
    rows = readings([{"labels": row["input_ids"]} | row for row in rows])
    first, *rest = rank_rows(rows, []) if alone else rank_rows(rows[:8], rows[8:])
    assert (first.index, first.reasons) == (5, (reason,))
    assert not any(suspect.reasons for suspect in rest)


@pytest.mark.parametrize(
    ("labels", "logged"),
    [
        ([-100, -100, 7, 8, 9], [0.0, 1, 2, 3]),
        ([-100, -100, 7, 8, 9], [0.0, 1, 2, 3, 0]),
        ([-100, -100, 7, 8, 9], [0.0, 0, 1, 2, 3]),
        ([-100, 7, 8, 9, -100], [0.0, 1, 2, 3, 0]),
    ],
    ids=["shifted", "shifted and padded", "at its token", "labels shifted in the data"],
)
def test_a_tokens_loss_is_drawn_on_the_token_that_was_predicted(labels, logged):
    (row,) = readings([{"input_ids": [5, 6, 7, 8, 9], "labels": labels, "token_loss": logged}])
    assert token_losses(row, row.tracks[0]).tolist() == [0, 0, 1, 2, 3]
