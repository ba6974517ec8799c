"""A sample in a few facts: for `show`, for exports, and for its row in the list."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from batchlens.core.conventions.convention import Role, Task
from batchlens.core.conventions.roles import role_value
from batchlens.core.printable import shortened
from batchlens.core.ragged import runs
from batchlens.core.reading import raw_text
from batchlens.core.reading.sample import Reading, Track
from batchlens.core.reading.turns import turns
from batchlens.core.values import Array, dtype_and_shape, leaves
from batchlens.views.cells import MAX_TEXT, column_name, field_cells, label_column, values_preview
from batchlens.views.passage import TIMESTAMP
from batchlens.views.timeline import Lane, cell_edges

PROFILE_CELLS = 6
_MAX_RENDERED_CHARACTERS = 1 << 16
_PREVIEW_TOKENS = 40
_OPENING_TOKENS = 160
_OPENING_CHARACTERS = 800
_MIN_TABLE_NUMBERS = 3
_USER_HEADER = re.compile(r"^(user|User:|USER:|Human:)\s*")
_ANSWER_TRACKS = ("target", "chosen", "completion")


@dataclass(frozen=True, eq=False, repr=False)
class SampleSummary:
    """The input and the labels of any convention, side by side."""

    reading: Reading
    skip_special: bool = False

    @cached_property
    def source(self) -> Track | None:
        """The input. For a pair that has no separate prompt, that is its first side."""
        return next((t for t in self.reading.tracks if t.name != "target"), None)

    @cached_property
    def answer(self) -> Track | None:
        """The track that the loss is computed on."""
        scored = [t for t in self.reading.tracks if t.weights is not None]
        return next((t for t in scored if t.name in _ANSWER_TRACKS), scored[0] if scored else None)

    @cached_property
    def labels(self) -> Array | None:
        """The stored labels or, where masks stand in for them, the tokens that those cover."""
        if self.answer is not None:
            return self.answer.stored if self.answer.labels is None else self.answer.labels
        label = self.reading.label
        return None if label is None else np.asarray(label).ravel()

    @cached_property
    def kept(self) -> Array | None:
        """The labels that are not ignored."""
        if self.answer is not None:
            return self.answer.kept
        if self.labels is None or self.labels.dtype.kind != "i":
            return self.labels
        return np.asarray(self.labels[self.labels != self.reading.convention.ignore])

    @property
    def identical(self) -> bool:
        if self.source is None or self.answer is None or self.answer.labels is None:
            return False
        return np.array_equal(self.source.stored, self.answer.labels)

    @property
    def identical_unpadded(self) -> bool:
        """The same tokens, once the padding is taken off both."""
        if self.source is None or self.answer is None or self.answer.labels is None:
            return False
        labels, padding = self.answer.labels, self.answer.padding
        fits = len(labels) <= len(padding)
        return fits and np.array_equal(self.source.unpadded, labels[~padding[: len(labels)]])

    def _text(self, ids: Array | None) -> str | None:
        if ids is None or self.reading.tokenizer is None:
            return None
        return self.reading.tokenizer.decode(ids, self.skip_special)

    def target_text(self, part: slice = slice(None)) -> str | None:
        """`part` is of the labels that are not ignored."""
        reading, kept = self.reading, None if self.kept is None else self.kept[part]
        if reading.convention.task is Task.TAGGING and kept is not None:
            return " ".join(map(reading.convention.class_name, kept.tolist()))
        return reading.label_text if self.answer is None else self._text(kept)

    def decoded(self) -> dict[str, str | None]:
        reading = self.reading
        texts = {"input": self._text(self.source.stored if self.source is not None else None)}
        texts["target"] = self.target_text()
        if (rejected := reading.track("rejected")) is not None:
            texts["rejected"] = self._text(rejected.kept)
        return texts

    def as_json(self, with_tokens: bool = True) -> dict[str, Any]:
        """Without the tokens, it has neither their text nor their ids."""
        reading, labels, kept = self.reading, self.labels, self.kept
        facts: dict[str, Any] = {
            "index": reading.sample.index,
            **(self.decoded() if with_tokens else {}),
            "input_length": 0 if self.source is None else len(self.source.stored),
            "label_length": 0 if labels is None else len(labels),
            "ignored": 0 if labels is None or kept is None else len(labels) - len(kept),
            "unique_labels": 0 if kept is None else len(set(kept.tolist())),
            "identical": self.identical,
            "identical_unpadded": self.identical or self.identical_unpadded,
            "tokens": reading.tokens,
            "trained": reading.trained,
            "fields": {
                path: dict(zip(("dtype", "shape"), dtype_and_shape(value), strict=True))
                for path, value in leaves(reading.sample.everything)
            },
        }
        if (target := reading.target) is not None:
            facts |= {"input_tokens": reading.tracks[0].tokens, "target_tokens": target.tokens}
        if with_tokens and reading.tokenizer is None and reading.tracks:
            facts["input_ids"] = None if self.source is None else self.source.stored.tolist()
            facts["target_ids"] = None if self.answer is None or kept is None else kept.tolist()
        if (events := reading.events) is not None:
            facts["input_length"] = len(events)
            facts["event_counts"] = events.counts
            facts["events_after_cutoff"] = int(np.count_nonzero(events.late))
            from batchlens.views.event_summary import event_facts

            facts["event_details"] = event_facts(reading, events)
        if reading.convention.task is Task.UNKNOWN:
            facts |= raw_text.facts(reading)
        if reading.problems:
            facts["problems"] = list(reading.problems)
        return facts


class ListEntry(NamedTuple):
    """A sample's line in the list."""

    length: int | None = None
    share: float | None = None
    profile: tuple[float, ...] = ()
    """The trained share of each part of the sample, without its padding."""
    label: str | None = None
    preview: str = ""
    broken: bool = False
    target_length: int | None = None
    """For seq2seq. `length` is then the input's, and `share` and `profile` are the target's."""
    errors: tuple[int, int] | None = None
    """For a clip of a parity run: the words that PyTorch and ONNX each got wrong."""
    opening: str = ""
    """More of the preview, for rows that start alike."""
    ending: str = ""
    """A later part, such as the answer, for rows whose openings are equal."""
    cells: Mapping[str, Any] = {}
    """Its measures and single values, by the names of their columns."""
    plain_fields: Sequence[str] = ()
    """The columns that are fields without a role."""
    label_column: str | None = None
    prompt: str = ""
    """Of a rollout, whose preview is its completion."""
    is_text: bool = False
    """It is a rollout in a log of text, so its completion is measured in characters."""

    def cell(self, name: str) -> Any:
        """A class is shown by its name."""
        if name == "input_length" and name not in self.cells:
            return self.length
        value = self.cells.get(name)
        return self.label if name == self.label_column and not isinstance(value, float) else value


