"""Read a token's history from ClickHouse, and its wallets from Neo4j."""

import json
from collections.abc import Iterable
from datetime import datetime, timezone
from typing import Any

# Times are epoch seconds. The driver would write a datetime in the server's zone, and without its
# fraction, which moves the cutoff.
EVENTS = """
SELECT event_type, timestamp, payload
FROM events
WHERE token_address = %(token)s AND timestamp <= %(cutoff)s
ORDER BY timestamp DESC, event_type DESC, payload DESC
LIMIT %(limit)s
"""
TOKENS = """
SELECT address, name, symbol, image_url, protocol_id
FROM tokens
WHERE address IN %(addresses)s
"""
PRICE = """
SELECT price_usd
FROM trades
WHERE token_address = %(token)s AND timestamp <= %(moment)s
ORDER BY timestamp DESC
LIMIT 1
"""
WALLETS = """
MATCH (wallet:Wallet) WHERE wallet.address IN $addresses
OPTIONAL MATCH (wallet)-[holds:HOLDS]->(token:Token) WHERE holds.since <= $cutoff
RETURN wallet.address AS address,
       wallet {.first_seen, .balance_sol, .trade_count, .win_rate} AS profile,
       wallet {.username, .followers} AS social,
       collect(holds {.balance, .since, token_address: token.address}) AS holdings
"""


class EventFetcher:
    def __init__(self, clickhouse_client: Any, neo4j_driver: Any) -> None:
        self.clickhouse_client = clickhouse_client
        self.neo4j_driver = neo4j_driver

    def events(self, token_address: str, cutoff: datetime, limit: int) -> list[dict[str, Any]]:
        """The last `limit` events up to the cutoff, oldest first."""
        rows = self._rows(EVENTS, token=token_address, cutoff=cutoff.timestamp(), limit=limit)
        return [
            {"event_type": kind, "timestamp": timestamp, **json.loads(payload)}
            for kind, timestamp, payload in reversed(rows)
        ]

    def tokens(self, addresses: Iterable[str]) -> dict[str, dict[str, Any]]:
        columns = ("name", "symbol", "image_url", "protocol_id")
        rows = self._rows(TOKENS, addresses=tuple(addresses))
        return {address: dict(zip(columns, rest, strict=True)) for address, *rest in rows}

    def price(self, token_address: str, moment: datetime) -> float | None:
        rows = self._rows(PRICE, token=token_address, moment=moment.timestamp())
        return float(rows[0][0]) if rows else None

    def wallets(self, addresses: Iterable[str], cutoff: datetime) -> dict[str, dict[str, Any]]:
        cutoff = cutoff.astimezone(timezone.utc)  # The driver can crash on a ZoneInfo.
        with self.neo4j_driver.session() as session:
            rows = session.run(WALLETS, addresses=sorted(addresses), cutoff=cutoff).data()
        return {row.pop("address"): _native(row) for row in rows}

    def _rows(self, query: str, **parameters: Any) -> list[Any]:
        return list(self.clickhouse_client.execute(query, parameters))


def _native(value: Any) -> Any:
    """With Python's own datetimes in place of the driver's."""
    if isinstance(value, dict):
        return {name: _native(part) for name, part in value.items()}
    if isinstance(value, list):
        return [_native(part) for part in value]
    return value.to_native() if hasattr(value, "to_native") else value
