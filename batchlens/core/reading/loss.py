"""From a block's columns to its tracks: the one implementation of padding, packing, loss masks and
label shifting. It reads a sample too, as a block of one row.

It accepts broken rows, so that they can be shown. A field that holds no ids gives no track, and a
mask or labels of the wrong length are read as far as they go.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from batchlens.core.block import Block, BlockColumn
from batchlens.core.conventions.convention import (
    LENGTH_ROLES,
    LOSS_MASKS,
    PAIR_SIDES,
    Convention,
    MaskOn,
    Role,
    Task,
)
from batchlens.core.ragged import NO_OFFSETS, RowLayout
from batchlens.core.reading.padding import guess_padding
from batchlens.core.reading.track import BlockTrack
from batchlens.core.tokenizer import SpecialTokens
from batchlens.core.values import Array, real_array


class TrackReader(NamedTuple):
    block: Block
    convention: Convention
    specials: SpecialTokens

    def column(self, role: Role) -> BlockColumn | None:
        """A role's field, if it holds one number for each position."""
        path = self.convention.roles.get(role)
        column = None if path is None else self.block.columns.get(path)
        return column if column is not None and column.is_vector else None

    def id_column(self, role: Role) -> BlockColumn | None:
        """A role's field, if it holds integers or is empty."""
        column = self.column(role)
        return column if column and (column.dtype.kind in "iu" or not column.layout.total) else None

    def numbers(self, role: Role, missing: int = 0) -> Array | None:
        """A role's field of one number for each row."""
        if (path := self.convention.roles.get(role)) is None:
            return None
        cells = map(real_array, self.block.cells(path))
        return np.array([missing if c is None or c.size != 1 else c.item() for c in cells], float)

    def dropped_rows(self) -> Array:
        """The rows that are flagged to be left out of the loss."""
        dropped = np.zeros(len(self.block), np.bool_)
        if (flags := self.numbers(Role.DROP_FLAG)) is not None:
            dropped |= flags != 0
        if (mask := self.numbers(Role.SAMPLE_MASK, missing=1)) is not None:
            dropped |= mask == 0
        return dropped

    def tracks(self) -> list[BlockTrack]:
        task = self.convention.task
        if not len(self.block) or task in (Task.EVENTS, Task.UNKNOWN):
            return []
        if task is Task.COMPLETION:
            tracks = self._prompt_and_completion()
        elif task is Task.PREFERENCE:
            tracks = [self._track("prompt", Role.PROMPT, Role.PROMPT_MASK)]
            tracks += [self._pair_side(name, *roles) for name, roles in PAIR_SIDES.items()]
        else:
            text = self._track("input", Role.INPUT, Role.ATTENTION_MASK)
            if task is Task.SEQ2SEQ:
                tracks = [text, self._target()]
            elif task is Task.CLASSIFICATION or text is None:
                tracks = [text]
            else:
                tracks = [self._with_loss(text, Role.LABELS, LOSS_MASKS)]
        return [track for track in tracks if track is not None]

    def _track(self, name: str, role: Role, mask_role: Role | None) -> BlockTrack | None:
        """The ids with their padding and documents, and nothing yet about the loss."""
        if (column := self.id_column(role)) is None:
            return None
        ids, layout, roles = _signed_if_wide(column.values), column.layout, self.convention.roles
        if mask_role is not None and (mask := self.column(mask_role)) is not None:
            padding = _resized(mask.values == 0, mask.layout, layout, fill=0)
            track = BlockTrack(name, roles[role], layout, ids, padding, roles[mask_role])
        else:
            positions = self._per_token(Role.POSITIONS, layout) if role is Role.INPUT else None
            padding = guess_padding(ids, layout, positions, self.specials)
            track = BlockTrack(name, roles[role], layout, ids, padding)
        if role is Role.INPUT and len(starts := self._recorded_boundaries(layout)):
            is_inside = (starts > track.first[layout.rows_of(starts)]) & ~track.padding[starts]
            return replace(track, boundaries=starts[is_inside])
        return track

    def _per_token(self, role: Role, layout: RowLayout) -> Array | None:
        """A role's values, only if every row has exactly one for each token."""
        column = self.column(role)
        fits = column is not None and np.array_equal(column.layout.offsets, layout.offsets)
        return column.values if column and fits else None

    def _recorded_boundaries(self, layout: RowLayout) -> Array:
        """The offsets at which the packer says that a document starts."""
        if (lengths := self.column(Role.DOC_LENGTHS)) is not None:
            rows = np.repeat(np.arange(len(layout)), lengths.layout.lengths)
            ends = np.cumsum(lengths.values, dtype=np.int64)
            positions = ends - np.append(0, ends)[lengths.layout.starts][rows]
        elif (offsets := self.column(Role.DOC_OFFSETS)) is not None:
            # `cu_seqlens` counts on through all the rows of its batch.
            rows = np.repeat(np.arange(len(layout)), offsets.layout.lengths)
            batch_rows = np.array([self.block.sample(row).row for row in range(len(layout))])
            positions = offsets.values.astype(np.int64) - (batch_rows * layout.lengths)[rows]
        else:
            return np.flatnonzero(self._document_changes(layout)) + 1
        inside = (positions > 0) & (positions < layout.lengths[rows])
        return np.unique((layout.starts[rows] + positions)[inside])

    def _document_changes(self, layout: RowLayout) -> Array:
        """Between which neighbouring tokens the document changes."""
        if (numbers := self._per_token(Role.DOC_IDS, layout)) is not None:
            return np.asarray(numbers[1:] != numbers[:-1])
        if (positions := self._per_token(Role.POSITIONS, layout)) is not None:
            return np.asarray(positions[1:] != positions[:-1] + 1)
        mask = self._per_token(Role.ATTENTION_MASK, layout) if self.convention.packed else None
        if mask is not None:  # Some packers number the documents in the attention mask.
            return np.asarray((mask[1:] != mask[:-1]) & (mask[:-1] != 0))
        return NO_OFFSETS

    def _laid_on(self, track: BlockTrack, mask: BlockColumn, values: Array) -> Array:
        """A mask's values, one for each label of the track or, without labels, for each token."""
        convention, layout = self.convention, track.layout
        if convention.mask_on is MaskOn.RESPONSE or track.name == "completion":
            return _resized(values, mask.layout, layout, fill=0, on_left=True)
        values = _resized(values, mask.layout, layout, fill=1)
        if convention.mask_on is None:
            return values
        by = (convention.mask_on is MaskOn.PREDICTING) - self._label_shift(track)
        if by:
            values, rows = np.roll(values, by), layout.lengths > 0
            values[layout.starts[rows] if by > 0 else layout.stops[rows] - 1] = 0
        return values

    def _label_shift(self, track: BlockTrack) -> int:
        return int(self.convention.shifted and track.targets is not None)

    def _masked(self, track: BlockTrack, kept: Array, masks: Sequence[Role]) -> BlockTrack:
        """The track, trained where `kept` is set and no mask, length or flag says otherwise."""
        layout, weights = track.layout, []
        for role in masks:
            if (mask := self.column(role)) is None:
                continue
            if role is Role.IGNORE_MASK:
                kept &= self._laid_on(track, mask, mask.values == 0)
            else:
                kept &= self._laid_on(track, mask, mask.values != 0)
                weights.append(partial(self._laid_on, track, mask, mask.values))
        if track.name not in ("completion", "target"):
            for starts in self._answer_starts(track):
                kept &= np.arange(layout.total) >= np.repeat(starts, layout.lengths)
        if (dropped := self.dropped_rows()).any():
            kept &= ~np.repeat(dropped, layout.lengths)
        return replace(track, trained=kept, kept=kept, loss_masks=tuple(weights))

    def _answer_starts(self, track: BlockTrack) -> Iterator[Array]:
        """For each row, the offset of its answer's first label, by each length that it states."""
        if (lengths := self.numbers(Role.PROMPT_LENGTH)) is not None:
            yield track.first + lengths - self._label_shift(track)
        if (lengths := self.numbers(Role.RESPONSE_LENGTH)) is not None:
            yield (track.end if track.mask_path else track.layout.stops) - lengths

    def _with_loss(self, track: BlockTrack, role: Role, masks: Sequence[Role]) -> BlockTrack:
        """Lay the labels and loss masks over the tokens that they make the model predict."""
        convention, layout = self.convention, track.layout
        if (column := self.id_column(role)) is not None:
            ignore = convention.ignore
            labels = _signed_if_wide(column.values)
            if self._per_token(role, layout) is None:
                labels = _resized(labels.astype(np.int64), column.layout, layout, ignore)
            track = replace(track, targets=labels, labels_path=convention.roles[role])
            track = self._masked(track, labels != ignore, masks)
        elif any(map(self.column, masks)) or convention.roles.keys() & LENGTH_ROLES:
            track = self._masked(track, self._trainable(track, masks[0]), masks)
        if track.kept is None or convention.task not in (Task.CAUSAL, Task.PREFERENCE):
            return track
        if convention.shifted and track.targets is not None:
            return _unshifted(track, track.targets, track.kept, convention.ignore)
        if convention.skips_document_starts:
            track.kept[track.document_starts] = False
        if not track.kept[firsts := layout.starts[layout.lengths > 0]].any():
            return track
        trained = track.kept.copy()
        trained[firsts] = False  # Nothing predicts a first token.
        return replace(track, trained=trained)

    def _trainable(self, track: BlockTrack, mask: Role) -> Array:
        """Where there are no labels. A loss that reads a mask also trains the padding under it."""
        return ~track.padding if self.column(mask) is None else np.ones(len(track.ids), np.bool_)

    def _target(self) -> BlockTrack | None:
        if (track := self._track("target", Role.LABELS, None)) is None:
            return None
        ignored = track.ids == self.convention.ignore
        track = replace(track, padding=track.padding | ignored, labels_path=track.path)
        return self._masked(track, ~ignored, LOSS_MASKS)

    def _pair_side(
        self, name: str, ids: Role, attention: Role, labels: Role, mask: Role
    ) -> BlockTrack | None:
        if (track := self._track(name, ids, attention)) is None:
            return None
        if self.convention.roles.keys() & {labels, mask, Role.PROMPT_LENGTH}:
            return self._with_loss(track, labels, (mask, *LOSS_MASKS))
        if track.mask_path is None and self.specials.pad in self.specials.stops:
            # TRL stores answers unpadded and trains all of them, so one EOS more is no padding.
            lone = track.end[(track.layout.stops - track.end == 1) & (track.tokens > 0)]
            padding = track.padding.copy()
            padding[lone] = False
            track = replace(track, padding=padding)
        return self._masked(track, ~track.padding, ())

    def _prompt_and_completion(self) -> list[BlockTrack | None]:
        prompt = self._track("prompt", Role.PROMPT, Role.PROMPT_MASK)
        answer = self._track("completion", Role.COMPLETION, Role.COMPLETION_MASK)
        if prompt is None and answer is not None:
            prompt = self._input_before(answer)
        if prompt and answer and (mask := self.column(Role.ATTENTION_MASK)):
            # verl keeps one attention mask over both halves.
            lengths = np.column_stack([prompt.layout.lengths, answer.layout.lengths])
            fits = lengths.sum(axis=1) == mask.layout.lengths
            half_of = np.repeat(np.tile([0, 1], np.count_nonzero(fits)), lengths[fits].ravel())
            padding = mask.filter(fits).values == 0
            for half, track in enumerate((prompt, answer)):
                track.padding[np.repeat(fits, track.layout.lengths)] = padding[half_of == half]
        if answer is None:
            return [prompt]
        # TRL multiplies by the completion's attention mask, and pads its other masks with 1.
        kept = ~answer.padding if answer.mask_path else self._trainable(answer, Role.LOSS_MASK)
        return [prompt, self._masked(answer, kept, LOSS_MASKS)]

    def _input_before(self, answer: BlockTrack) -> BlockTrack | None:
        """The input as the prompt. In the rows where it ends with the answer, without that."""
        if (text := self._track("prompt", Role.INPUT, Role.ATTENTION_MASK)) is None:
            return None
        ends = _resized(text.ids.astype(np.int64), text.layout, answer.layout, -1, on_left=True)
        holds_answer = answer.layout.count(np.flatnonzero(ends != answer.ids)) == 0
        layout = RowLayout.of(text.layout.lengths - holds_answer * answer.layout.lengths)
        ids, padding = (_resized(each, text.layout, layout, 0) for each in (text.ids, text.padding))
        return BlockTrack("prompt", text.path, layout, ids, padding)


