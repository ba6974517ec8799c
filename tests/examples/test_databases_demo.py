"""The one command that starts both servers, and the event project fetching from them."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from batchlens.core.conventions.convention import Role
from batchlens.loaders.database.clickhouse import ClickHouse
from batchlens.loaders.database.graph import Graph
from batchlens.loaders.database.history import EventHistory
from batchlens.loaders.database.source import open_table
from batchlens.loaders.opening import open_with_tokenizer
from batchlens.loaders.request import Request
from batchlens.settings.databases import DatabaseSettings
from batchlens.settings.files import load_dotenv, read_config
from examples.databases import programs
from tests.support.databases import required

torch = pytest.importorskip("torch")

FETCHING = """
from zoneinfo import ZoneInfo
from lens import pipeline

def fetched(clickhouse_client, neo4j_driver):
    loader = pipeline(clickhouse_client, neo4j_driver)
    cached = loader.dataset[3]
    cutoff = cached["t_cutoff"].astimezone(ZoneInfo("America/New_York"))
    first = loader.dataset.sample_at(cached["token_address"], cutoff)
    clickhouse_client.execute = None  # The second time it comes from the cache.
    again = loader.dataset.sample_at(cached["token_address"], cutoff)
    return type(loader)([cached, first, again], batch_size=3, collate_fn=loader.collate_fn)
"""


@pytest.fixture(scope="module")
def demo():
    with required():
        programs.clickhouse(), programs.arcadedb()
    command, root = [sys.executable, "-m", "examples.databases"], Path(__file__).parents[2]
    with subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, text=True) as process:
        try:
            found = (re.match(r"  cd (.*); export", line) for line in process.stdout)
            project = Path(next(filter(None, found))[1])
            yield project
        finally:
            process.send_signal(signal.SIGTERM)
        assert (process.wait(), project.exists()) == (0, False)


@pytest.fixture
def project(demo):
    os.chdir(demo)
    load_dotenv()
    return DatabaseSettings.parse(read_config(None).values)


def test_the_context_finds_the_faults_that_the_demo_names(project):
    dataset = open_with_tokenizer(Request("data/cache"))
    readings = [dataset.reading(index) for index in range(4)]
    cases = [(r.sample[r.convention.roles[Role.ENTITY]], r.events) for r in readings]
    found = [
        comparison.counts for comparison in EventHistory(project.clickhouse).compare_many(cases)
    ]
    assert [[c[name] for name in ("missing", "extra", "late", "later")] for c in found] == [
        [0, 0, 0, 4],
        [3, 0, 0, 4],
        [0, 1, 1, 4],
        [0, 0, 0, 4],
    ]
    assert len(Graph(project.neo4j).around(cases[0][0], cases[0][1].cutoff).neighbours) == 4
    assert open_table("clickhouse:default.events", ClickHouse()).splits["train"].count() == 6


def test_the_event_project_fetches_through_the_injected_clients(project, cli):
    Path("fetching.py").write_text(FETCHING)
    batch = cli("export", "fetching.py:fetched", "--idx", "0:3", "--out", "-").json
    cached, fetched, again = batch["raw_events"]
    assert fetched == again == cached
    assert batch["wallet_indices"][1] == batch["wallet_indices"][0]
    assert batch["labels"][1][::3] == pytest.approx([0.02, 0.02, 0.1, 0.1, 0.4], abs=0.05)
    (path,) = Path("data/cache").glob("token_*.pt")
    sample = torch.load(path, weights_only=False)
    path.unlink()
    holdings = [held for wallet in sample["wallets"].values() for held in wallet["holdings"]]
    assert sum(held["token_address"] == sample["token_address"] for held in holdings) == 4
