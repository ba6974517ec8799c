"""Where the records and cells of delimited text lie.

The `csv` module gives no offsets, and lets one unclosed quote swallow the records after it.
"""

from __future__ import annotations

import codecs
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from batchlens.loaders.file import DataFile

MAX_RECORD_BYTES = 16 << 20
_WINDOW = 1 << 18
_PROBED_RECORDS = 200
_QUOTED = rb' *"([^"]*(?:""[^"]*)*)'
_LINE = re.compile(rb"[^\r\n]*[\r\n]?")
_NAME = re.compile(rb"[^\[\]{}\"\n]{0,80}")
_WORD = re.compile(rb"[A-Za-z_][\w .-]*")
_EXCEL_HINT = re.compile(rb"sep=(.)\s")


@dataclass(frozen=True)
class Dialect:
    delimiter: bytes

    @cached_property
    def _patterns(self) -> tuple[re.Pattern[bytes], ...]:
        mark = re.escape(self.delimiter)
        cell = rb'(?:%s" *|(?! *")([^%s\r\n]*))' % (_QUOTED, mark)
        whole = rb"%s(?:%s%s)*(?:[\r\n]|\Z)" % (cell, mark, cell)
        unfinished = rb"(?:%s%s)*%s\Z" % (cell, mark, _QUOTED)
        return tuple(map(re.compile, (cell + mark, whole, unfinished)))

    def records(self, raw: bytes, final: bool) -> Iterator[tuple[int, bytes]]:
        """Each with the offset after it. One whose quotes are wrong is taken to be one line."""
        _, whole, unfinished = self._patterns
        at = 0
        while at < len(raw):
            at += len(codecs.BOM_UTF8) * raw.startswith(codecs.BOM_UTF8, at)
            found = whole.match(raw, at)
            if found is None and not final and unfinished.match(raw, at):
                return
            found = found or _LINE.match(raw, at)
            assert found is not None
            if found.end() == len(raw) and not final:
                return
            at = found.end()
            if found.group().strip(b" \r\n" + self.delimiter):  # Blank rows take no index.
                yield at, found.group().rstrip(b"\r\n")

    def cells(self, record: bytes) -> list[bytes] | None:
        """None if its quotes are wrong."""
        cell, whole, _ = self._patterns
        if not whole.fullmatch(record):
            return None
        pairs = cell.findall(record + self.delimiter)
        return [bare or quoted.replace(b'""', b'"') for quoted, bare in pairs]

    def records_from(self, file: DataFile, start: int) -> tuple[list[tuple[int, bytes]], int]:
        """Some records, and the offset that the next read starts at."""
        size = _WINDOW
        while True:
            raw = file.read(start, start + size)
            final = len(raw) < size
            if not raw.strip(b" \r\n" + self.delimiter):
                return [], start + len(raw)
            if found := [(start + end, record) for end, record in self.records(raw, final)]:
                return found, found[-1][0]
            if final:
                return [], start + len(raw)
            if size >= MAX_RECORD_BYTES:
                break
            size *= 4
        end, record = next(self.records(raw, True), (len(raw), b""))
        if end == len(raw):
            raise file.damaged(f"a record is over the limit of {MAX_RECORD_BYTES >> 20} MB")
        return [(start + end, record)], start + end


@dataclass(frozen=True)
class Head:
    """The first records of a file, under the delimiter that suits them best."""

    dialect: Dialect
    ends: list[int]
    rows: list[list[bytes]]

    @cached_property
    def width(self) -> int:
        return Counter(map(len, self.rows)).most_common(1)[0][0] if self.rows else 0

    @property
    def agreement(self) -> float:
        alike = sum(len(row) == self.width for row in self.rows)
        return alike / len(self.rows) if self.width > 1 else 0

    @classmethod
    def of(cls, file: DataFile) -> Head:
        told = _EXCEL_HINT.match(file.read(0, 16).removeprefix(codecs.BOM_UTF8))
        marks = [b"\t", b",", b";", b"|"] if told is None else [told.group(1)]
        heads = []
        for dialect in map(Dialect, marks):
            found = dialect.records_from(file, 0)[0][told is not None : _PROBED_RECORDS]
            rows = [dialect.cells(record) or [] for _, record in found]
            heads.append(cls(dialect, [end for end, _ in found], rows))
        # The commas inside `[1, 2]` can agree too, but the header has none of them.
        best = max(heads, key=lambda head: (head.header is not None) * 0.5 + head.agreement)
        tabbed = ".tsv" in file.path.name.lower() or told is not None
        return best if best.agreement > 0.5 else heads[0 if tabbed else 1]

    @cached_property
    def header(self) -> int | None:
        """The row that names the columns. Titles and comments above it are narrower."""
        for number, row in enumerate(self.rows[:16]):
            below = self.rows[number + 1 : number + 2]
            if not all(row[1:-1]) and below and all(map(_WORD.fullmatch, below[0])):
                continue  # Headings of groups of columns.
            if len(row) >= self.width and (self.width < 3 or sum(map(bool, row)) > 1):
                is_number = any(re.fullmatch(rb"\s*-?\d+\s*", name) for name in row)
                return number if all(map(_NAME.fullmatch, row)) and not is_number else None
        return None


def looks_like_table(file: DataFile) -> bool:
    """For a file whose name does not say so."""
    head = Head.of(file)
    return len(head.rows) > 2 and head.header == 0 and head.agreement > 0.9
