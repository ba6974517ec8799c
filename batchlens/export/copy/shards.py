"""The files of a split, each with the rows of it that stay, and the copy of one such file."""

from __future__ import annotations

from typing import IO, NamedTuple

from batchlens.core.errors import BatchlensError
from batchlens.core.values import Array
from batchlens.export.copy.text import TextSplit, codec_named, codec_of, copy_text
from batchlens.files.remote.path import Location
from batchlens.loaders.file import DataFile, data_file
from batchlens.loaders.formats.json.document import JsonArray
from batchlens.loaders.source import Split
from batchlens.loaders.splits import ConcatSplit, UnreadableSplit

INSTEAD = "`export --idx` writes chosen samples as .jsonl, .parquet or .pt."
_PIECE_BYTES = 1 << 20


class Shard(NamedTuple):
    path: Location
    rows: range
    """Its indices in the split."""
    keep: Array
    """One boolean for each of them."""
    owner: Split
    number: int

    @property
    def split(self) -> Split:
        """It is opened on demand, since a folder may have more shards than can be open at once."""
        return self.owner.part(self.number) if isinstance(self.owner, ConcatSplit) else self.owner

    @property
    def is_omitted(self) -> bool:
        """All of its rows go, and it would not be a valid file without them."""
        is_emptied = len(self.keep) > 0 and not self.keep.any()
        return is_emptied and isinstance(self.split, JsonArray | UnreadableSplit)


def shards_of(split: Split, keep: Array) -> list[Shard]:
    """The split has been counted, and has `files`."""
    assert split.files is not None
    paths = split.files.paths
    if not isinstance(split, ConcatSplit):
        return [Shard(paths[0], range(len(keep)), keep, split, 0)]
    spans = map(split.rows_of, range(len(paths)))
    return [
        Shard(path, rows, keep[rows.start : rows.stop], split, number)
        for number, (path, rows) in enumerate(zip(paths, spans, strict=True))
    ]


def copy_bytes(file: DataFile, out: IO[bytes]) -> None:
    for start in range(0, file.size, _PIECE_BYTES):
        out.write(file.read(start, start + _PIECE_BYTES))


def copy_shard(shard: Shard, out: IO[bytes], name: str) -> None:
    """`name` is that of the new file. If it is not the shard's, it says how to compress text."""
    stored, keep = data_file(shard.path), shard.keep
    has_codec = codec_of(stored)
    codec = has_codec if name == shard.path.name else codec_named(name)
    if keep.all() and codec == has_codec:
        copy_bytes(stored, out)
        return
    split = shard.split
    size = split.file.stored.size if isinstance(split, TextSplit) else stored.size
    if (split.count(), size) != (len(keep), stored.size):
        raise BatchlensError(
            f"{shard.path} has changed since it was opened.", "Wait until it is written."
        )
    if split.damage is not None and keep[-1]:
        raise BatchlensError(
            f"{split.damage.cause} What follows the damage cannot be copied.",
            f"Index {shard.rows[-1]} stands for all of that. Drop it too, to keep the rest.",
        )
    if isinstance(split, TextSplit):
        copy_text(split, keep, out, codec)
        return
    from batchlens.export.copy import arrow  # Only these need pyarrow.

    if stored.read(0, 4) == b"PAR1":
        arrow.copy_parquet(stored, keep, out)
    elif is_copyable(split):
        arrow.copy_arrow(stored, keep, out, split.damage is not None)
    else:
        raise BatchlensError(f"{shard.path} does not hold one record after another.", INSTEAD)


def is_copyable(split: Split) -> bool:
    """Whether the rows of one file are records that can be taken out."""
    if isinstance(split, TextSplit):
        return True
    from batchlens.loaders.formats.arrow.rows import RecordBatchSplit

    return isinstance(split, RecordBatchSplit)
