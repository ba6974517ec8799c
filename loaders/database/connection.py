"""What both connections share: a deadline, cancelling, and errors that hold no password."""

from __future__ import annotations

import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from batchlens.core.printable import shortened
from batchlens.loaders.database.errors import CancelledError, DatabaseError
from batchlens.loaders.pipeline.child.naming import UsageError
from batchlens.loaders.pipeline.failure import without_secrets
from batchlens.settings.databases import TIMEOUT

T = TypeVar("T")
GREETING_SECONDS = 3
_ABORT_SECONDS = 0.25


class Connection(ABC):
    """Runs one query at a time. Neither driver can be trusted to return, so each has a thread."""

    title: str
    section: str
    logger: str

    def __init__(self, timeout: float = TIMEOUT) -> None:
        self.timeout = timeout
        self.queries = 0
        self.is_down = False
        """The last query failed, and not because it was cancelled."""
        self._link: Any = None
        self._turn = threading.Lock()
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
        with self._turn:
            self._drop(running=False)

    @abstractmethod
    def _open(self) -> Any:
        """A link to the server that the environment names. It must not wait for the network."""

    @abstractmethod
    def _shut(self, link: Any, running: bool) -> None: ...

    @abstractmethod
    def _explain(self, error: Exception, link: Any) -> DatabaseError: ...

    def _run(self, work: Callable[[Any], T]) -> T:
        answers: SimpleQueue[Any] = SimpleQueue()

        def attempt(link: Any) -> None:
            try:
                answers.put([work(link)])
            except Exception as error:  # Only its words travel: its frames hold the login.
                ours = isinstance(error, DatabaseError)
                answers.put(error if ours else self._explain(error, link))

        with self._turn:
            self._waiting.add(answers)
            answer: Any = None
            try:
                self._link = self._link or self._open()
                self.queries += 1
                threading.Thread(target=attempt, args=[self._link], daemon=True).start()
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
        def shut(link: Any) -> None:
            with suppress(Exception):
                self._shut(link, running)

        link, self._link = self._link, None
        if link is not None:
            closer = threading.Thread(target=shut, args=[link], daemon=True)
            closer.start()
            closer.join(_ABORT_SECONDS)  # Enough to stop the query, should we exit next.


def quoted_from(message: str) -> str:
    """The first line of a driver's or a server's message, without any password."""
    return shortened(without_secrets(message).strip().partition("\n")[0].rstrip(". "), 300)
