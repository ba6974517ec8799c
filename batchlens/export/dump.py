"""The JSON export: a batch's fields, plus decoded text and other keys for a human reader."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from itertools import chain
from typing import Any, BinaryIO

import numpy as np

from batchlens.core.block import estimate_bytes
from batchlens.core.conventions.convention import Convention, Role, Task
from batchlens.core.events import raw_types, type_name
from batchlens.core.reading.raw_text import Rendering
from batchlens.core.reading.sample import Reading, read
from batchlens.core.sample import Batch, Sample
from batchlens.core.values import PLAIN_TYPES, is_float, is_real, leaves, lookup
from batchlens.export.joined_dump import joined
from batchlens.export.portions import Portions
from batchlens.files.atomic import scratch_file
from batchlens.files.export_format import Export, write_export
from batchlens.loaders.dataset import Dataset
from batchlens.loaders.request import ExportSettings
from batchlens.runs.format.folder import origin_json
from batchlens.views.summary import SampleSummary


def dump(
    dataset: Dataset,
    indices: Sequence[int],
    keep_embeddings: bool,
    contexts: Mapping[int, Any] | None,
    out: BinaryIO,
) -> None:
    """The samples go through the collator, if there is one. `contexts` are by index."""
    export = partial(_export, dataset, keep_embeddings, contexts)
    if dataset.collator:
        collated = dataset.collated(indices)
        batch, samples = collated.batch, collated.in_row_order
        rows = [batch.row(row) for row in range(batch.size)]
        write_export(export(samples, batch, rows, collated.convention), out)
        return
    portions = iter(Portions(indices, dataset.split.sample, estimate_bytes))
    samples = next(portions)
    if all(index in (samples[0].batch_indices or ()) for index in indices):
        samples = list(chain(samples, *portions))  # A saved batch is written as one.
    if len(samples) == len(indices):
        write_export(export(samples, Batch.of(samples), samples, dataset.convention), out)
        return
    portions = chain([samples], portions)
    with scratch_file(out) as scratch:
        parts = (export(rows, Batch.ragged(rows), rows, dataset.convention) for rows in portions)
        write_export(joined(parts, scratch), out)


def _export(
    dataset: Dataset,
    keep_embeddings: bool,
    contexts: Mapping[int, Any] | None,
    samples: Sequence[Sample],
    full_batch: Batch,
    rows: Sequence[Sample],
    convention: Convention,
) -> Export:
    stored = full_batch.as_stored
    batch, omitted = _copy_and_omit(stored, dataset.request.export, keep_embeddings)
    order = [sample.index for sample in samples]
    added: dict[str, Any] = {"batch_size": len(order), "sample_indices": order}
    if dataset.tokenizer is not None:
        readings = (read(row, convention, dataset.tokenizer) for row in rows)
        added["decoded"] = [_decoded(reading, dataset) for reading in readings]
    raw = full_batch.raw_events
    if (path := dataset.convention.roles.get(Role.EVENTS)) is not None:
        raw = [sample.get(path) for sample in samples]
    if raw is not None:
        added["raw_events"] = raw = [events if isinstance(events, list) else [] for events in raw]
        added["raw_event_counts"] = [Counter(raw_types(e, dataset.convention)) for e in raw]
    if (path := convention.roles.get(Role.EVENT_TYPE)) is not None and path in rows[0]:
        added["event_type_names"] = [
            _event_type_names(row.get(path), convention.event_names) for row in rows
        ]
    added["nonzero_summary"] = _nonzero_summary(batch)
    if contexts is not None:
        added["context"] = [contexts[index] for index in order]
    about: dict[str, Any] = {
        "source": dataset.request.name,
        "split": dataset.split_name,
        "tokenizer": dataset.tokenizer.name if dataset.tokenizer else None,
        "collator": dataset.collator,
        "omitted": omitted,
    }
    if any(origins := [dataset.split.origin(index) for index in order]):
        about["origins"] = list(map(origin_json, origins))
    of_rows = convention.of_rows if stored is not full_batch else None
    return Export(batch, added, about, of_rows or convention)


def _decoded(reading: Reading, dataset: Dataset) -> dict[str, str | None]:
    """A stored row of raw text is tokenized by us, as in `show`."""
    if reading.convention.task is Task.UNKNOWN and not dataset.collator:
        from batchlens.core.reading.rendering import rendered

        reading = rendered(reading)
    texts = SampleSummary(reading, dataset.request.skip_special).decoded()
    return texts | {"tokenized_by": "batchlens"} if isinstance(reading, Rendering) else texts


def _event_type_names(ids: Any, names: Mapping[int, str]) -> list[str]:
    return [] if ids is None else [type_name(number, names) for number in np.ravel(ids).tolist()]


def _nonzero_summary(batch: Batch) -> dict[str, int]:
    counts: dict[str, int] = {}
    for name, column in batch.columns.items():
        per_row = isinstance(column, list) and name not in batch.shared
        for cell in column if per_row else [column]:
            for path, value in leaves({name: cell}):
                for array in filter(is_real, _arrays_in(value)):
                    counts[path] = counts.get(path, 0) + int(np.count_nonzero(array))
    return counts


def _copy_and_omit(
    batch: Batch, settings: ExportSettings, keep_embeddings: bool
) -> tuple[Batch, list[str]]:
    """Apply `--copy` and `--omit`. Returns the batch to write, and the omitted paths."""
    columns, shared = dict(batch.columns), set(batch.shared)
    for new, old in settings.copy.items():
        try:
            value = lookup(batch.columns, old)
        except KeyError:
            continue
        if (top := new.partition(".")[0]) not in batch.columns and old.partition(".")[0] in shared:
            shared.add(top)
        columns = _with_value(columns, new.split("."), value)
    omitted: dict[str, None] = {}  # An ordered set.

    def is_omitted(path: str, value: Any) -> bool:
        unwanted = any(fnmatchcase(path, pattern) for pattern in settings.omit)
        if unwanted or (not keep_embeddings and _is_embedding(path, value)):
            omitted[path] = None
            return True
        return False

    columns = _filtered(columns, "", is_omitted)
    return replace(batch, columns=columns, shared=frozenset(shared)), list(omitted)


def _with_value(fields: Any, path: list[str], value: Any) -> Any:
    if not path:
        return value
    if not isinstance(fields, Mapping):  # A field that is not a mapping is in the way, and is kept.
        return fields
    return {**fields, path[0]: _with_value(fields.get(path[0], {}), path[1:], value)}


def _filtered(value: Any, path: str, is_omitted: Callable[[str, Any], bool]) -> Any:
    if isinstance(value, list):
        nested = any(isinstance(item, dict | list) for item in value)
        return [_filtered(item, path, is_omitted) for item in value] if nested else value
    if not isinstance(value, Mapping):
        return value
    named = ((name, f"{path}.{name}" if path else str(name), part) for name, part in value.items())
    return {
        name: part if type(part) in PLAIN_TYPES else _filtered(part, inner, is_omitted)
        for name, inner, part in named
        if not is_omitted(inner, part)
    }


def _arrays_in(value: Any) -> list[Any]:
    if isinstance(value, list):
        return [array for item in value if not isinstance(item, dict) for array in _arrays_in(item)]
    return [value] if isinstance(value, np.ndarray) else []


def _is_embedding(path: str, value: Any) -> bool:
    name = path.lower()
    named = "embedding" in name or name.endswith("_embeds")
    return named and any(map(is_float, _arrays_in(value)))
