"""`attach --data` on a file of raw chats, beside a script that renders each to compare it."""

from __future__ import annotations

import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics
from statistics import median
from typing import Any

import numpy as np

import batchlens

_TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
_STEPS, _ROWS, _SPIKE_EVERY = 100, 8, 10


def _chats(count: int) -> list[list[dict[str, str]]]:
    words, draw = " ".join(topics.values()).split(), random.Random(0)

    def turn(role: str, length: int) -> dict[str, str]:
        return {"role": role, "content": " ".join(draw.choices(words, k=length))}

    system = {"role": "system", "content": "You answer questions about Python, briefly."}
    return [[system, turn("user", 30), turn("assistant", 120)] for _ in range(count)]


def _median_seconds(work: Callable[[], object], runs: int) -> float:
    seconds = []
    for _ in range(runs):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    return median(seconds)


def _record(run: str, tokenizer: Any, chats: list[list[dict[str, str]]]) -> None:
    """Row `r` of step `s` is chat `s * _ROWS + r`."""
    groups = (chats[step * _ROWS :][:_ROWS] for step in range(_STEPS))
    batches = (tokenizer.apply_chat_template(g, padding=True, return_dict=True) for g in groups)
    arrays = ({name: np.array(value) for name, value in batch.items()} for batch in batches)
    with batchlens.tap(arrays, run, tokenizer=tokenizer) as loader:
        for step, _ in enumerate(loader, 1):
            loader.log(loss=2 if step % _SPIKE_EVERY else 9)


def source_rows(folder: Path, runs: int, count: int = 100_000) -> None:
    from transformers import AutoTokenizer

    tokenizer, chats = AutoTokenizer.from_pretrained(_TOKENIZER), _chats(count)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as work:
        data = Path(work, "chats.jsonl")
        data.write_text("".join(json.dumps({"messages": chat}) + "\n" for chat in chats))
        _record(f"{work}/run", tokenizer, chats)

        def attach() -> None:
            command = [sys.executable, "-m", "batchlens", "attach", work, "--data", data, "--json"]
            report = json.loads(subprocess.check_output(list(map(str, command))))
            rows = [(spike["step"], row) for spike in report["spikes"] for row in spike["rows"]]
            if not rows or any(r["source_indices"] != [s * _ROWS + r["row"]] for s, r in rows):
                raise SystemExit("attach named the wrong rows.")

        def render() -> None:
            with data.open() as lines:
                for line in lines:
                    tokenizer.apply_chat_template(json.loads(line)["messages"])

        ours, theirs = _median_seconds(attach, runs), _median_seconds(render, 1)
    print(f"| {count:,} chats | Seconds | x tokenizing each |\n|---|--:|--:|")
    print(f"| `apply_chat_template` on each | {theirs:.1f} | 1.00 |")
    print(f"| `attach --data` | {ours:.1f} | {ours / theirs:.2f} |")
