"""Every command at its usual size, and at ten times that."""

from __future__ import annotations

import json
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.commands import BATCHLENS, Command, browsing
from benchmarks.long_run import recorded_run
from benchmarks.peak import Cost, cost_of, cost_on_screen, in_turns, print_growth
from benchmarks.workloads import FORMATS, OPENING, TOKENIZER, workload

_EXPORTED_ROWS = 1000
_SCORED_ROWS, _SCORED_WIDTH = 1000, 64
_MAX_RUNS = 2


def _write_model(path: Path) -> None:
    """So small that the time and the memory are those of batchlens and torch."""
    from tests.support.scoring import tiny_model

    tiny_model().save_pretrained(path)


def _write_rows_to_score(rows: int, path: Path) -> None:
    from tests.support.scoring import VOCABULARY

    ids = np.random.default_rng(0).integers(3, VOCABULARY, (rows, _SCORED_WIDTH)).tolist()
    path.write_text("".join(json.dumps({"input_ids": row, "labels": row}) + "\n" for row in ids))


def _commands(folder: Path, times: int) -> dict[str, Command]:
    """A word that starts with @ is a file to write."""

    def source(name: str) -> Command:
        return [workload(folder, f"tenth-{name}" if times == 1 else name), "--tokenizer", TOKENIZER]

    text, last = source("text"), FORMATS["text"].rows * times // 10 - 1
    rows, model = times * _SCORED_ROWS, workload(folder, "tiny-model", _write_model)
    scored = workload(folder, f"score-{rows}.jsonl", partial(_write_rows_to_score, rows))
    return {
        "`check`": ["check", *text],
        "`check`, Parquet": ["check", *source("text.parquet")],
        "`check`, JSON Lines": ["check", *source("text.jsonl")],
        "`stats`": ["stats", *text],
        "`find --text`": ["find", *text, "--text", "descriptor protocol"],
        "`find --sort`": ["find", *text, "--sort", "trained"],
        "`drop`": ["drop", *text, "--idx", "7", "--out", "@rest"],
        "`export`": ["export", *text, "--idx", f"0:{times * _EXPORTED_ROWS}", "--out", "@a.json"],
        "`show`, the last row": ["show", *text, "--idx", str(last)],
        "`explain`": ["explain", *text],
        "`score`": ["score", scored, "--model", model, "--python", sys.executable, "--out", "@a"],
        "`attach`": ["attach", recorded_run(folder, times)],
    }


def _cost(folder: Path, words: Command) -> Cost:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        placed = (Path(scratch, str(w)[1:]) if str(w).startswith("@") else w for w in words)
        return cost_of([BATCHLENS, *placed], (0, 1) if words[0] == "check" else (0,))


def scale(folder: Path, runs: int) -> None:
    measures: dict[tuple[str, int], Callable[[], Cost]] = {}
    for times, name in ((1, "tenth-text"), (10, "text")):
        for title, words in _commands(folder, times).items():
            measures[title, times] = partial(_cost, folder, words)
        app = browsing(workload(folder, name))
        measures["the app, first sample", times] = partial(cost_on_screen, app, OPENING)
    print_growth("Command", ("usual", "ten times"), in_turns(measures, min(runs, _MAX_RUNS)))
