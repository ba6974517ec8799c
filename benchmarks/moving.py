"""From a key to the last byte of the next sample, at rest and while a scan runs."""

from __future__ import annotations

import re
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.commands import Command, bare_app, browsing
from benchmarks.workloads import OPENING, workload
from tests.support.terminal import Terminal

_START = 100  # Past the first screen of the list, so that each key scrolls it.
_KEY_SECONDS = 0.25
_SCANNING = re.compile(r"scanning train .* \d+%")


def _keys(command: Command, presses: int, first: str) -> tuple[list[float], list[int], int]:
    """The times and the bytes of the keys, and the bytes sent in an idle second."""
    scans, start = "--scan" in command, _START * ("--idx" in command and not first)
    with (
        tempfile.TemporaryDirectory() as cache,
        Terminal(command, env={"BATCHLENS_CACHE_DIR": cache}) as terminal,
    ):
        terminal.wait_for(lambda: OPENING in terminal.text or f"#{_START} · " in terminal.text)
        terminal.send(first)
        if scans:
            terminal.wait_for(lambda: bool(_SCANNING.search(terminal.text)))
        while not scans and terminal.read(1):
            pass
        times, sizes = [], []
        for row in range(start + 1, start + presses + 1):
            terminal.read(0)
            sent, size = time.perf_counter(), 0
            terminal.send("j")
            while not size or f"#{row} · " not in terminal.text:
                # At rest every later frame counts too. A scan's progress is no part of the key.
                size += terminal.read(5, quiet=0.002 if scans else _KEY_SECONDS)
            times.append(terminal.arrived - sent)
            sizes.append(size)
            while scans and time.perf_counter() < sent + _KEY_SECONDS:
                terminal.read(0.05)
        if scans and not _SCANNING.search(terminal.text):
            raise SystemExit("The scan ended before the keys did.")
        return times, sizes, 0 if scans else terminal.read(1)


def next_sample(folder: Path, runs: int) -> None:
    short, long, events = (
        browsing(workload(folder, name), "--idx", str(_START))
        for name in ("text", "long-text.pt", "long-events.pt")
    )
    cases = {
        "bare app repainting (baseline)": (bare_app(folder), ""),
        "512 tokens": (short, ""),
        "131,072 tokens": (long, ""),
        "131,072 tokens, while a scan runs": ([*long, "--scan"], ""),
        "16,000 events": (events, ""),
        "16,000 events, while a scan runs": ([*events, "--scan"], ""),
        "the next event among 16,000": (events, "2"),
    }
    results: dict[str, list[tuple[list[float], list[int], int]]] = {title: [] for title in cases}
    for _ in range(-(-runs // 3)):  # Taking turns spreads the machine's noise over all of them.
        for title, (command, first) in cases.items():
            results[title].append(_keys(command, 15, first))
    print("| Next sample, to the last byte | ms | x bare app | KB a key | Idle bytes |")
    print("|---|--:|--:|--:|--:|")
    bare = 0.0
    for title, visits in results.items():
        seconds, size = (median(v for visit in visits for v in visit[n]) for n in (0, 1))
        bare, idle = bare or seconds, "" if "scan" in title else max(visit[2] for visit in visits)
        cells = f"{seconds * 1e3:.1f} | {seconds / bare:.1f} | {size / 1e3:.0f} | {idle}"
        print(f"| {title} | {cells} |")
