"""Read-only queries to ClickHouse, over its native protocol."""

from __future__ import annotations

import math
import socket
import uuid
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

from batchlens.loaders.database.connection import (
    CONNECT_SECONDS,
    Connection,
    DatabaseError,
    LoginError,
    RefusedError,
    UnreachableError,
    redacted_line,
)
from batchlens.loaders.pipeline.child.clients import NATIVE_PORT_HINT, ClickHouseLogin

ResultRows = list[tuple[Any, ...]]
THREADS = 2  # Leave the server's cores to the training job.
_TOO_SLOW = 159
_SETTING_REFUSED = (164, 452)
_LOGIN_REFUSED = (192, 193, 194, 195, 516)


def identifier(name: str) -> str:
    """Quoted for a query, in which the driver fills in `%(name)s`."""
    return "`{}`".format(name.replace("\\", "\\\\").replace("`", "\\`").replace("%", "%%"))


class SqlParameters(dict[str, Any]):
    def bind(self, value: str | float | bytes) -> str:
        """The SQL that stands for a value."""
        name = f"value_{len(self)}"
        if isinstance(value, bytes):  # The driver has no way to write them.
            self[name] = value.hex()
            return f"unhex(%({name})s)"
        self[name] = value
        return f"%({name})s"


@dataclass
class _ClickHouseSession:
    login: ClickHouseLogin
    client: Any
    connected: bool = False
    read_only: int | None = None
    """The mode of the user's profile, which decides what settings may be sent."""
    query_id: str = ""
    dropped: bool = False


class ClickHouse(Connection):
    title, section, logger = "ClickHouse", "clickhouse", "clickhouse_driver"

    def rows(
        self, sql: str, parameters: Mapping[str, Any] | None = None, threads: int = THREADS
    ) -> ResultRows:
        """A literal % is %%. The caller gives the query its LIMIT."""
        limits = {"max_execution_time": math.ceil(self.timeout) + 1, "max_threads": threads}

        def query(session: _ClickHouseSession) -> ResultRows:
            def execute(settings: Mapping[str, int]) -> ResultRows:
                if session.dropped:  # It was cancelled while it was connecting.
                    session.client.disconnect()
                    return []
                session.query_id = f"batchlens-{uuid.uuid4()}"
                options = {"settings": settings, "query_id": session.query_id}
                return list(session.client.execute(sql, dict(parameters or {}), **options))

            self._handshake(session)
            read_only = {} if session.read_only else {"readonly": 2}
            try:
                return execute({} if session.read_only == 1 else read_only | limits)
            except Exception as error:
                if getattr(error, "code", None) not in _SETTING_REFUSED:
                    raise
            self._handshake(session)
            return execute(read_only)  # The profile has limits of its own, and keeps them.

        return self._run(query)

    def version(self) -> str:
        return f"ClickHouse {self.rows('SELECT version()')[0][0]}"

    def _open(self) -> _ClickHouseSession:
        login = ClickHouseLogin.from_environment()
        return _ClickHouseSession(login, _client(login))

    def _handshake(self, session: _ClickHouseSession) -> None:
        """Connecting gets only a few seconds, however long a query may take."""
        connection, session.connected = session.client.connection, False
        if not (connection.connected and connection.ping()):
            connection.connect()
        session.connected = True
        connection.socket.settimeout(self.timeout + CONNECT_SECONDS)
        if session.read_only is None:
            sql = "SELECT value FROM system.settings WHERE name = 'readonly'"
            session.read_only = int(session.client.execute(sql)[0][0])

    def _disconnect(self, session: _ClickHouseSession, running: bool) -> None:
        session.dropped = True
        if not running:
            session.client.disconnect()
            return
        with suppress(AttributeError, OSError):  # This wakes the thread that is reading.
            session.client.connection.socket.shutdown(socket.SHUT_RDWR)
        if session.query_id:
            with _client(session.login) as client:
                client.execute("KILL QUERY WHERE query_id = %(id)s ASYNC", {"id": session.query_id})

    def _explain(self, error: Exception, session: _ClickHouseSession) -> DatabaseError:
        from clickhouse_driver import errors

        server = f"ClickHouse at {session.login.address}"
        message = str(getattr(error, "message", None) or error).partition("Stack trace:")[0]
        message = redacted_line(message.replace("DB::Exception: ", "")) or type(error).__name__
        if isinstance(error, errors.ServerException):
            if error.code in _LOGIN_REFUSED:
                hint = "Check CLICKHOUSE_USER and CLICKHOUSE_PASSWORD."
                return LoginError(f"{server} refused the login.", hint)
            if error.code == _TOO_SLOW:
                return self._too_slow()
            hint = "" if session.connected else "Check CLICKHOUSE_DATABASE."
            return RefusedError(f"ClickHouse says: {message}.", hint)
        if session.connected:
            if isinstance(error, EOFError | OSError | errors.NetworkError):
                return UnreachableError(f"The connection to {server} was lost.", "Is it running?")
            return DatabaseError(f"ClickHouse's answer cannot be read: {message}.")
        hint = "Check that it runs, and CLICKHOUSE_HOST, _NATIVE_PORT and _SECURE."
        if not isinstance(error, errors.NetworkError) and _speaks_http(session.login):
            return UnreachableError(f"{session.login.address} is an HTTP port.", NATIVE_PORT_HINT)
        if isinstance(error, errors.SocketTimeoutError):
            return UnreachableError(f"{server} does not answer.", hint)
        return UnreachableError(f"Cannot reach {server}: {message.partition(' (')[0]}.", hint)


def _client(login: ClickHouseLogin) -> Any:
    return login.client(
        client_name="batchlens",
        connect_timeout=CONNECT_SECONDS,
        send_receive_timeout=CONNECT_SECONDS,
        sync_request_timeout=2,
    )


def _speaks_http(login: ClickHouseLogin) -> bool:
    """An HTTP port waits in silence for the rest of a request, just as a frozen server does."""
    from http.client import HTTPConnection, HTTPException, HTTPSConnection

    kind = HTTPSConnection if login.secure else HTTPConnection
    try:
        with closing(kind(login.host, login.port, timeout=1)) as probe:
            probe.request("GET", "/ping")
            return probe.getresponse().status == 200
    except (OSError, ValueError, HTTPException):
        return False
