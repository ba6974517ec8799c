"""What a rule gets for each block: the data as the loss reads it, and ways to flag what is wrong.

    def look(self, block: Inspection) -> None:
        block.flag_rows(self.name, np.flatnonzero(block.reading.trained_tokens < 3))

`flag_rows` takes rows of `reading.block`. `flag_tokens` takes offsets into a track, and
`flag_values` offsets into any other field. `flag_samples` takes sample indices, so it can also flag
the broken rows, which only `reading.all_rows` has.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import Any, TypeAlias, TypeVar

import numpy as np

from batchlens.checks.setting import Setting, speller
from batchlens.checks.tally import MAX_LISTED, SAMPLED, ByWidth, Difference, Hits, Tally
from batchlens.core.block import Block, BlockColumn
from batchlens.core.conventions.convention import Role
from batchlens.core.ragged import NO_OFFSETS, RowLayout
from batchlens.core.reading.block import BlockReading
from batchlens.core.reading.rendering import RenderedBlock, RenderedRows, render_block
from batchlens.core.reading.track import BlockTrack
from batchlens.core.tokenizer import Tokenizer
from batchlens.core.values import Array

T = TypeVar("T")
Detail: TypeAlias = "str | Callable[[int], str | Difference]"
"""A clause about the first flagged sample, or a function that makes it for the nth one given."""
Numbers: TypeAlias = "Array | Sequence[int]"


class Inspection:
    def __init__(self, block: Block, setting: Setting, most: int = MAX_LISTED) -> None:
        self.setting = setting
        self.convention = setting.convention
        self.reading = BlockReading(block, setting.convention, setting.specials)
        self.tally = Tally()
        """What was flagged, and whatever else a rule counts for its `judge`."""
        self.explained_by: Sequence[str] = ()
        """The `unless` of the running rule: it cannot flag what these rules have flagged."""
        self.find_tokens = cache(BlockTrack.find)
        """`find_tokens(track, ids)`: the offsets of these tokens, outside the padding."""
        self.find_spelled = cache(lambda t: speller(setting.tokenizer).find(t.ids, t.layout))
        """`find_spelled(track)`: special tokens and chat markers written in ordinary pieces."""
        self._max_listed = most
        self._flagged: dict[str, Array] = {}
        self._cache: dict[object, Any] = {}

    @property
    def tokenizer(self) -> Tokenizer:
        """For a rule whose `lacks` asks for one."""
        assert self.setting.tokenizer is not None
        return self.setting.tokenizer

    @cached_property
    def rendering(self) -> RenderedBlock | None:
        """The tokens that batchlens makes of these rows, if they are raw and the scan does that."""
        if self.setting.rendered is None or self.convention.has_tokens:
            return None
        return render_block(self.reading.block, self.tokenizer)

    def of_rendering(self, rows: RenderedRows, setting: Setting) -> Inspection:
        """It shares the tally of this one, and what has been flagged."""
        other = Inspection(rows.all_rows, setting, self._max_listed)
        other.reading, other.tally, other._flagged = rows, self.tally, self._flagged
        return other

    def flagged(self, key: str) -> Array:
        """The indices of this block that were flagged under `key`."""
        return self._flagged.get(key, NO_OFFSETS)

    def field(self, role: Role) -> BlockColumn | None:
        """A role's numeric field of any shape. `reading.column` gives only vectors."""
        path = self.convention.roles.get(role)
        return None if path is None else self.reading.block.columns.get(path)

    @cached_property
    def widths(self) -> Array:
        """For each row, the length that a maximum length would apply to."""
        reading = self.reading
        if not reading.scored:
            return reading.lengths
        widths = np.maximum.reduce([t.end - t.first - t.overhang for t in reading.scored])
        is_pair_with_prompt = len(reading.tracks) > len(reading.scored) > 1
        return np.asarray(widths + reading.tracks[0].tokens if is_pair_with_prompt else widths)

    def cached(self, compute: Callable[..., T], *arguments: Any) -> T:
        """`compute(self, *arguments)`, run once for this block however many rules ask."""
        if (key := (compute, *arguments)) not in self._cache:
            self._cache[key] = compute(self, *arguments)
        return self._cache[key]  # type: ignore[no-any-return]

    def note_sampled(self, name: str, rows: int) -> None:
        """For a rule that is too slow for every row: the report says on how many it ran."""
        self.tally.add(f"{SAMPLED}{name}", rows)

    def skip_flagged(self, key: str) -> None:
        """For the rest of this rule, do not flag a sample that is flagged under `key`."""
        self.explained_by = (*self.explained_by, key)

    def flag_rows(
        self,
        key: str,
        rows: Numbers,
        path: str | None = None,
        positions: Numbers | None = None,
        note: Detail = "",
        widths: Array | None = None,
    ) -> None:
        """Flag rows of `reading.block`. The other arguments are those of `flag_samples`."""
        if len(rows):
            indices = self.reading.block.indices[rows]
            self.flag_samples(key, indices, path, positions, note, widths)

    def flag_tokens(
        self,
        key: str,
        track: BlockTrack,
        offsets: Array,
        note: Detail = "",
        label: bool = False,
        widths: Array | None = None,
    ) -> None:
        """Flag tokens of a track. With `label`, the report points at their labels instead."""
        if not len(offsets):
            return
        (rows, positions), path = track.layout.locate(offsets), track.path
        if label and track.labels_path is not None:
            positions, path = np.maximum(positions - track.shift, 0), track.labels_path
        self.flag_rows(key, rows, path, positions, note, widths)

    def flag_values(
        self, key: str, path: str, layout: RowLayout, offsets: Array, note: Detail = ""
    ) -> None:
        """Flag values of the field `path`, by their offsets in `layout`."""
        rows, positions = layout.locate(offsets)
        self.flag_rows(key, rows, path, positions, note)

    def flag_samples(
        self,
        key: str,
        indices: Numbers,
        path: str | None = None,
        positions: Numbers | None = None,
        note: Detail = "",
        widths: Array | None = None,
    ) -> None:
        """Flag samples by index. Each counts once for a key, where it was first flagged.

        `key` is the rule's name, or `name/variant` for a rule with several messages.
        `path` and `positions` say where in each sample the fault is.
        `widths` lets `judge` tell the longest rows, which may be truncated, from the others.
        """
        if not len(indices):
            return
        indices, order = np.asarray(indices), np.arange(len(indices))
        if (indices[1:] <= indices[:-1]).any():
            indices, order = np.unique(indices, return_index=True)
        skipped = [self._flagged[k] for k in (key, *self.explained_by) if k in self._flagged]
        if skipped:
            is_new = ~np.isin(indices, np.concatenate(skipped))
            indices, order = indices[is_new], order[is_new]
        if not len(indices):
            return
        self._flagged[key] = np.append(self._flagged.get(key, NO_OFFSETS), indices)

        def hits(which: Array | slice) -> Hits:
            if not len(chosen := order[which]):
                return Hits()
            at = None if positions is None else np.asarray(positions)[chosen]
            text = note if isinstance(note, str) else note(int(chosen[0]))
            return Hits.of(indices[which], path, at, text, self._max_listed)

        if widths is None:
            self.tally.add(key, hits(slice(None)))
        else:
            widest = widths[order] == (width := int(widths[order].max()))
            self.tally.add(key, ByWidth(width, hits(widest), hits(~widest)))
