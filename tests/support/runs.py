"""Small runs, recorded by the real tap, and what is on disk of them."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import numpy as np

import batchlens
from batchlens.runs.format.folder import RunFolder

ROOT = Path(__file__).parents[2]
ENVIRONMENT = {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}


def batch(step, rank=0, rows=4):
    """A row begins with its step, its rank and its number, each plus 100."""
    ids = np.random.default_rng([step, rank]).integers(10, 60, (rows, 24))
    ids[:, 0], ids[:, 1], ids[:, 2] = 100 + step, 100 + rank, 100 + np.arange(rows)
    return {"input_ids": ids, "labels": ids.copy()}


def calm(step):
    return 2 + 0.01 * (step % 3)


def record(folder="run", steps=30, losses=None, make=batch, numbered=False, **options):
    """`losses`: by step, those that are not calm. `numbered`: give `log` the step."""
    steps = range(steps) if isinstance(steps, int) else steps
    batches = (make(step, options.get("rank", 0)) for step in steps)
    with batchlens.tap(batches, folder, **options) as loader:
        for step, _ in zip(steps, loader, strict=True):
            loader.log(loss=(losses or {}).get(step, calm(step)), step=step if numbered else None)
    return Path(folder)


def kept(folder="run", rank=0, pinned=(False, True)):
    found = RunFolder(Path(folder)).kept(rank)
    return [each.step_id.step for each in found if each.pinned in pinned]


def pinned(folder="run", rank=0):
    return kept(folder, rank, (True,))


def run_state(folder="run", rank=None):
    from batchlens.runs.history import RunReader  # Jobs import this module with only NumPy.

    return RunReader(RunFolder(Path(folder))).read_all(rank)


def curve(folder="run", name="loss", rank=None):
    series = run_state(folder, rank).metrics[name]
    return dict(zip(series.steps.tolist(), series.values.tolist(), strict=True))


def status(folder="run", rank=0):
    return json.loads(Path(folder, f"rank-{rank}", "status.json").read_text())


def first_ids(folder="run", **part):
    return [int(sample["input_ids"][0]) - 100 for sample in batchlens.open(folder, **part)]


def start(script, *words):
    Path("job.py").write_text("from tests.support.runs import *\n" + dedent(script))
    return subprocess.Popen(
        [sys.executable, *words, "job.py"],
        env=os.environ | ENVIRONMENT,
        **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
        text=True,
    )


def job(script, *words):
    """Run a script to its end. Returns its exit status, and what it printed on each stream."""
    with start(script, *words) as process:
        try:
            out, err = process.communicate(timeout=200)
        finally:
            process.kill()
    return process.returncode, out, err


def job_on_two_ranks(script):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    launch = f"--nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    return job(script, "-m", "torch.distributed.run", *launch.split())