def _signed_if_wide(values: Array) -> Array:
    """In a type that mixes with any other integers. uint64 would turn them into floats."""
    if values.dtype == np.uint64:
        return np.minimum(values, np.iinfo(np.int64).max).astype(np.int64)
    return values if values.dtype.kind in "iu" else values.astype(np.int64)


def _resized(
    values: Array, old: RowLayout, new: RowLayout, fill: int, on_left: bool = False
) -> Array:
    """Cut or fill each row to its new length, at its end or `on_left`."""
    if np.array_equal(old.offsets, new.offsets):
        return values
    if (old.lengths > new.lengths).any():
        rows, positions = old.locate(np.arange(old.total))
        from_kept_end = old.lengths[rows] - 1 - positions if on_left else positions
        values = values[from_kept_end < new.lengths[rows]]
        old = RowLayout.of(np.minimum(old.lengths, new.lengths))
    gaps = np.repeat(old.starts if on_left else old.stops, new.lengths - old.lengths)
    return np.insert(values, gaps, fill)


def _unshifted(track: BlockTrack, labels: Array, kept: Array, ignore: int) -> BlockTrack:
    """Move pre-shifted labels onto their tokens. A row's last label is appended as a token."""
    old = track.layout
    has_tokens = old.lengths > 0
    overhang = np.zeros(len(old), np.bool_)
    last = old.stops[has_tokens] - 1
    overhang[has_tokens] = kept[last] | ((labels[last] != ignore) & ~track.padding[last])
    layout, appended = RowLayout.of(old.lengths + overhang), old.stops[overhang]

    def moved_right(values: Array, first: int) -> Array:
        moved = np.roll(np.insert(values, appended, 0), 1)
        moved[layout.starts[has_tokens]] = first
        return moved

    return replace(
        track,
        layout=layout,
        ids=np.insert(track.ids.astype(np.int64, copy=False), appended, labels[appended - 1]),
        padding=np.insert(track.padding, appended, False),
        boundaries=track.boundaries + np.searchsorted(appended, track.boundaries, side="right"),
        trained=moved_right(kept, False),
        targets=moved_right(labels.astype(np.int64, copy=False), ignore),
        shift=1,
        overhang=overhang.astype(np.int64),
    )
