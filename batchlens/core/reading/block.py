"""A block as the loss sees it: what `read` does for one sample, for all rows at once.

Rows that cannot be read in their roles are set aside, so that they raise one rule and not five.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from batchlens.core.block import Block, Column
from batchlens.core.conventions.convention import Convention, Role, Task
from batchlens.core.conventions.documents import document_starts, position_padding, token_padding
from batchlens.core.conventions.roles import is_choice
from batchlens.core.events import Events, read_events
from batchlens.core.ragged import NOWHERE, Layout, among
from batchlens.core.reading.track import BlockTrack
from batchlens.core.tokenizer import Specials
from batchlens.core.values import Array

_LOSS_MASKS = (Role.LOSS_MASK, Role.ASSISTANT_MASK, Role.IGNORE_MASK)
_SIDES = {
    "chosen": (Role.CHOSEN, Role.CHOSEN_MASK, Role.CHOSEN_LABELS),
    "rejected": (Role.REJECTED, Role.REJECTED_MASK, Role.REJECTED_LABELS),
}


class Misfit(NamedTuple):
    """Rows in which a field is not as long as the one that it goes with."""

    rows: Array
    path: str
    leader: str


@dataclass(frozen=True, eq=False)
class BlockReading:
    whole: Block
    convention: Convention
    specials: Specials

    def column(self, role: Role, block: Block | None = None) -> Column | None:
        """A role's field, if it is one number a position."""
        columns = (self.block if block is None else block).columns
        column = columns.get(self.convention.roles.get(role, ""))
        return column if column is not None and column.is_vector else None

    @cached_property
    def _sequences(self) -> list[Role]:
        """The roles that must be rows of integers."""
        task, roles = self.convention.task, self.convention.roles
        if task is Task.PREFERENCE and Role.CHOSEN in roles:
            wanted = [Role.PROMPT, *(r for side in _SIDES.values() for r in (side[0], side[2]))]
        else:
            wanted = {
                Task.COMPLETION: [Role.PROMPT, Role.COMPLETION],
                Task.CLASSIFICATION: [Role.INPUT],
                Task.EVENTS: [],
                Task.UNKNOWN: [],
            }.get(task, [Role.INPUT, Role.LABELS])
        return [role for role in wanted if role in roles]

    @cached_property
    def unreadable(self) -> str | None:
        """A field that is missing from every row, or holds no integers."""
        for role in self._sequences:
            column = self.column(role, self.whole)
            if column is None or (column.dtype.kind not in "iu" and column.layout.total):
                return self.convention.roles[role]
        return None

    @cached_property
    def is_multiple_choice(self) -> bool:
        """The field that is `unreadable` holds a row of ids for each answer."""
        first, labels = self.whole.sample(0), self.convention.roles.get(Role.LABELS, "")
        return is_choice(first.get(self.unreadable or ""), first.get(labels))

    def _followers(self) -> Iterator[tuple[Role, Role]]:
        for role in (Role.ATTENTION_MASK, Role.POSITIONS, Role.DOC_IDS, Role.TOKEN_TYPES):
            yield role, Role.EVENT_TYPE if self.convention.is_events else Role.INPUT
        yield from ((Role.TIME, Role.EVENT_TYPE), (Role.PROMPT_MASK, Role.PROMPT))
        yield Role.COMPLETION_MASK, Role.COMPLETION
        yield from ((role, ids) for ids, *others in _SIDES.values() for role in others)
        task = self.convention.task
        if task is Task.SEQ2SEQ:
            yield from ((role, Role.LABELS) for role in (*_LOSS_MASKS, Role.DECODER_INPUT))
        elif task is Task.COMPLETION:
            yield from ((role, Role.COMPLETION) for role in _LOSS_MASKS)
        elif task not in (Task.CLASSIFICATION, Task.EVENTS):
            yield from ((role, Role.INPUT) for role in (Role.LABELS, *_LOSS_MASKS))

    @cached_property
    def misfits(self) -> list[Misfit]:
        found, roles = [], self.convention.roles
        for role, leader in () if self.unreadable else self._followers():
            own, other = self.column(role, self.whole), self.column(leader, self.whole)
            if own is not None and other is not None:
                surplus = own.layout.lengths - other.layout.lengths
                wrong = surplus > 0 if self.convention.covers_response(role) else surplus != 0
                if wrong.any():
                    found.append(Misfit(np.flatnonzero(wrong), roles[role], roles[leader]))
        return found

    @cached_property
    def block(self) -> Block:
        """The rows that can be read. All that follows is of these."""
        kept = np.full(len(self.whole), self.unreadable is None)
        for misfit in self.misfits:
            kept[misfit.rows] = False
        return self.whole if kept.all() else self.whole.only(kept)

    @cached_property
    def events(self) -> list[Events | None]:
        rows = range(len(self.block)) if self.convention.is_events else ()
        return [read_events(self.block.sample(row), self.convention) for row in rows]

    @cached_property
    def tracks(self) -> list[BlockTrack]:
        task, roles = self.convention.task, self.convention.roles
        if not len(self.block) or not self._sequences:
            return []
        if task is Task.COMPLETION:
            return self._completion()
        if task is Task.PREFERENCE and Role.CHOSEN in roles:
            prompt = self._track("prompt", Role.PROMPT, Role.PROMPT_MASK)
            return [*prompt, *(self._answer(name, *side) for name, side in _SIDES.items())]
        text = self._track("input", Role.INPUT, Role.ATTENTION_MASK)
        if task is Task.SEQ2SEQ:
            return text + self._target()
        return text if task is Task.CLASSIFICATION else [self._scored(t) for t in text]

    @cached_property
    def scored(self) -> list[BlockTrack]:
        return [track for track in self.tracks if track.trained is not None]

    @cached_property
    def lengths(self) -> Array:
        """For each row, its tokens or events, padding aside."""
        if self.convention.is_events:
            counts = [0 if e is None else len(e) - np.count_nonzero(e.padding) for e in self.events]
            return np.array(counts, np.int64)
        return sum((track.tokens for track in self.tracks), np.zeros(len(self.block), np.int64))

    @cached_property
    def trained_tokens(self) -> Array:
        return sum((t.trained_tokens for t in self.scored), np.zeros(len(self.block), np.int64))

    @cached_property
    def trainable(self) -> Array:
        """For each row, what its trained tokens are a share of. Trained padding counts too."""
        extra = (t.overhang + t.layout.covered(t.trained_padding) for t in self.scored)
        return np.asarray(self.lengths + sum(extra))

    @cached_property
    def shares(self) -> Array:
        """The trained share of each row, as the list shows it. NaN if nothing says."""
        if not self.scored:
            return np.full(len(self.block), np.nan)
        return np.asarray(self.trained_tokens / np.maximum(self.trainable, 1))

    def _track(self, name: str, role: Role, mask_role: Role | None) -> list[BlockTrack]:
        if (column := self.column(role)) is None:
            return []
        ids, layout = _integers(column.values), column.layout
        if mask_role is not None and (mask := self.column(mask_role)) is not None:
            padding, mask_path = mask.values == 0, self.convention.roles[mask_role]
        else:
            positions = self.column(Role.POSITIONS) if role is Role.INPUT else None
            padding, mask_path = self._guessed_padding(ids, layout, positions), None
        track = BlockTrack(name, self.convention.roles[role], layout, ids, padding, mask_path)
        packed = self._documents(track) if role is Role.INPUT else NOWHERE
        return [replace(track, documents=packed) if len(packed) else track]

    def _guessed_padding(self, ids: Array, layout: Layout, positions: Column | None) -> Array:
        """Only the rows whose ends could be padding are looked at, one by one."""
        padding, specials = np.zeros(len(ids), np.bool_), self.specials
        rows = np.flatnonzero(layout.lengths)
        first, last = layout.starts[rows], layout.stops[rows] - 1
        suspect = np.zeros(len(rows), np.bool_)
        if specials.pad is not None:
            head, tail = ids[first] == specials.pad, ids[last] == specials.pad
            if specials.pad in specials.stops:
                before = ids.take(last[:, None] - [1, 2], mode="clip")
                tail &= among(before, specials.stops).any(axis=1) | (first == last)
                head &= (ids.take(first + 1, mode="clip") == specials.pad) | (first == last)
            suspect = head | tail
        if positions is not None:
            suspect |= positions.values[last] < last - first
        for row in rows[suspect].tolist():
            own = ids[span := layout.span(row)]
            found = position_padding(own, positions.row(row) if positions else None, specials.pad)
            padding[span] = found if found.any() else token_padding(own, specials)
        return padding

    def _documents(self, track: BlockTrack) -> Array:
        layout, roles = track.layout, self.convention.roles
        if (lengths := self.column(Role.DOC_LENGTHS)) is not None:
            ends = np.cumsum(lengths.values, dtype=np.int64)
            rows = np.repeat(np.arange(len(layout)), lengths.layout.lengths)
            within = ends - np.append(0, ends)[lengths.layout.starts][rows]
            inside = (within > 0) & (within < layout.lengths[rows])
            starts = np.unique((layout.starts[rows] + within)[inside])
        elif Role.DOC_OFFSETS in roles:
            starts = np.concatenate(
                [
                    span.start
                    + document_starts(
                        self.block.sample(row),
                        self.convention,
                        track.ids[span],
                        track.padding[span],
                    )
                    for row, span in enumerate(map(layout.span, range(len(layout))))
                ]
            )
        elif (numbers := self.column(Role.DOC_IDS)) is not None:
            starts = np.flatnonzero(numbers.values[1:] != numbers.values[:-1]) + 1
        elif (positions := self.column(Role.POSITIONS)) is not None:
            starts = np.flatnonzero(positions.values[1:] != positions.values[:-1] + 1) + 1
        elif self.convention.packed and (mask := self.column(Role.ATTENTION_MASK)) is not None:
            numbered = mask.values
            starts = np.flatnonzero((numbered[1:] != numbered[:-1]) & (numbered[:-1] != 0)) + 1
        else:
            return NOWHERE
        return np.asarray(
            starts[(starts > track.first[layout.rows_of(starts)]) & ~track.padding[starts]]
        )

    def _loss_mask(self, layout: Layout) -> Array | None:
        on = None
        for role in _LOSS_MASKS:
            if (mask := self.column(role)) is not None:
                own = mask.values == 0 if role is Role.IGNORE_MASK else mask.values != 0
                if len(own) < layout.total:  # It covers only the response, which ends the row.
                    prompts = np.repeat(mask.layout.starts, layout.lengths - mask.layout.lengths)
                    own = np.insert(own, prompts, False)
                on = own if on is None else on & own
        return on

    def _scored(self, track: BlockTrack, role: Role = Role.LABELS) -> BlockTrack:
        layout, causal = track.layout, self.convention.task is Task.CAUSAL
        mask = self._loss_mask(layout)
        if (labels := self.column(role)) is not None:
            trained = (targets := _integers(labels.values)) != self.convention.ignore
            trained = trained if mask is None else trained & mask
            path = self.convention.roles[role]
            track = replace(track, trained=trained, targets=targets, labels_path=path)
            if causal and self.convention.shifted:
                return _aligned(track, trained, targets)
        elif mask is not None:
            track = replace(track, trained=(trained := mask & ~track.padding))
        else:
            return track
        if causal:
            trained[layout.starts[layout.lengths > 0]] = False
        return track

    def _target(self) -> list[BlockTrack]:
        if not (found := self._track("target", Role.LABELS, None)):
            return []
        track = found[0]
        ignored, mask = track.ids == self.convention.ignore, self._loss_mask(track.layout)
        trained = ~ignored if mask is None else mask & ~ignored
        padding = track.padding | ignored
        return [replace(track, padding=padding, trained=trained, labels_path=track.path)]

    def _answer(self, name: str, role: Role, mask: Role, labels: Role) -> BlockTrack:
        (track,) = self._track(name, role, mask)
        if labels in self.convention.roles:
            return self._scored(track, labels)
        return replace(track, trained=~track.padding)

    def _completion(self) -> list[BlockTrack]:
        tracks = self._track("prompt", Role.PROMPT, Role.PROMPT_MASK)
        tracks += self._track("completion", Role.COMPLETION, Role.COMPLETION_MASK)
        if not tracks or tracks[-1].name != "completion":
            return tracks
        if len(tracks) == 2 and (mask := self.column(Role.ATTENTION_MASK)) is not None:
            # verl keeps one attention mask over both halves.
            halves = np.column_stack([track.layout.lengths for track in tracks])
            fits = halves.sum(axis=1) == mask.layout.lengths
            half = np.repeat(np.tile([0, 1], len(halves[fits])), halves[fits].ravel())
            for number, track in enumerate(tracks):
                own = mask.only(fits).values[half == number]
                track.padding[np.repeat(fits, track.layout.lengths)] = own == 0
        *prompt, answer = tracks
        on = self._loss_mask(answer.layout)
        return [*prompt, replace(answer, trained=~answer.padding & (True if on is None else on))]


