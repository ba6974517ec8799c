"""A JSON file: an array of records, an object of columns or splits, or one of our exports."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from batchlens.core.errors import BatchlensError
from batchlens.core.indices import format_indices
from batchlens.core.values import MAX_DEPTH, Array, DeferredRows
from batchlens.files import export_format, strict_json
from batchlens.files.text import without_bom
from batchlens.loaders.file import DataFile
from batchlens.loaders.formats.json import lines
from batchlens.loaders.formats.json.lines import (
    MAX_RECORD_BYTES,
    WINDOW,
    JsonRecords,
    json_error_text,
    line_end,
    next_content,
)
from batchlens.loaders.formats.json.parity import parity_source
from batchlens.loaders.formats.registry import format_by_suffix
from batchlens.loaders.samples.shapes import has_token_rows
from batchlens.loaders.source import DEFAULT_SPLIT, Source, Stage
from batchlens.loaders.splits import Chunk, ColumnSplit
from batchlens.loaders.structure import source_of
from batchlens.speech.parity import results_file

MAX_EAGER_BYTES = 4 << 20
_MAX_LAZY_MEMBERS = 4096
_KEY = re.compile(rb'\s*("(?:[^"\\]|\\.)*")\s*:')
_QUOTE, _COMMA = ord('"'), ord(",")
_STRUCTURAL = bytes(byte in b'"[]{}' for byte in range(256))
_STEP = np.zeros(256, np.int64)
_STEP[list(b"[{")], _STEP[list(b"]}")] = 1, -1


class JsonArray(JsonRecords):
    """The elements of the array whose bracket is at `start`."""

    def index_chunk(self, start: int) -> Chunk | None:
        if start and self.file.read(start, start + 1) != b",":
            return None
        start = (start or self.start) + 1
        for commas, end in _separators(self.file, start, self.file.size):
            if end is not None:
                last = int(commas[-1]) + 1 if len(commas) else start
                return Chunk(start, end, len(commas) + (next_content(self.file, last)[0] < end))
            if len(commas):
                return Chunk(start, int(commas[-1]), len(commas))
        raise self.file.damaged("its JSON array never closes")

    def split_records(self, chunk: Chunk) -> list[bytes]:
        raw, first = self.file.read(chunk.start, chunk.stop), chunk.start
        return [raw[span.start - first : span.stop - first] for span in self.record_spans(chunk)]

    def record_spans(self, chunk: Chunk) -> list[range]:
        """The bytes of each element, without the commas."""
        windows = _separators(self.file, chunk.start, chunk.stop)
        ends = [at for commas, _ in windows for at in commas.tolist()]
        starts = [chunk.start, *(at + 1 for at in ends)]
        return list(map(range, starts, [*ends, chunk.stop]))


class _LazyJsonArray(DeferredRows):
    def __init__(self, array: JsonArray) -> None:
        self._array = array

    def __len__(self) -> int:
        return self._array.count()

    def __getitem__(self, row: int) -> Any:
        self._array.reaches(row)
        return self._array.parsed(row)

    def load(self) -> list[Any]:
        return [self[row] for row in range(len(self))]


def open_file(file: DataFile, stage: Stage | None) -> Source:
    head = file.read(0, 4)
    start, opener = next_content(file, len(head) - len(without_bom(head)))
    if _is_lines(file, start):
        return lines.open_file(file, stage)
    if opener == b"[" and next_content(file, start + 1)[1] in (b"{", b"["):
        if not file.read(max(file.size - 4096, 0), file.size).rstrip().endswith(b"]"):
            raise file.damaged("its JSON array never closes")
        return Source.of("json", JsonArray(file, start))
    content = _lazy_value(file, start, file.size)
    if isinstance(content, dict) and export_format.KEY in content:
        whole = content if file.size <= MAX_EAGER_BYTES else _parse(file, start, file.size)
        return _export_source(export_format.read_export(whole, str(file.path)), stage)
    if isinstance(content, dict) and results_file.KEY in content:
        whole = _parse(file, start, file.size)
        return parity_source(results_file.read_parity(whole, str(file.path)))
    # json.dump writes one line too, so a lone line is a record only if the name says so.
    is_named_jsonl = format_by_suffix(file.path.name) == "jsonl"
    is_one_line = is_named_jsonl and line_end(file, start, file.size) >= file.size - 2
    if is_one_line and not has_token_rows(content):
        return lines.open_file(file, stage)
    return source_of(_from_pandas(content), "json", stage)


def _from_pandas(content: Any) -> Any:
    """The layouts of `DataFrame.to_json`, as columns or rows. Anything else stays as it is."""
    if not isinstance(content, dict) or not content:
        return content
    if content.keys() - {"index"} == {"columns", "data"}:
        return [dict(zip(content["columns"], row, strict=False)) for row in content["data"]]
    if all(isinstance(part, dict) and part for part in content.values()):
        if all(map(str.isdecimal, content)):
            return list(content.values())
        if all(key.isdecimal() for column in content.values() for key in column):
            rows = dict.fromkeys(key for column in content.values() for key in column)
            return {name: list(map(column.get, rows)) for name, column in content.items()}
    return content


def _is_lines(file: DataFile, start: int) -> bool:
    """Whether the file has a value on each of several lines, and not one value in all."""
    limit = start + MAX_RECORD_BYTES // 4
    spans: list[tuple[int, int]] = []
    while len(spans) < 3 and start < limit and file.read(start, start + 1):
        spans.append((start, line_end(file, start, limit)))
        start = next_content(file, spans[-1][1])[0]
    if len(spans) < 2:
        return False
    if _parses(file, *spans[0]):
        return True
    # The first line may be the one bad record. In a document, lines end in commas or brackets.
    return all(file.read(a, a + 1) in b"[{" and _parses(file, a, b) for a, b in spans[1:])


def _parses(file: DataFile, start: int, stop: int) -> bool:
    try:
        strict_json.parse(file.read(start, min(stop, start + MAX_RECORD_BYTES)))
    except ValueError:
        return False
    return True


def _parse(file: DataFile, start: int, stop: int) -> Any:
    try:
        return strict_json.parse(file.read(start, stop))
    except ValueError as error:
        raise BatchlensError(
            f"{file.path} is cut short or not valid JSON: {json_error_text(error)}.",
            "If it has one record a line, pass --format jsonl.",
        ) from error


def _lazy_value(file: DataFile, start: int, stop: int, depth: int = 0) -> Any:
    """Parse a small value. Leave the arrays of a large one on disk."""
    start, opener = next_content(file, start)
    if stop - start <= MAX_EAGER_BYTES or opener not in (b"[", b"{") or depth > MAX_DEPTH:
        return _parse(file, start, stop)
    if opener == b"[":
        return _LazyJsonArray(JsonArray(file, start))
    ends: list[int] = []
    for commas, end in _separators(file, start + 1, stop):
        ends += commas.tolist() + ([] if end is None else [end])
    if end is None or next_content(file, end + 1)[0] < stop or len(ends) > _MAX_LAZY_MEMBERS:
        return _parse(file, start, stop)
    members = {}
    for before, after in zip([start, *ends], ends, strict=False):
        if (key := _KEY.match(file.read(before + 1, before + 4096))) is None:
            return _parse(file, start, stop)
        name = strict_json.parse(key.group(1))
        members[name] = _lazy_value(file, before + 1 + key.end(), after, depth + 1)
    return members


def _export_source(export: export_format.Export, stage: Stage | None) -> Source:
    about, indices = export.about, export.added.get("sample_indices")
    rows = f" #{format_indices(indices)}" if indices else ""
    return Source(
        "export",
        {about.get("split") or DEFAULT_SPLIT: ColumnSplit(export.batch, stage != "sample")},
        stage or "batch",
        convention=export.convention,
        tokenizer=about.get("tokenizer"),
        origin=f"{about.get('source')}{rows}",
    )


def _separators(file: DataFile, start: int, stop: int) -> Iterator[tuple[Array, int | None]]:
    """Finds the elements of an array or an object without parsing them.

    Yields, for each window, the offsets of the commas between elements, and that of the closing
    bracket once it is met. `start` is just after the opening bracket or one of those commas.
    """
    depth, quoted = 0, 0
    while start < stop:
        raw = file.read(start, min(start + WINDOW, stop))
        while raw.endswith(b"\\") and (more := file.read(start + len(raw), start + len(raw) + 64)):
            raw += more  # An escape must not straddle two windows.
        if b"\\" in raw:
            raw = raw.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        data = np.frombuffer(raw, np.uint8)
        marks = np.flatnonzero(np.frombuffer(raw.translate(_STRUCTURAL), np.bool_))
        # Entry n is the state between mark n-1 and mark n.
        quotes = np.cumsum(np.append(quoted, data[marks] == _QUOTE)) % 2
        depths = np.cumsum(np.append(depth, _STEP[data[marks]] * (1 - quotes[1:])))
        between = np.diff(marks, prepend=0, append=len(data))
        is_outside = np.repeat((depths == 0) & (quotes == 0), between)
        commas = np.flatnonzero(is_outside & (data == _COMMA))
        if len(closed := np.flatnonzero(depths < 0)):
            end = int(marks[closed[0] - 1])
            yield commas[commas < end] + start, end + start
            return
        yield commas + start, None
        depth, quoted, start = int(depths[-1]), int(quotes[-1]), start + len(raw)
