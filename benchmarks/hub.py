"""The requests that a scan of `hf://` sends to a mock of the hub."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.commands import BATCHLENS, Command
from benchmarks.workloads import workload
from tests.support.hub import hub_environment, hub_server

_SHARDS = 4
_URL = "hf://datasets/org/name/data"
_READ = """
import sys, fsspec
for file in fsspec.open_files(sys.argv[1] + "/*"):
    with file as lines:
        sum(1 for _ in lines)
"""


def hub(folder: Path, runs: int) -> None:
    shard = workload(folder, "tenth-text.jsonl").read_bytes()
    files = {f"data/train-{number}.jsonl": shard for number in range(_SHARDS)}
    commands: dict[str, Command] = {
        "fsspec, each line (baseline)": [sys.executable, "-c", _READ, _URL],
        "`stats`": [BATCHLENS, "stats", _URL, "--no-cache"],
    }
    heading = f"{_SHARDS} JSON Lines files, {_SHARDS * len(shard) / 1e6:.0f} MB"
    print(f"| {heading} | Reads | Other requests | MB sent |\n|---|--:|--:|--:|")
    for title, command in commands.items():
        with hub_server(files) as server, tempfile.TemporaryDirectory() as home:
            environment = hub_environment(server, home)
            subprocess.run(command, check=True, capture_output=True, env=environment)
        reads = server.requests.pop("read")
        print(f"| {title} | {reads} | {server.requests.total()} | {server.sent / 1e6:.0f} |")
