"""CSV and TSV, whose cells may hold lists."""

from __future__ import annotations

from collections.abc import Collection

from batchlens.core.errors import BatchlensError
from batchlens.core.printable import counted
from batchlens.core.sample import Sample
from batchlens.loaders.file import DataFile
from batchlens.loaders.formats.csv.cells import ColumnType
from batchlens.loaders.formats.csv.layout import MAX_RECORD_BYTES, Cells, CsvHead, read_records
from batchlens.loaders.samples.record import sample_of
from batchlens.loaders.samples.tuples import positional_names
from batchlens.loaders.source import Source, Stage
from batchlens.loaders.splits import Chunk, ChunkedSplit

_PROBED_ROWS = 32
_INDEX_NAMES = ("", "Unnamed: 0")


class CsvSplit(ChunkedSplit):
    def __init__(self, file: DataFile, head: CsvHead) -> None:
        super().__init__()
        self.file, self._delimiter = file, head.delimiter
        first = 0 if head.header is None else head.header + 1
        self._start = head.ends[first - 1] if first else 0
        self._header = head.rows[first - 1] if first else None
        names = [_printable(name).strip() for name in self._header or [""] * head.width]
        rows = [row for row in head.rows[first:] if len(row) == len(names)][:_PROBED_ROWS]
        columns = [[_printable(row[n]) for row in rows] for n in range(len(names))]
        types = [ColumnType(name, columns[n], head.delimiter) for n, name in enumerate(names)]
        if self._header is None and rows:
            values = {n: types[n].parse(column[0]) for n, column in enumerate(columns)}
            names = positional_names(list(sample_of(0, values).values()))
        self.names = [name or f"field_{n}" for n, name in enumerate(names)]
        self.types = dict(enumerate(types))
        """By position, for the columns that become fields."""
        for n, name in enumerate(names):
            # pandas writes its index first, and a trailing delimiter makes an empty last column.
            is_filler = all(c.strip().isdecimal() if n == 0 else not c for c in columns[n])
            if name in _INDEX_NAMES and is_filler:
                del self.types[n]

    def _rows(self, start: int) -> tuple[list[Cells], int]:
        """Files that were joined repeat their header."""
        records, stop = read_records(self.file, start, self._delimiter)
        return [cells for _, cells in records if cells is None or cells != self._header], stop

    def find_chunk(self, start: int) -> Chunk | None:
        start = start or self._start
        if start - (self.chunks[-1].stop if self.chunks else 0) > MAX_RECORD_BYTES:
            raise self.file.damaged(f"over {MAX_RECORD_BYTES >> 20} MB of it hold no record")
        rows, stop = self._rows(start)
        valid = [cells for cells in rows if cells and self._fits(cells)]
        for n, column in self.types.items():
            column.update(cells[n] for cells in valid)
        return self.keep_first(Chunk(start, stop, len(rows)), rows) if stop > start else None

    def load_chunk(self, chunk: Chunk) -> list[Cells]:
        return self._rows(chunk.start)[0]

    def record_spans(self, chunk: Chunk) -> list[range]:
        """The bytes of each row, from the end of the record before it."""
        records, _ = read_records(self.file, chunk.start, self._delimiter)
        starts = [chunk.start, *(end for end, _ in records)]
        return [
            range(start, end)
            for start, (end, cells) in zip(starts, records, strict=False)
            if cells is None or cells != self._header
        ]

    def _fits(self, cells: list[str]) -> bool:
        return len(cells) >= len(self.names) and not any(cells[len(self.names) :])

    def settle_types(self, text: Collection[str] = ()) -> Collection[str]:
        for n, column in self.types.items():
            if self.names[n] in text and column.may_change:
                column.kind = "text"
        while not self.complete and any(column.may_change for column in self.types.values()):
            self.advance()
        return [self.names[n] for n, column in self.types.items() if column.kind == "text"]

    def read(self, index: int) -> Sample:
        if (cells := self.record_at(index)) is None:
            raise self.file.damaged("a quote in this row is not closed, or not doubled")
        if not self._fits(cells):
            raise self.file.damaged(
                f"this row has {counted(len(cells), 'cell')} for {len(self.names)} columns"
            )
        try:
            "".join(cells).encode()
        except UnicodeEncodeError as error:
            raise BatchlensError(
                f"Its row in {self.file.path} is not UTF-8.", "Save the file as CSV UTF-8."
            ) from error
        return sample_of(index, {self.names[n]: c.parse(cells[n]) for n, c in self.types.items()})


def _printable(cell: str) -> str:
    return cell.encode(errors="surrogateescape").decode(errors="replace")


def open_file(file: DataFile, stage: Stage | None) -> Source:
    head = CsvHead.of(file)
    split = CsvSplit(file, head)
    if twice := [name for name in split.names if split.names.count(name) > 1]:
        raise BatchlensError(f"{file.path} has two columns named {twice[0]!r}.", "Rename one.")
    notes = []
    if split.names and 0 not in split.types:
        notes.append("Skipped the unnamed first column, which looks like a row index.")
    if head.header is None:
        notes.append("Found no header, so the first row is read as a sample.")
    elif head.header:
        notes.append(f"Skipped {counted(head.header, 'line')} above the header.")
    notes += [
        f"{split.names[n]} is kept as text, since {column.why_text}."
        for n, column in split.types.items()
        if column.why_text
    ]
    return Source.of("csv", split, notes)
