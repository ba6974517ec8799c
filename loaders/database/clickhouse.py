"""Read-only queries to ClickHouse, over its native protocol."""

from __future__ import annotations

import math
import socket
import uuid
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

from batchlens.loaders.database.connection import GREETING_SECONDS, Connection, quoted_from
from batchlens.loaders.database.errors import (
    DatabaseError,
    LoginError,
    RefusedError,
    UnreachableError,
)
from batchlens.loaders.pipeline.child.clients import NATIVE_PORT_HINT, ClickHouseLogin

Rows = list[tuple[Any, ...]]
THREADS = 2  # The server belongs to the training job.
_TOO_SLOW = 159
_SETTING_REFUSED = (164, 452)
_LOGIN_REFUSED = (192, 193, 194, 195, 516)


def identifier(name: str) -> str:
    """Quoted for a query, in which the driver fills in `%(name)s`."""
    return "`{}`".format(name.replace("\\", "\\\\").replace("`", "\\`").replace("%", "%%"))


class Parameters(dict[str, Any]):
    def bind(self, value: str | float | bytes) -> str:
        """The SQL that stands for a value."""
        name = f"value_{len(self)}"
        if isinstance(value, bytes):  # The driver has no way to write them.
            self[name] = value.hex()
            return f"unhex(%({name})s)"
        self[name] = value
        return f"%({name})s"


@dataclass
class _Link:
    login: ClickHouseLogin
    client: Any
    greeted: bool = False
    read_only: int | None = None
    """The mode of the user's profile, which decides what settings may be sent."""
    query_id: str = ""
    dropped: bool = False


class ClickHouse(Connection):
    title, section, logger = "ClickHouse", "clickhouse", "clickhouse_driver"

    def rows(
        self, sql: str, parameters: Mapping[str, Any] | None = None, threads: int = THREADS
    ) -> Rows:
        """A literal % is %%. The caller gives the query its LIMIT."""
        limits = {"max_execution_time": math.ceil(self.timeout) + 1, "max_threads": threads}

        def query(link: _Link) -> Rows:
            def execute(settings: Mapping[str, int]) -> Rows:
                if link.dropped:  # It was cancelled while it was connecting.
                    link.client.disconnect()
                    return []
                link.query_id = f"batchlens-{uuid.uuid4()}"
                options = {"settings": settings, "query_id": link.query_id}
                return list(link.client.execute(sql, dict(parameters or {}), **options))

            self._greet(link)
            guard = {} if link.read_only else {"readonly": 2}
            try:
                return execute({} if link.read_only == 1 else guard | limits)
            except Exception as error:
                if getattr(error, "code", None) not in _SETTING_REFUSED:
                    raise
            self._greet(link)
            return execute(guard)  # The profile has limits of its own, and keeps them.

        return self._run(query)

    def version(self) -> str:
        return f"ClickHouse {self.rows('SELECT version()')[0][0]}"

    def _open(self) -> _Link:
        login = ClickHouseLogin.from_environment()
        return _Link(login, _client(login))

    def _greet(self, link: _Link) -> None:
        """A greeting gets a few seconds, however long a query may take."""
        wire, link.greeted = link.client.connection, False
        if not (wire.connected and wire.ping()):
            wire.connect()
        link.greeted = True
        wire.socket.settimeout(self.timeout + GREETING_SECONDS)
        if link.read_only is None:
            mode = link.client.execute("SELECT value FROM system.settings WHERE name = 'readonly'")
            link.read_only = int(mode[0][0])

    def _shut(self, link: _Link, running: bool) -> None:
        link.dropped = True
        if not running:
            link.client.disconnect()
            return
        with suppress(AttributeError, OSError):  # This wakes the thread that is reading.
            link.client.connection.socket.shutdown(socket.SHUT_RDWR)
        if link.query_id:
            with _client(link.login) as other:
                other.execute("KILL QUERY WHERE query_id = %(id)s ASYNC", {"id": link.query_id})

    def _explain(self, error: Exception, link: _Link) -> DatabaseError:
        from clickhouse_driver import errors

        server = f"ClickHouse at {link.login.address}"
        said = str(getattr(error, "message", None) or error).partition("Stack trace:")[0]
        said = quoted_from(said.replace("DB::Exception: ", "")) or type(error).__name__
        if isinstance(error, errors.ServerException):
            if error.code in _LOGIN_REFUSED:
                hint = "Check CLICKHOUSE_USER and CLICKHOUSE_PASSWORD."
                return LoginError(f"{server} refused the login.", hint)
            if error.code == _TOO_SLOW:
                return self._too_slow()
            hint = "" if link.greeted else "Check CLICKHOUSE_DATABASE."
            return RefusedError(f"ClickHouse says: {said}.", hint)
        if link.greeted:
            if isinstance(error, EOFError | OSError | errors.NetworkError):
                return UnreachableError(f"The connection to {server} was lost.", "Is it running?")
            return DatabaseError(f"ClickHouse's answer cannot be read: {said}.")
        hint = "Check that it runs, and CLICKHOUSE_HOST, _NATIVE_PORT and _SECURE."
        if not isinstance(error, errors.NetworkError) and _speaks_http(link.login):
            return UnreachableError(f"{link.login.address} is an HTTP port.", NATIVE_PORT_HINT)
        if isinstance(error, errors.SocketTimeoutError):
            return UnreachableError(f"{server} does not answer.", hint)
        return UnreachableError(f"Cannot reach {server}: {said.partition(' (')[0]}.", hint)


def _client(login: ClickHouseLogin) -> Any:
    return login.client(
        client_name="batchlens",
        connect_timeout=GREETING_SECONDS,
        send_receive_timeout=GREETING_SECONDS,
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
