"""Raw rows as the tokens that their trainer would make, with the answers marked as trained.

The screen and the scan share it: a sample is rendered as a list of one. Collators and exports get
the stored sample.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from batchlens.core.block import Block, BlockColumn
from batchlens.core.chats.encoder import TextEncoder
from batchlens.core.chats.preparation import PreparedText, prepared_text
from batchlens.core.conventions.convention import PAIR_SIDES, Convention, Role, Task
from batchlens.core.errors import BatchlensError
from batchlens.core.ragged import common_prefix
from batchlens.core.reading.answers import assistant_turns
from batchlens.core.reading.block import BlockReading
from batchlens.core.reading.raw_text import Rendering, message_text, raw_sequences
from batchlens.core.reading.sample import Reading, read
from batchlens.core.sample import Sample
from batchlens.core.tokenizer import Tokenizer
from batchlens.core.values import Array

_BATCH_CHARACTERS = 1 << 20  # The tokenizer needs some 100 bytes for each token of a batch.


class RenderedSequence(NamedTuple):
    name: str
    """That of its track: `input`, `chosen` or `rejected`."""
    path: str
    """The last of the fields that it was made from."""
    ids: Array
    trained: Array | None
    """Which tokens are answers. None for a document, and for a prompt without an answer."""


RenderedRow: TypeAlias = "tuple[RenderedSequence, ...]"
"""One sequence, the two of a pair, each with its prompt, or none if the sample has no text."""


def can_render(tokenizer: Tokenizer | None) -> bool:
    return isinstance(tokenizer, TextEncoder)


def render_samples(
    samples: Iterable[Sample], tokenizer: Tokenizer
) -> list[RenderedRow | BatchlensError]:
    """A row, or the reason why there is none, for each sample. Nothing is truncated."""
    assert isinstance(tokenizer, TextEncoder)
    rows: list[RenderedRow | BatchlensError] = []
    pending: dict[int, list[_Side]] = {}
    size = 0
    for number, sample in enumerate(samples):
        try:
            pending[number] = [
                _Side(name, [*raw.parts][-1], prepared_text(raw, tokenizer, message_text))
                for name, raw in raw_sequences(sample).items()
            ]
        except BatchlensError as error:
            rows.append(error.with_traceback(None))
            continue
        rows.append(())
        size += sum(len(side.prepared.text) for side in pending[number])
        if size > _BATCH_CHARACTERS:
            _fill(rows, pending, tokenizer)
            pending, size = {}, 0
    _fill(rows, pending, tokenizer)
    return rows


class _Side(NamedTuple):
    name: str
    path: str
    prepared: PreparedText


def _fill(
    rows: list[RenderedRow | BatchlensError], pending: dict[int, list[_Side]], tokenizer: Tokenizer
) -> None:
    try:
        for number, row in zip(pending, _tokenized(list(pending.values()), tokenizer), strict=True):
            rows[number] = row
    except BatchlensError as error:  # One text fails its whole batch.
        for number, sides in pending.items():
            if len(pending) > 1:
                _fill(rows, {number: sides}, tokenizer)
            else:
                rows[number] = error.with_traceback(None)


def _tokenized(rows: list[list[_Side]], tokenizer: Tokenizer) -> Iterator[RenderedRow]:
    assert isinstance(tokenizer, TextEncoder)
    texts = [side.prepared for sides in rows for side in sides]
    ids: dict[tuple[str, bool], Array] = {}
    for special in {each.add_special for each in texts}:
        alike = (each for each in texts if each.add_special == special)
        wanted = list({text for e in alike for text in (e.text, e.prompt) if text is not None})
        for key, tokens in zip(wanted, tokenizer.encode_batch(wanted, special), strict=True):
            ids[key, special] = np.array(tokens, np.int64)
    chats = [each for each in texts if each.chat]
    turns = assistant_turns(chats, [ids[c.text, c.add_special] for c in chats], tokenizer)
    for sides in rows:
        whole = [ids[text.text, text.add_special] for *_, text in sides]
        starts = (
            common_prefix(ids[text.prompt, text.add_special], own)
            for (*_, text), own in zip(sides, whole, strict=True)
            if text.prompt is not None
        )
        start, row = min(starts, default=0), []
        for (name, path, text), own in zip(sides, whole, strict=True):
            trained = next(turns) if text.chat else None
            if text.prompt is not None:
                trained = np.arange(len(own)) >= start
            row.append(RenderedSequence(name, path, own, trained))
        yield tuple(row)


def rendered_convention(paths: Sequence[str], has_answers: bool = True) -> Convention:
    """`paths`: the last field of each sequence. Its ids stand in for it, under the same name."""
    names = [(Role.INPUT, Role.ATTENTION_MASK, Role.LABELS, Role.LOSS_MASK)]
    roles: dict[Role, str] = {}
    for path, (ids, attention, _, mask) in zip(
        paths, PAIR_SIDES.values() if paths[1:] else names, strict=True
    ):
        # Without an attention mask, a last stop token that is also the pad token would be padding.
        roles |= {ids: path, attention: f"{path} attended"}
        roles |= {mask: f"{path} trained"} if has_answers else {}
    return Convention(Task.PREFERENCE if paths[1:] else Task.CAUSAL, roles)


def _convention_of(row: RenderedRow) -> tuple[tuple[str, ...], bool]:
    return tuple(side.path for side in row), all(side.trained is not None for side in row)


def _arrays(row: RenderedRow, has_answers: bool) -> dict[str, Array]:
    """By the paths of `rendered_convention`."""
    arrays: dict[str, Array] = {}
    for _, path, ids, trained in row:
        arrays |= {path: ids, f"{path} attended": np.ones(len(ids), np.bool_)}
        arrays |= {f"{path} trained": trained} if has_answers and trained is not None else {}
    return arrays


def rendered(reading: Reading) -> Reading:
    """The reading with its text tokenized, if it has a tokenizer and no ids of its own."""
    sample, tokenizer = reading.sample, reading.tokenizer
    if reading.length or reading.tracks or reading.problems:
        return reading
    if tokenizer is None or not can_render(tokenizer):
        return reading
    (row,) = render_samples([sample], tokenizer)
    if isinstance(row, BatchlensError):
        return replace(reading, problems=(f"batchlens cannot tokenize it. {row}",))
    if not row:
        return reading
    paths, has_answers = _convention_of(row)
    tokens = Sample(sample.index, _arrays(row, has_answers))
    tracks = read(tokens, rendered_convention(paths, has_answers), tokenizer).tracks
    return Rendering(sample, reading.convention, tokenizer, tracks)


@dataclass(frozen=True, eq=False, repr=False)
class RenderedRows(BlockReading):
    """Rendered rows of one form. Its blocks hold only the tokens."""

    stored: Block
    """The same rows, as they are stored."""

    @property
    def shown_lengths(self) -> Array:
        """Of a pair, the longer side with its prompt, since a maximum length applies to that."""
        return np.asarray(np.maximum.reduce([track.tokens for track in self.tracks]))


class RenderedBlock(NamedTuple):
    readings: list[RenderedRows]
    """One, unless the block mixes forms of rows."""
    failures: dict[int, BatchlensError]
    """By index, the samples that have no rendering."""


def render_block(block: Block, tokenizer: Tokenizer) -> RenderedBlock:
    forms: dict[tuple[tuple[str, ...], bool], dict[int, Sample]] = {}
    failures = {}
    rows = render_samples(block.samples(), tokenizer)
    for number, (index, row) in enumerate(zip(block.indices.tolist(), rows, strict=True)):
        if isinstance(row, BatchlensError):
            failures[index] = row
        elif not row:
            failures[index] = BatchlensError("It has no text.")
        else:
            form = _convention_of(row)
            forms.setdefault(form, {})[number] = Sample(index, _arrays(row, form[1]))
    readings = []
    for form, samples in forms.items():
        stored = block.filter(np.isin(np.arange(len(block)), list(samples)))
        tokens, convention = _block_of([*samples.values()]), rendered_convention(*form)
        readings.append(RenderedRows(tokens, convention, tokenizer.specials, stored))
    return RenderedBlock(readings, failures)


def _block_of(samples: list[Sample]) -> Block:
    """They all have the same fields, so it need not look at each as `blocks_of` does."""
    indices = np.array([sample.index for sample in samples], np.int64)
    cells = {path: [sample.fields[path] for sample in samples] for path in samples[0].fields}
    columns = {path: BlockColumn.of(rows) for path, rows in cells.items()}
    return Block(
        indices, columns, samples.__getitem__, lambda p: cells.get(p, [None] * len(indices))
    )
