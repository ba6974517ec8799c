"""Rollouts that the sampler cut off: those that say so, and those that end at its limit."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np

from batchlens.checks.inspection import Inspection
from batchlens.checks.rollouts.rewards import rollouts_of
from batchlens.checks.rule import SplitTallies
from batchlens.checks.tally import Bounds, ByWidth, Hits
from batchlens.core.endings import ABORTED, LENGTH, STOP, UNKNOWN
from batchlens.core.ragged import is_in, last_of_group
from batchlens.core.reading.track import BlockTrack
from batchlens.core.values import Array

_STATED, _OPEN = "rollouts said to be cut", "rollouts left open"
_LENGTHS, _LAST_TOKENS = "completion lengths", "last tokens of the longest completions"
_MIN_LIMIT = 4
_MIN_ROLLOUTS_WITHOUT_TOKENIZER = 4


class CutRollouts(NamedTuple):
    hits: Hits
    limit: int
    """The length at which they end, if their tokens show one. Else 0."""


def completion_lengths(block: Inspection) -> Array:
    """For `block.cached`. A sampler's limit is on these, whatever the length of the prompt."""
    rollouts = block.cached(rollouts_of)
    assert rollouts.track is not None
    return rollouts.track.layout.count(np.flatnonzero(rollouts.completion))


def needs_no_stop(block: Inspection, track: BlockTrack, lasts: Array) -> Array:
    """Which of these last trained tokens the sampler was meant to end on, or was broken off at."""
    rollouts = block.cached(rollouts_of)
    stated = rollouts.stated_endings[track.layout.rows_of(lasts)]
    return np.asarray((stated == LENGTH) | (stated == ABORTED) | rollouts.stop_otherwise(lasts))


def _is_break_after_stop(block: Inspection, track: BlockTrack, lasts: Array) -> Array:
    """A rollout that was rendered again by its template may train the line break too."""
    is_blank = np.array(list(map(block.setting.is_blank, track.ids[lasts].tolist())), np.bool_)
    return np.asarray(is_blank & is_in(track.ids_at(lasts - 1), block.setting.stops))


def flag_cuts(block: Inspection) -> None:
    rollouts = block.cached(rollouts_of)
    stated = rollouts.stated_endings
    if (track := rollouts.track) is not None:
        runs, lengths = track.layout.runs(rollouts.completion), block.cached(completion_lengths)
        runs = runs[last_of_group(runs.rows)]
        rows, lasts = runs.rows, runs.stops - 1
        block.flag_tokens(_STATED, track, lasts[stated[rows] == LENGTH])
        block.tally.add(_LENGTHS, Bounds(0, longest := int(lengths.max())))
        is_open = (stated[rows] == UNKNOWN) & (rollouts.endings[rows] != STOP)
        if block.setting.stops:
            is_open[is_open] = ~_is_break_after_stop(block, track, lasts[is_open])
        block.flag_tokens(_OPEN, track, lasts[is_open], widths=lengths[rows[is_open]])
        if not block.setting.stops:
            tokens = track.ids[lasts[is_open & (lengths[rows] == longest)]].tolist()
            block.tally.add(_LAST_TOKENS, Counter((longest, token) for token in tokens))
    block.flag_rows(_STATED, np.flatnonzero(stated == LENGTH))


def cut_rollouts(tallies: SplitTallies) -> CutRollouts:
    hits = tallies.found.hits(_STATED)
    if limit := _sampling_limit(tallies):
        hits += tallies.found.get(_OPEN, ByWidth()).by_width(limit)[0]
    return CutRollouts(hits, limit)


def cut_share(tallies: SplitTallies) -> float:
    whole = SplitTallies(tallies.setting, tallies.whole, tallies.whole)
    return cut_rollouts(whole).hits.count / max(tallies.rows, 1)


def _sampling_limit(tallies: SplitTallies) -> int:
    length = int(tallies.whole.get(_LENGTHS, Bounds(0, 0)).high)
    longest, shorter = tallies.whole.get(_OPEN, ByWidth()).by_width(length)
    if length < _MIN_LIMIT or longest.count <= shorter.count:
        return 0
    if tallies.setting.stops:
        return length if tallies.rows > 1 or tallies.is_limit(length) else 0
    # Without a tokenizer, rollouts that stop are known by ending on one token.
    counts = [n for (size, _), n in tallies.whole.counter(_LAST_TOKENS).items() if size == length]
    are_open = longest.count >= _MIN_ROLLOUTS_WITHOUT_TOKENIZER and 2 * max(counts) <= longest.count
    return length if are_open else 0
