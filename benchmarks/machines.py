"""Every rule on one core, locally and as Ray tasks, and what that means for a trillion tokens."""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

from batchlens.loaders.opening import open_with_tokenizer
from batchlens.loaders.request import Request
from batchlens.scan.executors.ray.cluster import connected
from batchlens.scan.options import ENGINES, Options
from batchlens.scan.source_scan import new_scan
from benchmarks.workloads import TOKENIZER, WIDTH, workload

_SOURCES = {"text": "`datasets` folder", "text.parquet": "Parquet", "text.jsonl": "JSON Lines"}
_TRILLION = 1e12


@contextmanager
def _one_core() -> Iterator[None]:
    """The driver, the worker and Ray's own processes all share it."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:
            private = {
                "RAY_ADDRESS": "local",
                "RAY_TMPDIR": folder,
                "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # It keeps Ray on the loopback address.
            }
            with patch.dict(os.environ, private), connected(num_cpus=1):
                yield
    finally:
        os.sched_setaffinity(0, cores)


def _check(source: Path, engine: str) -> tuple[float, dict[str, Any]]:
    started = time.perf_counter()
    dataset = open_with_tokenizer(Request(source, tokenizer=TOKENIZER))
    report = new_scan(dataset, Options(cache=False, engine=engine)).finish().report()
    return time.perf_counter() - started, report.as_json()


def machines(folder: Path, runs: int) -> None:
    sources = {title: workload(folder, name) for name, title in _SOURCES.items()}
    print("| `check` on one core | Engine | M tokens | M tokens a second | Core hours a trillion |")
    print("|---|---|--:|--:|--:|")
    with _one_core():
        for title, source in sources.items():
            _, expected = _check(source, "local")  # It warms the page cache.
            times: dict[str, list[float]] = {engine: [] for engine in ENGINES}
            for _ in range(runs):
                for engine in ENGINES:
                    seconds, report = _check(source, engine)
                    if report != expected:
                        raise SystemExit(f"The engine {engine} gave another report on {source}.")
                    times[engine].append(seconds)
            tokens = expected["scanned"] * WIDTH
            for engine in ENGINES:
                speed = tokens / median(times[engine])
                cells = f"{tokens / 1e6:.0f} | {speed / 1e6:.1f} | {_TRILLION / speed / 3600:.1f}"
                print(f"| {title} | {engine} | {cells} |", flush=True)
