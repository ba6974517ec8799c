"""Read-only queries to Neo4j, or another server that speaks Bolt."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any, TypeAlias, TypeVar

from batchlens.loaders.database.connection import (
    CONNECT_SECONDS,
    Connection,
    DatabaseError,
    LoginError,
    RefusedError,
    UnreachableError,
    redacted_line,
)
from batchlens.loaders.pipeline.child.clients import BoltLogin

T = TypeVar("T")
Records: TypeAlias = Iterator[Mapping[str, Any]]


def identifier(name: str) -> str:
    if "\\" in name:  # Neo4j would read \u0060 as a backtick.
        raise DatabaseError(f"The name {name!r} in [neo4j] cannot hold a backslash.")
    return "`{}`".format(name.replace("`", "``"))


class Bolt(Connection):
    title, section, logger = "Neo4j", "neo4j", "neo4j"

    def records(
        self, cypher: str, parameters: Mapping[str, Any], limit: int
    ) -> list[Mapping[str, Any]]:
        return self.read(cypher, parameters, lambda records: list(islice(records, limit)))

    def read(self, cypher: str, parameters: Mapping[str, Any], take: Callable[[Records], T]) -> T:
        """`take` gets the records as they arrive, and may stop early.

        READ mode is only routing, so nothing is ever committed.
        """

        def query(driver: Any) -> T:
            with driver.session(default_access_mode="READ") as session:
                transaction = session.begin_transaction(timeout=self.timeout + 1)
                try:
                    records = transaction.run(cypher, dict(parameters))
                    return take(dict(record.items()) for record in records)
                finally:
                    transaction.close()  # It rolls back.

        return self._run(query)

    def version(self) -> str:
        def query(driver: Any) -> str:
            with driver.session(default_access_mode="READ") as session:
                return str(session.run("RETURN 1").consume().server.agent)

        return self._run(query)

    def _open(self) -> Any:
        login = BoltLogin.from_environment()
        self._address = login.address
        return login.driver(
            connection_timeout=CONNECT_SECONDS,
            connection_acquisition_timeout=CONNECT_SECONDS + 1,
            liveness_check_timeout=0,  # A server that froze or restarted is noticed at once.
        )

    def _disconnect(self, driver: Any, running: bool) -> None:
        driver.close()

    def _explain(self, error: Exception, driver: Any) -> DatabaseError:
        from neo4j import exceptions

        server, code = f"Neo4j at {self._address}", str(getattr(error, "code", ""))
        if isinstance(error, exceptions.AuthError) or "AuthenticationRateLimit" in code:
            hint = "Check NEO4J_USER and NEO4J_PASSWORD."
            return LoginError(f"{server} refused the login.", hint)
        if "TransactionTimedOut" in code:
            return self._too_slow()
        if code.startswith("Neo."):
            message = redacted_line(str(getattr(error, "message", None) or code))
            hint = "Check NEO4J_DATABASE." if "database" in message.lower() else ""
            return RefusedError(f"Neo4j says: {message}.", hint)
        # The driver raises ServiceUnavailable for all of these, so only its message tells which.
        text, hint = str(error).lower(), "Check that it runs, and NEO4J_URI."
        if "looks like http" in text:
            hint = "Set NEO4J_URI to the Bolt port, usually 7687."
            return UnreachableError(f"{self._address} is an HTTP port.", hint)
        if any(words in text for words in ("timed out", "timeout", "deadline")):
            return UnreachableError(f"{server} does not answer.", hint)
        if "defunct" in text:
            return UnreachableError(f"The connection to {server} was lost.", "Is it running?")
        message = redacted_line(str(error).strip().rpartition("\n")[2].rpartition("(reason ")[2])
        if isinstance(error, exceptions.DriverError | OSError) or "resolve" in text:
            return UnreachableError(f"Cannot reach {server}: {message.rstrip(')')}.", hint)
        return DatabaseError(f"The Neo4j query failed: {message}.")
