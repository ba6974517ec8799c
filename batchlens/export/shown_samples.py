"""The samples that `show` was asked for, and their JSON."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from batchlens.core.errors import SampleError
from batchlens.loaders.dataset import Dataset
from batchlens.runs.format.folder import origin_facts
from batchlens.views.collator_changes import Changes
from batchlens.views.summary import Digest

if TYPE_CHECKING:
    from batchlens.loaders.database.context import Context

SHOWN_BY_DEFAULT = 5


class Entry(NamedTuple):
    number: int
    content: Digest | SampleError
    changes: Changes | None = None
    batch_size: int = 0
    context: Context | None = None


def entries(dataset: Dataset, indices: Sequence[int], context: bool = False) -> list[Entry]:
    found = _without_context(dataset, indices)
    if not context:
        return found
    from batchlens.loaders.database.context import contexts

    readable = [entry.number for entry in found if isinstance(entry.content, Digest)]
    known = dict(zip(readable, contexts(dataset, readable), strict=True))
    return [entry._replace(context=known.get(entry.number)) for entry in found]


def _without_context(dataset: Dataset, indices: Sequence[int]) -> list[Entry]:
    """With a collator: the rows of one batch of those that can be read, unless `--stage sample`."""
    found, skip = [], dataset.request.skip_special
    for index in indices:
        try:
            found.append(Entry(index, Digest(dataset.shown(index), skip)))
        except SampleError as error:
            found.append(Entry(index, error))
    if not dataset.collator or dataset.request.stage == "sample":
        return found
    batch = [entry.number for entry in found if isinstance(entry.content, Digest)]
    for place, entry in enumerate(found):
        if entry.number in batch:
            try:
                reading, changes = dataset.collated_reading(entry.number, batch)
                found[place] = Entry(entry.number, Digest(reading, skip), changes, len(batch))
            except SampleError as error:
                found[place] = Entry(entry.number, error)
    return found


def _entry_json(entry: Entry) -> dict[str, Any]:
    if isinstance(error := entry.content, SampleError):
        return {"index": entry.number, "error": "\n".join([str(error), *error.detail.splitlines()])}
    changes = {"changes": [note.text for note in entry.changes.notes]} if entry.changes else {}
    return (
        error.as_json() | changes | ({"context": entry.context.as_json()} if entry.context else {})
    )


def as_json(dataset: Dataset, shown: Iterable[Entry]) -> dict[str, Any]:
    return {
        "source": dataset.request.name,
        "split": dataset.split_name,
        "count": dataset.split.known if dataset.split.complete else None,
        "format": dataset.source.format,
        "tokenizer": dataset.tokenizer.name if dataset.tokenizer else None,
        "collator": dataset.collator,
        "convention": str(dataset.convention),
        "samples": [_entry_json(e) | origin_facts(dataset.split.origin(e.number)) for e in shown],
    }
