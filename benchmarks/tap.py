"""What the tap costs the training thread."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import mean, median
from typing import Any

import batchlens

STEP_SECONDS = 0.05
_STEPS_A_RUN = 40
_KEEP = 16  # Less than a run, so that the writer deletes as it does in a long job.


def _batches(steps: int) -> Iterator[dict[str, Any]]:
    import torch

    ids = torch.randint(50_000, (8, 2048), generator=torch.Generator().manual_seed(0))
    batches = [
        {"input_ids": ids + n, "attention_mask": torch.ones_like(ids), "labels": ids + n}
        for n in range(steps)
    ]
    return iter(batches)


def _step() -> None:
    """Short torch calls, so that the writer has to compete for the GIL as it does in a job."""
    import torch

    weights, end = torch.ones(128, 128), time.perf_counter() + STEP_SECONDS
    while time.perf_counter() < end:
        weights @ weights


def _bare() -> list[float]:
    times, batches = [], _batches(_STEPS_A_RUN)
    for _ in range(_STEPS_A_RUN):
        started = time.perf_counter()
        copy = {name: tensor.clone() for name, tensor in next(batches).items()}
        times.append(time.perf_counter() - started)
        _step()
        del copy
    return times


def _tapped(folder: Path, log: bool) -> list[float]:
    import torch

    times, loss = [], torch.tensor(2.0, requires_grad=True)
    with tempfile.TemporaryDirectory(dir=folder) as run:
        with batchlens.tap(_batches(_STEPS_A_RUN), run, keep=_KEEP) as loader:
            for _ in range(_STEPS_A_RUN):
                started = time.perf_counter()
                batch = next(loader)
                spent = time.perf_counter() - started
                _step()
                started = time.perf_counter()
                if log:
                    loader.log(loss=loss)
                times.append(spent + time.perf_counter() - started)
                del batch
        if len(batchlens.open(run)) != 8 * _KEEP:
            raise SystemExit("The tap dropped batches.")
    return times


def tap(folder: Path, runs: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    kinds = {
        "bare copy of the batch (baseline)": _bare,
        "the tap": lambda: _tapped(folder, log=False),
        "the tap and `log(loss=tensor)`": lambda: _tapped(folder, log=True),
    }
    times: dict[str, list[float]] = {title: [] for title in kinds}
    for _ in range(runs):  # Taking turns spreads the machine's noise over all of them.
        for title, measure in kinds.items():
            times[title] += measure()[1:]  # The first step starts the writer.
    bare = median(next(iter(times.values())))
    print("| Three `[8, 2048]` int64 tensors, on the training thread ", end="")
    print("| Median ms | Mean ms | Of a 50 ms step | x bare copy |\n|---|--:|--:|--:|--:|")
    for title, seconds in times.items():
        usual = median(seconds)
        cells = f"{usual * 1e3:.3f} | {mean(seconds) * 1e3:.3f} | {usual / STEP_SECONDS:.2%}"
        print(f"| {title} | {cells} | {usual / bare:.2f} |")
