"""A sample as the loss sees it: token sequences, with what is padding and what is trained."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from batchlens.core.conventions.convention import Convention, Role, Task
from batchlens.core.conventions.documents import (
    document_starts,
    position_padding,
    role_vector,
    token_padding,
)
from batchlens.core.conventions.roles import token_vector
from batchlens.core.events import Events, read_events
from batchlens.core.sample import Sample
from batchlens.core.tokenizer import Specials, Tokenizer
from batchlens.core.values import Array, type_label

_TRACK_OF = {
    **dict.fromkeys((Role.CHOSEN_MASK, Role.CHOSEN_LABELS), "chosen"),
    **dict.fromkeys((Role.REJECTED_MASK, Role.REJECTED_LABELS), "rejected"),
    Role.COMPLETION_MASK: "completion",
    Role.DECODER_INPUT: "target",
}


@dataclass(frozen=True, eq=False)
class Track:
    """One token sequence of a sample: its input, its target, or a side of a pair."""

    name: str
    path: str
    ids: Array
    padding: Array
    weights: Array | None = None
    """The loss weight on predicting each token. None if the sample says nothing about the loss."""
    targets: Array | None = None
    """What the loss wants at each position, whoever does the shifting."""
    labels: Array | None = None
    """The labels as they are stored."""
    kept: Array | None = None
    """The labels that neither the ignore value nor a mask leaves out, scored or not."""
    documents: Array = field(default_factory=lambda: np.empty(0, np.int64))
    overhang: int = 0
    """1 if `ids` ends with the last pre-shifted label, which the input does not hold."""

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def stored(self) -> Array:
        return self.ids[: len(self.ids) - self.overhang]

    @cached_property
    def full_weight(self) -> float:
        """The largest loss weight, which the others are shaded against."""
        sizes = np.abs(np.empty(0) if self.weights is None else self.weights)
        return float(sizes[np.isfinite(sizes)].max(initial=0)) or 1.0

    @cached_property
    def trained(self) -> Array:
        return np.zeros(len(self), np.bool_) if self.weights is None else self.weights != 0


@dataclass(frozen=True, eq=False)
class Reading:
    """Positions count through the tracks in turn, so that one cursor serves every pane."""

    sample: Sample
    convention: Convention
    tokenizer: Tokenizer | None
    tracks: tuple[Track, ...]
    problems: tuple[str, ...] = ()
    """Fields that could not be read in their role."""
    events: Events | None = None

    @cached_property
    def offsets(self) -> list[int]:
        return [0, *accumulate(map(len, self.tracks))]

    @property
    def length(self) -> int:
        return self.offsets[-1] if self.events is None else len(self.events)

    @cached_property
    def tokens(self) -> int:
        return sum(len(t.stored) - int(np.count_nonzero(t.padding)) for t in self.tracks)

    @cached_property
    def trained(self) -> int | None:
        if all(track.weights is None for track in self.tracks):
            return None
        return sum(int(np.count_nonzero(track.trained)) for track in self.tracks)

    @property
    def label(self) -> Any:
        """A label of the whole sample: its class, or KTO's verdict."""
        if self.convention.task not in (Task.CLASSIFICATION, Task.COMPLETION):
            return None
        value: Any = self.sample.get(self.convention.roles.get(Role.LABELS, ""))
        per_token = self.convention.task is Task.COMPLETION and np.size(value) > 1
        return None if per_token else value

    @property
    def label_text(self) -> str | None:
        if (label := self.label) is None:
            return None
        if isinstance(label, np.ndarray):
            label = label.ravel().tolist() if label.dtype.kind in "iub" else list(label.ravel())
        return ", ".join(map(self.convention.class_name, label if type(label) is list else [label]))

    def track(self, name: str) -> Track | None:
        return next((track for track in self.tracks if track.name == name), None)

    def position_of(self, path: str | None, position: int | None) -> int:
        """The cursor for a place in a field. A pre-shifted label leads to the token it is for."""
        role = self.convention.role_of(path or "")
        name = _TRACK_OF.get(role) if role else None
        named = (n for n, t in enumerate(self.tracks) if t.path == path or t.name == name)
        shift = role is Role.LABELS and self.convention.shifted
        return self.offsets[next(named, 0)] + (0 if position is None else position + shift)

    def locate(self, position: int) -> tuple[int, int]:
        """The number of the track that holds a position, and the place in it."""
        number = int(np.searchsorted(self.offsets[1:-1], position, side="right"))
        return number, position - self.offsets[number]


