"""The tokenizer that made the ids."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import groupby, pairwise
from pathlib import Path

import numpy as np

from batchlens.checks.inspection import Inspection
from batchlens.checks.rule import Rule, SplitTallies, Violation
from batchlens.checks.rules.model import lacks_tokenizer
from batchlens.checks.rules.turns import turns_of
from batchlens.checks.setting import Setting
from batchlens.checks.tally import Difference
from batchlens.core.chat_format import ASSISTANT
from batchlens.core.chats.encoder import TextEncoder
from batchlens.core.errors import BatchlensError
from batchlens.core.printable import counted
from batchlens.core.ragged import NO_OFFSETS, is_in
from batchlens.core.reading.headers import header_reader
from batchlens.core.reading.track import BlockTrack
from batchlens.core.tokenizer import Tokenizer
from batchlens.core.values import Array
from batchlens.pretrained.tokenizer_search import is_available_offline, load_tokenizer

_FIRST_ROWS = 32
_ROWS_PER_DOUBLING = 4
_TRIED_TOKENS = 128
_MIN_WORDS = 5
_MIN_SPARE_TOKENS = 24
_MIN_SHARE_OF_TOKENS = 0.01
_MIN_SHARE_OF_ROWS = 0.1
_SHOWN_TOKENS = 8
_COMPARED_IDS = 64


class TokenizerMismatch(Rule):
    """Ids that this tokenizer would not make from their own text. It is a warning if they fit
    the tokenizer, and `--model` comes with another one.

    Why: Another tokenizer made them, so to this model they are other words. The loss starts high,
    and the model learns nonsense.

    Fix: Tokenize the data again with the model's tokenizer, and clear any cached copy. If the data
    is right, name its tokenizer with `--tokenizer`.

    Quiet: Sampled rollouts, places where pieces of text were joined, masked-LM noise, and windows
    of a stream. It tries a spread of the rows. The rules that read the text are then silent.
    """

    name = "tokenizer-mismatch"
    severity = "error"
    unless = ("dtype-too-narrow",)
    silences = (
        *("mask-misaligned", "template-mismatch", "eos-masked", "stop-mismatch", "eos-missing"),
        *("truncated", "repeated-stop", "no-separators", "prompt-supervised", "double-bos"),
        *("special-token-as-text", "special-token-run", "unknown-tokens"),
    )
    words, tokens, rows = f"{name}/words", f"{name}/tokens", f"{name}/rows"

    def lacks(self, setting: Setting) -> str | None:
        if setting.convention.rollouts:
            return "leaves out sampled rollouts"
        return lacks_tokenizer(setting)

    def look(self, block: Inspection) -> None:
        rows = np.flatnonzero(_is_tried(block.reading.block.indices))
        block.note_sampled(self.name, len(rows) + len(block.reading.all_rows) - len(block.widths))
        block.tally.add(self.rows, len(rows))
        for track in block.reading.tracks if len(rows) else ():
            for row in np.setdiff1d(rows, _rows_with_headers(block, track)).tolist():
                with suppress(BatchlensError):  # A vocabulary that is only for decoding.
                    self._try(block, track, row)

    def _try(self, block: Inspection, track: BlockTrack, row: int) -> None:
        passages = list(_passages(block, track, row))
        words = [each for passage in passages for each in _resplit(block.tokenizer, track, passage)]
        if words:
            block.tally.add(self.tokens, sum(map(len, passages)))
            block.tally.add(self.words, Counter(difference.stored for _, difference in words))
            block.flag_tokens(self.name, track, np.array([words[0][0]]), lambda _: words[0][1])

    def spoils(self, tallies: SplitTallies) -> bool:
        whole = tallies.whole
        words, changed = whole.counter(self.words), whole.hits(self.name).count
        if len(spare := [word for word in words if _is_spare(word)]) < _MIN_SPARE_TOKENS:
            words = words - Counter({word: words[word] for word in spare})  # They are markers.
        # Where pieces were joined inside a word, few words change, or few rows.
        return (
            len(words) > 1
            and words.total() >= max(_MIN_WORDS, _MIN_SHARE_OF_TOKENS * whole.number(self.tokens))
            and changed >= _MIN_SHARE_OF_ROWS * whole.number(self.rows)
        )

    def judge(self, tallies: SplitTallies) -> Iterator[Violation]:
        setting, whole = tallies.setting, tallies.whole
        assert setting.tokenizer is not None
        name = setting.tokenizer.short_name
        if self.spoils(tallies):
            if hits := tallies.found.hits(self.name):
                changed, tried = whole.hits(self.name).count, whole.number(self.rows)
                yield Violation(
                    f"The ids look like another tokenizer's: {name} would split words differently "
                    f"in {changed:,} of the {counted(tried, 'sample')} tried.",
                    hits,
                )
            return
        model = None if tallies.earlier or setting.collated else setting.model  # Report it once.
        if model and (example := _other_meaning(setting.tokenizer, model.name)):
            message = f"The ids are read with {name}, and the model has another tokenizer"
            fix = "Tokenize the data with the model's, unless you train its embedding anew."
            yield Violation(f"{message}: {example}.", severity="warning", fix=fix)


@lru_cache(2)
def _other_meaning(tokenizer: Tokenizer, model: str) -> str:
    """An id that the model's own tokenizer reads in another way, if it does so for most."""
    is_same = Path(model).expanduser().absolute() == Path(tokenizer.name).absolute()
    if is_same or not is_available_offline(model):
        return ""
    try:
        own = load_tokenizer(model, download=False)
    except BatchlensError:
        return ""
    tokens = np.linspace(0, min(own.base_size, tokenizer.base_size) - 1, _COMPARED_IDS, dtype=int)
    others = [token for token in tokens.tolist() if own.piece(token) != tokenizer.piece(token)]
    if 2 * len(others) <= _COMPARED_IDS:
        return ""
    token = others[len(others) // 2]
    return f'id {token} is "{tokenizer.spelling(token)}" here, and "{own.spelling(token)}" there'


def _is_tried(indices: Array) -> Array:
    """The first rows, and ever fewer after. It goes by index, so any engine picks the same."""
    bits = np.frexp(indices // _ROWS_PER_DOUBLING)[1].astype(np.int64)
    steps = 1 << np.maximum(bits - 1, 0)
    # The place in a step moves, since sources that are interleaved repeat with a period.
    return np.asarray((indices < _FIRST_ROWS) | ((indices + indices // steps) % steps == 0))


def _rows_with_headers(block: Inspection, track: BlockTrack) -> Array:
    """A marker and then a speaker's name prove the tokenizer, and its encoder is slow to load."""
    if not (openers := header_reader(block.tokenizer).openers):
        return NO_OFFSETS
    turns = block.cached(turns_of, track)
    starts = turns.starts[turns.spoken_by("user", ASSISTANT)]
    return track.layout.rows_of(starts[is_in(track.ids[starts], openers)])


def _passages(block: Inspection, track: BlockTrack, row: int) -> Iterator[range]:
    """The offsets of the row's last tokens, cut wherever text may have been tokenized apart."""
    end, tokenizer = int(track.end[row]), block.tokenizer
    offsets = np.arange(max(int(track.first[row]), end - _TRIED_TOKENS), end)
    tokens = track.ids[offsets].tolist()
    others = {*tokenizer.specials.added.values(), *tokenizer.unknown(tokens)}
    is_text = [token not in others for token in tokens]
    keys = zip(is_text, track.is_trained[offsets], track.document_of(offsets), strict=True)
    start = end - len(offsets)
    for (wanted, *_), run in groupby(keys):
        stop = start + len(list(run))
        if wanted and stop - start > 1:
            yield range(start, stop)
        start = stop


def _resplit(
    tokenizer: Tokenizer, track: BlockTrack, passage: range
) -> Iterator[tuple[int, Difference]]:
    """The offset of each word that the tokenizer splits in another way, with both ways."""
    if not isinstance(tokenizer, TextEncoder):
        return
    stored = track.ids[passage.start : passage.stop].tolist()
    again = tokenizer.encode(tokenizer.decode(stored), False)
    if again == stored:
        return
    texts, others = tokenizer.texts(stored), tokenizer.texts(again)
    for kind, start, stop, low, high in SequenceMatcher(None, stored, again, False).get_opcodes():
        pieces = texts[start:stop]
        if kind != "equal" and start and _is_telling(pieces, is_last=stop == len(stored)):
            before = "".join(texts[max(start - _SHOWN_TOKENS, 0) : start])
            ways = "·".join(pieces), "·".join(others[low:high])
            yield passage[start], Difference("", before, *ways)


def _is_telling(pieces: list[str], is_last: bool) -> bool:
    """Whether joining or cutting text would not explain that these tokens come out differently."""
    if "\ufffd" in "".join(pieces):  # Bytes that are no character, unless the row is cut there.
        return not is_last
    if all(len(piece.strip()) < 2 for piece in pieces):  # Some tasks spell words letter by letter.
        return False
    if pieces[0][-1:].isspace():  # A text that ends in a space, and another after it.
        return False
    if len(pieces) == 1:
        return _is_spare(pieces[0])
    return any(one[-1:].isalpha() and other[:1].isalpha() for one, other in pairwise(pieces))


def _is_spare(text: str) -> bool:
    """A token that no text gives."""
    return text.lstrip().startswith("[unused")
