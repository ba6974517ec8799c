"""Whatever happens to the tap, the training goes on as it would have."""

import errno
import json
import pickle
import random
import shutil
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import batchlens
from batchlens.runs.recorder import ring, writer
from tests.support.runs import (
    batch,
    calm,
    curve,
    first_ids,
    job,
    kept,
    pinned,
    record,
    run_state,
    start,
    status,
)


def train(wrap, workers):
    """Shuffling, dropout and a noisy collator draw on all three global generators."""
    random.seed(0), np.random.seed(0), torch.manual_seed(0)

    def collate(rows):
        return {"x": torch.stack(rows) + random.random() + np.random.rand()}

    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.01), []
    data = DataLoader(torch.randn(40, 4), 4, True, collate_fn=collate, num_workers=workers)
    loader = wrap(data)
    for _ in range(2):
        for each in loader:
            loss = model(each["x"]).square().mean()
            optimizer.zero_grad(), loss.backward(), optimizer.step()
            losses.append(loss.item())
            getattr(loader, "log", lambda **_: None)(loss=loss)
    getattr(loader, "close", lambda: None)()
    states = random.getstate(), pickle.dumps(np.random.get_state()), torch.get_rng_state().tolist()
    return losses, states


@pytest.mark.parametrize("workers", [0, 1])
def test_the_losses_and_the_random_generators_are_bit_identical(workers):
    tapped = train(lambda data: batchlens.tap(data, "run"), workers)
    assert tapped == train(lambda data: data, workers)
    assert list(curve().values()) == tapped[0]
    assert kept() == list(range(20))


def test_a_tensor_can_still_be_resized():
    with batchlens.tap([torch.zeros(2, 3)], "run") as loader:
        (tensor,) = loader
    assert tensor.resize_(50, 3).shape == (50, 3)


def test_only_the_writer_waits_for_a_gpu(monkeypatch):
    """There is no GPU here: a tensor that says it is on one notes what is asked of it."""
    calls = []

    def note(name):
        calls.append((name, threading.current_thread() is threading.main_thread()))

    class OnGpu(torch.Tensor):
        is_cuda = True

        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            if function is torch.Tensor.to:
                note("queued copy" if kwargs.get("non_blocking") else "blocking copy")
                return args[0].as_subclass(torch.Tensor).clone()
            if function.__name__ not in ("__get__", "contiguous", "detach", "as_subclass"):
                note(function.__name__)
            return super().__torch_function__(function, types, args, kwargs)

    event = SimpleNamespace(record=lambda _: note("record"), synchronize=lambda: note("wait"))
    monkeypatch.setattr(torch.cuda, "Event", lambda blocking: event)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: None)
    ids, loss = torch.tensor([[107, 8]]).as_subclass(OnGpu), torch.tensor(1.5).as_subclass(OnGpu)
    with batchlens.tap([{"input_ids": ids}], "run") as loader:
        for _ in loader:
            loader.log(loss=loss)
    assert [name for name, in_step in calls if in_step] == ["queued copy", "record"] * 2
    assert [name for name, in_step in calls if not in_step] == ["wait"] * 2
    assert (first_ids(), curve()) == ([7], {0: 1.5})


@pytest.fixture
def disk(monkeypatch):
    """Batches are written only while `answers` is set, and fail while `full`."""
    state, replacing = SimpleNamespace(answers=threading.Event(), full=False), ring.replacing
    state.answers.set()

    def slowly(path):
        assert threading.current_thread() is not threading.main_thread()
        state.answers.wait()
        if state.full:
            raise OSError(errno.ENOSPC, "No space left on device")
        return replacing(path)

    monkeypatch.setattr(ring, "replacing", slowly)
    yield state
    state.answers.set()


def test_a_disk_that_hangs_costs_batches_and_no_waiting(disk, monkeypatch, caplog):
    monkeypatch.setattr(writer, "QUEUE_BYTES", 10_000)
    disk.answers.clear()
    with batchlens.tap(map(batch, range(51)), "run") as loader:
        for step in range(50):
            next(loader), loader.log(loss=calm(step))
        disk.answers.set()
        loader.flush()
        next(loader)
    assert (kept(), status()["dropped"]) == ([0, 1, 2, 3, 50], 46)
    assert first_ids(step=50)[0] == 50
    assert len(curve()) == 50
    assert ["too slow" in message for message in caplog.messages] == [True]


def test_the_end_of_a_job_does_not_wait_for_ever(disk, monkeypatch, caplog):
    monkeypatch.setattr(writer, "STALL_SECONDS", 0.05)
    disk.answers.clear()
    record(Path("run").absolute(), steps=2)
    assert ["has stalled" in message for message in caplog.messages] == [True]


def test_a_full_disk_gives_one_warning_and_recording_resumes_with_the_space(disk, caplog):
    with batchlens.tap(map(batch, range(9)), "run") as loader:
        for step in range(9):
            disk.full = 3 <= step < 7
            next(loader), loader.flush()
    assert (kept(), status()["dropped"]) == ([0, 1, 2, 7, 8], 4)
    assert ["no space left" in message for message in caplog.messages] == [True]


def test_on_a_full_disk_the_ring_gives_way_to_new_steps(disk):
    with batchlens.tap(map(batch, range(40)), "run") as loader:
        for _ in range(40):
            disk.full = len(kept()) >= 20
            next(loader), loader.flush()
    assert (kept(), status()["dropped"]) == (list(range(30, 40)), 1)


