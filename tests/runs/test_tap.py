"""What the tap yields, and what it keeps."""

import copy
import datetime as dt
import math
import pickle
from collections import namedtuple
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

import batchlens
from batchlens.core.values import normalise
from batchlens.runs.recorder.metrics import LossBaseline
from tests.support.data import assert_same
from tests.support.runs import (
    batch,
    calm,
    curve,
    first_ids,
    kept,
    pinned,
    record,
    run_state,
    status,
)


def test_it_yields_the_same_objects_and_is_still_the_loader():
    batches = [batch(step) for step in range(3)]
    inner = DataLoader(batches, batch_size=None, collate_fn=lambda same: same)
    with batchlens.tap(inner, "run") as loader:
        for _ in range(2):
            assert all(tapped is plain for tapped, plain in zip(loader, batches, strict=True))
        assert isinstance(loader, DataLoader)
        assert (len(loader), len(iter(loader)), loader.dataset) == (3, 3, batches)
        loader.epoch = 7
    assert inner.epoch == 7
    assert kept() == list(range(6))


def test_it_has_only_the_methods_that_its_loader_has():
    with batchlens.tap((batch(step) for step in range(3)), "run") as stream:
        assert not hasattr(stream, "__len__")
        assert iter(stream) is stream
        assert next(stream)["input_ids"][0, 0] == 100
        assert len(list(stream)) == 2
    listed = batchlens.tap([5, 6], "other")
    assert (listed[1], hasattr(listed, "__next__")) == (6, False)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda tap: pickle.loads(pickle.dumps(tap))])
def test_a_copy_records_too(clone):
    with clone(batchlens.tap([batch(0), batch(1)], "run")) as loader:
        assert len(list(loader)) == 2
    assert kept() == [0, 1]


@pytest.mark.parametrize("options", [{"keep": 0}, {"max_bytes": 1e9}, {"rank": -1}])
def test_bad_arguments_fail_before_the_training_starts(options):
    with pytest.raises(batchlens.BatchlensError, match=next(iter(options))):
        batchlens.tap([], "run", **options)
    with pytest.raises(batchlens.BatchlensError, match="cannot be tapped"):
        batchlens.tap(5, "run")


def test_it_records_what_was_yielded_whatever_the_trainer_does_to_it():
    def batches():
        shared = {"input_ids": torch.zeros(2, 3, dtype=torch.int64), "mask": np.ones((2, 3))}
        for step in range(40):
            shared["input_ids"].fill_(100 + step)
            shared["mask"].fill(1)
            yield shared | {"names": ["a", "b"]}

    with batchlens.tap(batches(), "run") as loader:
        for step, each in enumerate(loader):
            each["input_ids"].zero_(), each["mask"].fill(0), each.pop("names").clear()
            if step % 3:
                loader.flush()  # So that later copies go into the memory of written ones.
    assert first_ids() == [step for step in range(40) for _ in range(2)]
    assert all(row["mask"].all() and row["names"] in "ab" for row in batchlens.open("run"))


def test_values_come_back_as_they_were():
    dtypes = [torch.bfloat16, torch.float16, torch.float8_e4m3fn, torch.bool, torch.uint8]
    content = {
        "input_ids": torch.arange(6, dtype=torch.int32).reshape(3, 2).T,
        **{str(dtype)[6:]: torch.tensor([0.0, 1.5]).to(dtype) for dtype in dtypes},
        "graded": torch.ones(2, requires_grad=True) * math.nan,
        "nested": {"when": np.array(["2024-01-01", "NaT"], "M8[s]"), "empty": torch.zeros(2, 0)},
        "big_endian": np.array([1, 2], ">i4"),
        "words": np.array(["é", "\x1b"]),
        "ragged": [[1, 2, 3], [4]],
        "odd": [dt.datetime(2024, 1, 2, 3), {(1, 2): b"\xff", 3: Decimal("0.1")}],
        "spans": [dt.timedelta(-1, 5, 7), math.inf],
        "cu_seq_lens_q": torch.tensor([0, 2, 4, 6]),
        "max_length_q": np.int16(3),
    }
    with batchlens.tap([content], "run") as loader:
        list(loader)
    recorded = batchlens.open("run")[1].batch
    assert recorded.shared == {"cu_seq_lens_q", "max_length_q"}
    assert_same(normalise(recorded.columns), normalise(content))


