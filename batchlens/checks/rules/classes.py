"""Classes, tags and answer spans."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from batchlens.checks.inspection import Inspection
from batchlens.checks.rule import NEEDS_TOKENIZER, Rule, SplitTallies, Violation
from batchlens.checks.setting import Setting
from batchlens.checks.tally import Bounds, counter_of
from batchlens.checks.words import words_of
from batchlens.core.block import BlockColumn
from batchlens.core.conventions.convention import Role, Task
from batchlens.core.ragged import first_of_group, last_of_group
from batchlens.core.reading.track import BlockTrack
from batchlens.core.values import Array

_MAX_TAGS = 512
_WORD_MAP = re.compile(r"word_(id|ind|start|mask|map|len)|valid|offset|first|head|to_?(word|tok)")
_MAX_CLASS_NAME = 40
_CHANCE = 1e-4  # That a shuffled split comes out in order.


class TagsMisaligned(Rule):
    """One tag for each word, laid over the pieces that the tokenizer splits the words into.

    Why: From the first split word on, each tag stands on an earlier word than its own. The model
    learns tags that drift, and its scores are computed on the same ones.

    Fix: Tokenize with `is_split_into_words=True`, and give each piece the tag of its word by
    `word_ids()`, or -100 to all but a word's first piece.

    Quiet: Labels on first pieces or on every piece, an unlabelled second text, and tags by word
    beside a field such as `word_ids` that maps them.
    """

    name = "tags-misaligned"
    severity = "warning"
    message = "The tags are one for each word, and the tokens are pieces of words."
    unless = ("dtype-too-narrow", "id-out-of-range", "bad-label")
    collator_can_fix = True
    exact, lengths = f"{name}/exact", f"{name}/lengths"
    filled, starts, unfilled = f"{name}/filled", f"{name}/starts", f"{name}/unfilled"

    def lacks(self, setting: Setting) -> str | None:
        convention, tokenizer = setting.convention, setting.tokenizer
        if not convention.roles.keys() >= {Role.INPUT, Role.LABELS}:
            return "needs tags"
        if convention.task is Task.TAGGING:
            return None if tokenizer else NEEDS_TOKENIZER
        # Tags that are fewer than the tokens are read as classes, or as a target.
        may_be_tags = convention.task in (Task.CLASSIFICATION, Task.SEQ2SEQ)
        return None if may_be_tags and tokenizer and not tokenizer.encoder_decoder else "needs tags"

    def look(self, block: Inspection) -> None:
        labels = block.reading.column(Role.LABELS)
        if labels is None or labels.dtype.kind not in "iu" or not block.reading.tracks:
            return
        if not labels.layout.total or labels.values.max() >= _MAX_TAGS:
            return
        if any(_WORD_MAP.search(name) for name in block.reading.block.sample(0)):
            return
        track = block.reading.tracks[0]
        if block.convention.task is not Task.TAGGING:
            self._look_at_lengths(block, track, labels)
        elif track.targets is not None:
            self._look_at_runs(block, track)
            self._look_at_filler(block, track, track.targets)

    def _look_at_lengths(self, block: Inspection, track: BlockTrack, labels: BlockColumn) -> None:
        tags = labels.layout.count(np.flatnonzero(labels.values >= 0))
        block.tally.add(self.lengths, counter_of(tags))
        self._flag(block, track, tags, (tags > 2) & (tags < track.tokens))

    def _look_at_runs(self, block: Inspection, track: BlockTrack) -> None:
        """One run of tags that covers what is no word's start, and leaves text beside it out."""
        words, runs, layout = block.cached(words_of), track.trained_runs, track.layout
        runs = runs[first_of_group(runs.rows) & last_of_group(runs.rows)]
        is_text = np.append(words.is_text, False)
        goes_on = (runs.stops < layout.stops[runs.rows]) & is_text[runs.stops]
        goes_on |= (runs.starts > layout.starts[runs.rows]) & is_text[runs.starts - 1]
        misplaced = np.flatnonzero(track.is_trained & (words.continues | ~words.is_text))
        is_suspect = np.zeros(len(layout), np.bool_)
        is_suspect[runs.rows[goes_on]] = True
        self._flag(block, track, track.trained_tokens, is_suspect & (layout.count(misplaced) > 0))

    def _flag(self, block: Inspection, track: BlockTrack, tags: Array, is_suspect: Array) -> None:
        """The suspect rows that have about as many tags as words."""
        if not is_suspect.any():
            return
        words, layout = block.cached(words_of), track.layout
        pieces, by_spaces = (layout.count(np.flatnonzero(flags)) for flags in words[:2])
        # A word such as "U.S." may have one tag, and counts here as four.
        most = pieces - layout.count(np.flatnonzero(words.continues))
        is_suspect = is_suspect & (tags <= most) & (2 * tags > most)
        is_exact = is_suspect & ((tags == most) | (tags == by_spaces))
        block.tally.add(self.exact, int(is_exact.sum()))
        rows, path = np.flatnonzero(is_suspect), block.convention.roles[Role.LABELS]

        def note(number: int) -> str:
            row = rows[number]
            return f"it has {tags[row]:,} tags, and {track.tokens[row]:,} tokens"

        block.flag_rows(self.name, rows, path, note=note)

    def _look_at_filler(self, block: Inspection, track: BlockTrack, tags: Array) -> None:
        """If the tags were padded with one of them, such as O, others start inside words."""
        words, layout = block.cached(words_of), track.layout
        text = np.flatnonzero(words.is_text & track.is_trained)
        rows = layout.rows_of(text)
        filler = np.full(len(layout), -1)
        filler[rows[last_of_group(rows)]] = tags[text[last_of_group(rows)]]
        is_other = tags[text] != filler[rows]
        word_counts = layout.count(np.flatnonzero(words.is_text & ~words.continues))
        is_past_words = text - track.first[rows] > word_counts[rows]
        unfilled = np.unique(rows[is_other & is_past_words])
        block.tally.add(self.unfilled, len(unfilled))
        may_be_filled = ~np.isin(rows, unfilled)
        # Where later pieces have a tag of their own, such as X, none of them has the filler.
        may_be_filled &= np.isin(rows, rows[words.continues[text] & ~is_other])
        starts = text[is_other & (tags[text - 1] == filler[rows]) & may_be_filled]
        block.tally.add(self.starts, len(starts))
        inside = starts[words.continues[starts]]

        def note(number: int) -> str:
            name = block.convention.class_name(int(tags[inside[number]]))
            return f"the tag {name} starts inside a word"

        block.flag_tokens(self.filled, track, inside, note, label=True)

    def judge(self, tallies: SplitTallies) -> Iterator[Violation]:
        whole = tallies.whole
        count = whole.hits(self.name).count
        is_by_word = 4 * whole.number(self.exact) >= count
        if tallies.setting.convention.task is not Task.TAGGING:
            is_by_word &= (
                count >= max(0.8 * tallies.rows, 4) and len(whole.counter(self.lengths)) > 1
            )
        if is_by_word and (hits := tallies.found.hits(self.name)):
            yield Violation(self.message, hits)
            return
        # Spans that were marked by hand start inside a word now and then.
        least = max(whole.number(self.starts) / 100, 4 * whole.number(self.unfilled), 3)
        is_common = whole.hits(self.filled).count >= least
        if is_common and (hits := tallies.found.hits(self.filled)):
            yield Violation("Tags start inside words, as if there were one for each word.", hits)


