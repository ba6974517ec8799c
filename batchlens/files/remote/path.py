"""A URL with a connection to its store, which can be used like a `Path`."""

from __future__ import annotations

import errno
import hashlib
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from batchlens.core.errors import AccessDeniedError, BatchlensError
from batchlens.files.remote.url import Url

if TYPE_CHECKING:
    from batchlens.files.remote.backends import ObjectInfo
    from batchlens.files.remote.store import Store

# A URL that is signed again names the same file. Any other parameter may choose the file.
_SIGNING = r"(?i)[?&](x-amz-[^=]*|x-goog-[^=]*|sig|signature|expires|se|st)=[^&]*"
_MAX_QUICK_REQUESTS = 16


@dataclass(frozen=True)
class RemotePath(Url):
    store: Store = field(repr=False, compare=False, kw_only=True)

    def absolute(self) -> RemotePath:
        return self

    def stat(self) -> ObjectInfo:
        if (info := self.store.info(self)) is None:
            raise self._not_found()
        return info

    def is_file(self) -> bool:
        return (info := self._info()) is not None and not info.is_dir

    def is_dir(self) -> bool:
        return (info := self._info()) is not None and info.is_dir

    def read_bytes(self) -> bytes:
        if not self.is_file():
            raise self._not_found()
        return self.store.read(self, 0, self.stat().st_size)

    def version(self) -> int | None:
        """A number that changes with the object. None if the store gives no ETag or time."""
        if not (info := self.stat()).version:
            return None
        identity = ascii((str(self), re.sub(_SIGNING, "", self.query), info))
        return int(hashlib.sha256(identity.encode()).hexdigest()[:15], 16)

    def _info(self) -> ObjectInfo | None:
        try:
            return self.store.info(self)
        except AccessDeniedError:  # A store that forbids listing answers 403 for a missing object.
            self.store.failure = None
            return None

    def _not_found(self) -> FileNotFoundError:
        return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self))


Location: TypeAlias = Path | RemotePath


def connect(url: Url) -> RemotePath:
    """Each call makes a new store, with empty caches."""
    from batchlens.files.remote.store import Store  # It imports fsspec, which is slow.

    if re.search(r"::\w+://", url.address):
        raise BatchlensError(
            "Chained URLs (with ::) are not supported.", "Name the file's own URL."
        )
    return RemotePath(url.scheme, url.place, url.login, url.query, store=Store(url))


class RemoteFiles(NamedTuple):
    """The folder of a remote source, and the files that the source is made of."""

    folder: RemotePath
    files: list[RemotePath]

    def stamp(self, quick: bool) -> list[object] | None:
        """The files' versions, for a cache key.

        None if the store gives none, or if `quick` and that would take many requests.
        """
        store = self.folder.store
        if quick and sum(file.place not in store.seen for file in self.files) > _MAX_QUICK_REQUESTS:
            return None
        versions = [file.version() if store.info(file) else "missing" for file in self.files]
        return None if None in versions else [*versions]
