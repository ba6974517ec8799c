"""A subset as JSON Lines."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np

from batchlens.core.values import is_float, is_real
from batchlens.export.portions import Portions
from batchlens.export.subset.rows import (
    LossyValueError,
    require_text_keys,
    stored_fields,
    unsupported_type,
    writing_field,
)
from batchlens.loaders.source import Split

_INT64 = range(-(2**63), 2**63)
_NOT_FINITE = "it has no NaN or infinity"
_TOO_LARGE = "its loaders turn an integer beyond 64 signed bits into a float"


def json_lines(split: Split, indices: Sequence[int], out: BinaryIO) -> None:
    for lines in Portions(indices, lambda index: _line(split, index) + b"\n", len):
        out.writelines(lines)


def _line(split: Split, index: int) -> bytes:
    fields, original = stored_fields(split, index), split.original(index)
    if isinstance(original, bytes) and original.lstrip().startswith(b"{"):
        # Stored JSON is copied byte for byte. A line break in it can only be indentation.
        return b" ".join(part.strip() for part in original.strip().splitlines())
    row: dict[str, Any] = {}
    for name, value in fields.items():
        with writing_field("JSON Lines", name, ".parquet, .pt or .json"):
            row |= _to_json({name: value})
    text = json.dumps(row, ensure_ascii=False, separators=(",", ":"))
    return text.encode("utf-8", "backslashreplace")  # A lone surrogate is escaped.


def _to_json(value: Any) -> Any:
    if isinstance(value, np.ndarray) and is_real(value):
        if is_float(value):
            value = value.astype(np.float64)
            if not np.isfinite(value).all():
                raise LossyValueError(_NOT_FINITE)
        elif value.dtype == np.uint64 and int(value.max(initial=0)) not in _INT64:
            raise LossyValueError(_TOO_LARGE)
        return value.tolist()
    if isinstance(value, Mapping):
        require_text_keys(value)
        return {key: _to_json(part) for key, part in value.items()}
    if isinstance(value, list):
        return list(map(_to_json, value))
    if isinstance(value, float) and not math.isfinite(value):
        raise LossyValueError(_NOT_FINITE)
    if type(value) is int and value not in _INT64:
        raise LossyValueError(_TOO_LARGE)
    if value is None or isinstance(value, str | int | float):
        return value
    raise unsupported_type(value)
