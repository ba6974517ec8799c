"""Tokens."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial, reduce

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from batchlens.checks.inspection import Inspection
from batchlens.checks.rule import NEEDS_LOSS, NEEDS_TOKENS, Rule, SplitTallies, Violation
from batchlens.checks.rules.model import lacks_tokenizer
from batchlens.checks.setting import Setting
from batchlens.core.conventions.convention import Task
from batchlens.core.printable import percent
from batchlens.core.ragged import Runs, first_of_group, is_in
from batchlens.core.reading.headers import header_reader
from batchlens.core.reading.track import BlockTrack
from batchlens.core.values import Array

SPELLED_STOP = "spelled stop"
_MAX_QUOTING_ROWS = 0.1
_MAX_UNKNOWN_IN_SPLIT = 0.01
_MAX_UNKNOWN_IN_ROW = 0.25
_MAX_PERIOD = 12
_PROBED_TOKENS = 4
_MIN_REPETITIVE_LENGTH = 32
_MIN_REPEATED_SHARE = 0.75
_MIN_SPECIAL_RUN = 16
_CODEBOOK_TOKEN = re.compile(r"(?!.*(reserved|unused|extra|placeholder)).*\d", re.IGNORECASE)


class DoubleBos(Rule):
    """Two BOS tokens at the start of a row or of a document, or a second one after the prompt.

    Why: The model is served with one, so it is trained on a start that it never sees again.

    Fix: The template holds a BOS and the tokenizer adds another: pass `add_special_tokens=False`.

    Quiet: Left padding where the pad token is the BOS, BART's `</s><s>`, and a BOS that opens each
    turn or exchange.
    """

    name = "double-bos"
    severity = "warning"
    on_rendering = True
    message = "The BOS token is there twice."
    unless = ("prompt-repeated",)
    collator_can_fix = True
    in_answer = f"{name}/answer"

    def lacks(self, setting: Setting) -> str | None:
        has_bos = setting.specials.bos is not None
        return lacks_tokenizer(setting) or (None if has_bos else "needs a BOS token")

    def look(self, block: Inspection) -> None:
        specials = block.setting.specials
        for track in block.reading.tracks:
            starts = track.document_starts
            ends = track.end[track.layout.rows_of(starts)]
            is_bos = (track.ids_at(starts[:, None] + [0, 1, 2]) == specials.bos).T
            twice = is_bos[0] & is_bos[1] & (starts + 1 < ends)
            block.flag_tokens(self.name, track, starts[twice] + 1)
            if track.mask_path is None and specials.bos in (specials.pad, *specials.stops):
                block.tally.add("padded with BOS", np.count_nonzero(twice & is_bos[2]))
        block.skip_flagged(self.name)
        for track in block.reading.scored if _bos_only_opens_texts(block) else ():
            block.flag_tokens(self.in_answer, track, _bos_before_answers(block, track))

    def judge(self, tallies: SplitTallies) -> Iterator[Violation]:
        if not tallies.whole.number("padded with BOS"):
            yield from super().judge(tallies)
        if hits := tallies.found.hits(self.in_answer):
            fix = "Pass `add_special_tokens=False` for an answer that is tokenized on its own."
            yield Violation("There is a BOS between the prompt and its answer.", hits, fix=fix)


def _bos_only_opens_texts(block: Inspection) -> bool:
    setting = block.setting
    if not setting.generates or block.convention.task is Task.SEQ2SEQ:
        return False
    others = {setting.specials.pad, *setting.stops, *header_reader(block.tokenizer).markers}
    return setting.specials.bos not in others


def _bos_before_answers(block: Inspection, track: BlockTrack) -> Array:
    """Where a BOS follows a prompt, and it or the next token is trained."""
    at = block.find_tokens(track, frozenset([block.setting.specials.bos or 0]))
    rows, prompt = track.layout.rows_of(at), block.reading.tracks[0]
    if prompt.name == "prompt" and track.labels_path is None:
        return np.asarray(at[(at == track.first[rows]) & (prompt.tokens[rows] > 0)])
    at = at[(at > track.first[rows] + 1) & (at + 1 < track.end[rows])]
    at = at[~track.is_trained[at - 1] & track.is_trained[at + 1] & ~np.isin(at, track.boundaries)]
    follows_stop = is_in(track.ids_at(at[:, None] - [1, 2]), block.setting.stops).any(axis=1)
    return np.asarray(at[~follows_stop])


class SpecialTokenAsText(Rule):
    """A special token that is spelled out in ordinary pieces, such as `<`, `|`, `im`, `_end`, `|>`.

    Why: The model learns to type the marker, and generation, which waits for its id, does not stop.

    Fix: Tokenize with the tokenizer that has the token, without `split_special_tokens`, or append
    the id and not the text.

    Quiet: When under a tenth of the rows quote one, it is only a note, unless one ends a target.
    """

    name = "special-token-as-text"
    severity = "warning"
    message = "A special token is spelled out."

    def lacks(self, setting: Setting) -> str | None:
        return lacks_tokenizer(setting)

    def look(self, block: Inspection) -> None:
        for track in block.reading.tracks:
            self._check(block, track)

    def _check(self, block: Inspection, track: BlockTrack) -> None:
        spelled, added = block.find_spelled(track), block.setting.specials.added
        is_special = np.array([word in added for word in spelled.words], np.bool_)
        offsets, words, row_end = [], [], -1
        for start, stop, word in spelled.select(is_special[spelled.numbers]):
            if start >= row_end and spells_exactly(block, track.ids[start:stop], word):
                offsets.append(start)
                words.append(word)
                row_end = int(track.layout.stops[track.layout.rows_of(np.array(start))])
        block.flag_tokens(self.name, track, np.array(offsets), lambda n: f"it spells {words[n]}")

    def judge(self, tallies: SplitTallies) -> Iterator[Violation]:
        if hits := tallies.found.hits(self.name):
            is_quotation = not specials_are_spelled_out(tallies)
            yield Violation(self.message, hits, "info" if is_quotation else None)


def specials_are_spelled_out(tallies: SplitTallies) -> bool:
    """Their text stands where their ids belong, and is not just quoted."""
    is_common = tallies.share(SpecialTokenAsText.name) >= _MAX_QUOTING_ROWS
    return is_common or bool(tallies.whole.number(SPELLED_STOP))


def spells_exactly(block: Inspection, ids: Array, word: str) -> bool:
    """`find_spelled` ignores spaces and case, but only WordPiece tokenizers lose those."""
    is_word_piece = "[CLS]" in block.setting.specials.added
    return is_word_piece or word in block.cached(_decoded, tuple(ids.tolist()))


def _decoded(block: Inspection, tokens: tuple[int, ...]) -> str:
    return block.tokenizer.decode(tokens)


class UnknownTokens(Rule):
    """The unknown token in a target, or often in the inputs.

    Why: The text has characters that the tokenizer lacks, as T5's lacks `{`, `<` and most scripts.
    The model cannot read them, and learns to write `<unk>`.

    Fix: Add the tokens and resize the embedding, replace the characters, or change the tokenizer.

    Quiet: Tokenizers whose unknown token is also their EOS or pad token.
    """

    name = "unknown-tokens"
    severity = "warning"
    on_rendering = True
    collator_can_fix = True
    in_input, mostly = f"{name}/input", f"{name}/mostly"

    def lacks(self, setting: Setting) -> str | None:
        specials = setting.specials
        has_unk = specials.unk not in (None, specials.pad, specials.bos, *setting.stops)
        why = None if has_unk else "the tokenizer has no unknown token"
        return lacks_tokenizer(setting) or why

    def look(self, block: Inspection) -> None:
        unknown = frozenset([block.setting.specials.unk or 0])
        block.skip_flagged(self.name)
        for track in reversed(block.reading.tracks):  # The target first: it matters most.
            if not len(offsets := block.find_tokens(track, unknown)):
                continue
            if block.setting.generates:
                block.flag_tokens(self.name, track, offsets[track.is_trained[offsets]])
            counts, rows = track.layout.count(offsets), track.layout.rows_of(offsets)
            mostly = (counts >= _MAX_UNKNOWN_IN_ROW * track.tokens) & (counts > 2)
            firsts, rows = offsets[first_of_group(rows)], rows[first_of_group(rows)]
            block.flag_tokens(self.mostly, track, firsts[mostly[rows]])
            block.flag_tokens(self.in_input, track, firsts)
            block.tally.add("unknown tokens", len(offsets))

    def judge(self, tallies: SplitTallies) -> Iterator[Violation]:
        found, count = tallies.found, tallies.whole.number("unknown tokens")
        share = count / max(tallies.whole.number("tokens"), 1)
        if hits := found.hits(self.name):
            yield Violation("A target holds the unknown token.", hits)
        if (hits := found.hits(self.in_input)) and share >= _MAX_UNKNOWN_IN_SPLIT and count > 4:
            yield Violation(f"{percent(share)} of all tokens are the unknown token.", hits)
        elif hits := found.hits(self.mostly):
            yield Violation("Much of the input is the unknown token.", hits)


class SpecialTokenRun(Rule):
    """Sixteen or more of one special token in a row, all trained: placeholders or filler.

    Why: They are trivial to predict, so the loss looks fine while the text counts for little. The
    model also learns to write placeholders.

    Fix: Set the labels of that token to the ignore value, -100.

    Quiet: Padding, which `padding-supervised` reports, and the numbered tokens of an audio codec.
    """

    name = "special-token-run"
    severity = "warning"
    message = "A run of one special token is trained."
    unless = ("dtype-too-narrow", "padding-supervised", "mask-misaligned", "repeated-stop")
    collator_can_fix = True

    def lacks(self, setting: Setting) -> str | None:
        if not setting.generates:
            return "needs data for a model that generates"
        return lacks_tokenizer(setting) or (None if setting.has_loss else NEEDS_LOSS)

    def look(self, block: Inspection) -> None:
        for track in block.reading.scored:
            self._check(block, track)

    def _check(self, block: Inspection, track: BlockTrack) -> None:
        step = _MIN_SPECIAL_RUN // 2  # A run then holds two neighbouring probes.
        probes = track.ids[::step].copy()
        at = np.flatnonzero(probes[1:] == probes[:-1]) * step
        at = at[track.is_trained[at] & ~track.padding[at]]
        at = at[track.ids[at] == track.ids[at + 1]]
        fillers = [t for t in np.unique(track.ids[at]).tolist() if _is_filler(block.setting, t)]
        for token in fillers:
            runs = track.layout.runs((track.ids == token) & track.is_trained & ~track.padding)
            runs = runs[runs.stops - runs.starts >= _MIN_SPECIAL_RUN]
            note = partial(_run_note, runs, block.setting.token_text(token))
            block.flag_tokens(self.name, track, runs.starts, note, label=True)


def _is_filler(setting: Setting, token: int) -> bool:
    if setting.model and token == setting.model.image_token:
        return True
    if token not in setting.specials.ids or token == setting.specials.unk:
        return False
    return _CODEBOOK_TOKEN.match(setting.token_text(token)) is None


def _run_note(runs: Runs, text: str, number: int) -> str:
    return f"{text} is there {runs.stops[number] - runs.starts[number]:,} times"


class Repetition(Rule):
    """A row that is mostly one short pattern, over and over.

    Why: Such rows come from scraping or from a generator that looped, and can cause loss spikes.

    Fix: Look at them, and filter them out if they are junk.

    Quiet: Padding, and image placeholders or other runs of one special token.
    """

    name = "repetition"
    severity = "info"
    on_rendering = True
    message = "The row is mostly one short pattern."
    unless = ("padding-supervised",)

    def lacks(self, setting: Setting) -> str | None:
        return None if setting.has_tokens else NEEDS_TOKENS

    def look(self, block: Inspection) -> None:
        added = set(block.setting.specials.added.values())
        for track in block.reading.tracks:
            for row, period, token in _periodic_rows(track):
                ids = track.ids[track.first[row] : track.end[row]]
                at_one_end = (ids[0] == token) != (ids[-1] == token)
                if track.mask_path is None and period == 1 and at_one_end:
                    continue  # Padding that no mask marks.
                same = ids[period:] == ids[:-period]
                if same.mean() >= _MIN_REPEATED_SHARE and set(ids[:-period][same].tolist()) - added:
                    start = np.array([track.first[row] + same.argmax()])
                    block.flag_tokens(self.name, track, start, f"it has a period of {period}")


def _periodic_rows(track: BlockTrack) -> Iterator[tuple[int, int, int]]:
    """Each row whose middle repeats, with the period and a token from there.

    A pattern that fills most of a row covers its middle, so the rest need not be probed.
    """
    rows = np.flatnonzero(track.end - track.first >= _MIN_REPETITIVE_LENGTH)
    width = _PROBED_TOKENS + _MAX_PERIOD
    middle = (track.first[rows] + track.end[rows]) // 2 - width // 2
    if not len(rows):
        return
    probe = sliding_window_view(track.ids, width)[middle].T.copy()
    recurs = (probe[at + 1 :][:_MAX_PERIOD] == probe[at] for at in range(_PROBED_TOKENS))
    has_period = reduce(np.logical_and, recurs).T
    for number in np.flatnonzero(has_period.any(axis=1)).tolist():
        yield rows[number], int(has_period[number].argmax()) + 1, probe[0, number]
