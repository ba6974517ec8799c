"""The programs that are timed."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.workloads import TOKENIZER, workload

Command = Sequence[str | Path]
BASELINES = Path(__file__).parent / "baselines"
BATCHLENS = Path(sys.executable).with_name("batchlens")


def browsing(source: Path, *flags: str) -> Command:
    return [BATCHLENS, source, "--tokenizer", TOKENIZER, *flags]


def bare_app(folder: Path) -> Command:
    from huggingface_hub import hf_hub_download

    shard = min(workload(folder, "text").glob("*.arrow"))
    tokenizer = hf_hub_download(TOKENIZER, "tokenizer.json")
    return [sys.executable, BASELINES / "bare_app.py", shard, tokenizer]


def visidata(source: Path) -> Command:
    """With no settings, and without the message of the day that it would download."""
    return [BATCHLENS.with_name("vd"), "--nothing", "--motd-url=", source]
