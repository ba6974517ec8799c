"""A block as the loss sees it, for the rules, statistics and search.

Broken rows are set aside, so that each raises one rule and not five.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from batchlens.core.block import Block, BlockColumn
from batchlens.core.conventions.convention import (
    LOSS_MASKS,
    PAIR_SIDES,
    Convention,
    MaskOn,
    Role,
    Task,
)
from batchlens.core.conventions.roles import is_choice
from batchlens.core.events import Events, read_events
from batchlens.core.reading.loss import TrackReader
from batchlens.core.reading.track import BlockTrack
from batchlens.core.tokenizer import SpecialTokens
from batchlens.core.values import Array

_LOSS_MASK_ROLES = (*LOSS_MASKS, Role.CHOSEN_LOSS_MASK, Role.REJECTED_LOSS_MASK)


class LengthConflict(NamedTuple):
    rows: Array
    path: str
    reference: str
    """The field that has, or states, the length that `path` should have."""
    length: int
    expected: int
    """Both lengths are those of the first of the rows."""


@dataclass(frozen=True, eq=False, repr=False)
class BlockReading:
    all_rows: Block
    """Every row, broken ones too. `block` has the others."""
    convention: Convention
    specials: SpecialTokens

    def column(self, role: Role, block: Block | None = None) -> BlockColumn | None:
        """A role's field, if it holds one number for each position."""
        return self._reader(self.block if block is None else block).column(role)

    def _reader(self, block: Block) -> TrackReader:
        return TrackReader(block, self.convention, self.specials)

    @cached_property
    def unreadable_fields(self) -> list[str]:
        """Those that must hold ids, and are missing or hold something else."""
        reader, roles = self._reader(self.all_rows), self.convention.roles
        needed = (role for role in _id_roles(self.convention) if role in roles)
        return [roles[role] for role in needed if reader.id_column(role) is None]

    @property
    def unreadable(self) -> str | None:
        return next(iter(self.unreadable_fields), None)

    @cached_property
    def is_multiple_choice(self) -> bool:
        """The `unreadable` field holds a row of ids for each answer."""
        first, labels = self.all_rows.sample(0), self.convention.roles.get(Role.LABELS, "")
        return is_choice(first.get(self.unreadable or ""), first.get(labels))

    @cached_property
    def length_conflicts(self) -> list[LengthConflict]:
        conflicts, roles, reader = [], self.convention.roles, self._reader(self.all_rows)
        for role, reference in _same_length_roles(self.convention):
            if role not in roles or (own := reader.column(role)) is None:
                continue
            if reference is Role.RESPONSE_LENGTH:
                expected = reader.numbers(reference)
            else:
                expected = ids.layout.lengths if (ids := reader.column(reference)) else None
            if expected is None:
                continue
            lengths = own.layout.lengths
            wrong = lengths != expected
            if role in _LOSS_MASK_ROLES and wrong.any():
                wrong &= ~self._is_other_mask_width(lengths, expected, reference)
            if len(rows := np.flatnonzero(wrong)):
                sizes = int(lengths[rows[0]]), int(expected[rows[0]])
                conflicts.append(LengthConflict(rows, roles[role], roles[reference], *sizes))
        return conflicts

    def _is_other_mask_width(self, widths: Array, lengths: Array, reference: Role) -> Array:
        """Which loss masks are rightly narrower or wider than the tokens that they cover."""
        mask_on = self.convention.mask_on
        if reference is Role.COMPLETION:  # It may cover the prompt too.
            prompt = self.column(Role.PROMPT, self.all_rows)
            return np.asarray(widths == lengths + (prompt.layout.lengths if prompt else 0))
        if reference is Role.RESPONSE_LENGTH:
            ids = self.column(Role.INPUT, self.all_rows)
            return np.asarray(widths == (ids.layout.lengths if ids else lengths))
        if mask_on is MaskOn.RESPONSE:
            return np.asarray(widths < lengths)
        is_short = mask_on is MaskOn.PREDICTING and not self.convention.shifted
        return np.asarray(widths == lengths - is_short)

    @cached_property
    def block(self) -> Block:
        """The rows that are not broken. Everything below is about these."""
        readable = np.full(len(self.all_rows), self.unreadable is None)
        for conflict in self.length_conflicts:
            readable[conflict.rows] = False
        return self.all_rows if readable.all() else self.all_rows.filter(readable)

    @cached_property
    def events(self) -> list[Events | None]:
        samples = self.block.samples() if self.convention.is_events else ()
        return [read_events(sample, self.convention) for sample in samples]

    @cached_property
    def tracks(self) -> list[BlockTrack]:
        return self._reader(self.block).tracks()

    @cached_property
    def dropped_rows(self) -> Array:
        return self._reader(self.block).dropped_rows()

    @cached_property
    def scored(self) -> list[BlockTrack]:
        """The tracks that the loss is computed on."""
        return [track for track in self.tracks if track.trained is not None]

    @cached_property
    def lengths(self) -> Array:
        """For each row, its number of tokens in all tracks, or of events, without padding."""
        if self.convention.is_events:
            counts = [0 if e is None else len(e) - np.count_nonzero(e.padding) for e in self.events]
            return np.array(counts, np.int64)
        return sum((track.tokens for track in self.tracks), np.zeros(len(self.block), np.int64))

    @cached_property
    def target(self) -> BlockTrack | None:
        """A seq2seq target beside an input of tokens. Each of the two has a length of its own."""
        return self.tracks[1] if self.tracks[1:] and self.tracks[1].name == "target" else None

    @property
    def shown_lengths(self) -> Array:
        """`lengths` as a user means them: without a `target`, which is a sequence of its own."""
        return self.lengths if self.target is None else self.tracks[0].tokens

    @cached_property
    def trained_tokens(self) -> Array:
        return sum((t.trained_tokens for t in self.scored), np.zeros(len(self.block), np.int64))

    @cached_property
    def trainable(self) -> Array:
        """For each row, the denominator of `shares`. Trained padding counts too."""
        extra = (t.overhang + t.layout.count_in_runs(t.trained_padding) for t in self.scored)
        return (self.lengths if self.target is None else self.target.tokens) + sum(extra)

    @cached_property
    def shares(self) -> Array:
        """The trained share of each row, as the sample list shows it. NaN without labels."""
        if not self.scored:
            return np.full(len(self.block), np.nan)
        return self.trained_tokens / np.maximum(self.trainable, 1)


