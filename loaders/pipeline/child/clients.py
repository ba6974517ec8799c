"""Database logins from the environment, and clients for batchlens and for the user's code."""

from __future__ import annotations

import importlib
import os
import re
import sys
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any
from urllib.parse import unquote

from .naming import UsageError

_CONNECT_SECONDS = 5
_HTTP_PORTS = ("8123", "8443")
_BOLT_URI = re.compile(r"(bolt|neo4j)(\+s|\+ssc)?://(\[[\w:.]+\]|[\w.-]+)(:\d{1,5})?/?(\?.*)?")
_LOGIN_IN_URI = re.compile(r"(?<=://)([^:]*)(?::(.*))?@")
_BAD_URI = "NEO4J_URI is not a Bolt address.", "It looks like bolt://host:7687."
NATIVE_PORT_HINT = "Set CLICKHOUSE_NATIVE_PORT to the native port, usually 9000."


class _Unavailable:
    """Fails when it is used and not before, so that code which never queries still runs."""

    def __init__(self, cause: str, hint: str) -> None:
        self._why = cause, hint

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise UsageError(*self._why)


def _env(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)


@dataclass(frozen=True)
class ClickHouseLogin:
    host: str
    port: int
    secure: bool
    user: str | None
    database: str | None
    password: str | None = field(repr=False)

    @staticmethod
    def is_set_up() -> bool:
        names = ("HOST", "NATIVE_PORT", "PORT", "USER", "PASSWORD", "DATABASE")
        return _env(*(f"CLICKHOUSE_{name}" for name in names)) is not None

    @classmethod
    def from_environment(cls) -> ClickHouseLogin:
        host = _env("CLICKHOUSE_HOST") or "localhost"
        if "/" in host or "@" in host or host.count(":") == 1:  # Not shown: it may hold a password.
            raise UsageError(
                "CLICKHOUSE_HOST is not a bare host name.",
                "The port, the user and the password have variables of their own.",
            )
        secure = (_env("CLICKHOUSE_SECURE") or "").lower() in ("1", "true", "yes", "on")
        usual = "9440" if secure else "9000"
        port = _env("CLICKHOUSE_NATIVE_PORT", "CLICKHOUSE_PORT") or usual
        if port in _HTTP_PORTS:  # The driver would hang there for minutes.
            raise UsageError(
                f"ClickHouse's port is set to {port}, which is its HTTP port.", NATIVE_PORT_HINT
            )
        if not port.isdecimal() or not 0 < int(port) < 2**16:
            raise UsageError("ClickHouse's port is not set to a port number.", NATIVE_PORT_HINT)
        rest = (_env(f"CLICKHOUSE_{name}") for name in ("USER", "DATABASE", "PASSWORD"))
        return cls(host, int(port), secure, *rest)

    @property
    def address(self) -> str:
        return f"{self.host}:{self.port}"

    def client(self, **options: Any) -> Any:
        given = {"user": self.user, "password": self.password, "database": self.database}
        options = {"connect_timeout": _CONNECT_SECONDS, **options}
        options |= {name: value for name, value in given.items() if value is not None}
        driver = _import_driver("clickhouse-driver")
        return driver.Client(self.host, port=self.port, secure=self.secure, **options)


@dataclass(frozen=True)
class BoltLogin:
    address: str
    user: str
    database: str | None
    password: str = field(repr=False)

    @staticmethod
    def is_set_up() -> bool:
        names = ("URI", "USER", "USERNAME", "PASSWORD", "DATABASE")
        return _env(*(f"NEO4J_{name}" for name in names)) is not None

    @classmethod
    def from_environment(cls) -> BoltLogin:
        uri, user, password = _split_uri()
        if not _BOLT_URI.fullmatch(uri):
            raise UsageError(*_BAD_URI)
        return cls(
            uri,
            _env("NEO4J_USER", "NEO4J_USERNAME") or unquote(user) or "neo4j",
            _env("NEO4J_DATABASE"),
            _env("NEO4J_PASSWORD") or unquote(password) or "password",
        )

    def driver(self, **options: Any) -> Any:
        neo4j = _import_driver("neo4j")
        try:
            return neo4j.GraphDatabase.driver(
                self.address,
                auth=(self.user, self.password),
                database=self.database,
                max_transaction_retry_time=0,  # It would retry a dead server for a minute.
                telemetry_disabled=True,
                **{"connection_timeout": _CONNECT_SECONDS, **options},
            )
        except (ValueError, neo4j.exceptions.ConfigurationError) as error:
            if "config keys" in str(error):  # The user's own environment may have any version.
                raise UsageError(
                    f"The neo4j package {neo4j.__version__} is too old.", "Install 5.16 or later."
                ) from None
            raise UsageError(*_BAD_URI) from None


def _split_uri() -> tuple[str, str, str]:
    """The URI without its login, the user and the password."""
    uri = _env("NEO4J_URI") or "bolt://localhost:7687"
    login = _LOGIN_IN_URI.search(uri)
    return (uri.replace(login[0], "", 1), login[1], login[2] or "") if login else (uri, "", "")


def passwords() -> list[str]:
    """Every database password in the environment, the longest first."""
    in_uri = _split_uri()[2]
    found = {_env("CLICKHOUSE_PASSWORD"), _env("NEO4J_PASSWORD"), in_uri, unquote(in_uri)}
    return sorted(filter(None, found), key=len, reverse=True)


def _import_driver(package: str) -> ModuleType:
    try:
        return importlib.import_module(package.replace("-", "_"))
    except ImportError:
        raise UsageError(
            f"{package} is not installed for {sys.executable}.", "Install it there."
        ) from None


def clickhouse_client() -> Any:
    try:
        return ClickHouseLogin.from_environment().client()
    except UsageError as error:
        return _Unavailable(*error.args)


def neo4j_driver() -> Any:
    try:
        return BoltLogin.from_environment().driver()
    except UsageError as error:
        return _Unavailable(*error.args)
