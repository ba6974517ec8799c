"""Parquet. Only the footer is read up front, and then a few rows of one row group at a time."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from batchlens.core.block import Cut, Stretch
from batchlens.core.coverage import LeftOut
from batchlens.core.errors import BatchlensError, StoreError, reason
from batchlens.core.sample import Sample
from batchlens.loaders.file import DataFile
from batchlens.loaders.formats.arrow.rows import ArrowRows, reading
from batchlens.loaders.source import Source, Split, Stage

_PAGE_ROWS = 64
_HELD_BYTES = 64 << 20


class _Parquet(Split):
    """A row group can hold millions of rows, and decodes only from its start."""

    def __init__(self, file: DataFile) -> None:
        self._file = file
        path = file.path
        stream = pa.OSFile(bytes(path)) if isinstance(path, Path) else file.stream()
        self._parquet = pq.ParquetFile(
            stream, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
        )
        footer = self._parquet.metadata
        sizes = [footer.row_group(group).num_rows for group in range(footer.num_row_groups)]
        if min(sizes, default=0) < 0:
            raise file.damaged(f"a row group counts {min(sizes):,} rows")
        self._firsts = [0, *accumulate(sizes)]
        self.known = self._firsts[-1]
        self._rows = ArrowRows(file, self._parquet.schema_arrow)
        self.unlisted = footer.num_rows - self.known
        """Rows that the footer counts, and no row group holds."""
        self.class_names, self.notes = self._rows.class_names, self._rows.notes
        if footer.num_rows not in (0, self.known):
            counts = f"{footer.num_rows:,} rows, and its row groups {self.known:,}"
            self.notes += (f"{path} may be damaged: its footer counts {counts}.",)
        self._held: dict[range, pa.RecordBatch] = {}
        self._pages: Iterator[pa.RecordBatch] = iter(())
        self._ahead = range(0)  # The rows that `_pages` has yet to give.

    def read(self, index: int) -> Sample:
        self._file.check()
        rows = self._rows_with(index)
        return self._rows.sample(index, self._held[rows], index - rows.start)

    def original(self, index: int) -> pa.RecordBatch:
        rows = self._rows_with(index)
        return self._held[rows].slice(index - rows.start, 1)

    def stretch(self, start: int, stop: int, cut: Cut) -> Stretch:
        self._file.check()
        parts, index, room = [], start, cut.bytes
        stop = min(stop, start + cut.rows, self.known)
        with suppress(BatchlensError):  # Its own index says why.
            while index < stop and room > 0:
                rows = self._rows_with(index)
                parts.append(self._held[rows].slice(index - rows.start, stop - index))
                index, room = index + parts[-1].num_rows, room - parts[-1].get_total_buffer_size()
        if (block := self._rows.block(start, parts, cut.paths)) is None:
            return super().stretch(start, index if parts else stop, cut)
        return Stretch(start, index, [block])

    def seam(self, index: int, slack: int) -> int:
        return next((first for first in self._firsts if 0 <= first - index <= slack), index)

    def _rows_with(self, index: int) -> range:
        held = next((rows for rows in reversed(self._held) if index in rows), None)
        return held or self._decode(index)

    def _decode(self, index: int) -> range:
        if index not in self._ahead:
            group = bisect_right(self._firsts, index) - 1
            self._pages = self._parquet.iter_batches(_PAGE_ROWS, [group], use_threads=False)
            self._ahead = range(self._firsts[group], self._firsts[group + 1])
        while True:
            try:
                page = next(self._pages)
            except (pa.ArrowException, OSError, StopIteration, StoreError) as error:
                self._ahead = range(0)
                is_short = isinstance(error, StopIteration)
                why = "a row group has fewer rows than it counts" if is_short else reason(error)
                raise self._file.damaged(why) from error
            rows, self._ahead = self._ahead[: page.num_rows], self._ahead[page.num_rows :]
            if index - rows.stop < 64 * _PAGE_ROWS:  # Keep those before it, for scrolling back.
                self._hold(rows, page)
            if index in rows:
                return rows

    def _hold(self, rows: range, page: pa.RecordBatch) -> None:
        self._held.pop(rows, None)
        self._held[rows] = page
        most = max(_HELD_BYTES // max(page.get_total_buffer_size(), 1 << 18), 2)
        while len(self._held) > most:
            del self._held[next(iter(self._held))]


def open_file(file: DataFile, stage: Stage | None) -> Source:
    with reading(file):
        split = _Parquet(file)
    source = replace(Source.of("parquet", split), notes=split.notes)
    if split.unlisted <= 0:
        return source
    why = f"its footer counts {split.unlisted:,} more rows than its row groups hold"
    return source.leaving_out(lambda: [LeftOut("file", f"part of {file.path.name}", why, 1)])
