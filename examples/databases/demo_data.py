"""The tables and the graph that the samples of examples/events could have been cut from."""

from __future__ import annotations

import json
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

Row = dict[str, Any]
SECONDS_LATER = (1, 20, 100, 400)
_TABLES = (
    """events (token_address String, timestamp Float64, event_type String, payload String)
    ENGINE = MergeTree ORDER BY (token_address, timestamp)""",
    """trades (token_address String, timestamp Float64, price_usd Float64)
    ENGINE = MergeTree ORDER BY (token_address, timestamp)""",
    """tokens (address String, name String, symbol String, image_url String, protocol_id UInt8)
    ENGINE = MergeTree ORDER BY address""",
)
_TOKENS = "UNWIND $rows AS row CREATE (token:Token {demo: true}) SET token += row"
_WALLETS = "UNWIND $rows AS row CREATE (wallet:Wallet {demo: true}) SET wallet += row"
_HOLDINGS = """
UNWIND $rows AS row
MATCH (wallet:Wallet {address: row.wallet}), (token:Token {address: row.token})
CREATE (wallet)-[:HOLDS {since: row.since, balance: row.balance}]->(token)
"""


def fill_clickhouse(client: Any, samples: Sequence[Row]) -> None:
    """Each token goes on trading after its sample's cutoff."""
    events, trades = [], []
    for sample in samples:
        token, cached = sample["token_address"], sample["event_sequence"]
        last = [event for event in cached if event["event_type"] == "Trade"][-1]
        later = [
            {
                **last,
                "timestamp": sample["t_cutoff"].timestamp() + seconds,
                "price_usd": last["price_usd"] * (1 + seconds / 1000),
            }
            for seconds in SECONDS_LATER
        ]
        for event in cached + later:
            payload = dict(event)
            time, kind = payload.pop("timestamp"), payload.pop("event_type")
            events.append((token, time, kind, json.dumps(payload)))
            if "price_usd" in payload:
                trades.append((token, time, payload["price_usd"]))
    tokens = [
        (address, row["name"], row["symbol"], row.get("image_url", ""), row["protocol_id"])
        for address, row in _merged(samples, "tokens").items()
    ]
    for table, rows in zip(_TABLES, (events, trades, tokens), strict=True):
        client.execute(f"CREATE TABLE {table}")
        client.execute(f"INSERT INTO {table.split()[0]} VALUES", rows)


def fill_graph(driver: Any, samples: Sequence[Row]) -> None:
    """A few wallets hold each sample's own token. Every other one bought it after the cutoff."""
    tokens = {address: {} for address in _held(samples)} | _merged(samples, "tokens")
    wallets, holdings = [], []
    for address, row in _merged(samples, "wallets").items():
        profile = {**row["profile"], "balance_sol": float(row["profile"]["balance_sol"])}
        wallets.append({"address": address, **profile, **row["social"]})
        holdings += [
            (address, held["token_address"], held["since"], float(held["balance"]))
            for held in row["holdings"]
        ]
    for sample in samples:
        for number, address in enumerate(list(sample["wallets"])[:8]):
            since = sample["t_cutoff"] + timedelta(minutes=number if number % 2 else -number)
            holdings.append((address, sample["token_address"], since, 1000.0 * (number + 1)))
    names = ("wallet", "token", "since", "balance")
    driver.execute_query(_TOKENS, rows=[{"address": key, **row} for key, row in tokens.items()])
    driver.execute_query(_WALLETS, rows=wallets)
    driver.execute_query(_HOLDINGS, rows=[dict(zip(names, row, strict=True)) for row in holdings])


def _merged(samples: Sequence[Row], name: str) -> dict[str, Row]:
    return {address: row for sample in samples for address, row in sample[name].items()}


def _held(samples: Sequence[Row]) -> list[str]:
    wallets = _merged(samples, "wallets").values()
    return [held["token_address"] for row in wallets for held in row["holdings"]]
