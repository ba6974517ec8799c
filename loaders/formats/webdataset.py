"""A WebDataset shard: neighbouring members of a tar file that share a key are one sample.

The members are listed here, from any offset, because `tarfile` would keep them all in memory.
"""

from __future__ import annotations

import re
import tarfile
from collections.abc import Iterator
from itertools import groupby, islice
from typing import Any, NamedTuple

from batchlens.core.errors import BatchlensError, reason
from batchlens.core.sample import Sample
from batchlens.core.values import as_mapping, normalise
from batchlens.files import strict_json
from batchlens.files.text import without_bom
from batchlens.loaders.file import DataFile, part_of
from batchlens.loaders.formats.file_array import MAX_VALUE_BYTES
from batchlens.loaders.formats.npy import read_npy
from batchlens.loaders.formats.safetensors import read_safetensors
from batchlens.loaders.samples.record import sample_of
from batchlens.loaders.source import Source, Stage
from batchlens.loaders.splits import Chunk, ChunkedSplit

_BLOCK = tarfile.BLOCKSIZE
_MAX_EXTENSION_BYTES = 1 << 20
_MAX_SEARCH_BYTES = 256 << 20
_PAX_ENTRY = re.compile(rb"^\d+ (path|size)=(.*)$", re.MULTILINE)
MAX_MEMBERS = 4096
_CHUNK_ROWS = 64
_END = -1
_PICKLES = ("pt", "pth", "pyd", "pkl", "pickle")
_TEXTS = ("txt", "text", "transcript")
_NUMBERS = ("cls", "cls2", "class", "count", "index", "inx", "id")
_STRUCTURED = ("npy", "npz", "safetensors", "json", "jsn", *_PICKLES)


class TarMember(NamedTuple):
    name: str
    start: int
    """The offset of its first header."""
    data: range | None
    """None if its header is damaged."""


def _header(block: bytes) -> tarfile.TarInfo | None:
    try:
        header = tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")
    except tarfile.HeaderError:
        return None
    return header if header.size >= 0 else None


def _member_name(raw: bytes) -> str:
    return raw.partition(b"\0")[0].decode(errors="surrogateescape")


def _next_header(file: DataFile, start: int) -> int | None:
    for at in range(start, start + _MAX_SEARCH_BYTES, 1 << 16):
        if not (raw := file.read(at, at + (1 << 16))):
            return None
        for place in (found.start() - 257 for found in re.finditer(b"ustar", raw)):
            if place % _BLOCK == 0 and _header(raw[place : place + _BLOCK]):
                return at + place
    raise file.damaged(f"no member follows byte {start:,}")


def tar_members(file: DataFile, start: int) -> Iterator[TarMember]:
    """The regular files. After a damaged header, it continues at the next valid one."""
    at, extended = start, dict[bytes, bytes]()
    while True:
        if len(block := file.read(at, at + _BLOCK)) < _BLOCK:
            raise file.damaged("its tar archive has no end")
        if (header := _header(block)) is None:
            following = _next_header(file, at + _BLOCK)
            if any(block):
                yield TarMember(_member_name(block[:100]), start, None)
            if following is None:
                return
            # This also reads archives joined with `cat`.
            start, at, extended = following, following, {}
            continue
        size = int(extended.get(b"size", header.size)) if header.isreg() else header.size
        data = range(at + _BLOCK, at + _BLOCK + max(size, 0))
        at = data.stop + -data.stop % _BLOCK
        if header.type in (tarfile.XHDTYPE, tarfile.GNUTYPE_LONGNAME):
            raw = file.read(data.start, min(data.stop, data.start + _MAX_EXTENSION_BYTES))
            is_pax = header.type == tarfile.XHDTYPE
            extended |= dict(_PAX_ENTRY.findall(raw)) if is_pax else {b"path": raw}
            continue
        if header.isreg():
            yield TarMember(_member_name(extended.get(b"path", b"")) or header.name, start, data)
        start, extended = at, {}


def _key_and_extension(member: TarMember) -> tuple[str, str]:
    """`a/00001.input_ids.npy` has the key `a/00001` and the extension `input_ids.npy`."""
    folder, slash, name = member.name.rpartition("/")
    stem, _, extension = name.partition(".")
    return folder + slash + stem, extension


def _is_data(member: TarMember) -> bool:
    """macOS adds `._name` beside each file."""
    hidden = member.name.rpartition("/")[2].startswith(".")
    return member.data is None or (bool(_key_and_extension(member)[1]) and not hidden)


class _WebDatasetSplit(ChunkedSplit):
    def __init__(self, file: DataFile) -> None:
        super().__init__()
        self._file = file

    def _samples(self, start: int) -> Iterator[list[TarMember]]:
        found = filter(_is_data, tar_members(self._file, start))
        for key, group in groupby(found, lambda member: _key_and_extension(member)[0]):
            if len(sample := list(islice(group, MAX_MEMBERS + 1))) > MAX_MEMBERS:
                raise self._file.damaged(f"over {MAX_MEMBERS:,} members have the key {key}")
            yield sample

    def find_chunk(self, start: int) -> Chunk | None:
        if start == _END:
            return None
        samples: list[list[TarMember]] = []
        try:
            for sample in islice(self._samples(start), _CHUNK_ROWS + 1):
                samples.append(sample)
            is_last = len(samples) <= _CHUNK_ROWS
        except BatchlensError:
            if len(samples) < 2:  # Else return the samples before the damage first.
                raise
            is_last = False
        stop = _END if is_last else samples.pop()[0].start
        return self.keep_first(Chunk(start, stop, len(samples)), samples)

    def load_chunk(self, chunk: Chunk) -> list[list[TarMember]]:
        return list(islice(self._samples(chunk.start), chunk.rows))

    def read(self, index: int) -> Sample:
        members = self.record_at(index)
        fields: dict[str, Any] = {"__key__": _key_and_extension(members[0])[0]}
        for member in members:
            extension = _key_and_extension(member)[1]
            name, _, suffix = extension.rpartition(".")
            try:
                value = normalise(self._decoded(member, suffix.lower()))
            except Exception as error:
                raise self._file.damaged(f"{member.name}: {reason(error)}") from error
            if name or suffix.lower() not in (*_STRUCTURED, *_TEXTS):
                named = {name or suffix: value}
            else:
                named = dict(as_mapping(value) or sample_of(index, value).fields)
            fields |= named if named.keys().isdisjoint(fields) else {extension: value}
        return Sample(index, fields)

    def _decoded(self, member: TarMember, suffix: str) -> Any:
        if member.data is None:
            raise ValueError("its header cannot be read")
        if (size := len(member.data)) > MAX_VALUE_BYTES:
            raise ValueError(f"it is over the limit of {MAX_VALUE_BYTES >> 20} MB")
        read = part_of(self._file.read, member.data.start, size)
        if suffix == "npy":
            return read_npy(read, size)
        if suffix == "npz":
            from batchlens.loaders.formats.npz import read_npz

            return read_npz(self._file, read, size)
        if suffix == "safetensors":
            return read_safetensors(read, size)
        raw = read(0, size)
        if suffix in _PICKLES:
            from batchlens.loaders.formats.pt.layouts import unpickle

            return unpickle(raw)
        if suffix in _STRUCTURED:
            return strict_json.parse(without_bom(raw))
        return raw.decode() if suffix in _TEXTS else int(raw) if suffix in _NUMBERS else raw


def open_file(file: DataFile, stage: Stage | None) -> Source:
    shard = _WebDatasetSplit(file)
    if shard.reaches(0) and shard.damage is not None and shard.known == 1:
        raise shard.damage
    return Source.of("webdataset", shard)
