"""One stored record as the named fields of a sample."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from batchlens.core.sample import Sample
from batchlens.core.values import Opaque, as_mapping, normalise
from batchlens.loaders.samples.tuples import is_tokens, positional_names


def sample_of(index: int, record: Any) -> Sample:
    if isinstance(record, Sample):
        return Sample(index, record.everything)
    if isinstance(record, Opaque) and _is_positional(record.state):
        record = record.state  # A pickled named tuple has lost its names.
    if _is_positional(record) and not all(isinstance(part, int | float) for part in record):
        parts = [normalise(part) for part in record]
        return Sample(index, dict(zip(positional_names(parts), parts, strict=True)), form="tuple")
    value = normalise(record)
    if (named := as_mapping(value)) is not None:
        return Sample(index, with_text_keys(named))
    if isinstance(value, Opaque):
        return Sample(index, {"object": value})
    name = "input_ids" if is_tokens(value) else "text" if isinstance(value, str) else "value"
    return Sample(index, {name: value}, form="value")


def _is_positional(value: Any) -> bool:
    return isinstance(value, tuple) and not hasattr(value, "_fields")


def with_text_keys(fields: Mapping[Any, Any]) -> dict[str, Any]:
    """Beside the key "1", the key 1 becomes "1 (int)"."""
    renamed = {str(key): part for key, part in fields.items()}
    if len(renamed) == len(fields):
        return renamed
    return {
        key if isinstance(key, str) else f"{key} ({type(key).__name__})": part
        for key, part in fields.items()
    }


def is_sentence(text: str) -> bool:
    """Four words or more, and so not a label or a name."""
    return len(text.split(None, 4)) >= 4
