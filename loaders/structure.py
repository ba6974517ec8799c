"""Find the samples in a Python object: what a `.pt` or `.json` file held, or a live one."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from batchlens.core.conventions.roles import TEXT_FIELDS
from batchlens.core.coverage import LeftOut, first_names
from batchlens.core.sample import Batch, Sample
from batchlens.core.values import DeferredRows, Opaque, as_mapping, normalise
from batchlens.loaders.samples.record import with_text_keys
from batchlens.loaders.samples.shapes import (
    BATCH_LEVEL_FIELD,
    column_length,
    is_sample_field,
    is_tuple_of_columns,
    known_field,
    length_of,
    ndim_of,
    nested_mappings,
    shape_of,
    shared_fields,
    stacked_rows,
)
from batchlens.loaders.samples.tuples import is_tokens, positional_names
from batchlens.loaders.source import (
    DEFAULT_SPLIT,
    SPLIT_WORDS,
    NoSamplesError,
    Source,
    Split,
    Stage,
)
from batchlens.loaders.splits import ColumnSplit, ConcatSplit, RecordSplit

MAX_BATCH_ROWS = 256
# With more rows, a field that is not a column is dataset metadata and not a sign of a batch.
MAX_BATCH_ROWS_WITH_SHARED = 8192

_WRAPPER_KEYS = ("data", "samples", "examples", "rows", "records", "features", "dataset", "batches")


def source_of(content: Any, format: str, stage: Stage | None = None) -> Source:
    """`content` is a list of samples, a dict of columns, a dict of splits, or batches."""
    content = _unwrap_torch_dataset(content)
    named = as_mapping(content)
    if named is not None and not isinstance(content, Sample) and (keys := _split_keys(named)):
        return _source_of_splits(named, keys, format, stage)
    split, stage = _split_of(content, stage)
    return Source(format, {DEFAULT_SPLIT: split}, stage)


def _source_of_splits(
    named: Mapping[Any, Any], keys: list[Any], format: str, stage: Stage | None
) -> Source:
    parts = {key: source_of(named[key], format, stage) for key in keys}
    rest = [key for key in named if key not in keys]
    unread = [str(key) for key in rest if _holds_records(key, named[key])]
    if len(keys) == 1 and keys[0] in _WRAPPER_KEYS:
        splits = dict(parts[keys[0]].splits)
    else:
        splits = {
            (DEFAULT_SPLIT if key in _WRAPPER_KEYS else str(key)): next(iter(part.splits.values()))
            for key, part in parts.items()
        }
        unread += (f"{key}.{name}" for key in keys for name in list(parts[key].splits)[1:])
    others = ", ".join(str(key) for key in rest if str(key) not in unread)
    notes = (f"These keys hold no samples, and are not shown: {others}.",) if others else ()
    source = replace(parts[keys[0]], splits=splits, notes=notes)
    if not unread:
        return source
    why = f"the samples are read from {', '.join(map(str, keys))}"
    hint = "Save each to its own file."
    left_out = LeftOut("key", first_names(unread), why, len(unread), hint=hint)
    return source.with_left_out(lambda: [left_out])


def _unwrap_torch_dataset(content: Any) -> Any:
    """The content of a pickled TensorDataset or Subset. Anything else is returned as it is."""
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
            return _Subset(whole, normalise(state["indices"]))
    return content


class _Subset(Split):
    def __init__(self, whole: Split, indices: Any) -> None:
        self._whole, self._indices = whole, indices
        self.known = len(indices)

    def read(self, index: int) -> Sample:
        return replace(self._whole.sample(int(self._indices[index])), index=index)


def _split_of(content: Any, stage: Stage | None) -> tuple[Split, Stage]:
    if isinstance(content, Split):
        return content, "sample"
    if isinstance(content, Sample):
        return RecordSplit([content]), "sample"
    if (named := as_mapping(content)) is not None:
        return _columns(with_text_keys(named), stage)
    if (size := length_of(content)) is None:
        kind = content.name if isinstance(content, Opaque) else type(content).__name__
        raise NoSamplesError(
            f"holds an object of type {kind}, not samples.",
            "batchlens reads a list of samples, a dict of columns or of splits, or a batch.",
        )
    if not size:
        return RecordSplit([]), "sample"
    if not isinstance(content, list | tuple | DeferredRows) and shape_of(content) is None:
        return RecordSplit(content, is_stored=False), "sample"
    is_vector = shape_of(content) == (size,)
    if is_vector or (ndim_of(content) == 1 and isinstance(content[0], int | float)):
        return RecordSplit([content]), "sample"
    if shape_of(content) is not None or is_tuple_of_columns(content):
        parts = list(content) if isinstance(content, list | tuple) else [content]
        first_row = [normalise(part[0]) for part in parts]
        fields = dict(zip(positional_names(first_row), parts, strict=True))
        return _columns(fields, stage, "tuple" if len(parts) > 1 else "dict")
    if stacked_rows(as_mapping(content[0]) or {}) > 1:

        def batch(number: int) -> Split:
            return _split_of(content[number], stage or "batch")[0]

        return ConcatSplit([partial(batch, n) for n in range(size)]), stage or "batch"
    return RecordSplit(content), "sample"


def _require_bounded(fields: Mapping[Any, Any]) -> None:
    """Raise for endlessly repeated dicts, before any code walks them all."""
    deque(nested_mappings(fields), maxlen=0)


def _columns(
    fields: dict[str, Any], stage: Stage | None, form: Literal["dict", "tuple"] = "dict"
) -> tuple[Split, Stage]:
    size = column_length(fields)
    if size is None:
        return RecordSplit([fields] if fields else []), "sample"
    _require_bounded(fields)
    shared = shared_fields(fields, size)
    if stage is None:
        limit = MAX_BATCH_ROWS_WITH_SHARED if shared else MAX_BATCH_ROWS
        stacked = any(len(shape_of(value) or ()) > 1 for value in fields.values())
        packed = any(map(BATCH_LEVEL_FIELD.fullmatch, shared))
        stage = "batch" if 0 < size <= limit and (stacked or packed) else "sample"
    return ColumnSplit(Batch(fields, size, shared, form=form), stage == "batch"), stage


def _split_keys(named: Mapping[Any, Any]) -> list[Any]:
    """The keys of a dict that are splits, or the one that wraps the data. Else none."""
    _require_bounded(named)
    with_samples = [key for key, value in named.items() if _holds_samples(key, value)]
    if _has_splits(named, [key for key in with_samples if str(key).lower() in SPLIT_WORDS]):
        return with_samples
    with_samples = [key for key in with_samples if str(key).lower() not in SPLIT_WORDS]
    if any(map(is_sample_field, named)):
        return []
    if wrappers := [key for key in with_samples if key in _WRAPPER_KEYS]:
        return wrappers[:1]
    with_tokens = [key for key in with_samples if _holds_tokens(named[key])]
    return with_samples if len(with_tokens) == len(named) else []


def _has_splits(named: Mapping[Any, Any], keys: list[Any]) -> bool:
    """`keys` are named like splits. But a sample's field may be called `valid` or `test` too."""
    if not keys:
        return False
    if any(_holds_samples(None, named[key]) for key in keys):  # Whatever its name.
        return True
    if any(map(is_sample_field, named)):
        return False
    return len(keys) > 1 or len(named) == 1 or str(keys[0]).lower().startswith("train")


