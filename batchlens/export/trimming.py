"""The fields of an export: copies added under other names, and what is left out."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from batchlens.core.sample import Batch
from batchlens.core.values import PLAIN, is_float, lookup
from batchlens.loaders.request import ExportSettings


def trimmed(
    batch: Batch, settings: ExportSettings, keep_embeddings: bool
) -> tuple[Batch, list[str]]:
    """The batch to write, and the paths that were left out of it."""
    columns, shared = dict(batch.columns), set(batch.shared)
    for new, old in settings.copy.items():
        try:
            value = lookup(batch.columns, old)
        except KeyError:
            continue
        if (top := new.partition(".")[0]) not in batch.columns and old.partition(".")[0] in shared:
            shared.add(top)
        columns = _with(columns, new.split("."), value)
    omitted: dict[str, None] = {}

    def is_omitted(path: str, value: Any) -> bool:
        unwanted = any(fnmatchcase(path, pattern) for pattern in settings.omit)
        if unwanted or (not keep_embeddings and _is_embedding(path, value)):
            omitted[path] = None
            return True
        return False

    columns = _without(columns, "", is_omitted)
    return replace(batch, columns=columns, shared=frozenset(shared)), list(omitted)


def _with(fields: Any, path: list[str], value: Any) -> Any:
    if not path:
        return value
    if not isinstance(fields, Mapping):  # A field of that name is there, and stays as it is.
        return fields
    return {**fields, path[0]: _with(fields.get(path[0], {}), path[1:], value)}


def _without(value: Any, path: str, is_omitted: Callable[[str, Any], bool]) -> Any:
    if isinstance(value, list):
        nested = any(isinstance(item, dict | list) for item in value)
        return [_without(item, path, is_omitted) for item in value] if nested else value
    if not isinstance(value, Mapping):
        return value
    named = ((name, f"{path}.{name}" if path else str(name), part) for name, part in value.items())
    return {
        name: part if type(part) in PLAIN else _without(part, inner, is_omitted)
        for name, inner, part in named
        if not is_omitted(inner, part)
    }


def arrays_in(value: Any) -> list[Any]:
    if isinstance(value, list):
        return [array for item in value if not isinstance(item, dict) for array in arrays_in(item)]
    return [value] if isinstance(value, np.ndarray) else []


def _is_embedding(path: str, value: Any) -> bool:
    name = path.lower()
    named = "embedding" in name or name.endswith("_embeds")
    return named and any(map(is_float, arrays_in(value)))
