"""Tokens."""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce

import numpy as np

from batchlens.checks.inspection import Inspection
from batchlens.checks.rule import NEEDS_TOKENIZER, NEEDS_TOKENS, Evidence, Rule, Severity, Verdict
from batchlens.checks.setting import Setting
from batchlens.core.printable import percent
from batchlens.core.ragged import leading
from batchlens.core.values import Array

SPELLED_STOP = "spelled stop"
_QUOTED_SHARE = 0.1
_OFTEN_UNKNOWN = 0.01
_MOSTLY_UNKNOWN = 0.25
_LONGEST_PATTERN = 12
_PROBED = 4
_SHORTEST_ROW = 32
_MOSTLY = 0.75


def _lacks_text(setting: Setting) -> str | None:
    return (
        NEEDS_TOKENS if not setting.has_tokens else None if setting.tokenizer else NEEDS_TOKENIZER
    )


class DoubleBos(Rule):
    """Two BOS tokens at the start of a row or of a document.

    Why: The model is served with one, so it is trained on a start that it never sees again.

    Fix: The template holds a BOS and the tokenizer adds another: pass `add_special_tokens=False`.

    Quiet: Left padding where the pad token is the BOS, and BART's `</s><s>`.
    """

    name = "double-bos"
    severity = "warning"
    message = "The BOS token is there twice."
    mendable = True

    def lacks(self, setting: Setting) -> str | None:
        return _lacks_text(setting) or (
            "needs a BOS token" if setting.specials.bos is None else None
        )

    def look(self, block: Inspection) -> None:
        specials = block.setting.specials
        for track in block.reading.tracks:
            starts = track.openings
            ends = track.end[track.layout.rows_of(starts)]
            is_bos = (track.at(starts[:, None] + [0, 1, 2]) == specials.bos).T
            twice = is_bos[0] & is_bos[1] & (starts + 1 < ends)
            block.flag_places(self.name, track, starts[twice] + 1)
            if track.mask_path is None and specials.bos in (specials.pad, *specials.stops):
                block.tally.add("padded with BOS", np.count_nonzero(twice & is_bos[2]))

    def judge(self, evidence: Evidence) -> Iterator[Verdict]:
        if not evidence.whole.number("padded with BOS"):
            yield from super().judge(evidence)


class SpecialTokenAsText(Rule):
    """A special token that is spelled out in ordinary pieces, such as `<`, `|`, `im`, `_end`, `|>`.

    Why: The model learns to type the marker, and generation, which waits for its id, does not stop.

    Fix: Tokenize with the tokenizer that has the token, without `split_special_tokens`, or append
    the id and not the text.

    Quiet: When under a tenth of the rows quote one, it is only a note, unless one ends a target.
    """

    name = "special-token-as-text"
    severity = "warning"

    def lacks(self, setting: Setting) -> str | None:
        return _lacks_text(setting)

    def look(self, block: Inspection) -> None:
        tokenizer, words = block.setting.tokenizer, block.setting.speller.words
        assert tokenizer is not None
        special = np.array([word in tokenizer.specials.added for word in words], np.bool_)
        for track in block.reading.tracks:
            spelled = block.spelled(track)
            places, names, last = [], [], -1
            for start, stop, word in zip(
                *(a[special[spelled.words]].tolist() for a in spelled), strict=True
            ):
                if start >= last and spells(block, track.ids[start:stop], words[word]):
                    places.append(start)
                    names.append(words[word])
                    last = int(track.layout.stops[track.layout.rows_of(start)])
            block.flag_places(
                self.name,
                track,
                np.array(places),
                lambda n, names=names: f"it spells {names[n]}",  # type: ignore[misc]
            )

    def judge(self, evidence: Evidence) -> Iterator[Verdict]:
        if hits := evidence.found.hits(self.name):
            severity: Severity | None = None if is_misspelled(evidence) else "info"
            yield Verdict("A special token is spelled out.", hits, severity)


def is_misspelled(evidence: Evidence) -> bool:
    """Special tokens are spelled where their ids belong, and not just quoted."""
    is_common = evidence.share(SpecialTokenAsText.name) >= _QUOTED_SHARE
    return is_common or bool(evidence.whole.number(SPELLED_STOP))


def spells(block: Inspection, ids: Array, word: str) -> bool:
    """The search passes over spaces and case, which only some tokenizers lose."""
    spelled = block.once(_decoded, tuple(ids.tolist()))
    is_word_piece = "[CLS]" in block.setting.specials.added
    return is_word_piece or word in spelled


