import json
import math
from pathlib import Path

import numpy as np
import pytest

from batchlens.runs.format import journal
from batchlens.runs.format.folder import RunFolder
from batchlens.runs.history import RunReader
from tests.support.runs import calm, curve, record, run_state

STEPS = 20_000
SLICE_BYTES = 1 << 16


@pytest.fixture(autouse=True)
def small_slices(monkeypatch):
    monkeypatch.setattr(journal, "_SLICE_BYTES", SLICE_BYTES)


def log(steps, loss=calm, attempt=1):
    lines = (json.dumps({"step": step, "loss": loss(step), "_time": 1e9}) for step in steps)
    Path(f"run/rank-0/metrics-{attempt}.jsonl").write_text("\n".join(lines) + "\n")


@pytest.fixture
def reader():
    record(steps=range(STEPS - 3, STEPS), numbered=True)
    log(range(STEPS))
    return RunReader(RunFolder(Path("run")))


def test_the_first_poll_has_both_ends_and_later_ones_close_the_gap(reader):
    first = reader.poll()
    loss = first.metrics["loss"]
    assert first.has_more
    assert (loss.steps[0], loss.steps[-1], loss.values[-1]) == (0, STEPS - 1, calm(STEPS - 1))
    whole = reader.read_all().metrics["loss"]
    assert whole.steps.tolist() == list(range(STEPS))
    assert whole.values.tolist() == list(map(calm, range(STEPS)))


def test_the_ends_do_not_grow_with_the_run(reader):
    points = len(reader.read_ends().metrics["loss"].steps)
    log(range(10 * STEPS))
    longer = RunReader(reader.run).read_ends().metrics["loss"]
    assert longer.steps[-1] == 10 * STEPS - 1
    assert len(longer.steps) <= points < STEPS / 5


def test_the_end_is_that_of_the_last_attempt(reader):
    log(range(9000, 9010), lambda _: 7, attempt=2)
    ends = reader.read_ends()
    loss = ends.metrics["loss"]
    assert (ends.attempt, loss.steps[-1], loss.values[-1]) == (2, 9009, 7)
    assert curve() == {step: calm(step) if step < 9000 else 7 for step in range(9010)}


def test_a_loss_that_was_lost_long_ago_is_traced_to_its_step(reader):
    log(range(STEPS), lambda step: calm(step) if step < 9000 else "NaN")
    steps, values = reader.read_ends().metrics["loss"]
    assert steps[np.isnan(values)].tolist() == list(range(9000, STEPS))


@pytest.mark.parametrize(
    "line", ['{"step":1,"lo', '{"step":1,"loss":null}', '{"loss":1}', "[1]", "", '{"step":1e30}']
)
def test_a_damaged_line_costs_only_itself(line):
    record(steps=1)
    lines = ['{"step":0,"loss":2,"lr":0.5}', line, '{"step":2,"loss":"Infinity"}', ""]
    Path("run/rank-0/metrics-1.jsonl").write_text("\n".join(lines))
    assert (curve(), curve(name="lr")) == ({0: 2, 2: math.inf}, {0: 0.5})


def test_every_spike_is_read_at_once():
    record(steps=1)
    spike = {"attempt": 1, "rank": 0, "loss": 9, "baseline": 2}
    text = "".join(json.dumps({"step": step, **spike}) + "\n" for step in range(3000))
    Path("run/rank-0/spikes.jsonl").write_text(text)
    assert len(text) > 2 * SLICE_BYTES
    assert len(run_state().spikes) == 3000
