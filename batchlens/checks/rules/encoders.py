"""Encoders and masked LM."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import takewhile

import numpy as np

from batchlens.checks.inspection import Inspection
from batchlens.checks.rule import NEEDS_TOKENIZER, Rule, SplitTallies, Violation
from batchlens.checks.setting import Setting
from batchlens.core.chats.encoder import TextEncoder
from batchlens.core.conventions.convention import Role, Task
from batchlens.core.errors import BatchlensError
from batchlens.core.ragged import first_of_group, is_in
from batchlens.core.tokenizer import Tokenizer

_BROKEN_IDS = ("dtype-too-narrow", "id-out-of-range", "bad-mask")
_MIN_FAULTY_SHARE = 0.1
_MIN_WHOLE_ROW = 12  # A shorter row may have drawn every token by chance.


class MissingSpecialTokens(Rule):
    """An encoder's input that lacks the special token that its tokenizer starts or ends a text
    with, such as `[CLS]` and `[SEP]`.

    Why: A classifier reads the first position, and the tokenizer adds both at inference.

    Fix: Call `tokenizer(text, truncation=True)`. `convert_tokens_to_ids` adds neither, and a slice
    cuts off the last.

    Quiet: Masked LM, whose rows may be chunks of a stream, and tokenizers that add nothing.
    """

    name = "missing-special-tokens"
    severity = "warning"
    message = "A special token that the tokenizer adds is missing."
    unless = _BROKEN_IDS
    collator_can_fix = True

    def lacks(self, setting: Setting) -> str | None:
        convention = setting.convention
        is_labelled = convention.task in (Task.CLASSIFICATION, Task.TAGGING)
        if not (is_labelled or (setting.has_tokens and Role.SPAN_START in convention.roles)):
            return "needs classes, tags or answer spans"
        if setting.tokenizer is None:
            return NEEDS_TOKENIZER
        return "needs an encoder's tokenizer" if setting.specials.mask is None else None

    def look(self, block: Inspection) -> None:
        for track in block.reading.tracks[:1]:
            rows = np.flatnonzero(track.end > track.first)
            for side, edges in enumerate((track.first[rows], track.end[rows] - 1)):
                bare = edges[~is_in(track.ids[edges], block.setting.specials.ids)]
                if len(bare) and (added := _added_tokens(block.tokenizer)[side]):
                    verb = "end" if side else "start"
                    note = f"it does not {verb} with {block.tokenizer.decode(added)}"
                    block.flag_tokens(self.name, track, bare, note)


@lru_cache(2)
def _added_tokens(tokenizer: Tokenizer) -> tuple[list[int], list[int]]:
    """Those before and after a text. Ask only after a miss, since the encoder is slow to load."""
    ids: list[int] = []
    with suppress(BatchlensError):
        ids = tokenizer.encode("a", True) if isinstance(tokenizer, TextEncoder) else []
    is_added = (tokenizer.specials.ids - {tokenizer.specials.unk}).__contains__
    return list(takewhile(is_added, ids)), list(takewhile(is_added, ids[::-1]))[::-1]


class TokenTypesMisaligned(Rule):
    """Token types that are wrong at the edge of a segment. BERT's are 0 from `[CLS]` to the first
    `[SEP]`, and 1 from there to the second.

    Why: The model was pretrained with those types, and the tokenizer gives them at inference.

    Fix: Take `token_type_ids` from `tokenizer(first, second)`.

    Quiet: Types that are all 0, types that mark a word, and rows of three or more segments.
    """

    name = "token-types-misaligned"
    severity = "warning"
    message = "The token types do not change where the segments do."
    unless = _BROKEN_IDS
    collator_can_fix = True

    def lacks(self, setting: Setting) -> str | None:
        if not setting.has_tokens or Role.TOKEN_TYPES not in setting.convention.roles:
            return "needs token types"
        if setting.tokenizer is None:
            return NEEDS_TOKENIZER
        is_bert = setting.specials.added.keys() >= {"[CLS]", "[SEP]"}
        return None if is_bert else "needs a tokenizer with [CLS] and [SEP]"

    def look(self, block: Inspection) -> None:
        column, added = block.reading.column(Role.TOKEN_TYPES), block.setting.specials.added
        track = next(iter(block.reading.tracks), None)
        if column is None or track is None or len(column.values) != len(track.ids):
            return
        separators = block.find_tokens(track, frozenset([added["[SEP]"]]))
        counts, rows = track.layout.count(separators), track.layout.rows_of(separators)
        is_tested = first_of_group(rows) & (counts[rows] <= 2)
        is_tested &= track.ids[track.first[rows]] == added["[CLS]"]
        middle, rows, types = separators[is_tested], rows[is_tested], column.values
        first, last = track.first[rows], track.end[rows] - 1
        is_pair = (counts[rows] == 2) & (last > middle + 1)
        starts, ends = middle[is_pair] + 1, last[is_pair]
        wrong = [first[types[first] != 0], middle[types[middle] != 0]]
        wrong.append(np.where(types[starts] == 0, starts, ends)[types[starts] != types[ends]])
        offsets = np.sort(np.concatenate(wrong))

        def note(number: int) -> str:
            token = block.setting.token_text(int(track.ids[offsets[number]]))
            return f'"{token}" has the type {types[offsets[number]]}'

        path = block.convention.roles[Role.TOKEN_TYPES]
        block.flag_values(self.name, path, track.layout, offsets, note)


class MaskedLmLabels(Rule):
    """Masked-LM labels that do not go with the masks: a mask token that has no label, a label that
    is the mask token, or a label on every token.

    Why: The model is then scored on tokens that it can see. The loss is low, and little is learned.

    Fix: Copy the ids before masking them, and set the label of each token that was not drawn to
    -100. `DataCollatorForLanguageModeling` does both.

    Quiet: Drawn tokens that were kept or replaced at random, and a few texts that quote the mask.
    """

    name = "masked-lm-labels"
    severity = "error"
    unless = (*_BROKEN_IDS, "bad-label", "no-targets", "copy-task")
    collator_can_fix = True
    unlabelled, whole = f"{name}/unlabelled", f"{name}/whole"

    def lacks(self, setting: Setting) -> str | None:
        if setting.convention.task is not Task.MASKED_LM or not setting.has_loss:
            return "needs masked-LM labels"
        if setting.tokenizer is None:
            return NEEDS_TOKENIZER
        return "needs a mask token" if setting.specials.mask is None else None

    def look(self, block: Inspection) -> None:
        mask = block.setting.specials.mask
        for track in block.reading.scored:
            masks = block.find_tokens(track, frozenset([mask or 0]))
            is_trained = track.is_trained[masks]
            hidden = masks[is_trained & (track.targets_at(masks) == mask)]
            block.flag_tokens(self.name, track, hidden, label=True)
            block.skip_flagged(self.name)
            block.flag_tokens(self.unlabelled, track, masks[~is_trained], label=True)
            counts = track.layout.count(masks)
            is_whole = (track.trained_tokens >= track.tokens - 3) & (track.tokens >= _MIN_WHOLE_ROW)
            is_whole &= (counts > 0) & (2 * counts < track.tokens)
            block.flag_tokens(self.whole, track, track.first[is_whole] + 1, label=True)

    def judge(self, tallies: SplitTallies) -> Iterator[Violation]:
        for key, message in (
            (self.name, "The label of a masked token is the mask token."),
            (self.unlabelled, "A masked token has no label."),
        ):
            if (hits := tallies.found.hits(key)) and tallies.share(key) >= _MIN_FAULTY_SHARE:
                yield Violation(message, hits)
        if (hits := tallies.found.hits(self.whole)) and tallies.share(self.whole) > 0.5:
            yield Violation(
                "Every token is trained, and not only the masked ones.", hits, "warning"
            )