def _decoded(block: Inspection, tokens: tuple[int, ...]) -> str:
    assert block.setting.tokenizer is not None
    return block.setting.tokenizer.decode(tokens)


class UnknownTokens(Rule):
    """The unknown token in a target, or often in the inputs.

    Why: The text has characters that the tokenizer lacks, as T5's lacks `{`, `<` and most scripts.
    The model cannot read them, and learns to write `<unk>`.

    Fix: Add the tokens and resize the embedding, replace the characters, or change the tokenizer.

    Quiet: Tokenizers whose unknown token is also their EOS or pad token.
    """

    name = "unknown-tokens"
    severity = "warning"
    mendable = True
    in_input, mostly = f"{name}/input", f"{name}/mostly"

    def lacks(self, setting: Setting) -> str | None:
        specials = setting.specials
        has_one = specials.unk not in (None, specials.pad, specials.bos, *setting.stops)
        return _lacks_text(setting) or (None if has_one else "the tokenizer has no unknown token")

    def look(self, block: Inspection) -> None:
        unknown = frozenset([block.setting.specials.unk or 0])
        for track in reversed(block.reading.tracks):  # A target comes last, and counts first.
            if not len(places := block.places_of(track, unknown)):
                continue
            block.excused = ()
            if block.setting.generates and track.trained is not None:
                block.flag_places(self.name, track, places[track.trained[places]])
            block.excused = (self.name,)
            counts, rows = track.layout.count(places), track.layout.rows_of(places)
            mostly = ((counts >= _MOSTLY_UNKNOWN * track.tokens) & (counts > 2))[rows]
            block.flag_places(self.mostly, track, places[mostly & leading(rows)])
            block.flag_places(self.in_input, track, places[leading(rows)])
            block.tally.add("unknown tokens", len(places))

    def judge(self, evidence: Evidence) -> Iterator[Verdict]:
        found, whole = evidence.found, evidence.whole
        share = whole.number("unknown tokens") / max(whole.number("tokens"), 1)
        if hits := found.hits(self.name):
            yield Verdict("A target holds the unknown token.", hits)
        if (
            (hits := found.hits(self.in_input))
            and share >= _OFTEN_UNKNOWN
            and whole.number("unknown tokens") > 4
        ):
            yield Verdict(f"{percent(share)} of all tokens are the unknown token.", hits)
        elif hits := found.hits(self.mostly):
            yield Verdict("Much of the input is the unknown token.", hits)


class Repetition(Rule):
    """A row that is mostly one short pattern, over and over.

    Why: Such rows come from scraping or from a generator that looped, and can cause loss spikes.

    Fix: Look at them, and filter them out if they are junk.

    Quiet: Padding, and image placeholders or other runs of one special token.
    """

    name = "repetition"
    severity = "info"
    message = "The row is mostly one short pattern."
    unless = ("padding-supervised",)

    def lacks(self, setting: Setting) -> str | None:
        return None if setting.has_tokens else NEEDS_TOKENS

    def look(self, block: Inspection) -> None:
        added = set(block.setting.specials.added.values())
        for track in block.reading.tracks:
            rows = np.flatnonzero(track.end - track.first >= _SHORTEST_ROW)
            # A pattern that fills most of a row covers its middle, so only that is probed.
            middle = (track.first[rows] + track.end[rows]) // 2 - (_PROBED + _LONGEST_PATTERN) // 2
            probe = track.ids[middle + np.arange(_PROBED + _LONGEST_PATTERN)[:, None]]
            alike = (probe[at + 1 :][:_LONGEST_PATTERN] == probe[at] for at in range(_PROBED))
            repeats = reduce(np.logical_and, alike).T
            for number in np.flatnonzero(repeats.any(axis=1)).tolist():
                row, period = rows[number], int(repeats[number].argmax()) + 1
                ids = track.ids[track.first[row] : track.end[row]]
                same = ids[period:] == ids[:-period]
                is_padding = (
                    track.mask_path is None
                    and period == 1
                    and probe[0, number] in (ids[0], ids[-1])
                )
                is_padding &= ids[0] != ids[-1]
                if (
                    same.mean() >= _MOSTLY
                    and not is_padding
                    and not set(ids[:-period][same].tolist()) <= added
                ):
                    place = np.array([track.first[row] + same.argmax()])
                    block.flag_places(self.name, track, place, f"it has a period of {period}")
