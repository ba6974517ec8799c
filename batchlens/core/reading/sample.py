"""One sample as the loss sees it, for the views. It is read as a block of one row."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np

from batchlens.core.block import block_of_one
from batchlens.core.conventions.convention import PAIR_SIDES, Convention, Role, Task
from batchlens.core.conventions.roles import MASK_ROLES, is_choice, role_value
from batchlens.core.events import Events, read_events
from batchlens.core.ragged import NO_OFFSETS, RowLayout
from batchlens.core.reading.block import BlockReading
from batchlens.core.reading.loss import TrackReader
from batchlens.core.reading.track import BlockTrack
from batchlens.core.sample import Sample
from batchlens.core.tokenizer import SpecialTokens, Tokenizer
from batchlens.core.values import Array, is_float, type_label

if TYPE_CHECKING:
    from batchlens.core.token_scores import TokenScores

_TRACK_OF = {
    **{role: side for side, roles in PAIR_SIDES.items() for role in roles},
    Role.COMPLETION_MASK: "completion",
    Role.DECODER_INPUT: "target",
}


@dataclass(frozen=True, eq=False, repr=False)
class Track:
    """One token sequence of a sample. `BlockTrack` explains the fields that the two share."""

    row: BlockTrack
    """The same sequence, as a block of one row."""
    name: str
    path: str
    ids: Array
    padding: Array
    weights: Array | None = None
    targets: Array | None = None
    labels: Array | None = None
    """The labels as they are stored."""
    kept: Array | None = None
    """The labels that are neither ignored nor masked or, without labels, such tokens."""
    packed: bool = False

    @classmethod
    def of_ids(cls, name: str, path: str, ids: Array) -> Track:
        """Bare ids, with no padding and no labels."""
        row = BlockTrack(name, path, RowLayout.of([len(ids)]), ids, np.zeros(len(ids), np.bool_))
        return cls(row, name, path, ids, row.padding, kept=ids)

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def stored(self) -> Array:
        """The ids without the last pre-shifted label, which the input lacks."""
        return self.ids[: len(self.ids) - int(np.sum(self.row.overhang))]

    @property
    def unpadded(self) -> Array:
        return self.stored[~self.padding[: len(self.stored)]]

    @property
    def tokens(self) -> int:
        """Without padding."""
        return int(self.row.tokens[0])

    @property
    def trained(self) -> Array:
        return self.row.is_trained

    @property
    def documents(self) -> Array:
        """The first position of each document, if the data is packed."""
        return self.row.document_starts if self.packed else NO_OFFSETS

    @cached_property
    def full_weight(self) -> float:
        """The largest loss weight, which the others are shaded against."""
        sizes = np.abs(np.empty(0) if self.weights is None else self.weights)
        return float(sizes[np.isfinite(sizes)].max(initial=0)) or 1.0


@dataclass(frozen=True, eq=False, repr=False)
class Reading:
    """Positions count through the tracks in turn, so that one cursor serves every pane."""

    sample: Sample
    convention: Convention
    tokenizer: Tokenizer | None
    tracks: tuple[Track, ...]
    problems: tuple[str, ...] = ()
    """What is wrong with a broken row. The tracks show as much of it as can be read."""
    events: Events | None = None
    scores: TokenScores | None = None
    """What a model made of it, if it has been scored."""
    has_options: bool = False
    """It is a multiple choice, and each track is one of its options."""

    @cached_property
    def offsets(self) -> list[int]:
        return [0, *accumulate(map(len, self.tracks))]

    @property
    def length(self) -> int:
        return self.offsets[-1] if self.events is None else len(self.events)

    @cached_property
    def tokens(self) -> int:
        return sum(track.tokens for track in self.tracks)

    @property
    def target(self) -> Track | None:
        """A seq2seq target beside an input of tokens. Each of the two has a length of its own."""
        return self.track("target") if self.tracks[1:] else None

    @cached_property
    def trained(self) -> int | None:
        if all(track.weights is None for track in self.tracks):
            return None
        return sum(int(track.row.trained_tokens[0]) for track in self.tracks)

    @property
    def label(self) -> Any:
        """A label of the whole sample: its class, or KTO's desirable flag."""
        if self.convention.task is Task.UNKNOWN and self.convention.classes:
            value = role_value(self.sample, self.convention, Role.LABELS)
            return None if isinstance(value, list) or np.ndim(value) else value
        if self.convention.task not in (Task.CLASSIFICATION, Task.COMPLETION):
            return role_value(self.sample, self.convention, Role.SAMPLE_LABEL)
        value = role_value(self.sample, self.convention, Role.LABELS)
        per_token = self.convention.task is Task.COMPLETION and np.size(value) > 1
        return None if per_token else value

    @property
    def label_text(self) -> str | None:
        if (label := self.label) is None:
            return None
        if self.has_options and not self.convention.classes:
            return f"option {label}"
        if isinstance(label, np.ndarray) and is_multi_hot(label, self.convention):
            label = np.flatnonzero(label) if label.any() else "none"
        if isinstance(label, np.ndarray):
            label = label.ravel().tolist() if label.dtype.kind in "iub" else list(label.ravel())
        return ", ".join(map(self.convention.class_name, label if type(label) is list else [label]))

    def track(self, name: str) -> Track | None:
        return next((track for track in self.tracks if track.name == name), None)

    def position_of(self, path: str | None, position: int | None) -> int:
        """The cursor for a position in a field. A pre-shifted label leads to its token."""
        role = self.convention.role_of(path or "")
        name = _TRACK_OF.get(role) if role else None
        named = (n for n, t in enumerate(self.tracks) if t.path == path or t.name == name)
        shift = role is Role.LABELS and self.convention.shifted
        return self.offsets[next(named, 0)] + (0 if position is None else position + shift)

    def locate(self, position: int) -> tuple[int, int]:
        """The number of the track that holds a cursor position, and the position within it."""
        number = bisect_right(self.offsets[1:-1], position)
        return number, position - self.offsets[number]


