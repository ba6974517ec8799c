"""Exporting a batch of long event rows, beside the script that people write."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.commands import BASELINES, BATCHLENS, Command
from benchmarks.workloads import workload


def export(folder: Path, runs: int) -> None:
    source = workload(folder, "events.pt")
    with tempfile.TemporaryDirectory() as scratch:
        theirs, ours = Path(scratch, "script.json"), Path(scratch, "batchlens.json")
        commands: dict[str, Command] = {
            "dump script (baseline)": [
                sys.executable,
                BASELINES / "dump_script.py",
                source,
                theirs,
            ],
            "`batchlens export`": [BATCHLENS, "export", source, "--out", ours],
        }
        times: dict[str, list[float]] = {title: [] for title in commands}
        for _ in range(runs):
            for title, command in commands.items():
                started = time.perf_counter()
                subprocess.run(command, check=True, capture_output=True)
                times[title].append(time.perf_counter() - started)
        expected, written = json.loads(theirs.read_bytes()), json.loads(ours.read_bytes())
        if any(written[name] != value for name, value in expected.items()):
            raise SystemExit("The export differs from the script's dump.")
    script = median(next(iter(times.values())))
    print("| Export of 2 x 16,000 events, whole process | Seconds | Times as fast |\n|---|--:|--:|")
    for title, seconds in times.items():
        print(f"| {title} | {median(seconds):.2f} | {script / median(seconds):.1f} |")
