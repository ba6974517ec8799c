"""Two samples side by side: their values and texts, cut into what they share and what differs."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import Any, NamedTuple

import numpy as np

from batchlens.core.conventions.convention import LOSS_MASKS, Role
from batchlens.core.conventions.roles import COMPLETION_FIELDS, ROLLOUT_NAMES
from batchlens.core.reading import raw_text
from batchlens.core.reading.sample import Reading, Track
from batchlens.core.reading.turns import turns
from batchlens.core.values import is_real, leaves, type_label
from batchlens.views.cells import cell_text, label_column
from batchlens.views.passage import Passage
from batchlens.views.rollout_entry import part_paths, rollout_cells

MAX_PIECES = 4000
"""The most that is compared of each text, from its first difference. Aligning is quadratic."""
_MAX_EXACT = 600
_CONTEXT_PIECES = 200
_WINDOW = 1024
_MIN_SHARED = 3
_MAX_LISTED_NUMBERS = 256
_MAX_TOKENS_BY_TURN = 16_000
_IN_TEXT = (Role.LABELS, Role.ATTENTION_MASK, *LOSS_MASKS)
_WORDS = re.compile(r"\n| ?\w{1,40}|.", re.DOTALL)


class Bit(NamedTuple):
    """A token or a word. Equal text differs if only one side trains it."""

    text: str
    trained: bool = False


class Stretch(NamedTuple):
    left: Sequence[Bit]
    right: Sequence[Bit]
    is_same: bool


class Section(NamedTuple):
    title: str
    stretches: Sequence[Stretch]
    is_value: bool = False
    """It is short, so its title stands on its line."""
    note: str = ""

    @property
    def differs(self) -> bool:
        return not all(stretch.is_same for stretch in self.stretches)


def compared(left: Reading, right: Reading) -> list[Section]:
    values = _values(left), _values(right)
    texts = _texts(left), _texts(right)
    sections = []
    for path in values[0] | values[1]:
        first, second = (side.get(path, ("absent", None)) for side in values)
        is_same = first[0] == second[0] and _equal(first[1], second[1])
        sections.append(Section(path, [Stretch([Bit(first[0])], [Bit(second[0])], is_same)], True))
    for title in _merged(list(texts[0]), list(texts[1])):
        sections.append(_aligned(title, *(side.get(title, []) for side in texts)))
    return sections


def _merged(first: list[str], second: list[str]) -> list[str]:
    """The titles of both, each after the one that it follows on its own side."""
    place, merged = 0, first.copy()
    for title in second:
        if title in merged:
            place = merged.index(title)
        else:
            merged.insert(place, title)
        place += 1
    return merged


def _equal(first: Any, second: Any) -> bool:
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        if is_real(first) and is_real(second):
            return first.shape == second.shape and first.tobytes() == second.tobytes()
        return _equal(first.tolist(), second.tolist())
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_equal(first[k], second[k]) for k in first)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_equal, first, second))
    return repr(first) == repr(second)


def _is_listed(value: Any) -> bool:
    return (
        isinstance(value, np.ndarray) and is_real(value) and 1 < value.size <= _MAX_LISTED_NUMBERS
    )


def _long_texts(reading: Reading) -> Iterator[tuple[str, str]]:
    """A rendering's tracks already hold them."""
    if not isinstance(reading, raw_text.Rendering):
        texts = raw_text.titled_texts(reading.sample)
        answers = COMPLETION_FIELDS if reading.convention.rollouts else ()
        for title, text in texts:
            if " " in text or " · " in title or title in answers:
                yield title, text


def _summed_up(reading: Reading) -> Iterator[str]:
    """The fields of a rollout that its measures and its text stand for."""
    roles = {*ROLLOUT_NAMES, Role.PROMPT_MASK, Role.COMPLETION_MASK} - {Role.GROUP, Role.STEP}
    return filter(None, map(reading.convention.roles.get, roles))


