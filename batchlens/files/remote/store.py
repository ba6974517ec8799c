"""A remote store as one opening sees it: requests that are retried, end, and explain themselves."""

from __future__ import annotations

import errno
import os
import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future, wait
from functools import partial
from typing import TypeVar

from batchlens.core.errors import RefusalError, StoreError, reason
from batchlens.files.remote.backends import Backend, Entry, backend_for, changed
from batchlens.files.remote.url import Url, without_secrets

__all__ = ["Entry", "Store"]

T = TypeVar("T")

PAUSES = (0.1, 0.3, 0.9)
# Those who catch a failure often try another way at once. They get the same answer, unasked.
REST_SECONDS = 1.0
# For the backends that take no time-out from us.
_DEADLINE_SECONDS = 15.0
_LISTING_SECONDS = 120.0
_SLOWEST_BYTES_A_SECOND = 128 << 10
_PACKAGES = {"http": "aiohttp", "https": "aiohttp", "s3": "s3fs", "gs": "gcsfs", "gcs": "gcsfs"}
_LOGIN_HINTS = {
    "s3": "Check AWS_PROFILE or the AWS_* keys. For a public bucket, set FSSPEC_S3_ANON=true.",
    "hf": "Check HF_TOKEN.",
}


class Store:
    def __init__(self, url: Url) -> None:
        self.failure: StoreError | None = None
        """How the last request failed, if it did."""
        self.blocks: dict[tuple[str, int], bytes] = {}
        """What its files have read, so that one bound holds for all of them."""
        self._resting_until = 0.0
        self._entries: dict[str, Entry | None] = {}
        self._listings: dict[str, list[str]] = {}
        self._backend: Backend = self._ask(url, partial(_connect, url))

    def entry(self, url: Url) -> Entry | None:
        """As it was first seen: what is read later must be of that version."""
        if url.place not in self._entries:
            try:
                self._entries[url.place] = self._ask(url, partial(self._backend.entry, url))
            except FileNotFoundError:
                self._entries[url.place] = None
        return self._entries[url.place]

    @property
    def seen(self) -> Collection[str]:
        """The places that were listed or asked for, whether or not they exist."""
        return self._entries.keys()

    def children(self, url: Url) -> list[str]:
        """As they were first seen. A folder's name ends in a slash."""
        if url.place in self._listings:
            return self._listings[url.place]
        try:
            found = self._ask(url, partial(self._backend.children, url), _LISTING_SECONDS)
        except FileNotFoundError:
            return []
        for name, entry in found.items():
            if entry is not None:
                self._entries.setdefault((url / name.rstrip("/")).place, entry)
        return self._listings.setdefault(url.place, list(found))

    def read(self, url: Url, start: int, stop: int) -> bytes:
        opened = url.stat()

        def request() -> bytes:
            try:
                data = self._backend.read(url, start, stop, opened)
            except FileNotFoundError:
                raise changed(url) from None
            if len(data) != stop - start:
                raise ConnectionError(f"it sent {len(data):,} bytes for {stop - start:,}")
            return data

        seconds = _DEADLINE_SECONDS + (stop - start) / _SLOWEST_BYTES_A_SECOND
        return self._ask(url, request, seconds) if stop > start else b""

    def _ask(self, url: Url, request: Callable[[], T], seconds: float = _DEADLINE_SECONDS) -> T:
        if self.failure is not None and time.monotonic() < self._resting_until:
            raise type(self.failure)(*self.failure.args)
        pauses, silences = list(PAUSES), 0
        while True:
            answer = _within(seconds, request)
            error = answer.exception() if answer.done() else TimeoutError()
            if error is None or isinstance(error, FileNotFoundError):
                self.failure = None
                return answer.result()
            silences += _is_silence(error)
            if (failure := _verdict(url, error)) is not None:
                break
            if not pauses or silences > 1 or not answer.done():
                failure = StoreError(
                    f"Cannot reach {url}: {_why(url, error)}.",
                    "Check the address and the network, and try again.",
                )
                self._resting_until = time.monotonic() + REST_SECONDS
                break
            time.sleep(pauses.pop(0))
        self.failure = failure
        raise type(failure)(*failure.args) from None  # The backend's own words hold the secrets.


def _connect(url: Url) -> Backend:
    from fsspec import available_protocols

    if url.scheme not in available_protocols():
        raise StoreError(f"There is no store {url.scheme}://.", "Try s3, gs, hf or https.")
    try:
        return backend_for(url)
    except ImportError as error:
        package = _PACKAGES.get(url.scheme)
        raise StoreError(
            f"{url.scheme}:// needs {package or 'a package'}, which is not installed.",
            f"Run `pip install {package}` where batchlens is." if package else f"{reason(error)}.",
        ) from None


def _within(seconds: float, request: Callable[[], T]) -> Future[T]:
    """On a thread that is left behind if it never comes back."""
    answer: Future[T] = Future()

    def run() -> None:
        try:
            answer.set_result(request())
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    wait([answer], seconds)
    return answer


def _status(error: BaseException) -> int | None:
    """Each backend's HTTP library has its own name for it."""
    places = (error, "status"), (getattr(error, "response", None), "status_code"), (error, "code")
    return next((n for at, name in places if isinstance(n := getattr(at, name, None), int)), None)


def _is_silence(error: BaseException) -> bool:
    return "Timeout" in type(error).__name__


def _verdict(url: Url, error: BaseException) -> StoreError | None:
    """None if another try may go better."""
    if isinstance(error, StoreError):
        return error
    status = _status(error)
    lacks_login = "Credential" in type(error).__name__
    if isinstance(error, PermissionError) or status in (401, 403) or lacks_login:
        usual = "Its signature may have expired." if url.query else "Check your credentials."
        return RefusalError(
            f"Access to {url} is refused: {_why(url, error)}.", _LOGIN_HINTS.get(url.scheme, usual)
        )
    if status is not None and 400 <= status < 500 and status not in (408, 429):
        return StoreError(f"Cannot read {url}: {_why(url, error)}.", "Check the address.")
    return None


def _why(url: Url, error: BaseException) -> str:
    if _is_silence(error):
        return "the server does not answer"
    if (status := _status(error)) is not None and status >= 400:
        return f"HTTP {status}"
    if any(word in type(error).__name__ for word in ("Payload", "Disconnected", "Closed")):
        return "the connection keeps dropping"
    if isinstance(error, OSError) and error.errno in (errno.ECONNRESET, errno.ECONNREFUSED):
        return os.strerror(error.errno).lower()
    text = str(getattr(error, "strerror", None) or error)
    for secret in filter(None, (url.login, url.query)):  # Before it is cut short.
        text = text.replace(secret, "")
    return reason(Exception(without_secrets(text) or type(error).__name__))
