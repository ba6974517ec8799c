"""A batch as one JSON object, with the keys that make it readable."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from batchlens.core.conventions.convention import Role
from batchlens.core.events import raw_types, type_name
from batchlens.core.reading.sample import read
from batchlens.core.sample import Batch
from batchlens.core.values import is_real, leaves
from batchlens.export.trimming import arrays_in, trimmed
from batchlens.files.export_format import Export, write_export
from batchlens.loaders.dataset import Dataset
from batchlens.runs.format.folder import origin_facts
from batchlens.views.summary import Digest


def dump(
    dataset: Dataset,
    indices: Sequence[int],
    keep_embeddings: bool,
    contexts: Mapping[int, Any] | None = None,
) -> bytes:
    """The samples go through the collator, if there is one. `contexts` are by index."""
    if dataset.collator:
        collated = dataset.collated(indices)
        samples, whole, convention = collated.in_row_order, collated.batch, collated.convention
        rows = [whole.row(row) for row in range(whole.size)]
    else:
        rows = samples = [dataset.split.sample(index) for index in indices]
        whole, convention = Batch.of(samples), dataset.convention
    batch, omitted = trimmed(whole, dataset.request.export, keep_embeddings)
    added: dict[str, Any] = {
        "batch_size": len(samples),
        "sample_indices": [s.index for s in samples],
    }
    if (tokenizer := dataset.tokenizer) is not None:
        skip = dataset.request.skip_special
        added["decoded"] = [
            Digest(read(row, convention, tokenizer), skip).decoded() for row in rows
        ]
    raw = whole.raw_events
    if (path := dataset.convention.roles.get(Role.EVENTS)) is not None:
        raw = [sample.get(path) for sample in samples]
    if raw is not None:
        added["raw_events"] = raw = [events if isinstance(events, list) else [] for events in raw]
        added["raw_event_counts"] = [Counter(raw_types(e, dataset.convention)) for e in raw]
    if (path := convention.roles.get(Role.EVENT_TYPE)) is not None and path in rows[0]:
        added["event_type_names"] = [_names(row.get(path), convention.event_names) for row in rows]
    added["nonzero_summary"] = _nonzero_summary(batch)
    if contexts is not None:
        added["context"] = [contexts[sample.index] for sample in samples]
    about: dict[str, Any] = {
        "source": dataset.request.name,
        "split": dataset.split_name,
        "tokenizer": dataset.tokenizer.name if dataset.tokenizer else None,
        "collator": dataset.collator,
        "omitted": omitted,
    }
    if any(origins := [dataset.split.origin(sample.index) for sample in samples]):
        about["origins"] = list(map(origin_facts, origins))
    return write_export(Export(batch, added, about, convention))


def _names(ids: Any, names: Mapping[int, str]) -> list[str]:
    return [] if ids is None else [type_name(number, names) for number in np.ravel(ids).tolist()]


def _nonzero_summary(batch: Batch) -> dict[str, int]:
    counts: dict[str, int] = {}
    for name, column in batch.columns.items():
        per_row = isinstance(column, list) and name not in batch.shared
        for cell in column if per_row else [column]:
            for path, value in leaves({name: cell}):
                for array in filter(is_real, arrays_in(value)):
                    counts[path] = counts.get(path, 0) + int(np.count_nonzero(array))
    return counts
