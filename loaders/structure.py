"""Find the samples in a Python object: what a `.pt` or `.json` file held, or a live one."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from batchlens.core.convention import Role
from batchlens.core.errors import BatchlensError
from batchlens.core.roles import NAMES, TOKEN_ROLES
from batchlens.core.sample import Batch, Sample
from batchlens.core.values import DeferredRows, Opaque, as_mapping, normalise
from batchlens.loaders.record import positional_names, sample_of
from batchlens.loaders.source import DEFAULT_SPLIT, Source, Split, Stage
from batchlens.loaders.splits import Chain, Computed, Records, Rows

MAX_BATCH_ROWS = 256
# Beyond this, a field that is no column is a dataset's metadata and not a sign of a batch.
MAX_BATCH_ROWS_WITH_SHARED = 8192
SPLIT_WORDS = ("train", "training", "validation", "valid", "val", "dev", "eval", "test")

# The axes that one sample's value has, for fields that tell a sample from a stack of them.
_SAMPLE_AXES = {
    **{name: 1 for role in (Role.INPUT, *TOKEN_ROLES, Role.EVENT_TYPE) for name in NAMES[role]},
    "input_features": 2,
    "input_values": 1,
    "pixel_values": 3,
}
_LISTS_OF_A_SAMPLE = (*NAMES[Role.EVENTS], "messages", "conversations")
_WRAPPERS = ("data", "samples", "examples", "rows", "records", "features", "dataset", "batches")
_WHOLE_BATCH = re.compile(r"cu_seq_?lens.*|max_(length|seqlen)_[qk]|.*_encoder_inputs|.*_pool")


class NoSamplesError(BatchlensError):
    """The cause lacks its subject, which whoever knows the file's name puts first."""


def source_of(content: Any, format: str, stage: Stage | None = None) -> Source:
    content = _unwrapped(content)
    named = as_mapping(content)
    if named is not None and not isinstance(content, Sample) and (keys := _split_keys(named)):
        parts = {key: source_of(named[key], format, stage) for key in keys}
        splits = {
            (DEFAULT_SPLIT if key in _WRAPPERS else str(key)): next(iter(part.splits.values()))
            for key, part in parts.items()
        }
        if len(keys) == 1 and keys[0] in _WRAPPERS:
            splits = dict(parts[keys[0]].splits)
        rest = ", ".join(str(key) for key in named if key not in keys)
        notes = (f"These keys hold no samples, and are not shown: {rest}.",) if rest else ()
        return replace(parts[keys[0]], splits=splits, notes=notes)
    split, found = _split_of(content, stage)
    return Source(format, {DEFAULT_SPLIT: split}, found)


def _unwrapped(content: Any) -> Any:
    """torch's own datasets, when they were pickled whole."""
    if isinstance(content, Opaque) and isinstance(state := content.state, dict):
        kind = content.name.rpartition(".")[2]
        if kind == "DataFrame":
            raise NoSamplesError(
                "holds a pandas DataFrame, which only pandas can rebuild.",
                "Write it with to_parquet.",
            )
        if kind == "TensorDataset":
            return tuple(state["tensors"])
        if kind == "Subset":
            whole = next(iter(source_of(state["dataset"], "", "sample").splits.values()))
            return _Picked(whole, normalise(state["indices"]))
    return content


class _Picked(Split):
    def __init__(self, whole: Split, indices: Any) -> None:
        self._whole, self._indices = whole, indices
        self.known = len(indices)

    def read(self, index: int) -> Sample:
        return replace(self._whole.sample(int(self._indices[index])), index=index)


