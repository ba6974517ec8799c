"""Every rule over a whole file, beside DuckDB and a loop that each ask three questions."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.commands import BASELINES, BATCHLENS
from benchmarks.workloads import TOKENIZER, WIDTH, workload

_LOOP = "per-sample loop, three checks"
_ROWS = 200_000
_FILES = {
    "Arrow": ("text", _ROWS),
    "Parquet": ("text.parquet", _ROWS),
    "JSON Lines": ("large.jsonl", 100_000),
}
_Commands = dict[str, tuple[list[str | Path], int]]
"""By title, a command and the rows that it must see."""


def _run(command: list[str | Path], cache: str, rows: int) -> float:
    started = time.perf_counter()
    environment = {**os.environ, "BATCHLENS_CACHE_DIR": cache}
    done = subprocess.run(command, capture_output=True, env=environment)
    seconds = time.perf_counter() - started
    counted = (
        json.loads(done.stdout)["scanned"] if "--json" in command else int(done.stdout.split()[-1])
    )
    if counted != rows:
        raise SystemExit(f"{command} saw {counted} rows of {rows}.")
    return seconds


def _times(commands: _Commands, runs: int) -> dict[str, list[float]]:
    times: dict[str, list[float]] = {title: [] for title in commands}
    with tempfile.TemporaryDirectory() as cache:
        for run in range(runs + 1):  # The first warms the page cache, and fills ours.
            for title, (command, rows) in commands.items():
                if title != _LOOP or 0 < run <= 3:
                    # Only the command that is meant to gain by the cache finds anything in it.
                    own = tempfile.mkdtemp(dir=cache) if "--no-cache" in command else cache
                    times[title] += [_run(command, own, rows)] * bool(run)
    return times


def _ours(command: str, source: Path, *flags: str) -> list[str | Path]:
    return [BATCHLENS, command, source, "--tokenizer", TOKENIZER, "--json", *flags]


def scan_files(folder: Path, runs: int) -> None:
    print("| Whole process | M tokens | MB | DuckDB, s | `check`, s | x DuckDB's time |")
    print("|---|--:|--:|--:|--:|--:|")
    for title, (name, rows) in _FILES.items():
        source = workload(folder, name)
        commands: _Commands = {
            "duckdb": ([sys.executable, BASELINES / "check_duckdb.py", source], rows),
            "check": (_ours("check", source, "--no-cache"), rows),
        }
        theirs, ours = _times(commands, runs).values()
        size = sum(p.stat().st_size for p in (source.iterdir() if source.is_dir() else [source]))
        ratio = median(own / other for own, other in zip(ours, theirs, strict=True))
        seconds = f"{median(theirs):.2f} | {median(ours):.2f} | {ratio:.2f}"
        print(f"| {title} | {rows * WIDTH / 1e6:.0f} | {size / 1e6:,.0f} | {seconds} |")


def scan(folder: Path, runs: int) -> None:
    text = workload(folder, "text")
    commands: _Commands = {
        _LOOP: ([sys.executable, BASELINES / "check_loop.py", text], _ROWS),
        "`check`, every rule": (_ours("check", text, "--no-cache"), _ROWS),
        "on one worker": (_ours("check", text, "--no-cache", "--workers", "1"), _ROWS),
        "from the cache": (_ours("check", text), _ROWS),
        "`.pt` of columns": (_ours("check", workload(folder, "columns.pt"), "--no-cache"), 100_000),
        "`stats`": (_ours("stats", text, "--no-cache"), _ROWS),
        "`find --text`": (_ours("find", text, "--text", "descriptor protocol"), _ROWS),
    }
    times = _times(commands, runs)
    loop = median(times[_LOOP]) / _ROWS
    print("| Whole process | M tokens | Seconds | Times the loop's speed |")
    print("|---|--:|--:|--:|")
    for title, (_, rows) in commands.items():
        seconds = median(times[title])
        print(
            f"| {title} | {rows * WIDTH / 1e6:.0f} | {seconds:.2f} | {loop * rows / seconds:.1f} |"
        )