def _id_roles(convention: Convention) -> list[Role]:
    """The roles whose fields must be rows of integers."""
    return {
        Task.PREFERENCE: [
            *(Role.PROMPT, Role.CHOSEN, Role.CHOSEN_LABELS, Role.REJECTED, Role.REJECTED_LABELS)
        ],
        Task.COMPLETION: [Role.PROMPT, Role.COMPLETION],
        Task.CLASSIFICATION: [Role.INPUT],
        Task.EVENTS: [],
        Task.UNKNOWN: [],
    }.get(convention.task, [Role.INPUT, Role.LABELS])


def _same_length_roles(convention: Convention) -> Iterator[tuple[Role, Role]]:
    """Each per-token role, with the role whose length it must have."""
    task = convention.task
    for role in (Role.ATTENTION_MASK, Role.POSITIONS, Role.DOC_IDS, Role.TOKEN_TYPES):
        yield role, Role.EVENT_TYPE if task is Task.EVENTS else Role.INPUT
    yield Role.TIME, Role.EVENT_TYPE
    yield Role.PROMPT_MASK, Role.PROMPT
    yield Role.COMPLETION_MASK, Role.COMPLETION
    for ids, attention, labels, mask in PAIR_SIDES.values():
        yield from ((attention, ids), (labels, ids), (mask, ids))
        if task is Task.PREFERENCE and labels in convention.roles:
            yield from ((role, ids) for role in LOSS_MASKS)
    if task is Task.SEQ2SEQ:
        yield from ((role, Role.LABELS) for role in (*LOSS_MASKS, Role.DECODER_INPUT))
    elif task is Task.COMPLETION:
        yield from ((role, Role.COMPLETION) for role in LOSS_MASKS)
    elif task not in (Task.CLASSIFICATION, Task.EVENTS):
        yield from ((role, Role.INPUT) for role in (Role.LABELS, *LOSS_MASKS))
        yield Role.LOSS_MASK, Role.RESPONSE_LENGTH