def _split_of(content: Any, stage: Stage | None) -> tuple[Split, Stage]:
    if isinstance(content, Split):
        return content, "sample"
    if isinstance(content, Sample):
        return Records([content]), "sample"
    if (named := as_mapping(content)) is not None:
        return _columns({str(name): part for name, part in named.items()}, stage)
    if (size := _length(content)) is None:
        kind = content.name if isinstance(content, Opaque) else type(content).__name__
        raise NoSamplesError(
            f"holds an object of type {kind}, not samples.",
            "batchlens reads a list of samples, a dict of columns or of splits, or a batch.",
        )
    if not size:
        return Records([]), "sample"
    if not isinstance(content, list | tuple | DeferredRows) and _shape(content) is None:
        return Computed(content), "sample"
    if _shape(content) == (size,) or (_axes(content) == 1 and isinstance(content[0], int | float)):
        return Records([content]), "sample"
    if _shape(content) is not None or _is_tuple_of_columns(content):
        parts = list(content) if isinstance(content, list | tuple) else [content]
        firsts = [normalise(part[0]) for part in parts]
        fields = dict(zip(positional_names(firsts), parts, strict=True))
        return _columns(fields, stage, "tuple" if len(parts) > 1 else "dict")
    if _stacked_rows(as_mapping(content[0]) or {}) > 1:
        return Chain([partial(_batch_at, content, n, stage) for n in range(size)]), stage or "batch"
    return Records(content), "sample"


def _batch_at(batches: Any, number: int, stage: Stage | None) -> Split:
    return _split_of(batches[number], stage or "batch")[0]


def _is_tuple_of_columns(content: Any) -> bool:
    """`(x, y)`. A DataLoader's default collator gives it as a short list."""
    if not isinstance(content, list | tuple) or len(content) > 8:
        return False
    shapes = [_shape(part) for part in content]
    if isinstance(content, list) and (None in shapes or max(len(s or ()) for s in shapes) < 2):
        return False
    lengths = {_length(part) for part in content}
    if isinstance(content, list) and lengths == {1}:  # One tokenizer call for each sample.
        return False
    return len(lengths) == 1 and bool(lengths.pop()) and max(map(_axes, content)) > 1


def _columns(
    fields: dict[str, Any], stage: Stage | None, form: Literal["dict", "tuple"] = "dict"
) -> tuple[Split, Stage]:
    size = _rows_in(fields)
    if size is None:
        return Records([fields] if fields else []), "sample"
    shared = _shared(fields, size)
    if stage is None:
        limit = MAX_BATCH_ROWS_WITH_SHARED if shared else MAX_BATCH_ROWS
        stacked = any(len(_shape(value) or ()) > 1 for value in fields.values())
        packed = any(_WHOLE_BATCH.fullmatch(name) for name in shared)
        stage = "batch" if 0 < size <= limit and (stacked or packed) else "sample"
    return Rows(Batch(fields, size, shared, form=form), stage == "batch"), stage


def _shared(fields: Mapping[str, Any], size: int) -> frozenset[str]:
    return frozenset(
        name
        for name, value in fields.items()
        if _WHOLE_BATCH.fullmatch(name) or not _has_rows(value, size)
    )


def batch_of(content: Any, samples: int) -> Batch | None:
    """What a collator returned for so many samples. None if it is nothing like a batch."""
    if isinstance(content, list | tuple) and content:
        is_columns = isinstance(content, tuple) or _is_tuple_of_columns(content)
        if len(content) == samples and not is_columns:  # It left them as they were.
            return Batch.of([sample_of(row, record) for row, record in enumerate(content)])
    elif _shape(content):
        content = [content]
    is_unnamed = isinstance(content, list | tuple) and not any(isinstance(p, dict) for p in content)
    if isinstance(content, list | tuple) and content:
        firsts = [normalise(part[0]) if _length(part) else None for part in content]
        merged: dict[str, Any] = {}
        for name, part in zip(positional_names(firsts), content, strict=True):
            merged |= part if isinstance(part, dict) else {name: part}  # As in `(inputs, labels)`.
        content = merged
    if not isinstance(content, dict):
        return None
    fields = {str(name): normalise(part) for name, part in content.items()}
    anchor = _anchor(fields)
    if anchor is not None and anchor[1] < 1:  # One flat row, with no axis for the batch.
        return Batch.of([Sample(0, fields)])
    size = len(anchor[0]) if anchor else samples if fields else 0
    return Batch(fields, size, _shared(fields, size), form="tuple" if is_unnamed else "dict")


