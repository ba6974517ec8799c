"""The records of a CSV file with their byte offsets, and its delimiter and header."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, islice
from typing import TypeAlias

from batchlens.files.csv_records import csv_records
from batchlens.files.text import decode
from batchlens.loaders.file import DataFile

Cells: TypeAlias = list[str] | None
"""None if the quotes do not pair up. Bytes that are not UTF-8 are kept as lone surrogates."""

MAX_RECORD_BYTES = 16 << 20
_WINDOW = 1 << 18
_PROBED_RECORDS = 200
_MAX_NAME_BYTES = 80
_NOT_A_NAME = re.compile(r'[\[\]{}"\n]|\A\s*-?\d+\s*\Z', re.ASCII)
_WORD = re.compile(r"[A-Za-z_][\w .-]*", re.ASCII)
_EXCEL_DELIMITER = re.compile(r"sep=(.)\s")


def read_records(
    file: DataFile, start: int, delimiter: str, limit: int | None = None
) -> tuple[list[tuple[int, Cells]], int]:
    """A window of records, each with the offset after it, and the offset of the next window."""
    size = _WINDOW
    while True:
        raw = file.read(start, start + size)
        is_last, is_largest = len(raw) < size, size >= MAX_RECORD_BYTES
        if not raw.strip(b" \r\n" + delimiter.encode()):
            return [], start + len(raw)
        if not is_last:  # Keep whole lines.
            raw = raw[: max(raw.rfind(b"\n"), raw.rfind(b"\r")) + 1]
        offsets = list(accumulate(map(len, raw.splitlines(keepends=True)), initial=start))
        records: list[tuple[int, Cells]] = []
        text = raw.decode(errors="surrogateescape")
        for cells, first, last in islice(csv_records(text, delimiter), limit):
            may_close_later = cells is None and last == len(offsets) - 1 and not is_last
            if may_close_later and (records or not is_largest):
                break
            records.append((offsets[first if cells is None else last], cells))
        if records or is_last:
            return records, records[-1][0] if records else offsets[-1]
        if is_largest:
            raise file.damaged(f"a record is over the limit of {MAX_RECORD_BYTES >> 20} MB")
        size *= 4


@dataclass(frozen=True)
class CsvHead:
    """The first records of a file, split by one delimiter."""

    delimiter: str
    ends: list[int]
    rows: list[list[str]]

    @classmethod
    def of(cls, file: DataFile) -> CsvHead:
        """With the delimiter that fits best, unless Excel's `sep=;` line names it."""
        if declared := _EXCEL_DELIMITER.match(decode(file.read(0, 16), "replace")):
            return cls._split_by(declared[1], file, skip=1)
        usual = "\t" if ".tsv" in file.path.name.lower() else ","
        window = file.read(0, _WINDOW)
        heads = {
            delimiter: cls._split_by(delimiter, file)
            for delimiter in "\t,;|"
            if delimiter == usual or delimiter.encode() in window or b"\n" not in window
        }
        # The commas inside `[1, 2]` can give equal widths too, so prefer a split with a header.
        best = max(heads.values(), key=lambda h: h.agreement + (0 if h.header is None else 0.5))
        return best if best.agreement > 0.5 else heads[usual]

    @classmethod
    def _split_by(cls, delimiter: str, file: DataFile, skip: int = 0) -> CsvHead:
        records = read_records(file, 0, delimiter, _PROBED_RECORDS)[0][skip:]
        return cls(delimiter, [end for end, _ in records], [cells or [] for _, cells in records])

    @cached_property
    def width(self) -> int:
        return Counter(map(len, self.rows)).most_common(1)[0][0] if self.rows else 0

    @property
    def agreement(self) -> float:
        """The share of rows that have the usual width."""
        alike = sum(len(row) == self.width for row in self.rows)
        return alike / len(self.rows) if self.width > 1 else 0

    @cached_property
    def header(self) -> int | None:
        """The row that names the columns. Titles and comments above it are narrower."""
        for number, row in enumerate(self.rows[:16]):
            below = self.rows[number + 1 : number + 2]
            if not all(row[1:-1]) and below and all(map(_WORD.fullmatch, below[0])):
                continue  # Headings of groups of columns.
            if len(row) >= self.width and (self.width < 3 or sum(map(bool, row)) > 1):
                return number if all(map(_is_column_name, row)) else None
        return None


def _is_column_name(cell: str) -> bool:
    return len(cell.encode(errors="replace")) <= _MAX_NAME_BYTES and not _NOT_A_NAME.search(cell)


def looks_like_table(file: DataFile) -> bool:
    """For a file whose suffix is not `.csv` or `.tsv`."""
    head = CsvHead.of(file)
    return len(head.rows) > 2 and head.header == 0 and head.agreement > 0.9