def is_multi_hot(label: Array, convention: Convention) -> bool:
    """A float for each class, which is 1 if the sample has it."""
    fits = is_float(label) and label.size == len(convention.classes) > 1
    return fits and bool(((label == 0) | (label == 1)).all())


def read(sample: Sample, convention: Convention, tokenizer: Tokenizer | None = None) -> Reading:
    specials = tokenizer.specials if tokenizer else SpecialTokens()
    block = block_of_one(sample, convention.roles.values())
    reader = TrackReader(block, convention, specials)
    tracks = tuple(_view(row, reader) for row in reader.tracks())
    if not tracks and convention.task is Task.CLASSIFICATION:
        ids, label = (role_value(sample, convention, role) for role in (Role.INPUT, Role.LABELS))
        if is_choice(ids, label):
            return _read_options(sample, convention, tokenizer, len(ids), int(label))
    problems = list(_problems(sample, BlockReading(block, convention, specials)))
    events = read_events(sample, convention) if convention.is_events else None
    if convention.is_events and events is None:
        problems.append("its events are missing")
    return Reading(sample, convention, tokenizer, tracks, tuple(dict.fromkeys(problems)), events)


def _read_options(
    sample: Sample, convention: Convention, tokenizer: Tokenizer | None, count: int, label: int
) -> Reading:
    values: dict[str, Any] = {path: sample.get(path) for path in convention.roles.values()}
    rows = {
        path: value
        for path, value in values.items()
        if (isinstance(value, list) or np.ndim(value) == 2) and len(value) == count
    }
    tracks: list[Track] = []
    problems: list[str] = []
    for number in range(count):
        fields = {path: value[number] for path, value in rows.items()}
        option, name = read(Sample(sample.index, fields), convention, tokenizer), f"option {number}"
        tracks += [replace(t, name=f"{name} ✓" if number == label else name) for t in option.tracks]
        problems += [f"in {name}, {problem}" for problem in option.problems]
    if label >= count:
        problems.append(f"the label is {label}, and the options are 0 to {count - 1}")
    return Reading(sample, convention, tokenizer, tuple(tracks), tuple(problems), has_options=True)


def _problems(sample: Sample, reading: BlockReading) -> Iterator[str]:
    columns, convention = reading.all_rows.columns, reading.convention
    for path in reading.unreadable_fields:
        value = sample.get(path)
        fault = "missing" if value is None else f"{type_label(value)}, not a row of integers"
        yield f"{path} is {fault}"
    for _, path, _, values, expected in reading.length_conflicts:
        unit = "events" if convention.is_events else "tokens"
        yield f"{path} has {values:,} values for {expected:,} {unit}"
    for path in filter(None, map(convention.roles.get, MASK_ROLES)):
        is_unusable = path not in columns and sample.get(path) is not None
        if is_unusable and convention.task is Task.CAUSAL:
            yield f"{path} is {type_label(sample[path])}, not a row of numbers"


def _view(row: BlockTrack, reader: TrackReader) -> Track:
    """Show values as they are stored: uint64 too, and labels past the end of a broken row."""

    def stored(path: str) -> Array:
        values = reader.block.columns[path].values
        return values if values.dtype == np.uint64 else values.astype(np.int64, copy=False)

    ids = row.ids if row.shift else stored(row.path)[: len(row.ids)]
    labels = None if row.labels_path is None else stored(row.labels_path)
    targets = row.targets
    if labels is not None and targets is not None and not row.shift and len(labels) == len(ids):
        targets = labels
    kept = None if row.kept is None else ids[: len(row.kept)][row.kept]
    if labels is not None and row.kept is not None:
        is_kept = labels != reader.convention.ignore
        is_kept[: len(row.kept)] = row.kept[: len(labels)]
        kept = labels[is_kept]
    packed = row.name == "input" and (reader.convention.packed or len(row.boundaries) > 0)
    return Track(
        row, row.name, row.path, ids, row.padding, row.weights, targets, labels, kept, packed
    )
