"""A connection to a remote store: requests with retries, deadlines, caches and clear errors."""

from __future__ import annotations

import errno
import os
import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future, wait
from copy import copy
from functools import partial
from typing import TypeVar

from cachetools import LRUCache
from fsspec import available_protocols

from batchlens.core.errors import AccessDeniedError, StoreError, reason
from batchlens.files.remote.backends import Backend, ObjectInfo, backend_for, changed_error
from batchlens.files.remote.url import Url, without_secrets

T = TypeVar("T")

RETRY_DELAYS = (0.1, 0.3, 0.9)
# Callers often try again at once after a failure. For this long they get the same error.
COOLDOWN_SECONDS = 1.0
# For the backends that have no time-out option.
_DEADLINE_SECONDS = 15.0
_LISTING_SECONDS = 120.0
_MIN_BYTES_PER_SECOND = 128 << 10
_BLOCK_BYTES = 16 << 10
_CACHED_BLOCKS = 2048
_MAX_BLOCKS_PER_REQUEST = 256
_PACKAGES = {"http": "aiohttp", "https": "aiohttp", "s3": "s3fs", "gs": "gcsfs", "gcs": "gcsfs"}
_LOGIN_HINTS = {
    "s3": "Check AWS_PROFILE or the AWS_* keys. For a public bucket, set FSSPEC_S3_ANON=true.",
    "hf": "Check HF_TOKEN.",
}


