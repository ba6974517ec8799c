"""Servers that are down, frozen, killed or misnamed. Each is the test's own."""

import logging
import os
import subprocess
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from batchlens.loaders.database.bolt import Bolt
from batchlens.loaders.database.clickhouse import ClickHouse
from batchlens.loaders.database.connection import (
    CancelledError,
    DatabaseError,
    LoginError,
    UnreachableError,
    redacted_line,
)
from batchlens.loaders.pipeline.child.clients import BoltLogin, ClickHouseLogin
from batchlens.loaders.pipeline.child.naming import UsageError
from batchlens.settings.files import load_dotenv
from examples.databases.servers import BoltServer, ClickHouseServer
from tests.support.databases import frozen, started

ENDLESS_SQL = "SELECT count() FROM system.numbers WHERE NOT ignore(sleep(0.05))"
ENDLESS_CYPHER = (
    "UNWIND range(1, 99999) AS a UNWIND range(1, 99999) AS b WITH a WHERE b < 0 RETURN a"
)
RUNNING = "SELECT count() FROM system.processes WHERE query = %(query)s"


@pytest.fixture(scope="module")
def own_clickhouse():
    with started(ClickHouseServer()) as server:
        yield server


@pytest.fixture(scope="module")
def own_bolt():
    with started(BoltServer()) as server:
        yield server


@pytest.fixture(params=["clickhouse", "bolt"])
def server(request):
    server = request.getfixturevalue(f"own_{request.param}")
    os.environ.update(server.settings)
    return server


def connect(server, timeout=60):
    return (Bolt if isinstance(server, BoltServer) else ClickHouse)(timeout)


def endless(connection):
    if isinstance(connection, Bolt):
        return connection.records(ENDLESS_CYPHER, {}, 1)
    return connection.rows(ENDLESS_SQL)


def wait_until(condition):
    while not condition():  # pytest's own timeout ends it.
        time.sleep(0.02)


def all_output(error, capfd):
    return "".join([*traceback.format_exception(error), repr(error), *capfd.readouterr()])


@pytest.mark.parametrize("kind", [ClickHouse, Bolt])
def test_a_server_that_is_down_is_named_and_nothing_is_logged(kind, databases_down, capfd):
    load_dotenv()
    logging.root.addHandler(to_the_screen := logging.StreamHandler())
    with pytest.raises(UnreachableError, match=rf"Cannot reach .*:{databases_down}: .*refused"):
        kind().version()
    logging.root.removeHandler(to_the_screen)
    assert capfd.readouterr().err == ""


def test_the_http_port_is_named_whatever_its_number(server):
    os.environ["CLICKHOUSE_NATIVE_PORT"] = str(server.http_port)
    os.environ["NEO4J_URI"] = f"bolt://127.0.0.1:{server.http_port}"
    with pytest.raises(UnreachableError, match=f"{server.http_port} is an HTTP port"):
        connect(server).version()


def test_a_wrong_password_is_refused_and_appears_nowhere(server, capfd):
    os.environ["CLICKHOUSE_PASSWORD"] = secret = "s3cr/et@" + "x"
    os.environ["NEO4J_URI"] = f"bolt://neo4j:{secret}@127.0.0.1:{server.port}"
    os.environ.pop("NEO4J_PASSWORD", None)
    with pytest.raises(LoginError, match="refused the login") as caught:
        connect(server).version()
    logins = ClickHouseLogin.from_environment(), BoltLogin.from_environment()
    assert [login.password for login in logins] == [secret, secret]
    assert "s3cr" not in all_output(caught.value, capfd) + repr(logins)
    assert caught.value.__context__ is None


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (Bolt, "NEO4J_URI", "http://me:s3cret@127.0.0.1:1"),
        (Bolt, "NEO4J_URI", "me:s3cret@127.0.0.1:1"),
        (ClickHouse, "CLICKHOUSE_HOST", "clickhouse://me:s3cret@127.0.0.1:1"),
        (ClickHouse, "CLICKHOUSE_PORT", "s3cret"),
    ],
)
def test_a_bad_address_is_not_echoed(kind, name, value, databases_down, capfd):
    load_dotenv()
    os.environ[name] = value
    with pytest.raises(DatabaseError, match="is not") as caught:
        kind().version()
    assert "s3cret" not in all_output(caught.value, capfd)


