"""Scoring ragged rows, beside a padded loop over the same model."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np

from batchlens.scan.executors.local import default_workers
from benchmarks.commands import BASELINES, BATCHLENS, Command
from benchmarks.workloads import TOKENIZER, text_columns

_WIDTH = 768


def _write_rows(path: Path, count: int) -> int:
    """Lengths are log-normal around 120 tokens, and the first quarter of a row is its prompt."""
    lengths = np.random.default_rng(0).lognormal(np.log(120), 0.7, count).clip(16, _WIDTH)
    with path.open("w") as file:
        for row, length in zip(text_columns(count, _WIDTH)["input_ids"], lengths, strict=True):
            ids, prompt = row[: int(length)].tolist(), int(length) // 4
            print(
                json.dumps({"input_ids": ids, "labels": [-100] * prompt + ids[prompt:]}), file=file
            )
    return int(lengths.astype(int).sum())


def score(folder: Path, runs: int, rows: int = 64) -> None:
    times: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        tokens = _write_rows(source := Path(scratch, "ragged.jsonl"), rows)
        loop = [sys.executable, BASELINES / "score_loop.py"]
        for run in range(runs):
            flags = ["--model", TOKENIZER, "--out", f"{scratch}/scores-{run}", "--json"]
            commands: dict[str, Command] = {
                "padded loop (baseline)": [*loop, source, TOKENIZER, str(default_workers())],
                "`batchlens score`": [
                    BATCHLENS,
                    "score",
                    source,
                    "--python",
                    sys.executable,
                    *flags,
                ],
            }
            outputs = []
            for title, command in commands.items():
                started = time.perf_counter()
                outputs.append(subprocess.run(command, check=True, capture_output=True).stdout)
                times.setdefault(title, []).append(time.perf_counter() - started)
            theirs, ours = map(json.loads, outputs)
            if not np.allclose(theirs, [sample["loss"] for sample in ours["samples"]], rtol=1e-3):
                raise SystemExit("The losses differ from the loop's.")
    baseline = median(next(iter(times.values())))
    print(f"| {rows} rows, {tokens:,} tokens, whole process | Seconds | Times as fast |")
    print("|---|--:|--:|")
    for title, seconds in times.items():
        print(f"| {title} | {median(seconds):.1f} | {baseline / median(seconds):.1f} |")