def test_writes_that_the_kernel_cuts_short_leave_nothing_half_written():
    script = """
        import resource
        batches = (batch(n, rows=4 if n < 3 else 64) for n in range(300))
        with batchlens.tap(batches, "run") as loader:
            resource.setrlimit(resource.RLIMIT_FSIZE, (4000, resource.RLIM_INFINITY))
            print(sum(1 for _ in loader if not loader.log(loss=2.0)))
    """
    code, out, err = job(script, "-B", "-W", "error")
    assert (code, out, len(err.splitlines())) == (0, "300\n", 1)
    assert "Cannot write" in err
    assert first_ids() == [0] * 4 + [1] * 4 + [2] * 4
    lines = Path("run/rank-0/metrics-1.jsonl").read_text().splitlines()
    assert [json.loads(line)["step"] for line in lines] == list(range(len(lines)))
    assert not list(Path("run").glob("**/*.tmp"))


def test_a_deleted_folder_gives_one_warning_and_stays_deleted(caplog):
    with batchlens.tap(map(batch, range(20)), "run") as loader:
        next(loader), loader.flush()
        shutil.rmtree("run")
        assert sum(1 for _ in loader if not loader.log(loss=1)) == 19
    assert not Path("run").exists()
    assert ["was deleted" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize("obstacle", ["a file", "a newer run"])
def test_a_folder_that_cannot_be_used_gives_one_warning_and_is_left_alone(obstacle, caplog):
    file = Path("run" if obstacle == "a file" else "run/batchlens-run.json")
    file.parent.mkdir(exist_ok=True)
    file.write_text('{"version": 2}')
    record()
    assert len(caplog.records) == 1
    assert [path for path in Path().glob("**/*") if path.is_file()] == [file]
    assert file.read_text() == '{"version": 2}'


def test_what_cannot_be_serialised_gives_one_warning(caplog):
    endless = []
    endless.append(endless)
    stream = iter([1, 2])
    odd = [
        threading.Lock(),
        stream,
        torch.eye(2).to_sparse(),
        endless,
        torch.ones(4, device="meta"),
    ]
    batches = [batch(step) | {"odd": value} for step, value in enumerate([*odd, None])]
    with batchlens.tap(batches, "run") as loader:
        assert len(list(loader)) == 6
    assert (kept(), status()["dropped"], list(stream)) == ([0, 1, 2, 5], 2, [1, 2])
    assert repr(batchlens.open("run")[0]["odd"]) == "_thread.lock"
    assert len(caplog.records) == 1


def test_it_needs_nothing_but_numpy():
    script = """
        class Only:
            def find_spec(self, name, *_):
                if name.partition(".")[0] not in (*sys.stdlib_module_names, "numpy", "batchlens"):
                    raise ImportError(name)

        assert not {"torch", "orjson", "ml_dtypes", "rich", "platformdirs"} & set(sys.modules)
        sys.meta_path.insert(0, Only())
        record(losses={20: 9.0}, keep=4, tokenizer="some/name", event_names=["view"])
    """
    assert job(script) == (0, "", "")
    assert pinned() == [17, 18, 19, 20]


LOOP = """
    def train():
        loader = batchlens.tap(map(batch, range(500)), "run")
        for step, _ in enumerate(loader):
            loader.log(loss=calm(step))
            if step == 299:
                {}
"""
FORK = (
    "if not (pid := os.fork()): list(loader); sys.exit()\n                os.waitpid(pid, 0); break"
)
CHILD = "import multiprocessing as m; (p := m.get_context('fork').Process(target=train)).start()"


@pytest.mark.parametrize(
    ("ending", "call", "error"),
    [
        ("break", "train()", None),
        ("sys.exit()", "train()", None),
        ("1 / 0", "train()", "ZeroDivisionError"),
        (FORK, "train()", None),
        ("break", CHILD, None),
        ("1 / 0", CHILD, "ZeroDivisionError"),
    ],
    ids=["break", "exit", "exception", "fork", "child", "exception in a child"],
)
def test_however_the_loop_ends_nothing_is_lost(ending, call, error):
    _, _, err = job(LOOP.format(ending) + f"    {call}\n", "-W", "ignore")
    assert bool(err) == bool(error)
    assert (list(curve()), kept()) == (list(range(300)), list(range(236, 300)))
    assert (run_state().state, status()["error"]) == ("failed" if error else "finished", error)


def test_a_tap_inside_a_loaders_worker_records_nothing():
    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(batchlens.tap(range(3), "run"))

    assert list(DataLoader(Stream(), None, num_workers=1)) == [0, 1, 2]
    assert not Path("run").exists()


def test_after_kill_9_everything_opens_and_a_restart_pins_the_last_batch(cli):
    script = """
        loader = batchlens.tap((batch(n, rows=200) for n in range(10**9)), "run", keep=8)
        for step, _ in enumerate(loader):
            loader.log(loss=9.0 if step == 20 else calm(step))
            if step == 40:
                loader.flush()
                print(flush=True)
    """
    with start(script) as process:
        try:
            process.stdout.readline()
            assert run_state().state == "running"
            while max(kept(), default=0) < 60:  # The writer is never idle now.
                assert process.poll() is None
        finally:
            process.kill()
    steps = kept()
    assert first_ids() == [step for step in steps for _ in range(200)]
    summary = cli("attach", "run", "--json").json
    assert (summary["state"], summary["spikes"][0]["step"]) == ("dead", 20)
    assert summary["metrics"]["loss"]["steps"][:59] == list(range(59))
    record(steps=20, keep=8)
    assert pinned() == [17, 18, 19, 20, steps[-1]]
    assert not list(Path("run").glob("**/*.tmp"))
