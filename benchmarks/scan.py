"""Every rule over 102M tokens, beside a loop and DuckDB that each ask three questions."""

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

_LOOP = "per-sample loop, three checks (baseline)"
_DUCKDB = "DuckDB, three questions"
_OTHERS = {
    "tenth-text": ("a tenth of it", 20_000),
    "text.parquet": ("Parquet", 200_000),
    "columns.pt": ("`.pt` of columns", 100_000),
    "text.jsonl": ("JSON Lines", 20_000),
}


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


def scan(folder: Path, runs: int) -> None:
    def ours(command: str, name: str, *flags: str) -> list[str | Path]:
        source = workload(folder, name)
        return [BATCHLENS, command, source, "--tokenizer", TOKENIZER, "--json", *flags]

    text = workload(folder, "text")
    commands = {
        _LOOP: ([sys.executable, BASELINES / "check_loop.py", text], 200_000),
        _DUCKDB: ([sys.executable, BASELINES / "check_duckdb.py", text], 200_000),
        "`check`, every rule": (ours("check", "text", "--no-cache"), 200_000),
        "on one worker": (ours("check", "text", "--no-cache", "--workers", "1"), 200_000),
        "from the cache": (ours("check", "text"), 200_000),
        **{t: (ours("check", n, "--no-cache"), rows) for n, (t, rows) in _OTHERS.items()},
        "`stats`": (ours("stats", "text", "--no-cache"), 200_000),
        "`find --text`": (ours("find", "text", "--text", "descriptor protocol"), 200_000),
    }
    times: dict[str, list[float]] = {title: [] for title in commands}
    with tempfile.TemporaryDirectory() as cache:
        for run in range(runs + 1):  # The first warms the page cache, and fills ours.
            for title, (command, rows) in commands.items():
                if title != _LOOP or 0 < run <= 3:
                    times[title] += [_run(command, cache, rows)] * bool(run)
    loop, duckdb = (median(times[title]) / 200_000 for title in (_LOOP, _DUCKDB))
    print("| Whole process | M tokens | Seconds | Times the loop's speed | x DuckDB's time |")
    print("|---|--:|--:|--:|--:|")
    for title, (_, rows) in commands.items():
        seconds = median(times[title])
        ratios = f"{loop * rows / seconds:.1f} | {seconds / rows / duckdb:.2f}"
        print(f"| {title} | {rows * WIDTH / 1e6:.0f} | {seconds:.2f} | {ratios} |")
