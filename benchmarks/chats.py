"""The lengths of 20,000 raw chats: `stats`, beside `datasets.map` with the chat template."""

from __future__ import annotations

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from statistics import median

from benchmarks.commands import BASELINES, BATCHLENS, Command
from benchmarks.workloads import TOKENIZER, workload

_BASELINE = "`datasets.map` (baseline)"


def _write_chats(rows: int, path: Path) -> None:
    """Of one to three exchanges, and some 700 tokens on average."""
    words, choose = " ".join(topics.values()).split(), random.Random(0)

    def turn(role: str, most_words: int) -> dict[str, str]:
        start = choose.randrange(len(words) - most_words)
        text = " ".join(words[start : start + choose.randint(5, most_words)])
        return {"role": role, "content": text}

    with path.open("w", encoding="utf-8") as stream:
        for _ in range(rows):
            turns = [("user", 100), ("assistant", 350)] * choose.randint(1, 3)
            print(json.dumps({"messages": [turn(*each) for each in turns]}), file=stream)


def _run(command: Command) -> tuple[float, int]:
    """The seconds that it took, and the tokens that it counted."""
    offline = {**os.environ, "HF_HUB_OFFLINE": "1"}  # `load_dataset` would report to the hub.
    started = time.perf_counter()
    printed = subprocess.run(command, capture_output=True, check=True, env=offline).stdout
    seconds, result = time.perf_counter() - started, json.loads(printed)
    return seconds, result if isinstance(result, int) else result["splits"][0]["tokens"]


def chats(folder: Path, runs: int, rows: int = 20_000) -> None:
    from transformers import AutoTokenizer

    AutoTokenizer.from_pretrained(TOKENIZER)  # So that both find it on disk.
    source = workload(folder, f"chats-{rows}.jsonl", partial(_write_chats, rows))
    stats = [BATCHLENS, "stats", source, "--tokenizer", TOKENIZER, "--json", "--no-cache"]
    results: dict[str, list[tuple[float, int]]] = {}
    for _ in range(runs):
        with tempfile.TemporaryDirectory() as cache:
            commands: dict[str, Command] = {
                _BASELINE: [
                    sys.executable,
                    BASELINES / "chat_lengths.py",
                    source,
                    TOKENIZER,
                    cache,
                ],
                "`stats`": stats,
                "on one worker": [*stats, "--workers", "1"],
            }
            for title, command in commands.items():
                results.setdefault(title, []).append(_run(command))
    if len(counts := {tokens for each in results.values() for _, tokens in each}) > 1:
        raise SystemExit(f"The programs counted different tokens: {sorted(counts)}.")
    seconds = {title: median(s for s, _ in each) for title, each in results.items()}
    print(f"| {rows:,} chats, {min(counts):,} tokens | Seconds | Times the baseline's speed |")
    print("|---|--:|--:|")
    for title, own in seconds.items():
        print(f"| {title} | {own:.2f} | {seconds[_BASELINE] / own:.1f} |")
