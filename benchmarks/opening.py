"""From the command to a sample on screen, for each format and for a tenth of its data."""

from __future__ import annotations

import re
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.commands import BASELINES, Command, bare_app, browsing, visidata
from benchmarks.workloads import FORMATS, OPENING, TOKENIZER, WIDTH, workload
from tests.support.terminal import Terminal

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


def _ratio(paints: list[Paint], others: list[Paint], measure: int = 0) -> str:
    """Of runs that were neighbours in time, since a shared machine's speed drifts."""
    return f"{median(a[measure] / b[measure] for a, b in zip(paints, others, strict=True)):.2f}"


def first_paint(folder: Path, runs: int) -> None:
    text, bare = workload(folder, "text"), bare_app(folder)
    script = [sys.executable, BASELINES / "print_script.py", text, TOKENIZER]
    # Each row's bare app, its own command, and that on a tenth of the data.
    rows: dict[str, list[Command]] = {
        f"{each.title}, {each.rows:,} rows": [
            bare,
            *(browsing(workload(folder, prefix + name)) for prefix in ("", "tenth-")),
        ]
        for name, each in FORMATS.items()
    }
    rows["VisiData, the JSON Lines"] = [bare, visidata(workload(folder, "text.jsonl"))]
    rows["VisiData, the Parquet"] = [bare, visidata(workload(folder, "text.parquet"))]
    rows["print script, the `datasets` folder"] = [bare, script]
    paints: dict[str, list[list[Paint]]] = {title: [[] for _ in rows[title]] for title in rows}
    for run in range(runs + 1):  # The first warms the page cache.
        for title, commands in rows.items():
            for command, found in list(zip(commands, paints[title], strict=True))[not run :]:
                with tempfile.TemporaryDirectory() as cache:  # Each is a first opening.
                    found += [_paint(command, cache)] * bool(run)
    baseline = [paint for each in paints.values() for paint in each[0]]
    print("| Command to first sample | Seconds | x bare app | MB held | MB read ", end="")
    print("| Time, x a tenth | Memory, x a tenth |\n|---|--:|--:|--:|--:|--:|--:|")
    for title, (beside, own, *tenth) in {_BARE: [baseline, baseline], **paints}.items():
        seconds, held, read = map(median, zip(*own, strict=True))
        growth = " | ".join(_ratio(own, tenth[0], measure) if tenth else "" for measure in (0, 1))
        cells = f"{seconds:.2f} | {_ratio(own, beside)} | {held:.0f} | {read:.0f} | {growth}"
        print(f"| {title} | {cells} |")