def _values(reading: Reading) -> dict[str, tuple[str, Any]]:
    """By path, how a field is shown and its value, unless it is compared as text."""
    values: dict[str, tuple[str, Any]] = {}
    measured: set[str] = set()
    if reading.convention.rollouts and not reading.problems:
        cells = rollout_cells(reading)
        values = {name: (cell_text(value), value) for name, value in cells.items()}
        measured = {*cells, *part_paths(cells), *_summed_up(reading)}
    elif reading.tracks:
        trained = "" if reading.trained is None else f", {reading.trained:,} trained"
        values["(tokens)"] = f"{reading.tokens:,}{trained}", None
    in_text = {title.split(" · ")[0] for title, _ in _long_texts(reading)}
    in_text |= {track.path for track in reading.tracks}
    if reading.tracks:  # The text shows what these make of it.
        in_text |= {reading.convention.roles.get(role, "") for role in _IN_TEXT}
    if isinstance(reading, raw_text.Rendering):
        in_text |= set(raw_text.sequence_fields(reading.sample))
    for path, value in leaves(reading.sample.fields):
        if path == label_column(reading):
            values[path] = reading.label_text or "", value
        elif path in in_text or path in measured or (_is_listed(value) and not reading.tracks):
            continue
        elif isinstance(value, np.ndarray | np.generic) and value.size == 1:
            values[path] = str(value.ravel()[0]), value
        elif isinstance(value, np.ndarray | list | dict | bytes):
            values[path] = type_label(value), value
        else:
            values[path] = str(value)[:200], value
    return values


def _turn_titles(reading: Reading, track: Track) -> tuple[list[int], list[str]]:
    """Chats are compared turn by turn, or a question might be aligned with a later one."""
    found = turns(track.row, reading.tokenizer) if len(track) <= _MAX_TOKENS_BY_TURN else []
    if not found:
        return [0], [track.name]
    prefix, seen, titles = f"{track.name} · " if reading.tracks[1:] else "", Counter[str](), []
    for turn in found:
        seen[turn.speaker] += 1
        number = f" ({seen[turn.speaker]})" if seen[turn.speaker] > 1 else ""
        titles.append(f"{prefix}{turn.speaker}{number}")
    return [turn.start for turn in found], titles


def _texts(reading: Reading) -> dict[str, list[Bit]]:
    texts: dict[str, list[Bit]] = {}
    for track in reading.tracks:
        passage, (starts, titles) = Passage(reading, track), _turn_titles(reading, track)
        for at in range(0, len(passage), _WINDOW):
            for piece in passage.pieces(at, at + _WINDOW):
                title = titles[max(bisect_right(starts, piece.position) - 1, 0)]
                texts.setdefault(title, []).append(Bit(piece.text, bool(piece.weight)))
    for title, text in _long_texts(reading):
        name, number = title, 1
        while name in texts:
            name = f"{title} ({(number := number + 1)})"
        texts[name] = list(map(Bit, _WORDS.findall(text)))
    for path, value in () if reading.tracks else leaves(reading.sample.fields):
        if _is_listed(value) and path != label_column(reading):
            texts[path] = [Bit(f"{number!s} ") for number in np.asarray(value).ravel()]
    return texts


def _aligned(title: str, left: list[Bit], right: list[Bit]) -> Section:
    pairs = enumerate(zip(left, right, strict=False))
    shared = next((at for at, (a, b) in pairs if a != b), min(len(left), len(right)))
    notes, start = [], 0
    if shared > MAX_PIECES:
        start = shared - _CONTEXT_PIECES
        notes.append(f"the first {start:,} tokens are the same")
    if max(len(left), len(right)) > shared + MAX_PIECES:
        notes.append(f"compared up to token {shared + MAX_PIECES:,}")
    stretches = [Stretch(left[start:shared], right[start:shared], True)]
    left, right = (side[shared : shared + MAX_PIECES] for side in (left, right))
    matcher = SequenceMatcher(None, left, right, autojunk=len(right) > _MAX_EXACT)
    a = b = 0
    for i, j, size in matcher.get_matching_blocks():
        same = left[i : i + size]
        is_last = i + size == len(left) and j + size == len(right)
        # A word that two different sentences both have is not worth aligning them on.
        if size >= _MIN_SHARED or is_last or i - a == j - b == 1:
            if i > a or j > b:
                stretches.append(Stretch(left[a:i], right[b:j], False))
            stretches.append(Stretch(same, same, True))
            a, b = i + size, j + size
    return Section(title, stretches, note="; ".join(notes))