def _integers(values: Array) -> Array:
    """Of a type that mixes with any other integers. uint64 would turn them into floats."""
    if values.dtype == np.uint64:
        return np.minimum(values, np.iinfo(np.int64).max).astype(np.int64)
    return values if values.dtype.kind in "iu" else values.astype(np.int64)


def _aligned(track: BlockTrack, trained: Array, labels: Array) -> BlockTrack:
    """Move pre-shifted labels onto their tokens. A row's last label gets a place of its own."""
    old = track.layout
    filled = old.lengths > 0
    overhang = np.zeros(len(old), np.bool_)
    overhang[filled] = trained[old.stops[filled] - 1]
    layout, added = Layout.of(old.lengths + overhang), old.stops[overhang]

    def later(values: Array) -> Array:
        return np.roll(np.insert(values, added, 0), 1)

    moved = later(trained)
    moved[layout.starts[filled]] = False
    ids = track.ids.astype(np.int64)
    return replace(
        track,
        layout=layout,
        ids=np.insert(ids, added, labels[added - 1]),
        padding=np.insert(track.padding, added, False),
        documents=track.documents + np.searchsorted(added, track.documents, side="right"),
        trained=moved,
        targets=later(labels),
        shift=1,
        overhang=overhang.astype(np.int64),
    )
