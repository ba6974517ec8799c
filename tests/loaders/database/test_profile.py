"""Profiles under which the server returns a part of a result, and no error."""

import json
import os
from pathlib import Path

import pytest
from clickhouse_driver import Client

from batchlens.loaders.database.clickhouse import ClickHouse
from batchlens.loaders.database.connection import DatabaseError
from examples.databases.servers import HOST, ClickHouseServer
from tests.support.databases import create, started

pytestmark = pytest.mark.slow

ROWS = 20_000
SORTED = "SELECT timestamp FROM events ORDER BY -timestamp"
GROUPED = "SELECT timestamp FROM events GROUP BY timestamp"
SLOW = "SELECT timestamp FROM events WHERE NOT sleep(0.02)"
ALL = "SELECT timestamp FROM events"
# By name: the settings, a query that they cut, and whether a whole result can be had by asking.
CUTS = {
    "max_result_rows": ({"max_result_rows": 3000, "result_overflow_mode": "break"}, ALL, True),
    "max_result_bytes": ({"max_result_bytes": 30000, "result_overflow_mode": "break"}, ALL, True),
    "limit": ({"limit": 3000}, ALL, True),
    "offset": ({"offset": 5}, ALL, True),
    "page": ({"limit": 10, "page": 2}, ALL, True),
    "additional_result_filter": ({"additional_result_filter": "timestamp > 5"}, ALL, True),
    "extremes": ({"extremes": 1}, ALL, True),
    "max_execution_time": (
        {"max_execution_time": 0.2, "timeout_overflow_mode": "break"},
        SLOW,
        True,
    ),
    "max_rows_to_read": ({"max_rows_to_read": 3000, "read_overflow_mode": "break"}, ALL, False),
    "max_bytes_to_read": ({"max_bytes_to_read": 30000, "read_overflow_mode": "break"}, ALL, False),
    "max_rows_to_sort": ({"max_rows_to_sort": 3000, "sort_overflow_mode": "break"}, SORTED, False),
    "max_rows_to_group_by": (
        {"max_rows_to_group_by": 3000, "group_by_overflow_mode": "any"},
        GROUPED,
        False,
    ),
}


def profile(settings, lock):
    """`lock` is how the profile forbids changes: not at all, wholly, or by constraints."""
    values = {"max_block_size": 500, **settings, "readonly": int(lock == "readonly")}
    if lock == "constrained":
        values["constraints"] = "".join(f"<{name}><readonly/></{name}>" for name in settings)
    return "".join(f"<{name}>{value}</{name}>" for name, value in values.items())


@pytest.fixture(scope="module")
def server():
    profiles = {
        f"{lock}_{name}": profile(settings, lock)
        for name, (settings, _, _) in CUTS.items()
        for lock in ("free", "readonly", "constrained")
    }
    profiles["capped"] = (
        "<max_execution_time>2</max_execution_time>"
        "<constraints><max_execution_time><max>2</max></max_execution_time></constraints>"
    )
    with started(ClickHouseServer(profiles=profiles)) as server:
        rows = f"SELECT 'a', number, 'Trade' FROM numbers({ROWS})"
        order = "(entity, timestamp) SETTINGS index_granularity = 500"
        with client_of(server, "owner") as client:
            create(client, "entity String, timestamp UInt32, type String", rows, order)
        yield server


def client_of(server, user):
    return Client(HOST, server.port, user=user, password=server.password)


def connect(server, user):
    os.environ.update(server.settings, CLICKHOUSE_USER=user)
    return ClickHouse(60)


@pytest.mark.parametrize("lock", ["free", "readonly", "constrained"])
@pytest.mark.parametrize("name", CUTS)
def test_a_result_is_whole_or_the_setting_is_named(server, name, lock):
    _, sql, can_be_whole = CUTS[name]
    with client_of(server, f"{lock}_{name}") as client:
        assert len(client.execute(sql)) != ROWS
    connection = connect(server, f"{lock}_{name}")
    # Even a read-only user may change the settings that page a result.
    if can_be_whole and (
        lock == "free" or (lock == "readonly" and name in ("limit", "offset", "page"))
    ):
        assert len(connection.rows(sql)) == ROWS
    else:
        with pytest.raises(DatabaseError) as caught:
            connection.rows(sql)
        assert "profile" in caught.value.cause + caught.value.hint
        assert lock == "free" or any(setting in caught.value.cause for setting in CUTS[name][0])


def test_a_locked_limit_that_is_not_reached_does_no_harm(server):
    for name in ("max_result_rows", "max_result_bytes", "max_rows_to_read"):
        rows = connect(server, f"readonly_{name}").rows(f"{ALL} WHERE timestamp < 3")
        assert rows == [(0,), (1,), (2,)]


def test_the_settings_that_a_profile_allows_are_sent_without_the_others(server):
    names = ("max_execution_time", "readonly", "max_block_size")
    sql = "SELECT " + ", ".join(f"getSetting('{name}')" for name in names)
    assert connect(server, "capped").rows(sql, max_block_size=99) == [(2, 2, 99)]


def test_a_cut_result_is_not_blamed_on_the_cache(server, cli):
    events = [{"type": "Trade", "timestamp": n} for n in range(ROWS - 4000, ROWS)]
    Path("a.jsonl").write_text(
        json.dumps({"entity": "a", "cutoff": ROWS, "event_sequence": events})
    )
    Path("batchlens.toml").write_text('[clickhouse]\ntable = "events"\nlimit = 10')
    words = ["check", "a.jsonl", "--context", "--select", "cache-mismatch", "--json"]
    for user in ("free_max_result_rows", "readonly_limit"):
        connect(server, user)
        assert cli(*words).json["findings"] == []
    connect(server, "readonly_max_result_rows")
    for result in (cli(*words), cli("show", "clickhouse:events")):
        assert (result.status, "max_result_rows=3000" in result.err) == (2, True)
