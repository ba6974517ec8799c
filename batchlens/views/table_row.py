"""A sample that is a row of a table, as its names and values."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from batchlens.core.conventions.convention import Role, Task
from batchlens.core.conventions.roles import token_vector
from batchlens.core.reading import raw_text
from batchlens.core.reading.sample import Reading
from batchlens.core.values import leaves, real_array
from batchlens.views.columns import MAX_COLUMNS
from batchlens.views.note import Note
from batchlens.views.series import series_of

MAX_CELL_CHARACTERS = 40
_MIN_NUMBERS = 3
_MIN_IDS = 8


class NamedValue(NamedTuple):
    path: str
    name: str
    """The path and, within an array, the index."""
    value: Note


def table_values(reading: Reading, skipped: tuple[str, ...] = ()) -> list[NamedValue]:
    """Numbers and short texts. Empty for a sample of text, sound or pictures."""
    sample, convention = reading.sample, reading.convention
    if convention.task is not Task.UNKNOWN or Role.FEATURES in convention.roles:
        return []
    cells, numbers = [], 0
    for path, value in leaves(sample.fields):
        array = real_array(value)
        if isinstance(value, bytes) or (array is not None and array.ndim > 2):
            return []
        if path in skipped or (array is not None and array.size > MAX_COLUMNS):
            continue
        if array is not None:
            numbers += array.size
            for at in np.ndindex(array.shape):
                name = f"{path}[{','.join(map(str, at))}]" if at else path
                cells.append(NamedValue(path, name, _number(reading, path, array[at])))
        elif not isinstance(value, list | dict) and len(str(value)) <= MAX_CELL_CHARACTERS:
            cells.append(
                NamedValue(path, path, Note(str(value), "muted" if value is None else "text"))
            )
        elif isinstance(value, list) and all(v is None or type(v) in (int, float) for v in value):
            numbers += len(value)  # A null keeps a list from being an array.
            for index, item in enumerate(value[:MAX_COLUMNS]):
                cells.append(
                    NamedValue(
                        path,
                        f"{path}[{index}]",
                        Note(str(item), "warning" if item is None else "text"),
                    )
                )
    is_table = (skipped or numbers >= _MIN_NUMBERS) and not raw_text.sequence_fields(sample)
    return cells if is_table else []


def may_hold_ids(reading: Reading) -> bool:
    rows = (token_vector(value) for _, value in leaves(reading.sample.fields))
    return any(row is not None and len(row) >= _MIN_IDS for row in rows)


def needs_no_tokens(reading: Reading) -> bool:
    """Whether it is a series or a row of a table, so that nobody need be asked for its ids."""
    is_table = bool(table_values(reading)) and not may_hold_ids(reading)
    return is_table or series_of(reading) is not None


def _number(reading: Reading, path: str, number: Any) -> Note:
    """With the fewest digits that give the stored value back."""
    if not np.isfinite(number):
        return Note(str(number), "error")
    is_label = reading.convention.role_of(path) is Role.LABELS
    is_class = number.dtype.kind in "iu"
    text = reading.convention.class_name(number.item(), path) if is_class else str(number)
    return Note(text, "trained" if is_label else "text" if number else "muted")
