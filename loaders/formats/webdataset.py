"""A WebDataset shard: the neighbouring members of a tar file that share a key are one sample."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby, islice
from typing import Any

from batchlens.core.errors import BatchlensError, reason
from batchlens.core.sample import Sample
from batchlens.core.values import as_mapping, normalise
from batchlens.files import strict_json
from batchlens.files.text import without_bom
from batchlens.loaders.file import DataFile, part_of
from batchlens.loaders.formats.file_array import MAX_VALUE_BYTES
from batchlens.loaders.formats.tar_members import Member, members
from batchlens.loaders.samples.record import sample_of
from batchlens.loaders.source import Source, Stage
from batchlens.loaders.splits import Chunk, ChunkedSplit

MAX_MEMBERS = 4096
_CHUNK_ROWS = 64
_ENDED = -1
_PICKLES = ("pt", "pth", "pyd", "pkl", "pickle")
_TEXTS = ("txt", "text", "transcript")
_NUMBERS = ("cls", "cls2", "class", "count", "index", "inx", "id")
_STRUCTURED = ("npy", "npz", "safetensors", "json", "jsn", *_PICKLES)


def _parts(member: Member) -> tuple[str, str]:
    """`a/00001.input_ids.npy` has the key `a/00001`, and the rest says what it is."""
    folder, slash, name = member.name.rpartition("/")
    stem, _, rest = name.partition(".")
    return folder + slash + stem, rest


def _is_data(member: Member) -> bool:
    """macOS adds `._name` beside each file."""
    hidden = member.name.rpartition("/")[2].startswith(".")
    return member.data is None or (bool(_parts(member)[1]) and not hidden)


class _Shard(ChunkedSplit):
    def __init__(self, file: DataFile) -> None:
        super().__init__()
        self._file = file

    def _samples(self, start: int) -> Iterator[list[Member]]:
        found = filter(_is_data, members(self._file, start))
        for key, group in groupby(found, lambda member: _parts(member)[0]):
            if len(sample := list(islice(group, MAX_MEMBERS + 1))) > MAX_MEMBERS:
                raise self._file.damaged(f"over {MAX_MEMBERS:,} members have the key {key}")
            yield sample

    def find_chunk(self, start: int) -> Chunk | None:
        if start == _ENDED:
            return None
        starts: list[int] = []
        try:
            for sample in islice(self._samples(start), _CHUNK_ROWS + 1):
                starts.append(sample[0].start)
        except BatchlensError:
            if len(starts) < 2:  # Else those before the damage come first.
                raise
            return Chunk(start, starts[-1], len(starts) - 1)
        if len(starts) > _CHUNK_ROWS:
            return Chunk(start, starts[-1], _CHUNK_ROWS)
        return Chunk(start, _ENDED, len(starts))

    def load_chunk(self, chunk: Chunk) -> list[list[Member]]:
        return list(islice(self._samples(chunk.start), chunk.rows))

    def read(self, index: int) -> Sample:
        samples, place = self.locate(index)
        fields: dict[str, Any] = {"__key__": _parts(samples[place][0])[0]}
        for member in samples[place]:
            rest = _parts(member)[1]
            name, _, suffix = rest.rpartition(".")
            try:
                value = normalise(self._decoded(member, suffix.lower()))
            except Exception as error:
                raise self._file.damaged(f"{member.name}: {reason(error)}") from error
            if name or suffix.lower() not in (*_STRUCTURED, *_TEXTS):
                named = {name or suffix: value}
            else:
                named = dict(as_mapping(value) or sample_of(index, value).fields)
            fields |= named if named.keys().isdisjoint(fields) else {rest: value}
        return Sample(index, fields)

    def _decoded(self, member: Member, suffix: str) -> Any:
        if member.data is None:
            raise ValueError("its header cannot be read")
        if (size := len(member.data)) > MAX_VALUE_BYTES:
            raise ValueError(f"it is over the limit of {MAX_VALUE_BYTES >> 20} MB")
        read = part_of(self._file.read, member.data.start, size)
        if suffix == "npy":
            from batchlens.loaders.formats.npy import array_in

            return array_in(read, size)
        if suffix == "npz":
            from batchlens.loaders.formats.npz import arrays_in

            return arrays_in(self._file, read, size)
        if suffix == "safetensors":
            from batchlens.loaders.formats.safetensors import tensors_in

            return tensors_in(read, size)
        raw = read(0, size)
        if suffix in _PICKLES:
            from batchlens.loaders.formats.pt.embedded import unpickled

            return unpickled(raw)
        if suffix in _STRUCTURED:
            return strict_json.parse(without_bom(raw))
        return raw.decode() if suffix in _TEXTS else int(raw) if suffix in _NUMBERS else raw


def open_file(file: DataFile, stage: Stage | None) -> Source:
    shard = _Shard(file)
    if shard.reaches(0) and shard.damage is not None and shard.known == 1:
        raise shard.damage
    return Source.of("webdataset", shard)