class SpanOutOfRange(Rule):
    """An answer span that starts after its end, or lies outside the attended tokens.

    Why: transformers raises nothing. It drops a position that is past the row from the loss, and
    trains the model to point at one in the padding.

    Fix: Find the positions in each window after truncating and padding it, from `offset_mapping`.
    Give a window that lacks the answer the span (0, 0).

    Quiet: (0, 0) or one negative number twice, for no answer.
    """

    name = "span-out-of-range"
    severity = "error"
    message = "The answer span is not a span of the text."
    unless = ("empty-data",)
    collator_can_fix = True

    def lacks(self, setting: Setting) -> str | None:
        needed = {Role.INPUT, Role.SPAN_START, Role.SPAN_END}
        return None if setting.convention.roles.keys() >= needed else "needs answer spans"

    def look(self, block: Inspection) -> None:
        starts, ends = block.field(Role.SPAN_START), block.field(Role.SPAN_END)
        if starts is None or ends is None or not block.reading.tracks:
            return
        track = block.reading.tracks[0]
        rows = np.flatnonzero((starts.layout.lengths == 1) & (ends.layout.lengths == 1))
        start, end = (c.values[c.layout.starts[rows]].astype(np.int64) for c in (starts, ends))
        first, stop = ((edge - track.layout.starts)[rows] for edge in (track.first, track.end))
        is_outside = (start < first) | (end >= stop)
        bad = np.flatnonzero((is_outside | (start > end)) & ~((start == end) & (start <= 0)))

        def note(number: int) -> str:
            at = bad[number]
            if start[at] > end[at]:
                return f"it starts at {start[at]:,}, after its end at {end[at]:,}"
            text = f"{first[at]:,} to {stop[at] - 1:,}"
            return f"it is {start[at]:,} to {end[at]:,}, and the attended tokens are {text}"

        block.flag_rows(self.name, rows[bad], block.convention.roles[Role.SPAN_START], note=note)


