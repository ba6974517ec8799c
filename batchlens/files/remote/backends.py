"""The only calls to fsspec. They raise its errors, which `store.py` turns into messages."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import fsspec

from batchlens.core.errors import StoreError
from batchlens.files.remote.url import Url

TIMEOUT_SECONDS = 4.0
_VERSION_KEYS = ("ETag", "etag", "generation", "blob_id", "LastModified", "last_modified", "mtime")


class ObjectInfo(NamedTuple):
    st_size: int
    version: str = ""
    """An ETag or a time. Empty if the store gives neither."""
    is_dir: bool = False


def changed_error(url: Url) -> StoreError:
    return StoreError(f"{url} has changed since it was opened.", "Open it again (r in the app).")


def backend_for(url: Url) -> Backend:
    if url.scheme == "hf" and not url.place.startswith("buckets/"):  # A bucket has no commits.
        return _Hub(url)
    return _Http(url) if url.is_http else _S3(url) if url.scheme in ("s3", "s3a") else Backend(url)


class Backend:
    def __init__(self, url: Url) -> None:
        # No caching, so that opening again picks up new credentials and new objects.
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

    def info(self, url: Url) -> ObjectInfo:
        self._fs.invalidate_cache(self._address(url))
        return _object_info(self._fs.info(self._address(url)))

    def read(self, url: Url, start: int, stop: int, opened: ObjectInfo) -> bytes:
        """`cat_file` has no If-Match, so the object's version is checked after the read."""
        try:
            data: bytes = self._fs.cat_file(self._address(url), start=start, end=stop)
        except OSError as error:
            if not isinstance(error, TimeoutError) and self.info(url) != opened:
                raise changed_error(url) from None  # It shrank, and the range is past its end.
            raise
        if self.info(url) != opened:
            raise changed_error(url)
        return data

    def children(self, url: Url) -> dict[str, ObjectInfo | None]:
        """A folder's name ends in a slash. The info is None if the listing does not give it."""
        folder = fsspec.core.strip_protocol(self._address(url)).strip("/")
        children: dict[str, ObjectInfo | None] = {}
        for details in self._fs.ls(self._address(url), detail=True):
            if (path := details["name"].strip("/")) != folder:
                info, name = _object_info(details), path.rpartition("/")[2]
                name = f"{name}/" if info.is_dir else name
                children[name] = None if details.get("islink") else info
        return children


def _object_info(info: dict[str, Any]) -> ObjectInfo:
    if info["type"] == "directory":
        return ObjectInfo(0, is_dir=True)
    version = next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), "")
    return ObjectInfo(int(info["size"]), version)


class _S3(Backend):
    """s3fs retries on top of botocore's retries, so a dead server would take minutes."""

    def __init__(self, url: Url) -> None:
        super().__init__(url)
        self._fs.retries = 1

    def _options(self, url: Url, configured: dict[str, Any]) -> dict[str, Any]:
        key, _, secret = map(unquote, url.login.removesuffix("@").partition(":"))
        timeouts = dict.fromkeys(("connect_timeout", "read_timeout"), TIMEOUT_SECONDS)
        config = {**timeouts, "retries": {"total_max_attempts": 1}}
        login = {"key": key, "secret": secret} if secret else {}
        return {"config_kwargs": config | configured.get("config_kwargs", {}), **login}

    def _address(self, url: Url) -> str:
        return f"s3://{url.place}"


class _Hub(Backend):
    """Reads the commit that it finds first. That cannot change, so no read needs checking.

    The hub limits the rate of requests, and it tells a file's version by listing its folder.
    """

    def __init__(self, url: Url) -> None:
        self._commits: dict[tuple[str, str, str], str] = {}
        self._fs = fsspec.filesystem("hf", skip_instance_cache=True)

    def _address(self, url: Url) -> str:
        from huggingface_hub import HfApi

        try:
            path = self._fs.resolve_path(url.address)
        except (NotImplementedError, ValueError):  # It is above a repository, such as an owner.
            raise FileNotFoundError from None
        if (key := (path.repo_type, path.repo_id, path.revision)) not in self._commits:
            api = HfApi(self._fs.endpoint, self._fs.token)
            only_commit: Any = ["sha"]  # Or the answer would name every file.
            info = api.repo_info(
                path.repo_id, revision=path.revision, repo_type=path.repo_type, expand=only_commit
            )
            self._commits[key] = info.sha or path.revision
        kind = "" if path.repo_type == "model" else f"{path.repo_type}s/"
        return f"hf://{kind}{path.repo_id}@{self._commits[key]}/{path.path_in_repo}".rstrip("/")

    def info(self, url: Url) -> ObjectInfo:
        return _object_info(self._fs.info(self._address(url), expand_info=False))

    def read(self, url: Url, start: int, stop: int, opened: ObjectInfo) -> bytes:
        """With fsspec's own cache, each read would fetch five megabytes more."""
        return bytes(self._fs.cat_file(self._address(url), start, stop, cache_type="none"))


