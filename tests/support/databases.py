"""The servers of the tests: our own, or those that TEST_CLICKHOUSE_* and TEST_NEO4J_* name."""

import os
import secrets
import signal
from contextlib import contextmanager

import pytest

from batchlens.loaders.pipeline.child.clients import BoltLogin, ClickHouseLogin
from examples.databases.programs import Unavailable
from examples.databases.servers import BoltServer, ClickHouseServer

SERVER_ZONE = "Asia/Tokyo"
_REQUIRED = bool(os.environ.get("TEST_SERVERS_REQUIRED")) or os.environ.get("CI") in ("true", "1")


@contextmanager
def required():
    try:
        yield
    except Unavailable as error:
        (pytest.fail if _REQUIRED else pytest.skip)(f"No server: {error}")


@contextmanager
def started(server):
    """A server of the test's own, which it may kill or freeze."""
    with required(), server:
        yield server


@contextmanager
def frozen(server):
    os.kill(server.process.pid, signal.SIGSTOP)
    os.waitid(os.P_PID, server.process.pid, os.WSTOPPED)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


def _shared(prefix, address, server):
    if os.environ.get(f"TEST_{prefix}{address}"):
        named = (name for name in os.environ if name.startswith(f"TEST_{prefix}"))
        yield {name.removeprefix("TEST_"): os.environ[name] for name in named}
    else:
        with started(server):
            yield server.settings


def shared_clickhouse():
    return _shared("CLICKHOUSE_", "HOST", ClickHouseServer(SERVER_ZONE))


def shared_bolt():
    return _shared("NEO4J_", "URI", BoltServer())


def empty_database(settings):
    os.environ.update(settings)
    name = f"batchlens_test_{secrets.token_hex(4)}"
    with ClickHouseLogin.from_environment().client() as owner:
        owner.execute(f"CREATE DATABASE {name}")
        os.environ["CLICKHOUSE_DATABASE"] = name
        with ClickHouseLogin.from_environment().client() as client:
            yield client
        owner.execute(f"DROP DATABASE {name}")


def tidied_graph(settings):
    os.environ.update(settings)
    with BoltLogin.from_environment().driver() as driver:
        yield driver
        driver.execute_query("MATCH (node {demo: true}) DETACH DELETE node")


def create(client, columns, rows, order="tuple()", name="events"):
    client.execute(f"CREATE TABLE {name} ({columns}) ENGINE = MergeTree ORDER BY {order}")
    if isinstance(rows, str):
        client.execute(f"INSERT INTO {name} {rows}")
    elif rows:
        client.execute(f"INSERT INTO {name} VALUES", rows)


def in_parts(client, columns, engine, selects, name="events"):
    """A table with a part for each SELECT, which the server leaves unmerged."""
    client.execute(f"CREATE TABLE {name} ({columns}) ENGINE = {engine}")
    client.execute(f"SYSTEM STOP MERGES {name}")
    for select in selects:
        client.execute(f"INSERT INTO {name} {select}")
