"""A data file in a remote store, read by ranges through a bounded cache of blocks."""

from __future__ import annotations

import hashlib
import io
import re
import secrets
from dataclasses import dataclass
from typing import IO

from batchlens.core.errors import BatchlensError
from batchlens.files.remote.url import Url
from batchlens.loaders.byte_views import ByteStream
from batchlens.loaders.file import DataFile, Span

BLOCK = 16 << 10
HELD_BLOCKS = 2048
_BLOCKS_A_REQUEST = 256
_FOLLOWED_RUNS = 64
# A URL that is signed again names the same file. Any other parameter may choose the file.
_SIGNING = re.compile(r"[?&](x-amz-[^=]*|x-goog-[^=]*|sig|signature|expires|se|st)=[^&]*", re.I)
_UNASKED_REQUESTS = 16


def version_of(url: Url) -> int | None:
    """A number that changes with the object. None if the store gives no way to tell."""
    if not (entry := url.stat()).version:
        return None
    facts = ascii((str(url), _SIGNING.sub("", url.query), entry))
    return int(hashlib.sha256(facts.encode()).hexdigest()[:15], 16)


@dataclass(frozen=True)
class Remote:
    """Where a source is, and the files that it is made of."""

    folder: Url
    files: list[Url]

    def stamp(self, unasked: bool) -> list[object] | None:
        """It changes when a file does. None if the store cannot tell, or not quickly."""
        store = self.folder.store
        if unasked and sum(file.place not in store.seen for file in self.files) > _UNASKED_REQUESTS:
            return None
        versions = [version_of(file) if store.entry(file) else "missing" for file in self.files]
        return None if None in versions else [*versions]


class RemoteFile(DataFile):
    """Each request makes sure that the object is still the one that was opened."""

    def __init__(self, url: Url) -> None:
        self.path = self._url = url
        if (entry := url.store.entry(url)) is None or entry.is_dir:
            raise BatchlensError(f"Cannot open {url}: no such file.", "Check the address.")
        self.size = entry.st_size
        self.modified = version_of(url) or secrets.randbits(60)  # Then no cached index is its.
        self._runs: dict[int, int] = {}  # Where a request ended, and what the next may take.

    def read(self, start: int, stop: int) -> bytes:
        if (stop := min(stop, self.size)) <= start:
            return b""
        numbers = range(start // BLOCK, (stop - 1) // BLOCK + 1)
        blocks = [self._block(number, numbers.stop) for number in numbers]
        blocks[-1] = blocks[-1][: stop - numbers[-1] * BLOCK]
        blocks[0] = blocks[0][start % BLOCK :]
        return b"".join(blocks)

    def _block(self, number: int, wanted: int) -> bytes:
        held, key = self._url.store.blocks, (self._url.place, number)
        if key not in held:
            self._fetch(number, wanted)
        held[key] = block = held.pop(key)
        while len(held) > HELD_BLOCKS:
            del held[next(iter(held))]
        return block

    def _fetch(self, first: int, wanted: int) -> None:
        """A reader that goes on where it stopped gets twice as much each time."""
        store, place, ahead = self._url.store, self._url.place, self._runs.pop(first, 1)
        end = min(max(wanted, first + ahead), first + _BLOCKS_A_REQUEST)
        end = next((n for n in range(first, end) if (place, n) in store.blocks), end)
        data = store.read(self._url, first * BLOCK, min(end * BLOCK, self.size))
        for at in range(0, len(data), BLOCK):
            store.blocks[place, first + at // BLOCK] = data[at : at + BLOCK]
        self._runs[end] = min(2 * ahead, _BLOCKS_A_REQUEST)
        if len(self._runs) > _FOLLOWED_RUNS:
            del self._runs[next(iter(self._runs))]

    def mapped(self) -> Span:
        return Span(self, range(self.size))

    def stream(self) -> IO[bytes]:
        return io.BufferedReader(ByteStream(self.read, self.size))

    def check(self) -> None:
        """What is held is of the version that was opened, and nothing is mapped."""

    def damaged(self, cause: str) -> BatchlensError:
        """A library may pass a failed request on as an error of its own. That is no damage."""
        if (failure := self._url.store.failure) is not None:
            return type(failure)(*failure.args)
        return super().damaged(cause)
