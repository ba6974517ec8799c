"""A sample's single values, which the list shows as columns under the names that `find` takes."""

from __future__ import annotations

import datetime
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import compress, islice
from typing import Any

import numpy as np

from batchlens.core.conventions.convention import Role, Task
from batchlens.core.reading.sample import Reading
from batchlens.core.values import is_float, is_real, leaves, type_label

MAX_TEXT = 60
"""Of a longer text, a cell keeps one character more, which shows that it was cut."""
BUILT_INS = ("index", "length", "trained", "trained_tokens", "padding", "errors", "warnings")
_MAX_FIELDS = 512
_PREVIEW_NUMBERS = 24
_MAX_AVERAGED = 1 << 14
_SINGLE = (bool, int, float, str, datetime.date, datetime.time, datetime.timedelta)


def column_name(path: str) -> str:
    """A field is spelled out if a built-in has its name."""
    return f'field("{path}")' if path in (*BUILT_INS, "findings") else path


def label_column(reading: Reading) -> str | None:
    """The field that holds the label of the whole sample."""
    by_labels = reading.convention.task in (Task.CLASSIFICATION, Task.COMPLETION)
    by_labels |= reading.convention.task is Task.UNKNOWN and bool(reading.convention.classes)
    path = reading.convention.roles.get(Role.LABELS if by_labels else Role.SAMPLE_LABEL)
    return None if path is None or reading.label is None else column_name(path)


def field_cells(reading: Reading) -> dict[str, Any]:
    return dict(islice(_single_values(reading), _MAX_FIELDS))


def _single_values(reading: Reading) -> Iterator[tuple[str, Any]]:
    for path, value in leaves(reading.sample.fields):
        if isinstance(value, np.ndarray | np.generic) and value.size == 1:
            if value.ndim and reading.convention.role_of(path):
                continue  # A row of one token.
            value = str(value.ravel()[0]) if value.dtype.kind in "Mm" else value.item()
        value = float(value) if isinstance(value, Decimal) else value
        if type(value) is int and reading.convention.classes_of(path):
            value = reading.convention.class_name(value, path)
        if value is None or isinstance(value, _SINGLE):
            yield column_name(path), value[: MAX_TEXT + 1] if isinstance(value, str) else value


def cell_text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if 1e4 <= abs(value) < 1e10 else f"{value:.4g}"
    return "" if value is None else str(value)


def cell_texts(values: Sequence[Any]) -> list[str]:
    """The floats of a column get the same decimals, so that their points line up."""
    texts = list(map(cell_text, values))
    is_plain = [
        isinstance(value, float) and text.lstrip("-").replace(".", "").isdecimal()
        for value, text in zip(values, texts, strict=True)
    ]
    parts = [text.partition(".") for text in compress(texts, is_plain)]
    digits = max((len(whole.lstrip("-0")) for whole, _, _ in parts), default=0)
    decimals = min(max((len(part[2]) for part in parts), default=0), max(4 - digits, 0))
    for row in compress(range(len(texts)), is_plain):
        if float(fixed := f"{values[row]:.{decimals}f}") or not values[row]:  # Only zero is 0.
            texts[row] = fixed
    return texts


def values_preview(reading: Reading) -> str:
    """For a sample without text: its first array, as numbers or by its mean."""
    main = reading.convention.roles.get(Role.PAST) or reading.convention.roles.get(Role.FEATURES)
    fields = sorted(leaves(reading.sample.fields), key=lambda field: field[0] != main)
    for path, value in fields:
        if isinstance(value, bytes):
            return f"{path}: {len(value):,} bytes"
        if not isinstance(value, np.ndarray) or value.size < 2 or not is_real(value):
            continue
        is_series = value.shape[-1] <= _PREVIEW_NUMBERS
        if value.ndim < 2 or (value.ndim == 2 and value.shape[1] < len(value) and is_series):
            # Of a series with several channels, the first.
            first = np.asarray(value if value.ndim < 2 else value[:, 0])[:_PREVIEW_NUMBERS]
            numbers = first.astype(np.float64) if is_float(value) else first
            return " ".join(map(cell_text, numbers.tolist()))
        spread = np.asarray(value).flat[:: value.size // _MAX_AVERAGED | 1].astype(np.float64)
        with np.errstate(all="ignore"):
            about = "mean" if len(spread) == value.size else "mean ≈"
            return f"{about} {spread.mean():.3g} ± {spread.std():.3g} · {type_label(value)}"
    return ""
