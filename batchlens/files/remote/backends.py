"""What fsspec is asked, and how. Failures are the backend's own; `store.py` explains them."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import fsspec

from batchlens.core.errors import StoreError
from batchlens.files.remote.url import Url

SILENCE_SECONDS = 4.0
_VERSIONS = ("ETag", "etag", "generation", "blob_id", "LastModified", "last_modified", "mtime")


class Entry(NamedTuple):
    st_size: int
    version: str = ""
    """An ETag or a time. Empty if the store gives neither."""
    is_dir: bool = False


def changed(url: Url) -> StoreError:
    return StoreError(f"{url} has changed since it was opened.", "Open it again (r in the app).")


def backend_for(url: Url) -> Backend:
    return _Http(url) if url.is_http else _S3(url) if url.scheme in ("s3", "s3a") else Backend(url)


class Backend:
    def __init__(self, url: Url) -> None:
        # Nothing is shared or kept, so that `r` meets new credentials and new objects.
        self._fs, _ = fsspec.core.url_to_fs(
            self._address(url),
            skip_instance_cache=True,
            use_listings_cache=False,
            **self._options(url, fsspec.config.conf.get(url.scheme, {})),
        )

    def _options(self, url: Url, configured: dict[str, Any]) -> dict[str, Any]:
        return {}

    def _address(self, url: Url) -> str:
        return url.address

    def entry(self, url: Url) -> Entry:
        self._fs.invalidate_cache(self._address(url))
        return _entry(self._fs.info(self._address(url)))

    def read(self, url: Url, start: int, stop: int, opened: Entry) -> bytes:
        """`cat_file` takes no condition, so the object is looked at again afterwards."""
        try:
            data: bytes = self._fs.cat_file(self._address(url), start=start, end=stop)
        except OSError as error:
            if not isinstance(error, TimeoutError) and self.entry(url) != opened:
                raise changed(url) from None  # It shrank, and the range is past its end.
            raise
        if self.entry(url) != opened:
            raise changed(url)
        return data

    def children(self, url: Url) -> dict[str, Entry | None]:
        """A folder's name ends in a slash. An entry is None if the listing does not give it."""
        own = self._fs._strip_protocol(self._address(url)).strip("/")
        found: dict[str, Entry | None] = {}
        for info in self._fs.ls(self._address(url), detail=True):
            if (path := info["name"].strip("/")) != own:
                entry = _entry(info)
                name = path.rpartition("/")[2] + "/" * entry.is_dir
                found[name] = None if info.get("islink") else entry
        return found


def _entry(info: dict[str, Any]) -> Entry:
    if info["type"] == "directory":
        return Entry(0, is_dir=True)
    return Entry(int(info["size"]), next((str(info[k]) for k in _VERSIONS if info.get(k)), ""))


class _S3(Backend):
    """Left alone, s3fs repeats botocore's own repeats, and a dead server takes minutes."""

    def __init__(self, url: Url) -> None:
        super().__init__(url)
        self._fs.retries = 1

    def _options(self, url: Url, configured: dict[str, Any]) -> dict[str, Any]:
        key, _, secret = map(unquote, url.login.removesuffix("@").partition(":"))
        patience = dict.fromkeys(("connect_timeout", "read_timeout"), SILENCE_SECONDS)
        config = {**patience, "retries": {"total_max_attempts": 1}}
        login = {"key": key, "secret": secret} if secret else {}
        return {"config_kwargs": config | configured.get("config_kwargs", {}), **login}

    def _address(self, url: Url) -> str:
        return f"s3://{url.place}"


class _Answered(Exception):
    """The headers were all that was wanted."""


class _Http(Backend):
    """fsspec takes a whole file for the range that it asked for, and any failure for a 404.

    So each answer's headers are looked at first, through aiohttp's `raise_for_status`.
    """

    def _options(self, url: Url, configured: dict[str, Any]) -> dict[str, Any]:
        from aiohttp import ClientTimeout

        timeout = ClientTimeout(connect=SILENCE_SECONDS, sock_read=SILENCE_SECONDS)
        client = {"timeout": timeout, "trust_env": True} | configured.get("client_kwargs", {})
        headers = configured.get("headers", {}) | {"Accept-Encoding": "identity"}
        return {"client_kwargs": client, "headers": headers, "encoded": True, "simple_links": False}

    def _address(self, url: Url) -> str:
        """A signature covers the very spelling, so only what cannot be sent is quoted."""
        return quote(url.address, safe="%/:?=&@+,;$!*'()[]~")

    def entry(self, url: Url) -> Entry:
        """By a GET, which is all that a signed URL allows."""

        async def look(response: Any) -> None:
            if response.status == 416:
                raise _Answered(Entry(0))
            self._fs._raise_not_found_for_status(response, "")
            is_page = response.content_type == "text/html"
            if is_page and (response.url.path.endswith("/") or not url.suffix):
                raise _Answered(Entry(0, is_dir=True))
            if is_page and response.status != 206:
                raise StoreError(f"{url} is a web page, not data.", "Use the link that downloads.")
            if response.status == 206:
                await response.read()  # Then the connection serves again.
            raise _Answered(_described(url, response))

        try:
            self._fs.cat_file(self._address(url), start=0, end=1, raise_for_status=look)
        except _Answered as answer:
            entry: Entry = answer.args[0]
        return entry

    def read(self, url: Url, start: int, stop: int, opened: Entry) -> bytes:
        async def look(response: Any) -> None:
            if response.status == 416:
                raise changed(url)
            self._fs._raise_not_found_for_status(response, "")
            if _described(url, response) != opened:
                raise changed(url)
            if response.status != 206 and stop - start < opened.st_size:
                raise _no_ranges(url)

        address = self._address(url)
        return bytes(self._fs.cat_file(address, start=start, end=stop, raise_for_status=look))

    def children(self, url: Url) -> dict[str, Entry | None]:
        """The links of an index page, less those that sort it or lead elsewhere."""
        page = self._address(replace(url, place=f"{url.place}/"))
        bare = self._address(replace(url, place=f"{url.place}/", query=""))
        found: dict[str, Entry | None] = {}
        with suppress(FileNotFoundError):
            for link in self._fs.ls(page, detail=False):
                name = link.removeprefix(f"{page}/").removeprefix(bare).removeprefix("./")
                if name.strip("./") and not set(name.removesuffix("/")) & set("/?#"):
                    found[unquote(name)] = None
        return found


def _described(url: Url, response: Any) -> Entry:
    headers, is_part = response.headers, response.status == 206
    size = headers.get("Content-Range" if is_part else "Content-Length", "").rpartition("/")[2]
    if not size.isdecimal() or headers.get("Content-Encoding", "identity") != "identity":
        raise _no_ranges(url)
    return Entry(int(size), headers.get("ETag") or headers.get("Last-Modified", ""))


def _no_ranges(url: Url) -> StoreError:
    return StoreError(
        f"The server of {url} does not send parts of a file (HTTP Range).",
        "Download the file, and open the copy.",
    )
