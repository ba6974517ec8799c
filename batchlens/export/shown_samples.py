"""The samples that `show` was asked for, and their JSON."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from batchlens.core.errors import SampleError
from batchlens.loaders.dataset import Dataset
from batchlens.runs.format.folder import origin_json
from batchlens.views.collator_changes import CollatorChanges
from batchlens.views.summary import SampleSummary

if TYPE_CHECKING:
    from batchlens.loaders.database.context import SampleContext

SHOWN_BY_DEFAULT = 5


@dataclass(frozen=True)
class ShownSample:
    index: int
    content: SampleSummary | SampleError
    changes: CollatorChanges | None = None
    """What the collator did to it."""
    batch_size: int = 0
    """Of the batch that it was collated in, or 0."""
    context: SampleContext | None = None
    loss: float | None = None
    """From `--scores`."""


def read_samples(
    dataset: Dataset, indices: Sequence[int], context: bool = False
) -> list[ShownSample]:
    samples = _without_context(dataset, indices)
    if not context:
        return samples
    from batchlens.loaders.database.context import contexts

    readable = [entry.index for entry in samples if isinstance(entry.content, SampleSummary)]
    by_index = dict(zip(readable, contexts(dataset, readable), strict=True))
    return [replace(entry, context=by_index.get(entry.index)) for entry in samples]


def _without_context(dataset: Dataset, indices: Sequence[int]) -> list[ShownSample]:
    """With a collator, the readable samples are collated as one batch, unless `--stage sample`."""
    samples, skip = [], dataset.request.skip_special
    for index in indices:
        try:
            samples.append(ShownSample(index, SampleSummary(dataset.display_reading(index), skip)))
        except SampleError as error:
            samples.append(ShownSample(index, error))
    if not dataset.collator or dataset.request.stage == "sample":
        return samples
    batch = [entry.index for entry in samples if isinstance(entry.content, SampleSummary)]
    for position, entry in enumerate(samples):
        if entry.index in batch:
            try:
                reading, changes = dataset.collated_reading(entry.index, batch)
                summary = SampleSummary(reading, skip)
                samples[position] = ShownSample(entry.index, summary, changes, len(batch))
            except SampleError as error:
                samples[position] = ShownSample(entry.index, error)
    return samples


def _entry_json(entry: ShownSample) -> dict[str, Any]:
    if isinstance(content := entry.content, SampleError):
        lines = [str(content), *content.detail.splitlines()]
        return {"index": entry.index, "error": "\n".join(lines)}
    changes = {"changes": [note.text for note in entry.changes.notes]} if entry.changes else {}
    context = {"context": entry.context.as_json()} if entry.context else {}
    facts = content.as_json() | _label_facts(content) | changes | context
    if content.reading.convention.rollouts:
        from batchlens.views.rollout_facts import rollout_json

        facts["rollout"] = rollout_json(content.reading)
    return facts


def _label_facts(summary: SampleSummary) -> dict[str, Any]:
    from batchlens.views.spans import has_spans, span_text, spans_of

    reading = summary.reading
    facts: dict[str, Any] = {} if reading.label_text is None else {"label": reading.label_text}
    if has_spans(reading):
        facts["spans"] = [
            {"name": s.name, "start": s.start, "stop": s.stop, "text": span_text(reading, s)}
            for s in spans_of(reading)
        ]
    if reading.has_options and (tokenizer := reading.tokenizer) is not None:
        facts["options"] = [
            tokenizer.decode(t.unpadded, summary.skip_special) for t in reading.tracks
        ]
    return facts


def doubts(shown: Iterable[ShownSample]) -> list[str]:
    """The other readings that fit these samples."""
    readings = (e.content.reading for e in shown if isinstance(e.content, SampleSummary))
    return list(dict.fromkeys(doubt for each in readings for doubt in each.convention.doubts))


def as_json(dataset: Dataset, shown: Sequence[ShownSample]) -> dict[str, Any]:
    return {
        "source": dataset.request.name,
        "split": dataset.split_name,
        "count": dataset.split.known if dataset.split.complete else None,
        "format": dataset.source.format,
        "tokenizer": dataset.tokenizer.name if dataset.tokenizer else None,
        "collator": dataset.collator,
        "convention": str(dataset.convention),
        "notes": doubts(shown),
        "samples": [
            _entry_json(e)
            | origin_json(dataset.split.origin(e.index))
            | ({} if dataset.request.scores is None else {"loss": e.loss})
            for e in shown
        ],
    }
