"""The tap shares its folder with the user's files, a dataset or another job, and harms none."""

import json
import os
from pathlib import Path

import pytest
import torch

import batchlens
from batchlens.runs.format.folder import RunFolder
from batchlens.runs.format.journal import RankStatus, write_status
from tests.support.data import GPT2, SMOL, hf, save_dataset, save_lines
from tests.support.rules import documents, faults
from tests.support.runs import batch, curve, job, record, run_state, start, status


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_tokenizer_of_the_same_name_is_left_alone(cli):
    hf(GPT2).save_pretrained("exp/tokenizers/SmolLM2-135M-Instruct")
    before = contents("exp")
    for rank in (0, 1, 0):
        record("exp", 3, tokenizer=hf(SMOL), rank=rank)
    assert {path: path.read_bytes() for path in before} == before
    assert len(list(Path("exp").rglob("tokenizer.json"))) == 2
    (sample,) = cli("show", "exp", "--idx", 0, "--json").json["samples"]
    assert sample["input"] == hf(SMOL).decode(batch(0)["input_ids"][0])


def test_a_users_file_with_a_name_of_the_taps_stops_the_recording(caplog):
    save_lines("exp/rank-0/status.json", [{"mine": True}])
    before = contents("exp")
    record("exp", 3, rank=1)
    assert contents("exp") == before
    assert "rank-0/status.json is not part of a run" in caplog.text


def faulty():
    return [
        *documents(5),
        {"input_ids": [5, 6, 7], "attention_mask": [1] * 3, "labels": [-100] * 3},
    ]


STORES = {
    "datasets": lambda: save_dataset("d", faulty()),
    "splits": lambda: save_dataset("d", {"train": faulty()}),
    "jsonl": lambda: save_lines("d/train.jsonl", faulty()),
    "subfolder": lambda: save_lines("d/en/0.jsonl", faulty()),
}


@pytest.mark.parametrize("kind", STORES)
@pytest.mark.parametrize("run", ["d", "d/runs/exp1"])
def test_a_tap_in_a_datasets_folder_does_not_hide_it(cli, kind, run):
    STORES[kind]()
    record(run, 3, tokenizer=hf(GPT2))
    assert faults("d") == {"no-targets": [5]}
    assert len(batchlens.open(run, format="run")) == 3 * len(batchlens.open(run, step=1)) == 12
    assert cli("attach", "d", "--json").json["ranks"][0]["kept"] == [0, 1, 2]


def test_nor_a_table_whose_columns_we_do_not_know():
    Path("d").mkdir()
    Path("d/train.csv").write_text("left,right,label\n" + "a,b,1\n" * 7)
    record("d", 3)
    assert len(batchlens.open("d")) == 7


def test_a_run_stays_a_run_among_its_logs_and_names_data_that_came_later():
    save_lines("run/log.jsonl", [{"step": n, "loss": 2.0, "tokens": 96} for n in range(3)])
    torch.save({"model": {"w": torch.ones(2, 2)}, "iter_num": 3}, "run/ckpt.pt")
    record(steps=3)
    report = batchlens.check("run")
    assert (report.scanned, report.complete) == (12, True)
    Path("run/log.jsonl").unlink()
    later = Path("run/batchlens-run.json").stat().st_mtime + 5
    os.utime(save_lines("run/train.jsonl", faulty()), (later, later))
    Path("run/ckpt.pt").unlink()
    report = batchlens.check("run")
    assert (report.scanned, [each.what for each in report.left_out]) == (12, ["train.jsonl"])
    assert faults("run", format="jsonl") == {"no-targets": [5]}


FIRST_JOB = """
    loader = batchlens.tap(map(batch, range(40)), "run")
    for step, _ in enumerate(loader):
        loader.log(loss=calm(step))
        if step == 19:
            loader.flush(), print("recording", flush=True), input()
"""


@pytest.mark.parametrize("rank", [0, 1])
def test_a_second_live_job_gets_a_run_of_its_own(caplog, monkeypatch, rank):
    with start(FIRST_JOB) as first:
        assert first.stdout.readline() == "recording\n"
        monkeypatch.setenv("WORLD_SIZE", "2") if rank else None
        record(losses=dict.fromkeys(range(30), 9.0), rank=rank)
        first.communicate("\n")
    assert "Another job is recording" in caplog.text and "attach" in caplog.text
    assert (run_state().spikes, run_state().attempt, run_state().ranks) == ([], 1, [0])
    assert len(curve()) == 40 and max(curve().values()) < 3
    assert curve("run/job-2") == dict.fromkeys(range(30), 9.0)


def test_a_job_that_was_killed_on_another_machine_is_restarted_in_place(monkeypatch):
    monkeypatch.setattr("batchlens.runs.recorder.folder_lock.HEARTBEAT_SECONDS", 0.01)
    record(steps=3)
    write_status(
        RunFolder(Path("run")), 0, RankStatus(**status() | {"state": "running", "host": "b"})
    )
    record(steps=3)
    assert (run_state().attempt, Path("run/job-2").exists()) == (2, False)


def test_the_readmes_loop_ends_in_silence():
    script = """
        import torch
        loader = torch.utils.data.DataLoader([{"input_ids": torch.arange(4)}] * 4, 2)
        model = torch.nn.Linear(4, 1)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        loader = batchlens.tap(loader, "run")
        for rows in loader:
            loader.log(loss=model(rows["input_ids"].float()).mean())
    """
    assert job(script) == (0, "", "")
    assert json.loads(Path("run/rank-0/status.json").read_text())["state"] == "finished"


def test_rows_are_duplicates_only_within_one_epoch_of_one_attempt():
    for _ in range(2):
        with batchlens.tap([batch(0), batch(1)], "run") as loader:
            assert len([*loader, *loader]) == 4
    assert faults("run", notes=True) == {}
    with batchlens.tap([batch(0), batch(1), batch(0)], "twice") as loader:
        list(loader)
    assert faults("twice") == {"duplicate-samples": [8, 9, 10, 11]}