def read(sample: Sample, convention: Convention, tokenizer: Tokenizer | None = None) -> Reading:
    if convention.is_events:
        events = read_events(sample, convention)
        problems = ("its events are missing",) if events is None else ()
        return Reading(sample, convention, tokenizer, (), problems, events)
    reader = _Reader(sample, convention, tokenizer.specials if tokenizer else Specials())
    tracks = tuple(track for track in reader.tracks() if track is not None)
    return Reading(sample, convention, tokenizer, tracks, tuple(dict.fromkeys(reader.problems)))


class _Reader:
    def __init__(self, sample: Sample, convention: Convention, specials: Specials) -> None:
        self.sample = sample
        self.convention = convention
        self.specials = specials
        self.problems: list[str] = []

    def tracks(self) -> list[Track | None]:
        task = self.convention.task
        if task is Task.UNKNOWN:
            return []
        if task is Task.COMPLETION:
            return self._completion()
        if task is Task.PREFERENCE:
            return self._pair() if Role.CHOSEN in self.convention.roles else self._paired_rows()
        text = self._track("input", Role.INPUT, Role.ATTENTION_MASK)
        if task is Task.SEQ2SEQ:
            return [text, self._target()]
        return [text if text is None or task is Task.CLASSIFICATION else self._scored(text)]

    def _tokens(self, role: Role) -> Array | None:
        if (path := self.convention.roles.get(role)) is None:
            return None
        value = self.sample.get(path)
        if (ids := token_vector(value)) is None:
            found = "missing" if value is None else f"{type_label(value)}, not a row of integers"
            self.problems.append(f"{path} is {found}")
            return None
        return ids if ids.dtype == np.uint64 else ids.astype(np.int64, copy=False)

    def _fit(self, values: Array, role: Role, length: int, fill: int) -> Array:
        """One value a token. A field of another length is reported, and read as far as it goes."""
        if len(values) == length:
            return values
        self.problems.append(
            f"{self.convention.roles[role]} has {len(values):,} values for {length:,} tokens"
        )
        return np.append(values[:length], np.full(max(length - len(values), 0), fill))

    def _mask(self, role: Role, length: int) -> Array | None:
        if (values := role_vector(self.sample, self.convention, role)) is None:
            return None
        if self.convention.covers_response(role):
            values = np.pad(values, (max(length - len(values), 0), 0))
        return self._fit(values, role, length, 1)

    def _track(self, name: str, role: Role, mask_role: Role) -> Track | None:
        if (ids := self._tokens(role)) is None:
            return None
        if (mask := self._mask(mask_role, len(ids))) is not None:
            padding = mask == 0
        else:
            positions = self._mask(Role.POSITIONS, len(ids)) if role is Role.INPUT else None
            padding = position_padding(ids, positions, self.specials.pad)
            if not padding.any():
                padding = token_padding(ids, self.specials)
        track = Track(name, self.convention.roles[role], ids, padding)
        if role is Role.INPUT and self.convention.packed:
            starts = document_starts(self.sample, self.convention, ids, padding)
            return replace(track, documents=starts)
        return track

    def _loss_weights(self, length: int) -> Array | None:
        masks = [self._mask(Role.LOSS_MASK, length), self._mask(Role.ASSISTANT_MASK, length)]
        if (ignored := self._mask(Role.IGNORE_MASK, length)) is not None:
            masks.append(ignored == 0)
        given = [mask.astype(np.float64) for mask in masks if mask is not None]
        return np.prod(given, axis=0) if given else None

    def _scored(self, track: Track, role: Role = Role.LABELS) -> Track:
        """Lay labels and loss masks over the tokens that they make the model predict."""
        ignore, causal = self.convention.ignore, self.convention.task is Task.CAUSAL
        weights = self._loss_weights(len(track))
        if (stored := self._tokens(role)) is None:
            if weights is None:
                return track
            weights[track.padding] = 0
            kept = track.ids[weights != 0]
            weights[:1] *= not causal
            return replace(track, weights=weights, kept=kept)
        targets = self._fit(stored.astype(np.int64, copy=False), role, len(track), ignore)
        weights = np.where(targets != ignore, 1.0 if weights is None else weights, 0.0)
        surplus = stored[len(track) :]
        kept = np.append(targets[weights != 0], surplus[surplus != ignore].astype(np.int64))
        if causal and self.convention.shifted and len(track):
            overhang = int(weights[-1] != 0)
            length = len(track) + overhang
            track = replace(
                track,
                ids=np.append(track.ids.astype(np.int64), targets[-1])[:length],
                padding=np.append(track.padding, False)[:length],
                overhang=overhang,
            )
            targets, weights = np.append(ignore, targets)[:length], np.append(0.0, weights)[:length]
        elif causal:
            weights[:1] = 0  # Nothing comes before the first token to predict it from.
        return replace(track, weights=weights, targets=targets, labels=stored, kept=kept)

    def _target(self) -> Track | None:
        if (labels := self._tokens(Role.LABELS)) is None:
            return None
        ignored = labels == self.convention.ignore
        mask = self._loss_weights(len(labels))
        weights = np.where(ignored, 0.0, 1.0 if mask is None else mask)
        padding = ignored | token_padding(labels, self.specials)
        path = self.convention.roles[Role.LABELS]
        return Track(
            "target", path, labels, padding, weights, labels=labels, kept=labels[weights != 0]
        )

    def _answer(self, name: str, role: Role, mask: Role, labels: Role) -> Track | None:
        if (track := self._track(name, role, mask)) is None:
            return None
        if labels in self.convention.roles:
            return self._scored(track, labels)
        return replace(track, weights=1.0 - track.padding, kept=track.ids[~track.padding])

    def _pair(self) -> list[Track | None]:
        return [
            self._track("prompt", Role.PROMPT, Role.PROMPT_MASK),
            self._answer("chosen", Role.CHOSEN, Role.CHOSEN_MASK, Role.CHOSEN_LABELS),
            self._answer("rejected", Role.REJECTED, Role.REJECTED_MASK, Role.REJECTED_LABELS),
        ]

    def _paired_rows(self) -> list[Track | None]:
        """A row of a `[2B, L]` batch beside its partner. Chosen rows come first."""
        batch, row = self.sample.batch, self.sample.row
        if batch is None or batch.size % 2:
            self.problems.append("this is no batch of chosen rows followed by rejected rows")
            return [self._masked_row("input", self.sample)]
        half = batch.size // 2
        chosen, rejected = (
            self._masked_row(name, batch.row(row % half + offset))
            for name, offset in (("chosen", 0), ("rejected", half))
        )
        own, other = (chosen, rejected) if row < half else (rejected, chosen)
        if own is None or other is None:
            return [own]
        # The partner's tokens belong to another row, so no field of this sample describes them.
        sides = {own.name: own, other.name: replace(other, path="")}
        return [sides["chosen"], sides["rejected"]]

    def _masked_row(self, name: str, sample: Sample) -> Track | None:
        reader = _Reader(sample, self.convention, self.specials)
        track = reader._track(name, Role.INPUT, Role.ATTENTION_MASK)
        track = None if track is None else reader._scored(track)
        self.problems += reader.problems
        return track

    def _completion(self) -> list[Track | None]:
        prompt = self._track("prompt", Role.PROMPT, Role.PROMPT_MASK)
        answer = self._track("completion", Role.COMPLETION, Role.COMPLETION_MASK)
        if answer is None:
            return [prompt]
        mask = role_vector(self.sample, self.convention, Role.ATTENTION_MASK)
        if prompt is not None and mask is not None and len(mask) == len(prompt) + len(answer):
            # verl keeps one attention mask over both halves.
            prompt = replace(prompt, padding=mask[: len(prompt)] == 0)
            answer = replace(answer, padding=mask[len(prompt) :] == 0)
        weights = self._loss_weights(len(answer))
        weights = np.where(answer.padding, 0.0, 1.0 if weights is None else weights)
        return [prompt, replace(answer, weights=weights, kept=answer.ids[weights != 0])]
