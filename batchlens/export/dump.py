"""A batch as one JSON object, with the keys that make it readable."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from batchlens.core.convention import Role
from batchlens.core.digest import Digest
from batchlens.core.sample import Batch, Sample
from batchlens.core.values import is_float, is_real, leaves
from batchlens.loaders.dataset import Dataset
from batchlens.storage.export_file import Export, write_export


def dump(dataset: Dataset, samples: Sequence[Sample], keep_embeddings: bool) -> bytes:
    batch = Batch.of(samples)
    omitted: dict[str, None] = {}
    if not keep_embeddings:
        batch = replace(batch, columns=_without_embeddings(batch.columns, "", omitted))
    added: dict[str, Any] = {
        "batch_size": batch.size,
        "sample_indices": [sample.index for sample in samples],
    }
    if dataset.tokenizer is not None:
        skip = dataset.request.skip_special
        added["decoded"] = [Digest(dataset.interpret(s), skip).decoded() for s in samples]
    if (path := dataset.convention.roles.get(Role.EVENTS)) is not None:
        added["raw_events"] = events = [sample.get(path) for sample in samples]
        added["raw_event_counts"] = list(map(_event_counts, events))
    added["nonzero_summary"] = _nonzero_summary(batch)
    about = {
        "source": dataset.request.name,
        "split": dataset.split_name,
        "tokenizer": dataset.tokenizer.name if dataset.tokenizer else None,
        "collator": None,
        "omitted": list(omitted),
    }
    return write_export(Export(batch, added, about, dataset.convention))


def _arrays_in(value: Any) -> list[Any]:
    if isinstance(value, list):
        return [array for item in value if not isinstance(item, dict) for array in _arrays_in(item)]
    return [value] if isinstance(value, np.ndarray) else []


def _without_embeddings(value: Any, path: str, omitted: dict[str, None]) -> Any:
    if isinstance(value, list):
        nested = any(isinstance(item, dict | list) for item in value)
        return [_without_embeddings(item, path, omitted) for item in value] if nested else value
    if not isinstance(value, Mapping):
        return value
    kept = {}
    for name, part in value.items():
        if isinstance(part, np.ndarray | list | Mapping):
            inner = f"{path}.{name}" if path else str(name)
            if _is_embedding(inner, part):
                omitted[inner] = None
                continue
            part = _without_embeddings(part, inner, omitted)
        kept[name] = part
    return kept


def _is_embedding(path: str, value: Any) -> bool:
    name = path.lower()
    named = "embedding" in name or name.endswith("_embeds")
    return named and any(map(is_float, _arrays_in(value)))


def _event_counts(events: Any) -> dict[str, int]:
    records = [event for event in events if isinstance(event, dict)] if type(events) is list else []
    kinds = (event.get("event_type") for event in records)
    return dict(Counter("UNKNOWN" if kind is None else str(kind) for kind in kinds))


def _nonzero_summary(batch: Batch) -> dict[str, int]:
    counts: dict[str, int] = {}
    for name, column in batch.columns.items():
        per_row = isinstance(column, list) and name not in batch.shared
        for cell in column if per_row else [column]:
            for path, value in leaves({name: cell}):
                for array in filter(is_real, _arrays_in(value)):
                    counts[path] = counts.get(path, 0) + int(np.count_nonzero(array))
    return counts
