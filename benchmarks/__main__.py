"""Run the benchmarks, and print their tables as Markdown."""

from __future__ import annotations

import argparse
import compileall
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

import batchlens
from benchmarks.databases import tables
from benchmarks.machines import machines
from benchmarks.scale import scale
from benchmarks.scan import scan
from benchmarks.speech import speech
from benchmarks.tap import tap
from benchmarks.terminal import Terminal
from benchmarks.workloads import OPENING, TOKENIZER, workload

Command = Sequence[str | Path]
BASELINES = Path(__file__).parent / "baselines"
BATCHLENS = Path(sys.executable).with_name("batchlens")
_SOURCES = {
    "text": "`datasets` folder, 200,000 rows, 1.3 GB",
    "text-tenth": "a tenth of it",
    "text.parquet": "Parquet, 200,000 rows",
    "columns.pt": "`.pt` of columns, 100,000 rows",
    "dicts.pt": "`.pt` list of dicts, 20,000 rows",
    "text.jsonl": "JSON Lines, 20,000 rows",
}


class Paint(NamedTuple):
    seconds: float
    peak_mb: float
    read_mb: float


def _proc(pid: int, file: str, key: str) -> int:
    match = re.search(rf"{key}:\s+(\d+)", Path(f"/proc/{pid}/{file}").read_text())
    return int(match.group(1)) if match else 0


def paint(command: Command, cache: str) -> Paint:
    with Terminal(command, env={"BATCHLENS_CACHE_DIR": cache}) as terminal:
        terminal.wait_for(OPENING)
        seconds, pid = terminal.arrived - terminal.started, terminal.process.pid
        read = _proc(pid, "io", "rchar")
        while terminal.read(1):  # The peak includes the list, and the count behind it.
            pass
        return Paint(seconds, _proc(pid, "status", "VmHWM") / 1024, read / 1e6)


def bare_app(folder: Path) -> Command:
    from huggingface_hub import hf_hub_download

    shard = min(workload(folder, "text").glob("*.arrow"))
    tokenizer = hf_hub_download(TOKENIZER, "tokenizer.json")
    return [sys.executable, BASELINES / "bare_app.py", shard, tokenizer]


def first_paint(folder: Path, runs: int) -> None:
    script = [sys.executable, BASELINES / "print_script.py", workload(folder, "text"), TOKENIZER]
    commands = {"bare app (baseline)": bare_app(folder)}
    for name, title in _SOURCES.items():
        commands[title] = [BATCHLENS, workload(folder, name), "--tokenizer", TOKENIZER]
    commands["print script"] = script
    paints: dict[str, list[Paint]] = {title: [] for title in commands}
    with tempfile.TemporaryDirectory() as cache:
        for command in commands.values():  # Warm the page cache, but not ours.
            paint(command, f"{cache}/discarded")
        for _ in range(runs + 1):  # Taking turns spreads the machine's noise over all of them.
            for title, command in commands.items():
                paints[title].append(paint(command, f"{cache}/kept"))
    bare = median(run.seconds for run in paints["bare app (baseline)"][1:])
    print("| Command to decoded sample | Seconds | x bare app | First time | Peak MB | MB read |")
    print("|---|--:|--:|--:|--:|--:|")
    for title, (first, *later) in paints.items():
        seconds, peak, read = map(median, zip(*later, strict=True))
        cells = (
            f"{seconds:.2f} | {seconds / bare:.2f} | {first.seconds:.2f} | {peak:.0f} | {read:.0f}"
        )
        print(f"| {title} | {cells} |")


def _keys(command: Command, presses: int, first: str = "") -> tuple[float, float, int]:
    """The median time and bytes of a key, and the bytes sent in an idle second."""
    with Terminal(command) as terminal:
        terminal.wait_for(lambda: OPENING in terminal.text or "16,000 events" in terminal.text)
        terminal.send(first)
        while terminal.read(1):
            pass
        times, sizes = [], []
        for row in range(1, presses + 1):
            sent = time.perf_counter()
            terminal.send("j")
            sizes.append(terminal.read(5, quiet=0.25))
            times.append(terminal.arrived - sent)
            terminal.wait_for(f"#{row} · ", timeout=0)
        return median(times), median(sizes), terminal.read(1)


def next_sample(folder: Path, runs: int) -> None:
    commands = {
        "bare app repainting (baseline)": bare_app(folder),
        "512 tokens": [BATCHLENS, workload(folder, "text"), "--tokenizer", TOKENIZER],
        "131,072 tokens": [BATCHLENS, workload(folder, "long.pt"), "--tokenizer", TOKENIZER],
    }
    events = [BATCHLENS, workload(folder, "long-events.pt")]
    presses = min(4 * runs, 19)
    results = {title: _keys(command, presses) for title, command in commands.items()}
    results["16,000 events"] = _keys(events, presses)
    results["the next event among 16,000"] = _keys(events, presses, first="2")
    bare = next(iter(results.values()))[0]
    print("| Next sample, to the last byte | ms | x bare app | KB a key | Idle bytes |")
    print("|---|--:|--:|--:|--:|")
    for title, (seconds, size, idle) in results.items():
        print(
            f"| {title} | {seconds * 1e3:.0f} | {seconds / bare:.1f} | {size / 1e3:.0f} | {idle} |"
        )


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


def main() -> None:
    benchmarks = {
        "first-paint": first_paint,
        "next-sample": next_sample,
        "export": export,
        "scale": scale,
        "scan": scan,
        "machines": machines,
        "tables": tables,
        "tap": tap,
        "speech": speech,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=list(benchmarks))
    parser.add_argument("--runs", type=int, default=5)
    default = Path(tempfile.gettempdir(), f"batchlens-workloads-{os.getuid()}")
    parser.add_argument("--data", type=Path, default=default, help="where 3 GB of data is kept")
    args = parser.parse_args()
    # As pip does on installing. An editable install may otherwise compile on every start.
    compileall.compile_dir(Path(batchlens.__file__).parent, quiet=1)
    for linked in ("tui", "loaders", "themes"):
        compileall.compile_dir(Path(batchlens.__file__).with_name(linked), quiet=1)
    for name in [args.only] if args.only else benchmarks:
        benchmarks[name](args.data, args.runs)
        print(flush=True)


if __name__ == "__main__":
    main()