def test_a_short_password_is_hidden_without_being_spelled_out():
    os.environ["CLICKHOUSE_PASSWORD"] = "ab"
    assert redacted_line("No table for 'ab'.\nframes") == "No table for '***'"


def test_a_frozen_server_gives_a_message_and_is_used_again_when_it_thaws(server):
    fresh, used = connect(server), connect(server)
    version = used.version()
    with frozen(server), ThreadPoolExecutor() as pool:
        for attempt in [pool.submit(connection.version) for connection in (fresh, used)]:
            with pytest.raises(UnreachableError, match="does not answer"):
                attempt.result()
    assert fresh.version() == used.version() == version


def test_a_wait_for_a_frozen_server_ends_at_the_deadline_or_when_cancelled(server):
    hasty, patient = connect(server, 0.2), connect(server)
    with frozen(server), ThreadPoolExecutor() as pool:
        with pytest.raises(DatabaseError, match=r"no answer within 0\.2 s"):
            hasty.version()
        attempt = pool.submit(patient.version)
        wait_until(lambda: patient.queries)
        patient.cancel()
        assert isinstance(attempt.exception(), CancelledError)
    assert patient.version()


def test_a_server_killed_in_mid_query_is_used_again_when_it_is_back(server):
    connection = connect(server)
    version, process = connection.version(), psutil.Process(server.process.pid)
    with ThreadPoolExecutor() as pool:
        spent = process.cpu_times().user
        attempt = pool.submit(endless, connection)
        if isinstance(server, BoltServer):
            wait_until(lambda: process.cpu_times().user > spent + 0.3)
        else:
            wait_until(lambda: running_queries() == 1)
        server.kill()
        with pytest.raises(UnreachableError, match="was lost"):
            attempt.result()
    server.start()
    assert connection.version() == version


def running_queries():
    with ClickHouseLogin.from_environment().client() as client:
        return client.execute(RUNNING, {"query": ENDLESS_SQL})[0][0]


@pytest.mark.parametrize("user", ["owner", "locked"])
def test_cancelling_stops_the_query_on_the_server(own_clickhouse, user):
    os.environ.update(own_clickhouse.settings, CLICKHOUSE_USER=user)
    connection = ClickHouse(3600)
    with ThreadPoolExecutor() as pool:
        attempt = pool.submit(endless, connection)
        wait_until(lambda: running_queries() == 1)
        connection.cancel()
        assert isinstance(attempt.exception(), CancelledError)
    wait_until(lambda: running_queries() == 0)
    assert connection.rows("SELECT 7") == [(7,)]


def test_the_server_itself_is_told_to_refuse_writes(clickhouse):
    with pytest.raises(DatabaseError, match=r"readonly"):
        ClickHouse().rows("CREATE TABLE made (a UInt8) ENGINE = Memory")
    assert clickhouse.execute("SHOW TABLES") == []


def test_a_bolt_query_is_never_committed(bolt):
    assert Bolt().records("RETURN $a AS a", {"a": 1}, 5) == [{"a": 1}]
    try:
        Bolt().records("CREATE (:Uncommitted {demo: true})", {}, 1)
    except DatabaseError as error:  # Neo4j refuses it, and ArcadeDB runs it.
        assert "read" in error.cause.lower()
    assert bolt.execute_query("MATCH (node:Uncommitted) RETURN node").records == []


def test_a_server_ends_with_the_process_that_started_it(own_clickhouse):
    script = (
        "from examples.databases.servers import ClickHouseServer\n"
        "with ClickHouseServer() as s: print(s.process.pid, s.folder, flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    root = Path(__file__).parents[3]
    with subprocess.Popen([sys.executable, "-c", script], cwd=root, **pipes) as owner:
        pid, folder = owner.stdout.readline().split(maxsplit=1)
        server = psutil.Process(int(pid))
        owner.kill()
    wait_until(lambda: not Path(folder.strip()).exists())
    assert not server.is_running() or server.status() == psutil.STATUS_ZOMBIE


def test_a_driver_that_lacks_an_option_is_not_blamed_on_the_address(databases_down):
    os.environ["NEO4J_URI"] = f"bolt://127.0.0.1:{databases_down}"
    with pytest.raises(UsageError, match="is too old"):
        BoltLogin.from_environment().driver(an_option_of_later_versions=0)