def list_entry(reading: Reading) -> ListEntry:
    entry, fields, label = _entry(reading), field_cells(reading), label_column(reading)
    measures = {
        "length": entry.length,
        "target_length": entry.target_length,
        "trained": entry.share,
        **entry.cells,
    }
    cells = {name: value for name, value in measures.items() if value is not None} | fields
    if label is not None:
        cells.setdefault(label, entry.label)
    roles = set(map(column_name, reading.convention.roles.values()))
    if label is None:  # The target of a table's row.
        roles.discard(reading.convention.roles.get(Role.LABELS, ""))
    plain = [] if reading.convention.is_parity else [n for n in fields if n not in roles]
    return entry._replace(cells=cells, plain_fields=plain, label_column=label)


def _entry(reading: Reading) -> ListEntry:
    if (events := reading.events) is not None:
        entity = role_value(reading.sample, reading.convention, Role.ENTITY)
        words = [] if entity is None else [shortened(str(entity), 12)]
        words += [f"{name} {count:,}" for name, count in list(events.counts.items())[:4]]
        count, late = sum(events.counts.values()), bool(events.late.any())
        return ListEntry(count, preview=" · ".join(words), broken=late or not count)
    if reading.convention.is_parity:
        from batchlens.speech.parity.results import ClipResult

        clip = ClipResult.of(reading.sample.fields)
        errors = clip.pytorch.errors, clip.onnx.errors
        return ListEntry(
            clip.words, preview=clip.reference, broken=clip.extra_errors > 0, errors=errors
        )
    return _token_entry(reading) if reading.tracks else _raw_entry(reading)


def _raw_entry(reading: Reading) -> ListEntry:
    """With the length and the trained share of its rendering, if that is quick to make."""
    sample, broken = reading.sample, bool(reading.problems)
    opening, ending = _raw_texts(reading)
    entry = ListEntry(label=reading.label_text, preview=opening[:200], broken=broken)
    entry = entry._replace(opening=opening, ending=ending)
    if reading.tokenizer is None or reading.convention.task is not Task.UNKNOWN:
        return entry
    if sum(len(text) for _, text in raw_text.titled_texts(sample)) > _MAX_RENDERED_CHARACTERS:
        return entry
    from batchlens.core.reading.rendering import rendered

    if not (reading := rendered(reading)).tracks:
        return entry
    tokens, longest = _token_entry(reading), max(track.tokens for track in reading.tracks)
    return tokens._replace(length=longest, preview=entry.preview, opening=opening, ending=ending)


