"""A parsed URL, which never prints its login or its query."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import TypeVar
from urllib.parse import quote, unquote

U = TypeVar("U", bound="Url")

_SCHEME = re.compile(r"(?!file://)(\w+::)*[A-Za-z][\w+.-]+://")
# The rest are compiled only when there is a URL, to keep start-up short.
# A secret key may contain a slash. `host:80/` is a port and not a password.
_LOGIN = r"(?:[^/:@\s\[]*:(?!\d+[/?])[^@\s]*@)?(?:[^/?\s]*@)?"
# Outside HTTP, a question mark is a wildcard unless a parameter follows.
_PARTS = rf"(?s)(.+?)://({_LOGIN})(.*?)(\?.*=.*)?"
_HTTP_PARTS = rf"(?is)(https?)://({_LOGIN})([^?#]*)(\?[^#]*)?(?:#.*)?"
_IN_TEXT = rf"(?<=://){_LOGIN}([^\s?]*)(?:\?[^\s=]*=\S*)?"


def is_url(name: object) -> bool:
    """`file://` counts as a path, so that an export still refuses to overwrite it."""
    return isinstance(name, str) and _SCHEME.match(name) is not None


def without_secrets(text: str) -> str:
    """Remove the logins and the queries from all URLs in a text."""
    return re.sub(_IN_TEXT, r"\1", text) if "://" in text else text


@dataclass(frozen=True)
class Url:
    scheme: str
    place: str
    """The host or the bucket, and the path."""
    login: str = field(default="", repr=False)
    query: str = field(default="", repr=False)

    @classmethod
    def parse(cls, text: str) -> Url:
        parts = re.fullmatch(_HTTP_PARTS, text) or re.fullmatch(_PARTS, text)
        assert parts is not None
        scheme, login, place, query = parts.groups("")
        return cls(scheme.lower(), place.rstrip("/"), login, query)

    def __str__(self) -> str:
        return without_secrets(f"{self.scheme}://{self.place}")

    @property
    def address(self) -> str:
        """The full URL, secrets included. Never show it."""
        return f"{self.scheme}://{self.login}{self.place}{self.query}"

    @property
    def is_http(self) -> bool:
        return self.scheme in ("http", "https")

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
    def parent(self: U) -> U:
        return replace(self, place=self.place.rpartition("/")[0] or self.place)

    def __truediv__(self: U, name: str) -> U:
        """The query stays, since one signature may cover a whole folder."""
        if not name:
            return self
        return replace(self, place=f"{self.place}/{quote(name) if self.is_http else name}")
