"""What both connections share: a deadline, cancelling, and errors that hold no password."""

from __future__ import annotations

import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from batchlens.core.errors import BatchlensError
from batchlens.core.printable import shortened
from batchlens.loaders.pipeline.child.naming import UsageError
from batchlens.loaders.pipeline.failure import without_secrets
from batchlens.settings.databases import TIMEOUT

T = TypeVar("T")
CONNECT_SECONDS = 3
_ABORT_SECONDS = 0.25


class Connection(ABC):
    """Runs one query at a time, on its own thread, because either driver can hang."""

    title: str
    section: str
    logger: str

    def __init__(self, timeout: float = TIMEOUT) -> None:
        self.timeout = timeout
        self.queries = 0
        self.is_down = False
        """The last query failed, and not because it was cancelled."""
        self._handle: Any = None
        self._lock = threading.Lock()
        self._waiting: set[SimpleQueue[Any]] = set()
        # Both drivers log to stderr, which is the screen.
        logger = logging.getLogger(self.logger)
        logger.propagate = False
        logger.handlers = logger.handlers or [logging.NullHandler()]

    def cancel(self) -> None:
        """From any thread. The query that is running raises CancelledError."""
        for answers in list(self._waiting):
            answers.put(CancelledError(f"The {self.title} query was cancelled."))

    def close(self) -> None:
        """The next query connects again."""
        self.cancel()
        with self._lock:
            self._drop(running=False)

    @abstractmethod
    def _open(self) -> Any:
        """A handle on the server that the environment names. It must not wait for the network."""

    @abstractmethod
    def _disconnect(self, handle: Any, running: bool) -> None: ...

    @abstractmethod
    def _explain(self, error: Exception, handle: Any) -> DatabaseError: ...

    def _run(self, work: Callable[[Any], T]) -> T:
        answers: SimpleQueue[Any] = SimpleQueue()

        def attempt(handle: Any) -> None:
            try:
                answers.put([work(handle)])
            except Exception as error:  # Pass on only its message: its frames hold the login.
                is_explained = isinstance(error, DatabaseError)
                answers.put(error if is_explained else self._explain(error, handle))

        with self._lock:
            self._waiting.add(answers)
            answer: Any = None
            try:
                self._handle = self._handle or self._open()
                self.queries += 1
                threading.Thread(target=attempt, args=[self._handle], daemon=True).start()
                answer = answers.get(timeout=self.timeout)
            except UsageError as error:
                raise DatabaseError(*error.args) from None
            except Empty:
                raise self._too_slow() from None
            finally:
                self._waiting.discard(answers)
                self.is_down = not isinstance(answer, list | CancelledError)
                if not isinstance(answer, list):
                    self._drop(running=answer is None or isinstance(answer, CancelledError))
        if isinstance(answer, DatabaseError):
            raise answer
        result: T = answer[0]
        return result

    def _too_slow(self) -> DatabaseError:
        return DatabaseError(
            f"{self.title} gave no answer within {self.timeout:g} s.",
            f"It is frozen or busy, or the query needs a longer timeout under [{self.section}].",
        )

    def _drop(self, running: bool) -> None:
        def disconnect(handle: Any) -> None:
            with suppress(Exception):
                self._disconnect(handle, running)

        handle, self._handle = self._handle, None
        if handle is not None:
            closer = threading.Thread(target=disconnect, args=[handle], daemon=True)
            closer.start()
            closer.join(_ABORT_SECONDS)  # Enough to stop the query, should we exit next.


def redacted_line(message: str) -> str:
    """The first line of a driver's or a server's message, without any password."""
    return shortened(without_secrets(message).strip().partition("\n")[0].rstrip(". "), 300)


class DatabaseError(BatchlensError):
    """The server or the query is at fault, and no one sample. The next try starts afresh."""


class UnreachableError(DatabaseError):
    """Nothing that speaks the protocol answers."""


class RefusedError(DatabaseError):
    """The server answers, with an error."""


class LoginError(RefusedError):
    """It refuses the user or the password."""


class CancelledError(DatabaseError):
    """Another thread called `cancel`."""

    cancelled = True
