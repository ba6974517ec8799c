"""Run a command, and measure its time and the memory of all its processes together."""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple, TypeVar

import psutil

from benchmarks.commands import Command
from tests.support.terminal import Terminal

K = TypeVar("K")
_SAMPLE_SECONDS = 0.05


class Cost(NamedTuple):
    seconds: float
    peak_mb: float


def _megabytes(pid: int, file: str, key: str) -> float:
    with suppress(OSError):
        if found := re.search(rf"^{key}:\s+(\d+)", Path(f"/proc/{pid}/{file}").read_text(), re.M):
            return int(found[1]) * 1024 / 1e6
    return 0


def held_mb(pid: int) -> float:
    """Of a process and its workers, with a page that they share counted once.

    No less than the peak of any one of them, which the kernel keeps between two looks.
    """
    pids = [pid]
    with suppress(psutil.Error):
        pids += [child.pid for child in psutil.Process(pid).children(recursive=True)]
    together = sum(_megabytes(each, "smaps_rollup", "Pss") for each in pids) if pids[1:] else 0
    return max(together, *(_megabytes(each, "status", "VmHWM") for each in pids))


def cost_of(command: Command, statuses: tuple[int, ...] = (0,)) -> Cost:
    """With an empty cache. It ends the benchmark unless the command exits with such a status."""
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryFile() as errors:
        environment = {**os.environ, "BATCHLENS_CACHE_DIR": cache}
        started, peak = time.perf_counter(), 0.0
        process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=errors, env=environment)
        while process.returncode is None:
            peak = max(peak, held_mb(process.pid))
            with suppress(psutil.TimeoutExpired):
                process.wait(_SAMPLE_SECONDS)
        seconds = time.perf_counter() - started
        if process.returncode not in statuses:
            errors.seek(0)
            raise SystemExit(f"{command} failed:\n{errors.read().decode()}")
    return Cost(seconds, peak)


def _typical(costs: list[Cost]) -> Cost:
    """The median time, and the highest peak."""
    return Cost(median(cost.seconds for cost in costs), max(cost.peak_mb for cost in costs))


def cost_on_screen(command: Command, wanted: str) -> Cost:
    """Of the app, until it shows this text."""
    with (
        tempfile.TemporaryDirectory() as cache,
        Terminal(command, env={"BATCHLENS_CACHE_DIR": cache}) as terminal,
    ):
        terminal.wait_for(wanted)
        return Cost(terminal.arrived - terminal.started, held_mb(terminal.process.pid))


def in_turns(measures: Mapping[K, Callable[[], Cost]], runs: int) -> dict[K, Cost]:
    """They take turns, since a shared machine's speed drifts."""
    rounds = [{key: measure() for key, measure in measures.items()} for _ in range(runs)]
    return {key: _typical([costs[key] for costs in rounds]) for key in measures}


def print_costs(heading: str, costs: Mapping[str, Cost]) -> None:
    """The first is the baseline."""
    baseline = next(iter(costs.values()))
    print(f"| {heading} | Seconds | x baseline | Peak MB |\n|---|--:|--:|--:|")
    for title, (seconds, peak) in costs.items():
        print(f"| {title} | {seconds:.2f} | {seconds / baseline.seconds:.2f} | {peak:.0f} |")


def print_growth(
    heading: str, sizes: tuple[str, str], costs: Mapping[tuple[str, int], Cost]
) -> None:
    """The keys are a title, and 1 or 10 for the size."""
    small, large = sizes
    columns = f"Seconds, {small} | Seconds, {large} | Ratio | Peak MB, {small} | Peak MB, {large}"
    print(f"| {heading} | {columns} |\n|---|--:|--:|--:|--:|--:|")
    for title in dict.fromkeys(title for title, _ in costs):
        one, ten = costs[title, 1], costs[title, 10]
        times = f"{one.seconds:.2f} | {ten.seconds:.2f} | {ten.seconds / one.seconds:.1f}"
        print(f"| {title} | {times} | {one.peak_mb:.0f} | {ten.peak_mb:.0f} |")