class _HeadersRead(Exception):
    """Ends a request early, and carries the `ObjectInfo` from its headers."""


class _Http(Backend):
    """fsspec mistakes a whole file for the range that it asked for, and any failure for a 404.

    So each response's headers are checked first, in aiohttp's `raise_for_status` hook.
    """

    def _options(self, url: Url, configured: dict[str, Any]) -> dict[str, Any]:
        from aiohttp import ClientTimeout

        timeout = ClientTimeout(connect=TIMEOUT_SECONDS, sock_read=TIMEOUT_SECONDS)
        client = {"timeout": timeout, "trust_env": True} | configured.get("client_kwargs", {})
        headers = configured.get("headers", {}) | {"Accept-Encoding": "identity"}
        return {"client_kwargs": client, "headers": headers, "encoded": True, "simple_links": False}

    def _address(self, url: Url) -> str:
        """A signature covers the exact spelling, so quote only what cannot be sent as it is."""
        return quote(url.address, safe="%/:?=&@+,;$!*'()[]~")

    def info(self, url: Url) -> ObjectInfo:
        """Uses GET, since a signed URL does not allow HEAD."""

        async def inspect(response: Any) -> None:
            if response.status == 416:
                raise _HeadersRead(ObjectInfo(0))
            _raise_for_status(response)
            is_page = response.content_type == "text/html"
            if is_page and (response.url.path.endswith("/") or not url.suffix):
                raise _HeadersRead(ObjectInfo(0, is_dir=True))
            if is_page and response.status != 206:
                raise StoreError(f"{url} is a web page, not data.", "Use the link that downloads.")
            if response.status == 206:
                await response.read()  # So that the connection can be reused.
            raise _HeadersRead(_info_from_headers(url, response))

        try:
            self._fs.cat_file(self._address(url), start=0, end=1, raise_for_status=inspect)
        except _HeadersRead as headers:
            info: ObjectInfo = headers.args[0]
        return info

    def read(self, url: Url, start: int, stop: int, opened: ObjectInfo) -> bytes:
        async def inspect(response: Any) -> None:
            if response.status == 416:
                raise changed_error(url)
            _raise_for_status(response)
            if _info_from_headers(url, response) != opened:
                raise changed_error(url)
            if response.status != 206 and stop - start < opened.st_size:
                raise _no_ranges_error(url)

        address = self._address(url)
        return bytes(self._fs.cat_file(address, start=start, end=stop, raise_for_status=inspect))

    def children(self, url: Url) -> dict[str, ObjectInfo | None]:
        """The links of an index page, without its sort links and those to other folders."""
        page = self._address(replace(url, place=f"{url.place}/"))
        bare = self._address(replace(url, place=f"{url.place}/", query=""))
        children: dict[str, ObjectInfo | None] = {}
        with suppress(FileNotFoundError):
            for link in self._fs.ls(page, detail=False):
                name = link.removeprefix(f"{page}/").removeprefix(bare).removeprefix("./")
                if name.strip("./") and not set(name.removesuffix("/")) & set("/?#"):
                    children[unquote(name)] = None
        return children


def _raise_for_status(response: Any) -> None:
    if response.status == 404:
        raise FileNotFoundError
    response.raise_for_status()


def _info_from_headers(url: Url, response: Any) -> ObjectInfo:
    headers, is_part = response.headers, response.status == 206
    size = headers.get("Content-Range" if is_part else "Content-Length", "").rpartition("/")[2]
    if not size.isdecimal() or headers.get("Content-Encoding", "identity") != "identity":
        raise _no_ranges_error(url)
    return ObjectInfo(int(size), headers.get("ETag") or headers.get("Last-Modified", ""))


def _no_ranges_error(url: Url) -> StoreError:
    return StoreError(
        f"The server of {url} does not send parts of a file (HTTP Range).",
        "Download the file, and open the copy.",
    )
