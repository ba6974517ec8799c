"""Arrow and Parquet, a few record batches at a time, with the schema and metadata as they are."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from batchlens.core.errors import BatchlensError
from batchlens.core.values import Array
from batchlens.loaders.file import DataFile
from batchlens.loaders.formats.arrow.ipc import compression_of
from batchlens.loaders.formats.arrow.rows import arrow_errors
from batchlens.loaders.formats.parquet import rows_in

_BATCH_BYTES = 4 << 20
_MAX_BATCH_ROWS = 4096
_MAX_GROUP_BYTES = 64 << 20
_WRITER_CODECS = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4"}
_MAX_NANOSECONDS = 2**63 - 1


def copy_arrow(file: DataFile, keep: Array, out: IO[bytes], is_damaged: bool) -> None:
    """If it is damaged, the last entry of `keep` stands for what cannot be read, and is False."""
    with file.stream() as stream:
        if file.read(0, 6) == b"ARROW1":
            reader, new_writer = pa.ipc.open_file(stream), pa.ipc.new_file
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            reader, new_writer = pa.ipc.open_stream(stream), pa.ipc.new_stream
            batches = reader
        options = pa.ipc.IpcWriteOptions(compression=compression_of(file))
        with new_writer(out, reader.schema, options=options) as writer:
            for table in _kept(file, batches, keep[:-1] if is_damaged else keep):
                writer.write_table(table)


def copy_parquet(file: DataFile, keep: Array, out: IO[bytes]) -> None:
    """Row groups keep their bounds, except that a very large one is divided."""
    with file.stream() as stream:
        source = _open_parquet(stream)
        if _has_far_dates(stream, _int96_columns(source)):
            source = _open_parquet(stream, coerce_int96_timestamp_unit="us")
        _require_same_types(file, source)
        footer, first = source.metadata, 0
        with pq.ParquetWriter(out, source.schema_arrow, **_writer_options(source)) as writer:
            for number in range(footer.num_row_groups):
                group = footer.row_group(number)
                kept, first = keep[first : first + group.num_rows], first + group.num_rows
                if kept.any():
                    rows = min(rows_in(_BATCH_BYTES, group), _MAX_BATCH_ROWS)
                    batches = source.iter_batches(rows, [number])
                    _write_group(writer, _kept(file, batches, kept))
            if extra := _metadata_beside_schema(source):
                writer.add_key_value_metadata(extra)


def _open_parquet(stream: IO[bytes], **options: Any) -> pq.ParquetFile:
    return pq.ParquetFile(
        stream, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True, **options
    )


def _require_same_types(file: DataFile, source: pq.ParquetFile) -> None:
    """pyarrow reads a few of Parquet's types, such as INTERVAL, as bare bytes."""
    empty = pa.BufferOutputStream()
    pq.ParquetWriter(empty, source.schema_arrow, **_writer_options(source)).close()
    written = pq.read_metadata(pa.BufferReader(empty.getvalue())).schema
    for old, new in zip(source.schema, written, strict=True):
        is_bare = new.logical_type.type == "NONE" and "BYTE_ARRAY" in new.physical_type
        if is_bare and old.logical_type.type != "NONE":
            raise BatchlensError(
                f"The column {old.path} of {file.path} would lose its type, {old.logical_type}.",
                "Filter it with the tool that wrote it. `find` lists the indices.",
            )


def _int96_columns(source: pq.ParquetFile) -> list[str]:
    return [column.path for column in source.schema if column.physical_type == "INT96"]


def _has_far_dates(stream: IO[bytes], columns: list[str]) -> bool:
    """Spark's INT96 times are read as nanoseconds, which wrap around after the year 2262."""
    coarse = _open_parquet(stream, coerce_int96_timestamp_unit="ms")
    batches = coarse.iter_batches(columns=columns) if columns else ()
    return any(_is_far(column) for batch in batches for column in batch.columns)


def _is_far(times: pa.Array) -> bool:
    if isinstance(times, pa.StructArray):
        return any(map(_is_far, times.flatten()))
    if not pa.types.is_timestamp(times.type):
        return hasattr(times, "values") and _is_far(times.values)
    milliseconds = times.drop_null().cast(pa.int64()).to_numpy()
    return bool((np.abs(milliseconds) > _MAX_NANOSECONDS // 1_000_000).any())


def _writer_options(source: pq.ParquetFile) -> dict[str, Any]:
    footer, paths = source.metadata, [column.path for column in source.schema]
    group = footer.row_group(0)
    codecs = [group.column(number).compression for number in range(group.num_columns)]
    return {
        "compression": {p: _WRITER_CODECS.get(c, c) for p, c in zip(paths, codecs, strict=True)},
        "use_compliant_nested_type": not any(".list.item" in path for path in paths),
        "use_deprecated_int96_timestamps": bool(_int96_columns(source)),
        "write_page_index": any(group.column(n).has_offset_index for n in range(len(paths))),
    }


def _metadata_beside_schema(source: pq.ParquetFile) -> dict[bytes, bytes]:
    known = {b"ARROW:schema", *(source.schema_arrow.metadata or ())}
    return {
        key: value for key, value in (source.metadata.metadata or {}).items() if key not in known
    }


def _write_group(writer: pq.ParquetWriter, tables: Iterable[pa.Table]) -> None:
    held: list[pa.Table] = []
    size = 0

    def flush() -> None:
        if (table := pa.concat_tables(held)).num_rows:
            writer.write_table(table, row_group_size=table.num_rows)
        held.clear()

    for table in tables:
        if size > _MAX_GROUP_BYTES:
            flush()
            size = 0
        held.append(table)
        size += table.get_total_buffer_size()
    flush()


def _kept(file: DataFile, batches: Iterable[pa.RecordBatch], keep: Array) -> Iterator[pa.Table]:
    first = 0
    with arrow_errors(file):
        for batch in batches if len(keep) else ():
            kept, first = keep[first : first + batch.num_rows], first + batch.num_rows
            if len(kept) == batch.num_rows and kept.any():
                yield _filtered(batch, kept)
            if first >= len(keep):
                break
    file.check()
    if first != len(keep):
        raise BatchlensError(f"{file.path} does not hold the rows that were counted.")


def _filtered(batch: pa.RecordBatch, kept: Array) -> pa.Table:
    if kept.all():
        return pa.Table.from_batches([batch])
    try:
        batch.validate(full=True)  # `filter` trusts the offsets.
        return pa.Table.from_batches([batch.filter(kept)])
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        # The invalid row may be one that goes, and some types have no filter.
        runs = np.flatnonzero(np.diff(kept, prepend=False, append=False)).reshape(-1, 2)
        table = pa.Table.from_batches([batch[start:stop] for start, stop in runs.tolist()])
        table.validate(full=True)
        return table
