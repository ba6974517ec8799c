"""Whatever the user's code does, our output stays valid and no process is left."""

import signal
import sys
from pathlib import Path

import psutil
import pytest
import torch

import batchlens
from tests.support.data import plain, write_code
from tests.support.terminal import Terminal

UNRULY = """
    import ctypes, os, subprocess, sys, time

    def helper():
        {action}

    class Data:
        def __len__(self): return 3
        def __getitem__(self, index):
            print("noise", index); os.write(1, b"\\x1b[2J{{"); os.write(2, b"raw noise")
            if index == 1: helper()
            return {{"input_ids": [index + 40]}}
"""
LEAVES_A_SLEEPER = (
    "sleeper = subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(600)']); "
    "open('pids', 'w').write(f'{os.getpid()} {sleeper.pid}'); time.sleep(600)"
)


def assert_gone(pids):
    def ended(pid):
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    for pid in pids:
        if not ended(pid):
            psutil.wait_procs([psutil.Process(pid)], timeout=3)
        assert ended(pid)


@pytest.mark.parametrize(
    ("action", "cause", "has_frames"),
    [
        ("{}['key']", "raised KeyError: 'key'", True),
        ("import json; json.loads('x')", "raised JSONDecodeError", True),
        ("sys.exit(3)", "raised SystemExit: 3", True),
        ("input()", "raised EOFError", True),
        ("raise KeyboardInterrupt", "raised KeyboardInterrupt", True),
        ("os._exit(4)", "exited with status 4", False),
        ("ctypes.string_at(0)", "crashed: Segmentation fault", True),
        ("os.fork() or time.sleep(600); os.kill(os.getpid(), 9)", "crashed: Killed", False),
    ],
)
def test_a_failure_costs_one_sample(cli, action, cause, has_frames):
    write_code(UNRULY.format(action=action))
    before = set(psutil.Process().children(recursive=True))
    result = cli("show", "lens.py:Data", "--json")
    first, failed, last = result.json["samples"]
    assert (first["input_ids"], last["input_ids"], result.err) == ([40], [42], "")
    assert cause in failed["error"]
    if has_frames:
        assert "lens.py:11 in __getitem__\n    if index == 1: helper()\n" in failed["error"]
        assert f"lens.py:5 in helper\n    {action}" in failed["error"]
    assert "pipeline/child" not in failed["error"]
    assert set(psutil.Process().children(recursive=True)) <= before


def test_a_syntax_error_shows_its_line(cli):
    write_code("x = 1\ndef pipeline(:\n")
    result = cli("show", "lens.py:pipeline")
    assert result.status == 2
    assert result.err.splitlines()[1:] == ["  lens.py:2 in <module>", "      def pipeline(:"]


def test_only_the_samples_that_were_named_are_read(cli):
    write_code(UNRULY.format(action="time.sleep(600)"))
    dump = cli("export", "lens.py:Data", "--idx", 2, 0, "--out", "-").json
    assert dump["input_ids"] == [[42], [40]]


def test_an_iterable_that_raises_keeps_what_it_gave(cli):
    write_code("def stream():\n    yield {'input_ids': [1]}\n    raise OSError('gone')")
    first, second = cli("show", "lens.py:stream", "--json").json["samples"]
    assert (first["input_ids"], "raised OSError: gone" in second["error"]) == ([1], True)
    assert "ended at 1. Your code raised OSError" in cli("show", "lens.py:stream", "--idx", 5).err


def test_a_collator_gets_fresh_samples_of_the_datasets_types_and_the_same_draws():
    write_code("""
        import dataclasses, random, numpy
        @dataclasses.dataclass
        class Example:
            input_ids: list
        HELD = [Example([5]), Example([6])]

        class Data:
            def __len__(self): return 2
            def __getitem__(self, index): return HELD[index]

        def collate(samples):
            for sample in samples:
                sample.input_ids += [random.randrange(9999), numpy.random.randint(9999)]
            return {"input_ids": numpy.array([sample.input_ids for sample in samples])}
    """)
    one, other = (batchlens.open("lens:Data", collate="lens:collate")._dataset for _ in range(2))
    one.collated([1]), one.collated([1, 0])
    batch = plain(one.collated([0, 1]).batch.columns)
    assert batch == plain(other.collated([0, 1]).batch.columns)
    assert [len(row) for row in batch["input_ids"]] == [3, 3]


def test_the_child_sees_no_gpu_loads_cuda_files_and_has_two_threads(monkeypatch):
    monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:3")
    torch.save(torch.tensor([1.5, 2]).bfloat16(), "gpu.pt")
    write_code("""
        import os, torch
        facts = f"{os.environ['CUDA_VISIBLE_DEVICES']!r} {torch.get_num_threads() <= 2}"
        ROWS = [{"x": torch.load("gpu.pt"), "facts": facts, "draw": torch.rand(1).expand(2)}]
    """)
    first, again = (batchlens.open("lens:ROWS")[0] for _ in range(2))
    assert (first["x"].dtype.name, first["x"].tolist()) == ("bfloat16", [1.5, 2])
    assert first["facts"] == "'' True"
    assert first["draw"].tolist() == again["draw"].tolist()


@pytest.mark.parametrize("ending", ["q", signal.SIGKILL, signal.SIGHUP, signal.SIGTERM])
def test_no_process_outlives_the_app(ending):
    write_code(UNRULY.format(action=LEAVES_A_SLEEPER))
    with Terminal([sys.executable, "-m", "batchlens", "lens.py:Data"], (80, 24)) as terminal:
        terminal.wait_for("Reading sample 1… ")
        terminal.wait_for(lambda: Path("pids").exists() and Path("pids").read_text() != "")
        assert "noise" not in terminal.output.decode()
        terminal.send(ending) if ending == "q" else terminal.process.send_signal(ending)
        terminal.wait_for_exit()
    assert_gone(map(int, Path("pids").read_text().split()))


def test_ctrl_c_ends_a_command_that_hangs():
    write_code(UNRULY.format(action=LEAVES_A_SLEEPER))
    with Terminal([sys.executable, "-m", "batchlens", "show", "lens.py:Data"]) as terminal:
        terminal.wait_for("Reading sample 1… ")
        terminal.wait_for(lambda: Path("pids").exists() and Path("pids").read_text() != "")
        terminal.process.send_signal(signal.SIGINT)
        assert terminal.wait_for_exit() == 130
    assert_gone(map(int, Path("pids").read_text().split()))
