"""The data against the tokenizer and the model."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from batchlens.checks.inspection import Inspection
from batchlens.checks.rule import (
    NEEDS_MODEL,
    NEEDS_TOKENIZER,
    NEEDS_TOKENS,
    NeedsOption,
    Rule,
    SplitTallies,
    Violation,
)
from batchlens.checks.setting import Setting
from batchlens.core.block import BlockColumn
from batchlens.core.conventions.convention import Role, Task
from batchlens.core.conventions.roles import TOKEN_ROLES
from batchlens.core.model import ModelInfo
from batchlens.core.tokenizer import Tokenizer
from batchlens.core.values import Array
from batchlens.speech.sound import START

_WHISPER_MAX_TARGET = 448


def lacks_tokenizer(setting: Setting) -> str | None:
    if not setting.has_tokens:
        return NEEDS_TOKENS
    return None if setting.tokenizer else NEEDS_TOKENIZER


def sizes(setting: Setting) -> dict[str, int | None]:
    """The vocabulary size of each part, where it is known."""
    model, tokenizer = setting.model, setting.tokenizer
    return {
        "tokenizer": tokenizer.size if tokenizer else None,
        "embedding": model.embedding if model else None,
        "head": model.head if model else None,
    }


def unknown_to(tokenizer: Tokenizer, ids: Array) -> Array:
    """Which ids are too high for the tokenizer. If it has gaps, valid ids exceed its size."""
    past = ids >= tokenizer.size
    if past.any():
        past[past] = np.isin(ids[past], list(tokenizer.unknown(np.unique(ids[past]).tolist())))
    return past


def _id_columns(block: Inspection, roles: Iterable[Role]) -> Iterator[tuple[str, BlockColumn]]:
    for role in roles:
        if (column := block.reading.column(role)) is not None and column.dtype.kind in "iu":
            yield block.convention.roles[role], column


class VocabMismatch(Rule):
    """A tokenizer that is longer than the embedding, or an embedding and head of different sizes.
    If the model's size is an argument that you did not set, ids that `tokenizer.vocab_size` would
    not hold are a warning.

    Why: An added token then indexes past the embedding, or can never be predicted. On a GPU that
    shows as a device-side assert, far from its cause.

    Fix: Call `model.resize_token_embeddings(len(tokenizer))`, or build both layers with
    `len(tokenizer)` rows. `tokenizer.vocab_size` leaves the added tokens out. To check the model
    that you train, give its size with `--set`, or give `--model` the function that builds it.

    Quiet: An embedding that is padded past the tokenizer, as T5's is, is only a note. So is a size
    that batchlens supplied, if no id depends on it.
    """

    name = "vocab-mismatch"
    severity = "error"
    on_rendering = True

    def lacks(self, setting: Setting) -> str | None:
        if setting.model is None:
            return NEEDS_MODEL
        return None if setting.model.embedding else NeedsOption("found no embedding in the model")

    def look(self, block: Inspection) -> None:
        model = block.setting.model
        if not (model and model.embedding and (rows := model.rows_if_base_size)):
            return
        has_token_labels = block.setting.generates or block.convention.task is Task.MASKED_LM
        roles = (*TOKEN_ROLES, Role.LABELS) if has_token_labels else TOKEN_ROLES
        for path, column in _id_columns(block, roles):
            if column.values.max(initial=0) >= rows:  # Ids past the embedding have their own rule.
                added = (column.values >= rows) & (column.values < model.embedding)
                _flag_ids(block, self.name, path, added, "")

    def judge(self, tallies: SplitTallies) -> Iterator[Violation]:
        model, tokenizer = tallies.setting.model, tallies.setting.tokenizer
        assert model is not None
        if (hits := tallies.found.hits(self.name)) and tokenizer:
            message = (
                f"The data uses added tokens, and the model fails on them if it is built with "
                f"tokenizer.vocab_size, which is {tokenizer.base_size:,} of {tokenizer.size:,}. "
                f"Here it was built with {model.built_with}."
            )
            yield Violation(message, hits, "warning")
        if not tallies.earlier and not tallies.setting.collated:  # Report the sizes once.
            yield from self._judge_sizes(tallies.setting, model, is_warned=bool(hits))

    def _judge_sizes(
        self, setting: Setting, model: ModelInfo, is_warned: bool
    ) -> Iterator[Violation]:
        parts = sizes(setting)
        tokens, embedding, head = parts.values()
        assert embedding is not None
        listed = ", ".join(f"{k} {'unknown' if v is None else f'{v:,}'}" for k, v in parts.items())
        built = f" The model was built with {model.built_with}." if model.size_arguments else ""
        supplied = [each.name for each in model.size_arguments if each.origin == "supplied"]
        faults = []
        if tokens and tokens > embedding:
            faults.append("the tokenizer is longer than the embedding")
        if head not in (None, embedding):
            faults.append("the embedding and the head differ in size")
        if faults:
            yield Violation(f"{', and '.join(faults).capitalize()}: {listed}.{built}")
        elif is_warned:
            return
        elif supplied:
            flags = " ".join(f"--set {name}=N" for name in supplied)
            message = f"The sizes prove nothing.{built} To check yours, pass {flags}."
            yield Violation(message, severity="info")
        elif tokens and tokens < embedding:
            message = f"The embedding has rows that no token uses: {listed}.{built}"
            yield Violation(message, severity="info")


class DtypeTooNarrow(Rule):
    """Token ids stored in a type that cannot hold the tokenizer's largest.

    Why: Large ids wrapped around when they were stored. They still look valid, and are other words.

    Fix: Tokenize again into uint32 or int32. A cast cannot bring the lost bits back.

    Quiet: GPT-2's 50,257 ids in uint16.
    """

    name = "dtype-too-narrow"
    severity = "error"
    message = "The ids are stored in a type that is too small for the tokenizer."

    def lacks(self, setting: Setting) -> str | None:
        return lacks_tokenizer(setting)

    def look(self, block: Inspection) -> None:
        size = block.tokenizer.size
        roles = (*TOKEN_ROLES, Role.LABELS) if block.setting.generates else TOKEN_ROLES
        for path, column in _id_columns(block, roles):
            if (largest := np.iinfo(column.dtype).max) < size - 1:
                note = f"{path} is {column.dtype}, which ends at {largest:,}, for {size:,} tokens"
                block.flag_rows(self.name, np.flatnonzero(column.layout.lengths), path, note=note)


class IdOutOfRange(Rule):
    """An input id below 0 or past the embedding. One that is only past the tokenizer is a warning.

    Why: The embedding look-up fails, or the data was made with another tokenizer.

    Fix: Use the tokenizer that made the data, resize the embedding after adding tokens, and pad
    inputs with the pad id and not with the labels' -100.

    Quiet: Added tokens.
    """

    name = "id-out-of-range"
    severity = "error"
    unless = ("dtype-too-narrow",)
    collator_can_fix = True
    on_rendering = True
    past_tokenizer = f"{name}/tokenizer"

    def lacks(self, setting: Setting) -> str | None:
        return None if setting.has_tokens else NEEDS_TOKENS

    def look(self, block: Inspection) -> None:
        tokenizer, embedding = block.setting.tokenizer, sizes(block.setting)["embedding"]
        block.skip_flagged(self.name)
        bounds = {track.path: track.bounds for track in block.reading.tracks if not track.shift}
        for path, column in _id_columns(block, TOKEN_ROLES):
            ids = column.values
            low, high = bounds.get(path) or (int(ids.min(initial=0)), int(ids.max(initial=0)))
            if low < 0 or (embedding and high >= embedding):
                outside = (ids < 0) | (ids >= embedding) if embedding else ids < 0
                limit = f", and the embedding has {embedding:,} rows" if embedding else ""
                _flag_ids(block, self.name, path, outside, limit)
            if tokenizer and high >= tokenizer.size:
                limit = f", and the tokenizer has {tokenizer.size:,} tokens"
                _flag_ids(block, self.past_tokenizer, path, unknown_to(tokenizer, ids), limit)

    def judge(self, tallies: SplitTallies) -> Iterator[Violation]:
        if hits := tallies.found.hits(self.name):
            yield Violation("An input id is outside the embedding.", hits)
        if hits := tallies.found.hits(self.past_tokenizer):
            yield Violation("An input id is outside the tokenizer's vocabulary.", hits, "warning")


def _flag_ids(block: Inspection, key: str, path: str, outside: Array, limit: str) -> None:
    column = block.reading.block.columns[path]
    offsets = column.layout.first_in_each_row(outside)
    ids = column.values[offsets]
    block.flag_values(key, path, column.layout, offsets, lambda n: f"the id is {ids[n]}{limit}")


class TooLong(Rule):
    """A row that is longer than the model takes, padding included.

    Why: Learned positions end at that length, and the model raises. Rotary ones go on, badly.

    Fix: Truncate, split or drop long rows.

    Quiet: Models with relative positions, such as T5, and packs whose positions restart in time.
    """

    name = "too-long"
    severity = "error"
    message = "The row is longer than the model takes."
    collator_can_fix = True
    on_rendering = True

    def _limits(self, setting: Setting) -> tuple[int | None, int | None]:
        """For the input and for the target."""
        if (model := setting.model) is not None:
            return model.max_length, model.max_target_length
        return None, _WHISPER_MAX_TARGET if START in setting.specials.added else None

    def lacks(self, setting: Setting) -> str | None:
        if not setting.has_tokens:
            return NEEDS_TOKENS
        if any(limits := self._limits(setting)):
            is_cut = setting.rendered and 0 < (setting.max_length or 0) <= (limits[0] or 0)
            return "--max-seq-len cuts the rows to fit" if is_cut else None
        return "the model states no maximum length" if setting.model else NEEDS_MODEL

    def look(self, block: Inspection) -> None:
        tracks, limits = block.reading.tracks, self._limits(block.setting)
        prompt = next((t.layout.lengths for t in tracks if t.name == "prompt"), 0)
        for track in tracks:
            if (limit := limits[track.name == "target"]) is None:
                continue
            layout, room = track.layout, limit - (prompt if track.name != "prompt" else 0)
            if block.convention.task is Task.PREFERENCE and track.labels_path:
                room = limit  # A side with labels of its own holds its prompt.
            starts = np.sort(np.concatenate([layout.starts, track.boundaries]))
            rows = np.minimum(layout.rows_of(starts), len(layout) - 1)
            rooms = np.maximum(np.broadcast_to(room, len(layout))[rows], 0)
            lengths = np.diff(starts, append=layout.total)  # Of each document.
            lengths -= np.broadcast_to(track.overhang, len(layout))[rows]
            over = np.flatnonzero(lengths > rooms)
            totals = (lengths - rooms + limit)[over]
            note = f"it has {totals[0]:,} tokens, and the limit is {limit:,}" if len(over) else ""
            block.flag_tokens(self.name, track, (starts + rooms)[over], note)
