"""Parquet. Only the footer is read up front, and then a few rows of one row group at a time."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from cachetools import LRUCache

from batchlens.core.block import BlockRange, BlockSpec
from batchlens.core.coverage import LeftOut
from batchlens.core.errors import BatchlensError, StoreError, reason
from batchlens.core.values import Array
from batchlens.loaders.file import DataFile
from batchlens.loaders.formats.arrow.rows import RecordBatchSplit, arrow_errors
from batchlens.loaders.formats.arrow.values import numbers
from batchlens.loaders.formats.unsupported import ENCRYPTED_PARQUET
from batchlens.loaders.source import Source, Stage

_PAGE_ROWS = 64
_PAGE_BYTES = 8 << 20
_SCAN_PAGE_BYTES = 12 << 20  # Larger ones are a little faster, and a worker holds ten times this.
_PAGES_TO_SCROLL_BACK = 64
_CACHE_BYTES = 64 << 20
_SIGNATURE_BYTES = 28  # If only columns are encrypted, the footer is readable and signed.


class _ParquetSplit(RecordBatchSplit):
    """A row group can hold millions of rows, and decodes only from its start."""

    def __init__(self, file: DataFile) -> None:
        self._file = file
        path = file.path
        stream = pa.OSFile(bytes(path)) if isinstance(path, Path) else file.stream()
        self._parquet = pq.ParquetFile(
            stream, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
        )
        footer = self._parquet.metadata
        footer_bytes = int.from_bytes(file.read(file.size - 8, file.size - 4), "little")
        if footer_bytes == footer.serialized_size + _SIGNATURE_BYTES:
            raise ENCRYPTED_PARQUET.error(path)
        sizes = [footer.row_group(group).num_rows for group in range(footer.num_row_groups)]
        if min(sizes, default=0) < 0:
            raise file.damaged(f"a row group counts {min(sizes):,} rows")
        self._group_starts = [0, *accumulate(sizes)]
        self.known = self._group_starts[-1]
        self.set_schema(self._parquet.schema_arrow)
        self.missing_rows = footer.num_rows - self.known
        """Rows that the footer counts, and no row group holds."""
        if footer.num_rows not in (0, self.known):
            counts = f"{footer.num_rows:,} rows, and its row groups {self.known:,}"
            self.notes.append(f"{path} may be damaged: its footer counts {counts}.")
        self._cache: LRUCache[range, pa.RecordBatch] = LRUCache(_CACHE_BYTES, _page_cost)
        self._pages: Iterator[pa.RecordBatch] = iter(())
        self._page_rows = _PAGE_ROWS
        self._undecoded = range(0)  # The rows that are still in `_pages`.

    def batch_at(self, index: int) -> tuple[pa.RecordBatch, int]:
        rows = self._cached(index) or self._decode(index, is_scan=False)
        return self._cache[rows], index - rows.start

    def _cached(self, index: int) -> range | None:
        return next((rows for rows in reversed([*self._cache]) if index in rows), None)

    def read_range(self, start: int, stop: int, spec: BlockSpec) -> BlockRange:
        """A block is one large page, so that its values are not copied together."""
        if self._cached(start) is None:
            with suppress(BatchlensError):  # Reading that row reports it.
                self._decode(start, is_scan=True)
        if (page := self._cached(start)) is not None and len(page) > _PAGE_ROWS:
            stop, spec = min(stop, page.stop), spec._replace(bytes=_SCAN_PAGE_BYTES)
        return super().read_range(start, stop, spec)

    def _values(self, arrays: Sequence[pa.Array]) -> Array:
        return numbers(arrays[0], copy=False) if len(arrays) == 1 else super()._values(arrays)

    def release(self, before: int) -> None:
        for rows in [rows for rows in self._cache if rows.stop <= before]:
            del self._cache[rows]
        if self._undecoded.stop <= before:  # The decoder has buffers of its own.
            self._pages, self._undecoded = iter(()), range(0)

    def boundary_near(self, index: int, slack: int) -> int:
        first = self._group_starts[bisect_left(self._group_starts, min(index, self.known))]
        return first if 0 <= first - index <= slack else index

    def _decode(self, index: int, is_scan: bool) -> range:
        """A scan's worker passes over the rows of the other workers, and need not keep those."""
        earlier_pages = 0 if is_scan else _PAGES_TO_SCROLL_BACK
        if index not in self._undecoded:
            group = bisect_right(self._group_starts, index) - 1
            metadata = self._parquet.metadata.row_group(group)
            self._page_rows = min(rows_in(_PAGE_BYTES, metadata), _PAGE_ROWS)
            if is_scan and self._page_rows == _PAGE_ROWS:
                self._page_rows = min(rows_in(_SCAN_PAGE_BYTES, metadata), BlockSpec([]).rows)
            self._pages = self._parquet.iter_batches(self._page_rows, [group], use_threads=False)
            self._undecoded = range(self._group_starts[group], self._group_starts[group + 1])
        while True:
            try:
                page = next(self._pages)
            except (pa.ArrowException, OSError, StopIteration, StoreError) as error:
                self._undecoded = range(0)
                is_short = isinstance(error, StopIteration)
                why = "a row group has fewer rows than it counts" if is_short else reason(error)
                raise self._file.damaged(why) from error
            rows = self._undecoded[: page.num_rows]
            self._undecoded = self._undecoded[page.num_rows :]
            if index - rows.stop < earlier_pages * self._page_rows:
                self._cache[rows] = page
            if index in rows:
                return rows


def rows_in(size: int, group: pq.RowGroupMetaData) -> int:
    """About how many rows of a group take so many bytes once they are decoded. At least one.

    The footer's sizes are those of the encoded values, and a mask of ones encodes to nothing.
    """
    columns = map(group.column, range(group.num_columns))
    decoded = sum(max(8 * each.num_values, each.total_uncompressed_size) for each in columns)
    return max(int(size * group.num_rows // max(decoded, 1)), 1)


def _page_cost(page: pa.RecordBatch) -> int:
    """Its bytes, clamped so that the cache holds from 2 to 256 pages."""
    return min(max(int(page.get_total_buffer_size()), _CACHE_BYTES // 256), _CACHE_BYTES // 2)


def open_file(file: DataFile, stage: Stage | None) -> Source:
    with arrow_errors(file):
        split = _ParquetSplit(file)
    source = Source.of("parquet", split, split.notes)
    if split.missing_rows <= 0:
        return source
    why = f"its footer counts {split.missing_rows:,} more rows than its row groups hold"
    return source.with_left_out(lambda: [LeftOut("file", f"part of {file.path.name}", why, 1)])