class SortedByLabel(Rule):
    """A split in which all samples of one class come before those of the next.

    Why: Without a full shuffle, each batch has one class, and the model forgets the earlier ones. A
    shuffle buffer is too small to help, and the first N samples are no fair subset.

    Fix: Shuffle once, before you stream, shard or cut the split. A sampler that shuffles every
    index needs nothing.

    Quiet: One class, and so few samples that the order may be chance.
    """

    name = "sorted-by-label"
    severity = "info"
    after_collator = False
    mixed, counts, bounds = f"{name}/mixed", f"{name}/counts", f"{name}/bounds/"

    def lacks(self, setting: Setting) -> str | None:
        convention = setting.convention
        by_sample = convention.task in (Task.CLASSIFICATION, Task.UNKNOWN)
        return None if by_sample and Role.LABELS in convention.roles else "needs class labels"

    def look(self, block: Inspection) -> None:
        if not len(indices := block.reading.block.indices):
            return
        if (labels := self._classes(block)) is None:
            block.tally.add(self.mixed, 1)
            return
        firsts, lasts = (np.flatnonzero(f(labels)) for f in (first_of_group, last_of_group))
        # Leave early what `judge` would refuse, so that the tally stays small.
        lone = firsts[1:-1][firsts[1:-1] == lasts[1:-1]]
        has_lone = (indices[lone + 1] - indices[lone - 1] == 2).any()
        if has_lone or len(np.unique(labels[firsts])) < len(firsts):
            block.tally.add(self.mixed, 1)
            return
        for label, first, last in zip(labels[firsts].tolist(), firsts, lasts, strict=True):
            name = block.convention.class_name(label)
            block.tally.add(self.counts, Counter({name: int(last - first + 1)}))
            block.tally.add(self.bounds + name, Bounds(int(indices[first]), int(indices[last])))

    def _classes(self, block: Inspection) -> Array | None:
        """One for each row. None if the labels are something else."""
        if (column := block.field(Role.LABELS)) is not None:
            is_class = column.dtype.kind in "iub" and (column.layout.lengths == 1).all()
            return column.values if is_class else None
        cells = block.reading.block.cells(block.convention.roles[Role.LABELS])
        are_names = all(isinstance(cell, str) and len(cell) <= _MAX_CLASS_NAME for cell in cells)
        return np.array(cells) if are_names else None

    def judge(self, tallies: SplitTallies) -> Iterator[Violation]:
        counts, bounds = tallies.found.counter(self.counts), tallies.found.with_prefix(self.bounds)
        order = sorted(bounds, key=lambda name: bounds[name].low)
        if tallies.found.number(self.mixed) or any(counts[name] < 2 for name in order[1:-1]):
            return
        if any(bounds[one].high > bounds[other].low for one, other in pairwise(order)):
            return
        log_chance = sum(math.lgamma(count + 1) for count in (*counts.values(), len(counts)))
        if log_chance - math.lgamma(counts.total() + 1) < math.log(_CHANCE):
            first, last = order[0], order[-1]
            yield Violation(
                f"The samples are ordered by their {len(order):,} classes: the first "
                f"{counts[first]:,} are {first}, and the last {counts[last]:,} are {last}."
            )
