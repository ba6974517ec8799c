"""Database clients for the user's code. Both drivers connect on first use."""

from __future__ import annotations

import importlib
import os
import sys
from typing import Any

from .naming import UsageError

_CONNECT_SECONDS = 5
_HTTP_PORTS = ("8123", "8443")


class _Unavailable:
    """Fails when it is used and not before, so that code which never queries still runs."""

    def __init__(self, cause: str, hint: str) -> None:
        self._why = cause, hint

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise UsageError(*self._why)


def _setting(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)


def _not_installed(package: str) -> _Unavailable:
    return _Unavailable(f"{package} is not installed for {sys.executable}.", "Install it there.")


def clickhouse_client() -> Any:
    try:
        driver = importlib.import_module("clickhouse_driver")
    except ImportError:
        return _not_installed("clickhouse-driver")
    secure = (_setting("CLICKHOUSE_SECURE") or "").lower() in ("1", "true", "yes", "on")
    port = _setting("CLICKHOUSE_NATIVE_PORT", "CLICKHOUSE_PORT") or ("9440" if secure else "9000")
    if port in _HTTP_PORTS or not port.isdecimal():  # On the HTTP port it would hang for minutes.
        what = "its HTTP port" if port in _HTTP_PORTS else "no number"
        return _Unavailable(
            f"ClickHouse's port is set to {port}, which is {what}.",
            "Set CLICKHOUSE_NATIVE_PORT, usually to 9000.",
        )
    given = {
        name: _setting(f"CLICKHOUSE_{name.upper()}") for name in ("user", "password", "database")
    }
    return driver.Client(
        _setting("CLICKHOUSE_HOST") or "localhost",
        port=int(port),
        secure=secure,
        connect_timeout=_CONNECT_SECONDS,
        **{name: value for name, value in given.items() if value is not None},
    )


def neo4j_driver() -> Any:
    try:
        neo4j = importlib.import_module("neo4j")
    except ImportError:
        return _not_installed("neo4j")
    user = _setting("NEO4J_USER", "NEO4J_USERNAME") or "neo4j"
    try:
        return neo4j.GraphDatabase.driver(
            _setting("NEO4J_URI") or "bolt://localhost:7687",
            auth=(user, _setting("NEO4J_PASSWORD") or "password"),
            database=_setting("NEO4J_DATABASE"),
            connection_timeout=_CONNECT_SECONDS,
            max_transaction_retry_time=0,  # It would retry a dead server for a minute.
            telemetry_disabled=True,
        )
    except (ValueError, neo4j.exceptions.ConfigurationError):
        return _Unavailable("NEO4J_URI is not a Bolt address.", "It looks like bolt://host:7687.")
