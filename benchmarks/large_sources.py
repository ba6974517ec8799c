"""Opening, and jumping to the last sample, as the data grows ten- and a hundredfold."""

from __future__ import annotations

import io
import re
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.workloads import OPENING, TOKENIZER, text_columns, workload
from tests.support.terminal import Terminal

_CLOSING = "Breakwaters"
_WRITTEN_TOKENS = 1 << 16


def _closing(length: int) -> np.ndarray:
    from transformers import AutoTokenizer

    return np.resize(AutoTokenizer.from_pretrained(TOKENIZER)(f" {_CLOSING}")["input_ids"], length)


def _token_file(gigabytes: int, path: Path) -> None:
    """As nanoGPT writes it. All between its two ends is a hole, which takes no disk."""
    with path.open("wb") as stream:
        stream.write(text_columns(1, _WRITTEN_TOKENS)["input_ids"].astype(np.uint16).tobytes())
        stream.seek(gigabytes * 10**9 - 2 * _WRITTEN_TOKENS)
        stream.write(_closing(_WRITTEN_TOKENS).astype(np.uint16).tobytes())


def _cached_samples(count: int, path: Path) -> None:
    import torch

    def saved(ids: np.ndarray) -> bytes:
        torch.save({"input_ids": torch.tensor(ids)}, buffer := io.BytesIO())
        return buffer.getvalue()

    path.mkdir()
    usual, last = saved(text_columns(1)["input_ids"][0]), saved(_closing(512))
    for number in range(count):
        (path / f"sample_{number}.pt").write_bytes(usual if number < count - 1 else last)


_SOURCES = {
    "token file, 1 GB": ("tokens-1.bin", partial(_token_file, 1)),
    "token file, 100 GB": ("tokens-100.bin", partial(_token_file, 100)),
    "folder of 10,000 `.pt` samples": ("cached-10000", partial(_cached_samples, 10_000)),
    "folder of 100,000 `.pt` samples": ("cached-100000", partial(_cached_samples, 100_000)),
}


def _visit(path: Path, cache: str) -> tuple[float, float, float]:
    command = [Path(sys.executable).with_name("batchlens"), path, "--tokenizer", TOKENIZER]
    command += ["--idx", "0"]  # Or it would open where the last visit ended.
    with Terminal(command, env={"BATCHLENS_CACHE_DIR": cache}) as terminal:
        terminal.wait_for(OPENING)
        opened = terminal.arrived - terminal.started
        while terminal.read(1):
            pass
        sent = time.perf_counter()
        terminal.send("G")
        terminal.wait_for(_CLOSING)
        jumped = terminal.arrived - sent
        while terminal.read(1):
            pass
        status = Path(f"/proc/{terminal.process.pid}/status").read_text()
        return opened, jumped, int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) / 1024


def large_sources(folder: Path, runs: int) -> None:
    paths = {title: workload(folder, *recipe) for title, recipe in _SOURCES.items()}
    visits: dict[str, list[tuple[float, float, float]]] = {title: [] for title in paths}
    with tempfile.TemporaryDirectory() as cache:
        for _ in range(runs + 1):  # The first round only warms the caches.
            for title, path in paths.items():
                visits[title].append(_visit(path, cache))
    print("| Source | Seconds to open | ms to the last sample | Peak MB |\n|---|--:|--:|--:|")
    for title, (_, *later) in visits.items():
        opened, jumped, peak = map(median, zip(*later, strict=True))
        print(f"| {title} | {opened:.2f} | {jumped * 1e3:.0f} | {peak:.0f} |")
