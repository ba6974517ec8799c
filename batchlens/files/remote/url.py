"""A URL that stands where a `Path` would, and never prints its secrets."""

from __future__ import annotations

import errno
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, TypeAlias
from urllib.parse import quote, unquote

from batchlens.core.errors import BatchlensError, RefusalError

if TYPE_CHECKING:
    from batchlens.files.remote.store import Entry, Store

_SCHEME = re.compile(r"(?!file://)(\w+::)*[A-Za-z][\w+.-]+://")
# A secret key may hold a slash. A colon before a port starts no password.
_LOGIN = r"(?:[^/:@\s\[]*:(?!\d+[/?])[^@\s]*@)?(?:[^/?\s]*@)?"
# Outside HTTP, a question mark is a wildcard unless a parameter follows.
_PARTS = re.compile(rf"(.+?)://({_LOGIN})(.*?)(\?.*=.*)?", re.DOTALL)
_HTTP_PARTS = re.compile(rf"(https?)://({_LOGIN})([^?#]*)(\?[^#]*)?(?:#.*)?", re.I | re.DOTALL)
_IN_TEXT = re.compile(rf"(?<=://){_LOGIN}([^\s?]*)(?:\?[^\s=]*=\S*)?")


def is_url(name: object) -> bool:
    """`file://` is a path, and so keeps the guards of one, as against exporting over it."""
    return isinstance(name, str) and _SCHEME.match(name) is not None


def without_secrets(text: str) -> str:
    """Any text, less the logins and queries of the URLs in it."""
    return _IN_TEXT.sub(r"\1", text)


@dataclass(frozen=True)
class Url:
    scheme: str
    place: str
    """The host or the bucket, and the path."""
    login: str = field(default="", repr=False)
    query: str = field(default="", repr=False)
    connection: Store | None = field(default=None, repr=False, compare=False)

    @classmethod
    def parse(cls, text: str) -> Url:
        parts = _HTTP_PARTS.fullmatch(text) or _PARTS.fullmatch(text)
        assert parts is not None
        scheme, login, place, query = parts.groups("")
        return cls(scheme.lower(), place.rstrip("/"), login, query)

    def connected(self) -> Url:
        """With a store of its own, which has seen nothing yet."""
        from batchlens.files.remote.store import Store

        if re.search(r"::\w+://", self.address):
            raise BatchlensError("A chain of URLs cannot be opened.", "Name the file's own URL.")
        return replace(self, connection=Store(self))

    def __str__(self) -> str:
        return without_secrets(f"{self.scheme}://{self.place}")

    @property
    def address(self) -> str:
        """With its secrets: for the backend alone."""
        return f"{self.scheme}://{self.login}{self.place}{self.query}"

    @property
    def is_http(self) -> bool:
        return self.scheme in ("http", "https")

    @property
    def store(self) -> Store:
        assert self.connection is not None
        return self.connection

    @property
    def name(self) -> str:
        last = self.place.rpartition("/")[2]
        return unquote(last) if self.is_http else last

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def parent(self) -> Url:
        return replace(self, place=self.place.rpartition("/")[0] or self.place)

    def __truediv__(self, name: str) -> Url:
        """The query stays, since one signature may cover a whole folder."""
        if not name:
            return self
        return replace(self, place=f"{self.place}/{quote(name) if self.is_http else name}")

    def absolute(self) -> Url:
        return self

    def stat(self) -> Entry:
        if (entry := self.store.entry(self)) is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self))
        return entry

    def _seen(self) -> Entry | None:
        try:
            return self.store.entry(self)
        except RefusalError:  # A store that may not be listed says this of what it does not have.
            self.store.failure = None
            return None

    def is_file(self) -> bool:
        return (entry := self._seen()) is not None and not entry.is_dir

    def is_dir(self) -> bool:
        return (entry := self._seen()) is not None and entry.is_dir

    def read_bytes(self) -> bytes:
        if not self.is_file():
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self))
        return self.store.read(self, 0, self.stat().st_size)


Location: TypeAlias = Path | Url
