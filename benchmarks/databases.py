"""A ClickHouse table as a source: its size should cost next to nothing."""

from __future__ import annotations

import sys
import time
from pathlib import Path
from statistics import median
from typing import Any

from clickhouse_driver import Client

from examples.databases.servers import HOST, ClickHouseServer
from tests.support.terminal import Terminal

BATCHLENS = Path(sys.executable).with_name("batchlens")
SIZES = (1_000_000, 10_000_000)
EVENTS = 1000
"""For each entity."""
_FIELDS = ("entity=account", "time=at", "event_type=kind")
_PRESSES = 10


def load(client: Any, events: int) -> str:
    """The name of a table of so many events, which is written once."""
    name = f"default.events_{events}"
    if not client.execute(f"EXISTS TABLE {name}")[0][0]:
        client.execute("DROP TABLE IF EXISTS draft")
        client.execute(
            "CREATE TABLE draft (account String, at DateTime, kind String, amount Float64) "
            "ENGINE = MergeTree ORDER BY (account, at)"
        )
        # In the order of time, as a log is written, so that every part holds every account.
        accounts = events // EVENTS
        client.execute(
            f"INSERT INTO draft SELECT hex(sipHash128(toString(modulo(number, {accounts})))), "
            f"toDateTime(1700000000 + intDiv(number, {accounts})), "
            "['Trade', 'Transfer', 'Post', 'Reply'][1 + modulo(intHash32(number), 4)], "
            f"intHash32(number) / 1e6 FROM numbers({events})"
        )
        client.execute(f"RENAME TABLE draft TO {name}")
    return name


def _browse(table: str, settings: dict[str, str]) -> tuple[float, float]:
    """The seconds to the first sample, and the median seconds to the next."""
    flags = [word for field in _FIELDS for word in ("--field", field)]
    with Terminal([BATCHLENS, f"clickhouse:{table}", *flags], env=settings) as terminal:
        terminal.wait_for(f"{EVENTS:,} events")
        paint = terminal.arrived - terminal.started
        while terminal.read(1):
            pass
        steps = []
        for row in range(1, _PRESSES + 1):
            sent = time.perf_counter()
            terminal.send("j")
            terminal.read(5, quiet=0.25)
            terminal.wait_for(f"#{row} · ")
            steps.append(terminal.arrived - sent)
        return paint, median(steps)


def tables(folder: Path, runs: int) -> None:
    with ClickHouseServer(data=folder / "chdb") as server:
        with Client(HOST, server.port, user="owner", password=server.password) as client:
            names = {events: load(client, events) for events in SIZES}
        # Empty, so that neither the environment nor a .env sends us elsewhere.
        settings = {"CLICKHOUSE_DATABASE": "", "CLICKHOUSE_SECURE": "", **server.settings}
        # Taking turns spreads the machine's noise over both. The first round warms the caches.
        rounds = [[_browse(name, settings) for name in names.values()] for _ in range(runs + 1)]
    print("| ClickHouse table, 1,000 events an entity | First paint, s | Next sample, ms |")
    print("|---|--:|--:|")
    for events, results in zip(names, zip(*rounds[1:], strict=True), strict=True):
        paint, step = map(median, zip(*results, strict=True))
        print(f"| {events:,} events | {paint:.2f} | {step * 1e3:.0f} |")
