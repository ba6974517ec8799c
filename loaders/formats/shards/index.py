"""The `index.json` of a folder of shards, and the split that it describes."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from batchlens.core.errors import BatchlensError, StoreError, reason
from batchlens.files.text import decode
from batchlens.loaders.file import DataFile
from batchlens.loaders.formats.compressed import MAX_DOCUMENT_BYTES
from batchlens.loaders.formats.registry import SHARD_INDEX
from batchlens.loaders.source import Split
from batchlens.loaders.splits import ConcatSplit, UnreadableSplit


class Shard(NamedTuple):
    names: tuple[str, ...]
    """Its file, relative to the index. For MosaicML, the plain one and then the compressed one."""
    rows: int
    entry: dict[str, Any]
    """All that the index says about it."""


class ShardIndex(NamedTuple):
    file: DataFile
    shards: list[Shard]
    config: dict[str, Any]


@contextmanager
def index_errors(file: DataFile) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise file.damaged(f"it lacks the key {error}") from error
    except (AttributeError, IndexError, RecursionError, TypeError, ValueError) as error:
        raise file.damaged(reason(error)) from error


def read_index(file: DataFile) -> ShardIndex:
    if file.size > MAX_DOCUMENT_BYTES:
        raise BatchlensError(f"{file.path} is over the limit of {MAX_DOCUMENT_BYTES >> 20} MB.")
    with index_errors(file):
        content = json.loads(decode(file.read(0, file.size)))
        if "chunks" in content:
            shards = [Shard((c["filename"],), c["chunk_size"], c) for c in content["chunks"]]
        else:
            shards = [Shard(_mds_names(s), s["samples"], s) for s in content["shards"]]
        for shard in shards:
            if type(shard.rows) is not int or not 0 <= shard.rows < 1 << 30:
                raise ValueError(f"it counts {shard.rows!r} samples in {shard.names[0]}")
            for path in map(PurePosixPath, shard.names):
                if path.is_absolute() or ".." in path.parts:
                    raise ValueError(f"it names {path}, which is outside its folder")
        return ShardIndex(file, shards, dict(content.get("config") or {}))


def _mds_names(entry: dict[str, Any]) -> tuple[str, ...]:
    return tuple(part["basename"] for part in (entry["raw_data"], entry.get("zip_data")) if part)


def index_for(file: DataFile) -> ShardIndex:
    """`file` is the index, or one shard. Then the result lists only that shard."""
    if file.path.name.endswith(SHARD_INDEX):
        return read_index(file)
    if (beside := file.beside(SHARD_INDEX)) is None:
        raise BatchlensError(
            f"{file.path} is a shard, and the {SHARD_INDEX} that describes it cannot be opened.",
            "Put both in one folder. A writer that did not finish leaves no index.",
        )
    index = read_index(beside)
    if not (shards := [shard for shard in index.shards if file.path.name in shard.names]):
        raise BatchlensError(f"{beside.path} does not list {file.path.name}.", "Write them again.")
    return index._replace(shards=shards[:1])


def sharded_split(
    index: ShardIndex, counts: Sequence[int], open_shard: Callable[[Shard, DataFile], Split]
) -> Split:
    """The index has the counts, so a shard that is missing or damaged keeps its indices."""

    def opened(shard: Shard) -> Split:
        if (file := next(filter(None, map(index.file.beside, shard.names)), None)) is None:
            raise BatchlensError(
                f"{index.file.path} lists {shard.names[-1]}, which cannot be opened.",
                "Download or write the data again.",
            )
        file.refuse_pointer()
        return open_shard(shard, file)

    def part(shard: Shard, count: int) -> Split:
        try:
            return opened(shard)
        except StoreError:
            raise
        except BatchlensError as error:
            unreadable = UnreadableSplit(error)
            unreadable.known = count
            return unreadable

    split = ConcatSplit([partial(part, *pair) for pair in zip(index.shards, counts, strict=True)])
    split.assume(counts)
    return split