def _holds_samples(key: Any, value: Any) -> bool:
    value = _unwrap_torch_dataset(value)
    if isinstance(value, Split):
        return True
    if (fields := as_mapping(value)) is not None:
        is_columns = column_length(fields) is not None
        return is_columns or (key in _WRAPPER_KEYS and bool(_split_keys(fields)))
    if (size := length_of(value)) is None:
        return False
    if str(key).lower() in SPLIT_WORDS:
        return True
    if not isinstance(value, list | tuple | DeferredRows) and shape_of(value) is None:
        return True
    return bool(size) and shape_of(value) is None and as_mapping(value[0]) is not None


def _holds_records(key: Any, value: Any) -> bool:
    """Whether it holds samples with tokens or text, and not a table of metadata."""
    if as_mapping(value) is None and ndim_of(value) == 2 and is_tokens(normalise(value[0])):
        return True
    if not _holds_samples(key, value):
        return False
    first = as_mapping(value) or (as_mapping(value[0]) if length_of(value) else None)
    return any(is_sample_field(name) or name in TEXT_FIELDS for name in first or ())


def _holds_tokens(value: Any) -> bool:
    if isinstance(value := _unwrap_torch_dataset(value), Split):
        return True
    return known_field(as_mapping(value) or as_mapping(value[0]) or {}) is not None