class Store:
    def __init__(self, url: Url) -> None:
        self.failure: StoreError | None = None
        """How the last request failed, if it did."""
        self._blocks: LRUCache[tuple[str, int], bytes] = LRUCache(_CACHED_BLOCKS)
        # By the block at which a request ended: how many blocks to fetch if a read goes on there.
        self._read_ahead: LRUCache[tuple[str, int], int] = LRUCache(256)
        self._cooldown_ends = 0.0
        self._infos: dict[str, ObjectInfo | None] = {}
        self._listings: dict[str, list[str]] = {}
        self._backend: Backend = self._request(url, partial(_connect, url))

    def info(self, url: Url) -> ObjectInfo | None:
        """Cached from the first request. Later reads must find that same version."""
        if url.place not in self._infos:
            try:
                self._infos[url.place] = self._request(url, partial(self._backend.info, url))
            except FileNotFoundError:
                self._infos[url.place] = None
        return self._infos[url.place]

    @property
    def seen(self) -> Collection[str]:
        """The places that were listed or asked for, whether or not they exist."""
        return self._infos.keys()

    def children(self, url: Url) -> list[str]:
        """Cached from the first request. A folder's name ends in a slash."""
        if url.place in self._listings:
            return self._listings[url.place]
        try:
            children = self._request(url, partial(self._backend.children, url), _LISTING_SECONDS)
        except FileNotFoundError:
            return []
        for name, info in children.items():
            if info is not None:
                self._infos.setdefault((url / name.rstrip("/")).place, info)
        return self._listings.setdefault(url.place, list(children))

    def read(self, url: Url, start: int, stop: int) -> bytes:
        if (opened := self.info(url)) is None:
            raise changed_error(url)

        def request() -> bytes:
            try:
                data = self._backend.read(url, start, stop, opened)
            except FileNotFoundError:
                raise changed_error(url) from None
            if len(data) != stop - start:
                raise ConnectionError(f"it sent {len(data):,} bytes for {stop - start:,}")
            return data

        seconds = _DEADLINE_SECONDS + (stop - start) / _MIN_BYTES_PER_SECOND
        return self._request(url, request, seconds) if stop > start else b""

    def read_cached(self, url: Url, start: int, stop: int, size: int) -> bytes:
        """Read through a cache of blocks, which all files of the store share."""
        if (stop := min(stop, size)) <= start:
            return b""
        numbers, blocks = range(start // _BLOCK_BYTES, (stop - 1) // _BLOCK_BYTES + 1), []
        for number in numbers:
            if (url.place, number) not in self._blocks:
                self._fetch_blocks(url, number, numbers.stop, size)
            blocks.append(self._blocks[url.place, number])
        blocks[-1] = blocks[-1][: stop - numbers[-1] * _BLOCK_BYTES]
        blocks[0] = blocks[0][start % _BLOCK_BYTES :]
        return b"".join(blocks)

    def _fetch_blocks(self, url: Url, first: int, wanted: int, size: int) -> None:
        """The read-ahead doubles with each request of a sequential read."""
        ahead = self._read_ahead.pop((url.place, first), 1)
        end = min(max(wanted, first + ahead), first + _MAX_BLOCKS_PER_REQUEST)
        end = next((n for n in range(first, end) if (url.place, n) in self._blocks), end)
        data = self.read(url, first * _BLOCK_BYTES, min(end * _BLOCK_BYTES, size))
        for number, at in enumerate(range(0, len(data), _BLOCK_BYTES), first):
            self._blocks[url.place, number] = data[at : at + _BLOCK_BYTES]
        self._read_ahead[url.place, end] = min(2 * ahead, _MAX_BLOCKS_PER_REQUEST)

    def _request(self, url: Url, request: Callable[[], T], seconds: float = _DEADLINE_SECONDS) -> T:
        if self.failure is not None and time.monotonic() < self._cooldown_ends:
            raise copy(self.failure)
        delays, timeouts = list(RETRY_DELAYS), 0
        while True:
            future = _run_with_deadline(seconds, request)
            error = future.exception() if future.done() else TimeoutError()
            if error is None or isinstance(error, FileNotFoundError):
                self.failure = None
                return future.result()
            timeouts += _is_timeout(error)
            if (failure := _permanent_error(url, error)) is not None:
                break
            if not delays or timeouts > 1 or not future.done():
                failure = StoreError(
                    f"Cannot reach {url}: {_describe(url, error)}.",
                    "Check the address and the network, and try again.",
                )
                self._cooldown_ends = time.monotonic() + COOLDOWN_SECONDS
                break
            time.sleep(delays.pop(0))
        self.failure = failure
        raise copy(failure) from None  # The backend's message may hold secrets.


def _connect(url: Url) -> Backend:
    if url.scheme not in available_protocols():
        raise StoreError(f"Unknown URL scheme {url.scheme}://.", "Try s3, gs, hf or https.")
    try:
        return backend_for(url)
    except ImportError as error:
        package = _PACKAGES.get(url.scheme)
        raise StoreError(
            f"{url.scheme}:// needs {package or 'a package'}, which is not installed.",
            f"Run `pip install {package}` where batchlens is." if package else f"{reason(error)}.",
        ) from None


def _run_with_deadline(seconds: float, request: Callable[[], T]) -> Future[T]:
    """Runs on a daemon thread, which is abandoned if the request hangs."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(request())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    wait([future], seconds)
    return future


def _http_status(error: BaseException) -> int | None:
    """Each backend's HTTP library has its own name for it."""
    places = (error, "status"), (getattr(error, "response", None), "status_code"), (error, "code")
    return next((n for at, name in places if isinstance(n := getattr(at, name, None), int)), None)


def _is_timeout(error: BaseException) -> bool:
    return "Timeout" in type(error).__name__


def _permanent_error(url: Url, error: BaseException) -> StoreError | None:
    """None if a retry may succeed."""
    if isinstance(error, StoreError):
        return error
    status = _http_status(error)
    lacks_login = "Credential" in type(error).__name__
    if isinstance(error, PermissionError) or status in (401, 403) or lacks_login:
        hint = "Its signature may have expired." if url.query else "Check your credentials."
        return AccessDeniedError(
            f"Access to {url} is refused: {_describe(url, error)}.",
            _LOGIN_HINTS.get(url.scheme, hint),
        )
    if status is not None and 400 <= status < 500 and status not in (408, 429):
        return StoreError(f"Cannot read {url}: {_describe(url, error)}.", "Check the address.")
    return None


def _describe(url: Url, error: BaseException) -> str:
    if _is_timeout(error):
        return "the server does not answer"
    if (status := _http_status(error)) is not None and status >= 400:
        return f"HTTP {status}"
    if any(word in type(error).__name__ for word in ("Payload", "Disconnected", "Closed")):
        return "the connection keeps dropping"
    if isinstance(error, OSError) and error.errno in (errno.ECONNRESET, errno.ECONNREFUSED):
        return os.strerror(error.errno).lower()
    text = str(getattr(error, "strerror", None) or error)
    for secret in filter(None, (url.login, url.query)):  # Before `reason` truncates the text.
        text = text.replace(secret, "")
    return reason(Exception(without_secrets(text) or type(error).__name__))
