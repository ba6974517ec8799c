"""`attach` on a run of a million steps, beside the same on 100,000."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import batchlens
from batchlens.runs.format import journal
from batchlens.runs.format.folder import RunFolder
from benchmarks.commands import BATCHLENS
from benchmarks.peak import Cost, cost_of, cost_on_screen, in_turns, print_growth
from benchmarks.workloads import text_columns, workload

_USUAL_STEPS = 100_000
_STEPS_AROUND_SPIKE, _SPIKES = 40, 5
_LAST_LOSS = 1.987


def _write_run(steps: int, path: Path) -> None:
    """The tap records the steps around a few spikes. The lines of the others are added."""
    starts = np.linspace(0, steps - _STEPS_AROUND_SPIKE, _SPIKES).astype(int).tolist()
    losses = 2 + np.random.default_rng(0).normal(0, 0.02, steps)
    losses[[start + _STEPS_AROUND_SPIKE - 10 for start in starts]], losses[-1] = 9, _LAST_LOSS
    recorded = [start + step for start in starts for step in range(_STEPS_AROUND_SPIKE)]
    batch = text_columns(8)
    with batchlens.tap((batch for _ in recorded), path) as loader:
        for step, _ in zip(recorded, loader, strict=True):
            loader.log(step=step, loss=losses[step])
    with journal.metrics_file(RunFolder(path), 0, 1).open("w") as file:
        for step, loss in enumerate(losses.tolist()):
            line = {"step": step, "loss": loss, "lr": 3e-4 / (1 + step), journal.TIME: 1.8e9 + step}
            print(json.dumps(line, separators=(",", ":")), file=file)


def recorded_run(folder: Path, times: int) -> Path:
    steps = times * _USUAL_STEPS
    return workload(folder, f"run-{steps}", partial(_write_run, steps))


def long_run(folder: Path, runs: int) -> None:
    measures: dict[tuple[str, int], Callable[[], Cost]] = {}
    for times in (1, 10):
        attach = [BATCHLENS, "attach", recorded_run(folder, times)]
        shown = partial(cost_on_screen, attach, f"loss {_LAST_LOSS}")
        measures["the app, to the last step and its loss", times] = shown
        measures["the printed summary", times] = partial(cost_of, attach)
        measures["`--json`, with every value", times] = partial(cost_of, [*attach, "--json"])
    print_growth("`attach`", ("100,000 steps", "a million"), in_turns(measures, runs))
