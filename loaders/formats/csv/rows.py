"""CSV and TSV, whose cells may hold lists."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from batchlens.core.errors import BatchlensError
from batchlens.core.printable import counted, shortened
from batchlens.core.sample import Sample
from batchlens.loaders.file import DataFile
from batchlens.loaders.formats.csv.cells import (
    holds_text,
    is_ambiguous,
    reader_for,
    scalar,
    stray_text,
)
from batchlens.loaders.formats.csv.layout import MAX_RECORD_BYTES, Head
from batchlens.loaders.samples.record import positional_names, sample_of
from batchlens.loaders.source import Source, Stage
from batchlens.loaders.splits import Chunk, Chunked

_VOTERS = 32
_INDEX_NAMES = ("", "Unnamed: 0")


class _Table(Chunked):
    def __init__(self, file: DataFile, head: Head) -> None:
        super().__init__()
        self._file, self._dialect = file, head.dialect
        first = 0 if head.header is None else head.header + 1
        self._start = head.ends[first - 1] if first else 0
        self._header = head.rows[first - 1] if first else None
        self.names = [_text(name).strip() for name in self._header or [b""] * head.width]
        rows = [row for row in head.rows[first:] if len(row) == len(self.names)][:_VOTERS]
        columns = [[_text(row[n]) for row in rows] for n in range(len(self.names))]
        self._readers = list(map(reader_for, self.names, columns))
        self.ambiguous = {
            n: next(cell for cell in column if not cell.strip().isdecimal() and cell.strip())
            for n, column in enumerate(columns)
            if is_ambiguous(column, head.dialect.delimiter == b";")
            and not isinstance(self._readers[n](column[0]), list)
        }
        for n in self.ambiguous:
            self._readers[n] = str
        self.mixed = {
            n: cell
            for n, column in enumerate(columns)
            if self._readers[n] is str and n not in self.ambiguous and (cell := stray_text(column))
        }
        if self._header is None and rows:
            values = tuple(reader(c[0]) for reader, c in zip(self._readers, columns, strict=True))
            self.names = positional_names(list(sample_of(0, dict(enumerate(values))).values()))
        # pandas writes its index first, and a trailing delimiter makes an empty last column.
        self.left_out = {
            n
            for n, name in enumerate(self.names)
            if name in _INDEX_NAMES
            and all(c.strip().isdecimal() if not n else not c for c in columns[n])
        }
        self.names = [name or f"field_{n}" for n, name in enumerate(self.names)]

    def _records(self, start: int) -> tuple[list[bytes], int]:
        """Files that were joined repeat their header."""
        found, stop = self._dialect.records_from(self._file, start)
        header, cells = self._header, self._dialect.cells
        return [
            record
            for _, record in found
            if not (header and header[-1] in record[-256:] and cells(record) == header)
        ], stop

    def scan(self, start: int) -> Chunk | None:
        start = start or self._start
        if start - (self.chunks[-1].stop if self.chunks else 0) > MAX_RECORD_BYTES:
            raise self._file.damaged(f"over {MAX_RECORD_BYTES >> 20} MB of it hold no record")
        records, stop = self._records(start)
        self._look_for_text(records)
        return Chunk(start, stop, len(records)) if stop > start else None

    @property
    def _numeric(self) -> list[int]:
        """The columns that have held no text so far."""
        readers = enumerate(self._readers)
        return [n for n, reader in readers if reader is scalar and n not in self.left_out]

    def _look_for_text(self, records: list[bytes]) -> None:
        if numeric := self._numeric:
            rows = [row for row in map(self._dialect.cells, records) if self._fits(row)]
            for n in numeric:
                if holds_text(_text(row[n]) for row in rows if row):
                    self._readers[n] = str

    def _fits(self, cells: list[bytes] | None) -> bool:
        width = len(self.names)
        return cells is not None and len(cells) >= width and not any(cells[width:])

    def settle_types(self, text: Collection[str] = ()) -> Collection[str]:
        for n in self._numeric:
            if self.names[n] in text:
                self._readers[n] = str
        while self._numeric and not self.complete:
            self.advance()
        return [name for name, read in zip(self.names, self._readers, strict=True) if read is str]

    def load(self, chunk: Chunk) -> list[bytes]:
        return self._records(chunk.start)[0]

    def read(self, index: int) -> Sample:
        records, place = self.locate(index)
        if (cells := self._dialect.cells(records[place])) is None:
            raise self._file.damaged("a quote in this row is not closed, or not doubled")
        if not self._fits(cells):
            raise self._file.damaged(
                f"this row has {counted(len(cells), 'cell')} for {len(self.names)} columns"
            )
        try:
            texts = [cell.decode() for cell in cells]
        except UnicodeDecodeError as error:
            raise BatchlensError(
                f"Its row in {self._file.path} is not UTF-8.", "Save the file as CSV UTF-8."
            ) from error
        kept = (n for n in range(len(self.names)) if n not in self.left_out)
        return sample_of(index, {self.names[n]: self._readers[n](texts[n]) for n in kept})


def _text(cell: bytes) -> str:
    return cell.decode(errors="replace")


def open_file(file: DataFile, stage: Stage | None) -> Source:
    head = Head.of(file)
    table = _Table(file, head)
    if twice := [name for name in table.names if table.names.count(name) > 1]:
        raise BatchlensError(f"{file.path} has two columns named {twice[0]!r}.", "Rename one.")
    notes = ["The unnamed first column is taken for an index, and left out."] * (
        0 in table.left_out
    )
    if head.header is None:
        notes.append("No row names the columns, so the first is a sample.")
    elif head.header:
        notes.append(f"Left out, being above the header: {counted(head.header, 'line')}.")
    notes += [
        f"{table.names[n]} is kept as text, since {cell} is not the same number in every country."
        for n, cell in table.ambiguous.items()
    ]
    notes += [
        f"{table.names[n]} is kept as text, since {shortened(cell, 40)!r} stands among its numbers."
        for n, cell in table.mixed.items()
    ]
    return replace(Source.of("csv", table), notes=tuple(notes))
