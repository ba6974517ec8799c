"""What a layout's test is given, and what it answers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from batchlens.core.block import block_of_one
from batchlens.core.conventions.convention import Convention
from batchlens.core.ragged import NO_OFFSETS
from batchlens.core.reading.loss import TrackReader
from batchlens.core.reading.track import BlockTrack
from batchlens.core.reading.turns import find_spelled_markers, find_turns
from batchlens.core.sample import Sample
from batchlens.core.tokenizer import SpecialTokens, Tokenizer
from batchlens.core.values import Array


class Candidate(NamedTuple):
    """Samples that have a layout's fields, and how that layout would read them."""

    samples: Sequence[Sample]
    convention: Convention
    tokenizer: Tokenizer | None

    @property
    def specials(self) -> SpecialTokens:
        return self.tokenizer.specials if self.tokenizer else SpecialTokens()

    def changed(self, **changes: Any) -> Candidate:
        return self._replace(convention=replace(self.convention, **changes))

    def tracks(self, sample: Sample) -> list[BlockTrack]:
        block = block_of_one(sample, self.convention.roles.values())
        return TrackReader(block, self.convention, self.specials).tracks()

    def track(self, sample: Sample) -> BlockTrack | None:
        """The sample's first track. None if it has no ids."""
        return next(iter(self.tracks(sample)), None)

    def turn_edges(self, track: BlockTrack) -> tuple[Array, Array]:
        """Where every chat turn starts, and where the text of each of the model's turns does."""
        if (tokenizer := self.tokenizer) is None:
            return NO_OFFSETS, NO_OFFSETS
        turns = find_turns(track, tokenizer, partial(find_spelled_markers, track, tokenizer))
        return turns.starts, turns.bodies[turns.by_model]


class Evidence(NamedTuple):
    convention: Convention | None
    """How to read the samples. None if they do not have the layout."""
    why: str = ""
    doubt: str = ""
    """If another reading fits too: both readings, and the flag that chooses."""


NO_FIT = Evidence(None)
