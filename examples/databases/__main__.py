"""Start ClickHouse and a Bolt server with demo data, beside a copy of examples/events."""

from __future__ import annotations

import os
import shutil
import signal
import sys
import tempfile
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from batchlens.loaders.pipeline.child.clients import clickhouse_client, neo4j_driver
from examples.databases.demo_data import SECONDS_LATER, fill_clickhouse, fill_graph
from examples.databases.programs import Unavailable
from examples.databases.servers import BoltServer, ClickHouseServer

HERE = Path(__file__).parent
SAMPLES, LONGEST = 6, 4000
INSTRUCTIONS = """
Both servers run on this machine, with the settings in {project}/.env. In another terminal:

  cd {project}; export PATH="{programs}:$PATH"
  batchlens doctor
  batchlens clickhouse:default.events --cutoff 2025-03-15T12:00:00Z
  batchlens                  # the cached samples; d shows one beside the databases
  batchlens show --context --idx 1 2

Sample 1 lacks three events. Sample 2 has one that the table lacks, and one from after its cutoff.
Ctrl+C stops the servers, and removes the folder."""


def write_project(project: Path, settings: dict[str, str]) -> list[dict[str, Any]]:
    """The samples, as the databases are to have them. Two are spoiled in the cache."""
    import torch

    ignored = shutil.ignore_patterns("data", "__pycache__")
    shutil.copytree(HERE.with_name("events"), project, ignore=ignored, dirs_exist_ok=True)
    (project / ".env").write_text("".join(f"{name}={text}\n" for name, text in settings.items()))
    with (project / "batchlens.toml").open("a") as config:
        config.write("\n" + (HERE / "context.toml").read_text())
    sys.path.insert(0, str(project))
    samples = [import_module("make_cache").make_sample(n, LONGEST) for n in range(SAMPLES)]
    (cache := project / "data" / "cache").mkdir(parents=True)
    for index, sample in enumerate(samples):
        events = list(sample["event_sequence"])
        trade = [event for event in events if event["event_type"] == "Trade"][-1]
        if index == 1:
            del events[-20:-17]
        elif index == 2:
            events.insert(events.index(trade), trade)
            events.append({**trade, "timestamp": sample["t_cutoff"].timestamp() + SECONDS_LATER[0]})
        torch.save({**sample, "event_sequence": events}, cache / f"sample_{index}.pt")
    return samples


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for name in [name for name in os.environ if name.startswith(("CLICKHOUSE_", "NEO4J_"))]:
        print(f"Unset {name} in the other terminal: it would win over .env.")
        del os.environ[name]  # We are about to write, and only to our own servers.
    with (
        tempfile.TemporaryDirectory(prefix="batchlens-demo-") as project,
        ClickHouseServer() as clickhouse,
        BoltServer() as bolt,
    ):
        os.environ.update(settings := clickhouse.settings | bolt.settings)
        samples = write_project(Path(project), settings)
        with clickhouse_client() as client, neo4j_driver() as driver:
            fill_clickhouse(client, samples)
            fill_graph(driver, samples)
        programs = Path(sys.executable).parent
        print(INSTRUCTIONS.format(project=project, programs=programs), flush=True)
        signal.pause()


if __name__ == "__main__":
    try:
        with suppress(KeyboardInterrupt):
            main()
    except Unavailable as error:
        sys.exit(f"{error}.")
