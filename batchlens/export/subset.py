"""Samples as a dataset that the usual library loads."""

from __future__ import annotations

import datetime as dt
import json
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from batchlens.core.errors import BatchlensError, reason
from batchlens.core.sample import Sample
from batchlens.core.values import PLAIN, Array, is_float, is_real
from batchlens.storage.strict_json import as_text


def _listed(array: Array) -> Any:
    if not is_real(array):
        return array.astype(str).tolist()
    return (array.astype(np.float64) if is_float(array) else array).tolist()


def json_lines(samples: Sequence[Sample]) -> bytes:
    """NaN is written bare, as Python does: a string would break the column's type on loading."""

    def spelled(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return _listed(value)
        if isinstance(value, Mapping):
            return {str(key): spelled(part) for key, part in value.items()}
        if isinstance(value, list):
            return list(map(spelled, value))
        if type(value) in PLAIN and not isinstance(value, bytes):
            return value
        return as_text(value)

    lines = (json.dumps(spelled(s), ensure_ascii=False, separators=(",", ":")) for s in samples)
    return "".join(f"{line}\n" for line in lines).encode("utf-8", "backslashreplace")


def parquet(samples: Sequence[Sample]) -> bytes:
    import pyarrow as pa
    import pyarrow.parquet as pq

    columns = {}
    for name in dict.fromkeys(name for sample in samples for name in sample):
        try:
            columns[name] = pa.array([_for_arrow(s.everything.get(name)) for s in samples])
            pq.write_table(pa.table({name: columns[name][:1]}), pa.MockOutputStream())
        except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
            raise BatchlensError(
                f"Parquet cannot hold the field {name!r}: {reason(error)}.",
                "Export to .json, .jsonl or .pt instead.",
            ) from error
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), sink)
    return bytes(sink.getvalue())


def _for_arrow(value: Any) -> Any:
    """Arrow infers a dtype from vectors and NumPy scalars, so arrays are taken down to those."""
    if isinstance(value, np.ndarray):
        array = np.asarray(value)
        if array.dtype.kind == "c":
            return _listed(array)
        if is_float(array) and not array.dtype.name.endswith(("float32", "float64")):
            array = array if array.dtype == np.float16 else array.astype(np.float32)
        return (
            list(map(_for_arrow, array)) if array.ndim > 1 else array if array.ndim else array[()]
        )
    if isinstance(value, Mapping):
        return {str(key): _for_arrow(part) for key, part in value.items()}
    if isinstance(value, list):
        return list(map(_for_arrow, value))
    native = type(value) in PLAIN or isinstance(value, dt.date | dt.time | dt.timedelta | Decimal)
    return value if native else str(value)