def _anchor(fields: Mapping[Any, Any]) -> tuple[Any, int] | None:
    """A field whose shape in one sample is known, and how many axes it has beyond that."""
    for name, axes in _SAMPLE_AXES.items():
        if _length(value := fields.get(name)) is not None and not _holds_text(value):
            return value, _axes(value) - axes
    for name in _LISTS_OF_A_SAMPLE:
        if _length(value := fields.get(name)) is not None:
            return value, _axes(value) - 1
    nested = filter(None, map(as_mapping, fields.values()))
    return next(filter(None, map(_anchor, nested)), None)


def has_token_rows(content: Any) -> bool:
    """Whether a dict holds the ids of several samples."""
    anchor = _anchor(as_mapping(content) or {})
    return anchor is not None and anchor[1] > 0 and len(anchor[0]) > 1


def _holds_text(value: Any) -> bool:
    return _shape(value) is None and len(value) > 0 and isinstance(value[0], str)


def _stacked_rows(fields: Mapping[Any, Any]) -> int:
    anchor = _anchor(fields)
    return len(anchor[0]) if anchor and anchor[1] > 0 and _shape(anchor[0]) else 0


def _rows_in(fields: Mapping[str, Any]) -> int | None:
    """The rows of a dict of columns. None if the dict is one sample."""
    lengths = [_length(value) for value in fields.values()]
    if set(lengths) == {0}:
        return 0
    if (anchor := _anchor(fields)) is not None:
        return len(anchor[0]) if anchor[1] > 0 else None
    if not lengths or None in lengths or len(set(lengths)) > 1:
        return None
    deep = any(_axes(value) > 1 or _holds_text(value) for value in fields.values())
    return lengths[0] if deep else None


def _has_rows(value: Any, size: int) -> bool:
    if not isinstance(value, Opaque) and (parts := as_mapping(value)) is not None:
        return bool(parts) and all(_has_rows(part, size) for part in parts.values())
    return _length(value) == size


def _split_keys(named: Mapping[Any, Any]) -> list[Any]:
    """The keys of a dict that are splits, or the one that wraps the data. Else none."""
    holders = [key for key, value in named.items() if _holds_samples(key, value)]
    if any(str(key).lower() in SPLIT_WORDS for key in holders):
        return holders
    if any(key in _SAMPLE_AXES or key in _LISTS_OF_A_SAMPLE for key in named):
        return []
    if wrappers := [key for key in holders if key in _WRAPPERS]:
        return wrappers[:1]
    stacks = [key for key in holders if _holds_tokens(named[key])]
    return holders if len(stacks) == len(named) else []


def _holds_samples(key: Any, value: Any) -> bool:
    value = _unwrapped(value)
    if isinstance(value, Split):
        return True
    if (fields := as_mapping(value)) is not None:
        return _rows_in(fields) is not None or (key in _WRAPPERS and bool(_split_keys(fields)))
    if (size := _length(value)) is None:
        return False
    if str(key).lower() in SPLIT_WORDS:
        return True
    if not isinstance(value, list | tuple | DeferredRows) and _shape(value) is None:
        return True
    return bool(size) and _shape(value) is None and as_mapping(value[0]) is not None


def _holds_tokens(value: Any) -> bool:
    if isinstance(value := _unwrapped(value), Split):
        return True
    return _anchor(as_mapping(value) or as_mapping(value[0]) or {}) is not None


def _shape(value: Any) -> tuple[int, ...] | None:
    """The shape of an array or a tensor, on disk or not."""
    if isinstance(value, np.ndarray):
        return None if value.dtype.kind == "O" else value.shape
    is_array = isinstance(value, DeferredRows) or hasattr(value, "dtype")
    shape = getattr(value, "shape", None) if is_array else None
    return None if shape is None else tuple(shape)


def _length(value: Any) -> int | None:
    if isinstance(value, str | bytes | Mapping) or _shape(value) == ():
        return None
    return len(value) if hasattr(value, "__len__") and hasattr(value, "__getitem__") else None


def _axes(value: Any, depth: int = 0) -> int:
    """How deep lists and arrays go, along their first elements."""
    if (shape := _shape(value)) is not None:
        return len(shape)
    if (size := _length(value)) is None or depth > 8:
        return 0
    first = next((item for n in range(min(size, 8)) if (item := value[n]) is not None), None)
    return 1 + _axes(first, depth + 1)