def _raw_texts(reading: Reading) -> tuple[str, str]:
    """The opening and the ending. A row of a table has neither, since its cells say it all."""
    if reading.problems:
        return "; ".join(reading.problems), ""
    sample, cells = reading.sample, field_cells(reading)
    texts = [text for _, text in raw_text.titled_texts(sample) if text]
    numbers = sum(not isinstance(value, str) for value in cells.values())
    is_table = numbers >= _MIN_TABLE_NUMBERS and all(len(text) <= MAX_TEXT for text in texts)
    if raw_text.sequence_fields(sample):
        first = raw_text.preview(sample) or ""
    elif isinstance(question := sample.get("question"), str):  # Rows share their context.
        first = question
    elif is_table or not texts:
        return values_preview(reading) or ("" if cells else ", ".join(sample.fields)), ""
    else:  # Prose tells more than an id or a path.
        first = max(texts, key=lambda text: (min(text.count(" "), 3), min(len(text), MAX_TEXT)))
    texts = [text for text in texts if " " in text] or texts
    answers = [sample[name] for name in raw_text.sequence_fields(sample)[1:][-1:]]
    others = (text for text in (*answers, *reversed(texts)) if isinstance(text, str))
    later = next((text for text in others if text != first), first[-200:])
    opening, ending = (" ".join(text[:_OPENING_CHARACTERS].split()) for text in (first, later))
    return opening, ending


def _token_entry(reading: Reading) -> ListEntry:
    broken = bool(reading.problems)
    share, profile, target = None, (), reading.target
    if reading.trained is not None:
        tracks = reading.tracks if target is None else [target]
        flags = np.concatenate([t.trained[~t.padding | t.trained] for t in tracks])
        share = reading.trained / max(len(flags), 1)
        lane = Lane("trained", "trained", *runs(flags))
        profile = tuple(lane.coverage(cell_edges(0, len(flags), PROFILE_CELLS)).tolist())
    ids, header = _opening_ids(reading.tracks[0], reading)
    preview = preview_words(ids[:_PREVIEW_TOKENS], reading, header)
    # A short masked-LM row may well draw no mask.
    broken |= share == 0 and reading.convention.task is not Task.MASKED_LM
    entry = ListEntry(reading.tokens, share, profile, reading.label_text, preview, broken)
    padding = sum(len(track.stored) - track.tokens for track in reading.tracks)
    entry = entry._replace(
        opening=preview_words(ids, reading, header) if len(ids) > _PREVIEW_TOKENS else preview,
        ending=preview_words(_ending_ids(reading.tracks[-1]), reading),
        cells={"trained_tokens": reading.trained, "padding": padding},
    )
    if target is None:
        return entry
    return entry._replace(length=reading.tracks[0].tokens, target_length=target.tokens)


def _opening_ids(track: Track, reading: Reading) -> tuple[Array, bool]:
    """In a chat those of the user, since rows share their system prompt. True if they are."""
    ids = track.ids[~track.padding][:1024]
    opening = turns(Track.of_ids("", "", ids).row, reading.tokenizer)
    if question := next((turn for turn in opening if turn.speaker == "user"), None):
        ids = ids[question.start : question.stop]
    return ids[:_OPENING_TOKENS], question is not None


def _ending_ids(track: Track) -> Array:
    """The start of the first answer or, where nothing marks one, the last tokens."""
    if track.weights is None or not 0 < track.row.trained_tokens[0] < track.tokens - 1:
        return track.unpadded[-_PREVIEW_TOKENS:]
    answers = track.row.trained_runs
    return track.ids[answers.starts[0] : answers.stops[0]][:_PREVIEW_TOKENS]


def preview_words(ids: Array, reading: Reading, has_header: bool = False) -> str:
    if (tokenizer := reading.tokenizer) is None:
        return " ".join(map(str, ids.tolist()))
    hidden = tokenizer.specials.ids - {tokenizer.specials.mask}
    words = [token for token in ids.tolist() if token not in hidden]
    text = " ".join(TIMESTAMP.sub("", tokenizer.decode(words)).split())
    return _USER_HEADER.sub("", text) if has_header else text
