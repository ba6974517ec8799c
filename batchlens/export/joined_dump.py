"""One JSON export from those of its portions. The file goes by field, so the rows wait on disk."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import partial
from typing import IO, Any

from batchlens.core.sample import ABSENT, Batch
from batchlens.export.portions import examples_of
from batchlens.files.export_format import Export, cell_types
from batchlens.files.strict_json import SpooledList


def joined(parts: Iterable[Export], scratch: IO[bytes]) -> Export:
    """The parts are of samples that nothing collated: each of their lists has an item a row."""
    columns: dict[Any, Any] = {}
    added: dict[str, Any] = {}
    origins: dict[str, Any] = {}
    nonzero: Counter[str] = Counter()
    omitted: dict[str, None] = {}
    rows = 0
    for part in parts:
        stop = rows + part.batch.size
        lists = {name: value for name, value in part.added.items() if isinstance(value, list)}
        _extend(columns, part.batch.columns, range(rows, stop), scratch, keeps_examples=True)
        _extend(added, lists, range(rows, stop), scratch)
        if "origins" in part.about:
            _extend(origins, {"origins": part.about["origins"]}, range(rows, stop), scratch)
        nonzero.update(part.added["nonzero_summary"])
        omitted |= dict.fromkeys(part.about["omitted"])
        rows = stop
    columns = {name: column for name, column in columns.items() if name not in omitted}
    added = {"batch_size": rows, **added, "nonzero_summary": nonzero}
    about = {**part.about, "omitted": list(omitted), **origins}
    return Export(Batch(columns, rows, collated=False), added, about, part.convention)


def _extend(
    whole: dict[Any, Any],
    part: Mapping[Any, Any],
    rows: range,
    scratch: IO[bytes],
    keeps_examples: bool = False,
) -> None:
    """`--copy` may have put lists into dicts."""
    for name in {**whole, **part}:
        if isinstance(part.get(name, whole.get(name)), Mapping):
            _extend(whole.setdefault(name, {}), part.get(name, {}), rows, scratch, keeps_examples)
            continue
        column = whole.setdefault(name, SpooledList(scratch))
        cells = [ABSENT] * (rows.start - len(column)) + part.get(name, [ABSENT] * len(rows))
        column.extend(cells)
        if keeps_examples:
            column.examples = examples_of(column.examples + cells, partial(cell_types, str(name)))
