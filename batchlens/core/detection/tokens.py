"""Evidence that integers are token ids, for a field whose name does not say so."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from batchlens.core.conventions.roles import MASK_ROLES, is_named, token_vector, usual_role
from batchlens.core.sample import Sample
from batchlens.core.tokenizer import Tokenizer
from batchlens.core.values import Array, leaves, vector

# Trainers keep token ids under these, and so do others their pixels and row numbers.
_VAGUE_NAMES = ("x", "ids", "input", "inputs", "sequences")
_TOKEN_NAME = re.compile(
    r"(^|[_.])(tok(en)?s?|tokeni[sz]ed|(word)?pieces?|subwords?|bpe|encoded"
    r"|(tok(en)?|input|text|src|source|word)_?ids)$"
)
_MIN_TEXT_TOKENS, _MIN_LARGEST_ID, _MAX_ID = 16, 1000, 1 << 21
_SMALL, _MIN_TO_JUDGE = 256, 64


def token_evidence(path: str, samples: Sequence[Sample], tokenizer: Tokenizer | None) -> str | None:
    """Why to take a field of integers for token ids. None if there is no reason to."""
    rows = _rows(path, samples)
    if usual_role(path) is not None or not any(len(row) > 2 and row.max() > 1 for row in rows):
        return None
    if min(row.min() for row in rows) < 0:
        return None
    if _TOKEN_NAME.search(path.lower()):
        return "its name says so"
    if companion := _companion(path, samples):
        return f"{companion} goes with it"
    if tokenizer is not None:
        if tokenizer.unknown(np.concatenate(rows)[:4096].tolist()):
            return None
        marks = tokenizer.specials.stops | {tokenizer.specials.bos}
        marked = sum(bool(marks & {row[0], *row[-2:].tolist()}) for row in rows)
        if 2 * marked > len(rows) and max(row.max() for row in rows) >= _MIN_LARGEST_ID:
            return "its rows start or end with the tokenizer's special tokens"
    return "its values are spread as those of text are" if _is_like_text(rows) else None


def is_other_data(path: str, samples: Sequence[Sample], tokenizer: Tokenizer | None) -> bool:
    """Whether a field with a vague name holds small numbers, such as pixels, or row numbers."""
    is_our_name = path == "input_ids" and samples[0].form == "tuple"
    if not (is_our_name or is_named(path, *_VAGUE_NAMES)):
        return False
    if not (rows := _rows(path, samples)) or _companion(path, samples):
        return False
    if len(rows) > 1 and all(len(row) > 8 and (row[1:] > row[:-1]).all() for row in rows):
        return True
    are_small = sum(map(len, rows)) >= _MIN_TO_JUDGE and all(row.max() < _SMALL for row in rows)
    return are_small and not (tokenizer and tokenizer.size < _MIN_LARGEST_ID)


def _rows(path: str, samples: Sequence[Sample]) -> list[Array]:
    rows = (token_vector(sample.get(path)) for sample in samples)
    return [row for row in rows if row is not None and len(row)]


def _companion(path: str, samples: Sequence[Sample]) -> str | None:
    """An attention or loss mask of its length, or labels that are the same values."""
    for sample in samples[:2]:
        if (ids := token_vector(sample.get(path))) is None or len(ids) < 2:
            continue
        for name, value in leaves(sample.fields):
            if name == path or (other := vector(value)) is None or len(other) != len(ids):
                continue
            role = usual_role(name)
            if name.endswith("attention_mask") or (role in MASK_ROLES and ids.max() >= _SMALL):
                return name
            if role is not None and (
                (other == -100).any() or (other == ids).all() or (other[:-1] == ids[1:]).all()
            ):
                return name
    return None


def _is_like_text(rows: list[Array]) -> bool:
    """A vocabulary puts common tokens first, so text has many small ids, and some in most rows."""
    ids = np.concatenate(rows).astype(np.int64)
    distinct = np.unique(ids)
    if len(distinct) < _MIN_TEXT_TOKENS or not _MIN_LARGEST_ID <= distinct[-1] <= _MAX_ID:
        return False
    if all((row[1:] >= row[:-1]).all() for row in rows):
        return False
    repeats = np.unique(np.concatenate([np.unique(row) for row in rows]), return_counts=True)[1]
    is_skewed = 5 * distinct[len(distinct) // 2] < distinct[-1]
    # Measurements and counts often repeat their last value. Text does so only as padding.
    changes = int(np.count_nonzero(ids[1:] != ids[:-1]))
    keeps_changing = changes > 0.9 * int(np.count_nonzero(ids != ids[-1]))
    return bool(is_skewed and 2 * repeats.max() > len(rows) and keeps_changing)
