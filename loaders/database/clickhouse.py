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
from batchlens.loaders.database.profile import (
    PROFILE_HINT,
    SETTINGS_SQL,
    WHOLE_RESULT,
    SettingsProfile,
)
from batchlens.loaders.pipeline.child.clients import NATIVE_PORT_HINT, ClickHouseLogin

ResultRows = list[tuple[Any, ...]]
THREADS = 2  # Leave the server's cores to the training job.
_OVER_LIMIT = (158, 159, 191, 307, 396)
_FINAL_REFUSED = 181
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


class FinalRefusedError(RefusedError):
    """The table's engine has no FINAL."""


@dataclass
class _ClickHouseSession:
    login: ClickHouseLogin
    client: Any
    connected: bool = False
    profile: SettingsProfile | None = None
    query_id: str = ""
    dropped: bool = False


class ClickHouse(Connection):
    title, section, logger = "ClickHouse", "clickhouse", "clickhouse_driver"

    def rows(
        self, sql: str, parameters: Mapping[str, Any] | None = None, **preferred: int
    ) -> ResultRows:
        """A literal % is %%. The caller gives the query its LIMIT.

        The `preferred` settings apply if the user's profile allows them.
        """
        seconds = math.ceil(self.timeout) + 1
        preferred |= {"max_execution_time": seconds, "max_threads": THREADS, "use_query_cache": 0}

        def query(session: _ClickHouseSession) -> ResultRows:
            profile, client = self._handshake(session), session.client
            if session.dropped:  # It was cancelled while it was connecting.
                client.disconnect()
                return []
            session.query_id, settings = f"batchlens-{uuid.uuid4()}", profile.settings(preferred)
            options = {"settings": settings, "query_id": session.query_id}
            rows = list(client.execute(sql, dict(parameters or {}), **options))
            profile.require_whole(settings, _usage(client.last_query, len(rows)))
            return rows

        return self._run(query)

    def version(self) -> str:
        return f"ClickHouse {self.rows('SELECT version()')[0][0]}"

    def _open(self) -> _ClickHouseSession:
        login = ClickHouseLogin.from_environment()
        return _ClickHouseSession(login, _client(login))

    def _handshake(self, session: _ClickHouseSession) -> SettingsProfile:
        """Connecting gets only a few seconds, however long a query may take."""
        connection, session.connected = session.client.connection, False
        if not (connection.connected and connection.ping()):
            connection.connect()
        session.connected = True
        connection.socket.settimeout(self.timeout + CONNECT_SECONDS)
        if session.profile is None:
            rows = session.client.execute(SETTINGS_SQL, settings=WHOLE_RESULT)
            session.profile = SettingsProfile(rows)
        return session.profile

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
            if error.code == _FINAL_REFUSED:
                return FinalRefusedError(f"ClickHouse says: {message}.")
            if error.code in _SETTING_REFUSED and session.profile is None:
                cause = "The ClickHouse user's profile alters results, and forbids changing that"
                return RefusedError(f"{cause}: {message}.", PROFILE_HINT)
            if error.code in _OVER_LIMIT:
                hint = "The limit is in the user's profile, or in your own query."
                return RefusedError(f"ClickHouse says: {message}.", hint)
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


def _usage(query: Any, rows: int) -> dict[str, float]:
    """What a query took, by the setting that limits it."""
    return {
        "max_result_rows": rows,
        "max_result_bytes": query.profile_info.bytes,
        "max_rows_to_read": query.progress.rows,
        "max_bytes_to_read": query.progress.bytes,
        "max_execution_time": query.elapsed,
    }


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