@dataclass
class Declared:
    input_ids: torch.Tensor


class Homemade:
    def __init__(self, ids):
        self.input_ids, self._private = ids, object()


IDS = torch.arange(10, 16).reshape(2, 3)
Named = namedtuple("Named", "input_ids")
SHAPES = {
    "bare": IDS,
    "default collator": next(iter(DataLoader(TensorDataset(IDS, torch.tensor([3, 4])), 2))),
    "inputs and labels": [{"input_ids": IDS}, torch.tensor([3, 4])],
    "uncollated": [{"input_ids": row} for row in IDS.tolist()],
    "lists": {"input_ids": IDS.tolist()},
    **{kind.__name__: kind(IDS) for kind in (Declared, Homemade, Named)},
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_batch_of_any_shape_has_its_rows(shape, caplog):
    with batchlens.tap([SHAPES[shape]], "run") as loader:
        list(loader)
    assert [row["input_ids"].tolist() for row in batchlens.open("run")] == IDS.tolist()
    assert not caplog.records


def test_it_keeps_the_whole_history_the_last_steps_and_those_before_trouble():
    record(steps=100, losses={20: 7.0, 50: math.nan, 70: -math.inf}, keep=5)
    assert pinned() == [*range(17, 21), *range(47, 51), *range(67, 71)]
    assert kept(pinned=[False]) == list(range(95, 100))
    assert list(curve()) == list(range(100))
    spikes = [(spike.step_id.step, spike.kind) for spike in run_state().spikes]
    assert spikes == [(20, "spike"), (50, "non-finite"), (70, "non-finite")]
    assert first_ids(step=20) == [20] * 4


def test_a_loss_that_stays_nan_pins_only_where_it_began():
    record(steps=60, losses=dict.fromkeys(range(20, 60), math.nan), keep=5)
    assert pinned() == list(range(17, 24))
    assert [spike.step_id.step for spike in run_state().first_spikes] == [20]


@pytest.mark.parametrize("noise", [0.005, 0.05, 0.2])
def test_only_the_spikes_of_a_falling_noisy_loss_are_spikes(noise):
    steps = np.arange(3000)
    losses = 2 + 8 * np.exp(-steps / 40) + np.random.default_rng(0).normal(0, noise, len(steps))
    losses[[90, 1000, 1002]] += 2.5
    losses[2000] -= 1.5
    baseline, found = LossBaseline(), []
    for step, loss in enumerate(losses.tolist()):
        if baseline.is_spike(loss):
            found.append(step)
        baseline.add(loss)
    assert found == [90, 1000, 1002]


def test_log_takes_tensors_other_metrics_and_losses_by_row_or_token(caplog):
    by_token = torch.zeros(4, 23, dtype=torch.bfloat16)
    by_token[1, 5:7] = 3
    with batchlens.tap(map(batch, range(3)), "run") as loader:
        next(loader)
        loader.log(torch.tensor([1.5], requires_grad=True), lr=np.float32(0.25), note="text")
        next(loader)
        loader.log(loss=torch.tensor([1.0, 2, 3, 6]))
        next(loader)
        loader.log(token_loss=by_token.flatten())
        loader.log(sample_loss=[0, 3, 0, 9], note="again")
    assert (curve(), curve(name="lr")) == ({0: 1.5, 1: 3.0, 2: 3.0}, {0: 0.25})
    assert [row["sample_loss"] for row in batchlens.open("run", step=1)] == [1, 2, 3, 6]
    row = batchlens.open("run", step=2)[1]
    assert (row["token_loss"].tolist(), row["sample_loss"]) == (by_token[1].tolist(), 3)
    assert ["note is not a number" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize(
    ("step_to_log", "steps"),
    [
        (lambda n: 500 + n, list(range(500, 512))),
        (lambda n: n // 4, [0] * 4 + [1] * 4 + [2] * 4),
        (lambda n: 41 + n // 4 if n % 4 == 3 else None, [41] * 4 + [42] * 4 + [43] * 4),
        (lambda n: n if n % 5 == 0 else None, list(range(12))),
    ],
    ids=["resumed", "each micro-batch", "once a step", "now and then"],
)
def test_batches_get_the_steps_that_are_logged(step_to_log, steps):
    with batchlens.tap(map(batch, range(12)), "run") as loader:
        for number, _ in enumerate(loader):
            if (step := step_to_log(number)) is not None:
                loader.log(loss=2.0, step=torch.tensor(step))
    assert kept() == steps
    assert first_ids(step=steps[5])[::4] == [n for n, step in enumerate(steps) if step == steps[5]]


def disk_use():
    return sum(file.stat().st_size for file in Path("run").glob("rank-0/*/*"))


def test_the_cap_holds_and_pins_leave_room_for_the_ring_and_for_a_nan(caplog):
    size = next(record("one", 1).glob("*/recent/*")).stat().st_size
    losses = dict.fromkeys(range(10, 90, 10), 9.0) | {90: math.nan}
    with batchlens.tap(map(batch, range(100)), "run", max_bytes=20 * size) as loader:
        for step, _ in enumerate(loader):
            loader.log(loss=losses.get(step, calm(step)))
            loader.flush()
            assert disk_use() <= 20 * size
    assert pinned() == [*range(7, 11), *range(17, 21), 29, 30, *range(87, 91)]
    assert kept(pinned=[False]) == list(range(94, 100))
    assert len(run_state().spikes) == 9
    assert len(caplog.records) == 1


def test_a_batch_larger_than_the_cap_is_left_out(caplog):
    record(steps=3, max_bytes=100)
    assert (kept(), len(curve()), status()["dropped"]) == ([], 3, 3)
    assert ["max_bytes=100" in message for message in caplog.messages] == [True]


def test_a_restarted_job_counts_on_and_keeps_its_baseline():
    record(steps=30, losses={20: 9.0}, keep=4, event_names={"view": 1})
    record(steps=range(30, 40), losses={31: 9.0}, keep=4)
    assert list(curve()) == list(range(40))
    assert kept() == [*range(17, 21), 30, 31, *range(36, 40)]
    assert batchlens.open("run").convention.event_names == {1: "view"}


def test_a_job_resumed_from_a_checkpoint_overwrites_nothing_that_was_pinned(cli):
    record(steps=30, losses={20: 9.0}, keep=8, numbered=True)
    before = {file: file.read_bytes() for file in Path("run/rank-0/pinned").iterdir()}
    record(steps=range(15, 25), make=lambda step, _: batch(step + 500), keep=8, numbered=True)
    assert before == {file: file.read_bytes() for file in Path("run/rank-0/pinned").iterdir()}
    assert curve() == {step: calm(step) for step in range(25)}
    assert run_state().is_replaced(run_state().spikes[0].step_id)
    assert (first_ids(step=20)[0], first_ids(step=20, attempt=2)[0]) == (20, 520)
    assert "--attempt picks another" in cli("show", "run", "--step", 20).err


def test_a_new_tap_on_the_same_folder_takes_over(caplog):
    first, second = (batchlens.tap([batch(0), batch(1)], "run") for _ in range(2))
    with first, second:
        assert [len(list(loader)) for loader in (first, second, first)] == [2, 2, 2]
    assert kept() == [0, 1, 2, 3]
    assert ["newer tap" in message for message in caplog.messages] == [True]


def test_a_spike_on_one_rank_pins_the_step_on_the_others():
    taps = [batchlens.tap(map(batch, range(40)), "run", keep=8, rank=rank) for rank in range(2)]
    with taps[0], taps[1]:
        for step, _ in enumerate(zip(*taps, strict=True)):
            taps[0].log(loss=9.0 if step == 20 else calm(step))
            taps[0].flush(), taps[1].flush()
    assert pinned(rank=0) == pinned(rank=1) == [17, 18, 19, 20]
    assert len(curve(rank=1)) == 40
