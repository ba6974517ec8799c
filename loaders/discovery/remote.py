"""From a URL to a source: a file, a folder or a glob in a remote store."""

from __future__ import annotations

import glob
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from urllib.parse import unquote

from batchlens.core.coverage import LeftOut
from batchlens.core.errors import AccessDeniedError, BatchlensError, StoreError
from batchlens.files.remote.path import RemoteFiles, RemotePath, connect
from batchlens.files.remote.url import Url
from batchlens.loaders.discovery.file_names import (
    companions,
    is_shard_index,
    split_name,
    with_split_name,
)
from batchlens.loaders.discovery.folder import FolderReader
from batchlens.loaders.discovery.local import (
    file_format,
    not_saved_error,
    open_config,
    open_entries,
    open_tree,
)
from batchlens.loaders.discovery.saved_dataset import is_datasets_folder
from batchlens.loaders.formats.registry import SHARD_INDEX, TokenWindow
from batchlens.loaders.formats.sniffing import open_file
from batchlens.loaders.source import Source, Stage


@dataclass(frozen=True)
class _RemoteFolder(FolderReader):
    root: RemotePath
    tracked: list[RemotePath] = field(default_factory=list)

    def children(self, folder: str) -> Iterator[str]:
        return iter(_children(self.root / folder))

    def left_out(
        self, format: str, entries: Collection[str] | None = None, cause: str = ""
    ) -> list[LeftOut]:
        try:
            return super().left_out(format, entries, cause)
        except BatchlensError as error:
            is_outage = isinstance(error, StoreError) and not isinstance(error, AccessDeniedError)
            if is_outage or format != "datasets":
                raise
            # A saved dataset lists its own shards, so it opens even if listing is forbidden.
            return []

    def track(self, names: Iterable[str]) -> None:
        self.tracked.extend(self.root / name for name in sorted(names))


def open_url(
    address: Url,
    format: str | None = None,
    stage: Stage | None = None,
    window: TokenWindow | None = None,
    split: str | None = None,
) -> Source:
    of_files, url = file_format(format), connect(address)
    files = _RemoteFolder(url, of_files, stage, window)
    try:
        info, refusal = url.store.info(url), None
    except AccessDeniedError as error:  # A folder's files may be readable when the folder is not.
        info, refusal = None, error
    if info is not None and not info.is_dir and format != "datasets":
        source = with_split_name(open_file(url, format, stage, window), split_name(url.name))
        # Also track the files that its loader asked for, such as the other half of a pair.
        siblings = [replace(url, place=place) for place in url.store.seen]
        files = replace(files, root=url.parent, tracked=siblings)
    elif info is None and glob.has_magic(url.place.partition("/")[2]):
        root, parts = _split_pattern(url)
        files = replace(files, root=root)
        if not (matches := list(dict.fromkeys(files.matches(parts)))):
            raise BatchlensError(f"No file matches {url}.", "Check the pattern.")
        source = open_entries(matches, files)
        files.track(_companions(root, matches))
    elif is_datasets_folder(url) or (info is not None and format != "datasets"):
        source = open_tree(files, split)
    elif info is None and (url / SHARD_INDEX).is_file():  # It needs no listing.
        source = files.open_files([SHARD_INDEX])
    elif info is None:
        if not (config := open_config(replace(files, root=url.parent), url.name)):
            raise refusal or BatchlensError(f"{url} does not exist.", "Check the address.")
        source = config
    else:
        raise not_saved_error(url)
    if source.format in ("mds", "litdata"):
        from batchlens.loaders.discovery.shard_indexes import listed_files

        files.track(listed_files(files.root, filter(is_shard_index, {*files.read, url.name})))
    for each in source.splits.values():
        each.is_stored, each.store = False, url.store
    return replace(source, remote=RemoteFiles(files.root, files.tracked))


def _children(folder: RemotePath) -> list[str]:
    return [name for name in folder.store.children(folder) if not name.startswith(".")]


def _split_pattern(url: RemotePath) -> tuple[RemotePath, list[str]]:
    """The folder before the first wildcard, and the parts after it."""
    parts = url.place.split("/")
    first = next(n for n, part in enumerate(parts) if n and glob.has_magic(part))
    rest = [unquote(part) if url.is_http else part for part in parts[first:]]
    return replace(url, place="/".join(parts[:first])), rest


def _companions(root: RemotePath, matches: Sequence[str]) -> set[str]:
    """The files that a loader may read later: those of the same stem, an index, and a mask."""
    stems = {name.rpartition(".")[0] or name for name in matches}
    folders = {name[: name.rfind("/") + 1] for name in matches}
    listed = {folder + name for folder in folders for name in _children(root / folder[:-1])}
    files = (name for name in listed.difference(matches) if not name.endswith("/"))
    named = {other for name in matches for other in companions(name)}
    return {n for n in files if n.rpartition(".")[0] in stems or n in named or is_shard_index(n)}
