"""From the command to a sample on screen, for each format and for a tenth of its data."""

from __future__ import annotations

import re
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.commands import BASELINES, Command, bare_app, browsing, visidata
from benchmarks.terminal import Terminal
from benchmarks.workloads import FORMATS, OPENING, TOKENIZER, WIDTH, workload

_BARE = "bare app (baseline)"


class Paint(NamedTuple):
    seconds: float
    held_mb: float
    read_mb: float


def _proc(pid: int, file: str, key: str) -> int:
    match = re.search(rf"{key}:\s+(\d+)", Path(f"/proc/{pid}/{file}").read_text())
    return int(match.group(1)) if match else 0


def _paint(command: Command, cache: str) -> Paint:
    with Terminal(command, env={"BATCHLENS_CACHE_DIR": cache}) as terminal:
        pid, held, read = terminal.process.pid, 0, 0
        while not re.search(rf"{OPENING}|\[{WIDTH}\] \d", terminal.text):  # VisiData shows ids.
            if not terminal.read(60):
                raise SystemExit(f"{command} showed no sample:\n{terminal.text}")
            held, read = _proc(pid, "status", "VmHWM"), _proc(pid, "io", "rchar")
        return Paint(terminal.arrived - terminal.started, held / 1024, read / 1e6)


def _medians(paints: list[Paint]) -> Paint:
    return Paint(*map(median, zip(*paints, strict=True)))


def first_paint(folder: Path, runs: int) -> None:
    text = workload(folder, "text")
    others = {
        "VisiData, JSON Lines": visidata(workload(folder, "text.jsonl")),
        "VisiData, Parquet": visidata(workload(folder, "text.parquet")),
        "print script": [sys.executable, BASELINES / "print_script.py", text, TOKENIZER],
    }
    sources = [prefix + name for name in FORMATS for prefix in ("", "tenth-")]
    commands = {name: browsing(workload(folder, name)) for name in sources} | others
    paints: dict[str, list[Paint]] = {name: [] for name in (_BARE, *commands)}
    bare = bare_app(folder)
    for run in range(runs + 1):  # Taking turns spreads the machine's noise over all of them.
        for number, (name, command) in enumerate(commands.items()):
            with tempfile.TemporaryDirectory() as cache:  # Empty, so that each is a first opening.
                paints[name] += [_paint(command, cache)] * bool(run)
                if run and number % 4 == 0:
                    paints[_BARE].append(_paint(bare, cache))
    found = {name: _medians(each) for name, each in paints.items()}
    print("| Command to first sample | Rows | Seconds | x bare app | MB held | MB read ", end="")
    print("| Time, x a tenth | Memory, x a tenth |\n|---|--:|--:|--:|--:|--:|--:|--:|")
    for name in (_BARE, *FORMATS, *others):
        own, title, rows, growth = found[name], name, "", " | "
        if name in FORMATS:
            title, rows, tenth = (
                FORMATS[name].title,
                f"{FORMATS[name].rows:,}",
                found[f"tenth-{name}"],
            )
            growth = f"{own.seconds / tenth.seconds:.2f} | {own.held_mb / tenth.held_mb:.2f}"
        times = f"{own.seconds:.2f} | {own.seconds / found[_BARE].seconds:.2f}"
        print(f"| {title} | {rows} | {times} | {own.held_mb:.0f} | {own.read_mb:.0f} | {growth} |")
