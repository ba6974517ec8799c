"""Ways to damage healthy chats, before a layout writes them or in the fields that it wrote."""

import random
from typing import NamedTuple

import numpy as np
import torch

from tests.support.layouts import Chat, Chats
from tests.support.rules import IM_END, IM_START

COUNT = 12


class Draw(NamedTuple):
    """The random choices of one trial."""

    rows: tuple
    place: float
    """From 0 to 1: where in a row the damage is."""

    @classmethod
    def of(cls, seed, count):
        chance = random.Random(seed)
        return cls(tuple(sorted(chance.sample(range(COUNT), count))), chance.random())

    def among(self, options):
        return options[int(self.place * len(options))]


# Before the layout. Each takes a chat and a draw, and gives a chat.


def _rebuilt(chat, positions):
    positions = list(positions)
    mask = [chat.mask[at] for at in positions]
    return Chat([chat.ids[at] for at in positions], mask, [*mask, 1].index(1))


def _repeated(token, trained, times, which=None):
    """One such token after the first of the row: that of number `which`, or else any."""

    def damage(chat, draw):
        everywhere = range(len(chat.ids))
        places = [n for n in everywhere[1:] if (chat.ids[n], chat.mask[n]) == (token, trained)]
        at = draw.among(places) if which is None else places[which]
        return _rebuilt(chat, [*everywhere[:at], *[at] * times, *everywhere[at + 1 :]])

    return damage


def _moved_mask(by):
    def damage(chat, _):
        mask = [0, *chat.mask[:-1]] if by > 0 else [*chat.mask[1:], 0]
        return Chat(chat.ids, mask, chat.prompt + by)

    return damage


def _cut_in_the_answer(chat, draw):
    return _rebuilt(chat, range(draw.among(range(chat.prompt + 1, chat.prompt + 5))))


def _cut_in_the_prompt(chat, draw):
    return _rebuilt(chat, range(draw.among(range(4, chat.prompt))))


def _cut_at_the_start(chat, draw):
    return _rebuilt(chat, range(draw.among(range(1, 7)), len(chat.ids)))


CHAT_DAMAGE = {
    "the answers are marked one late": _moved_mask(1),
    "the answers are marked one early": _moved_mask(-1),
    "an answer's stop token is dropped": _repeated(IM_END, 1, 0),
    "the last stop token is doubled": _repeated(IM_END, 1, 2, which=-1),
    "the first question's stop token is dropped": _repeated(IM_END, 0, 0, which=0),
    "an untrained stop token is doubled": _repeated(IM_END, 0, 2),
    "a later turn's start token is dropped": _repeated(IM_START, 0, 0),
    "a later turn's start token is doubled": _repeated(IM_START, 0, 2),
    "the first token is doubled": lambda chat, _: _rebuilt(chat, [0, *range(len(chat.ids))]),
    "a cut in the answer": _cut_in_the_answer,
    "a cut in the prompt": _cut_in_the_prompt,
    "a cut at the start": _cut_at_the_start,
}


def damaged_chats(damage, draw):
    class Damaged(Chats):
        def chat(self, n, *turns, **options):
            chat = super().chat(n, *turns, **options)
            return damage(chat, draw) if n in draw.rows else chat

    return Damaged(count=COUNT)


# After the layout. Each takes a row's fields, a neighbour's and a draw, and gives the changed ones.


class Fields(NamedTuple):
    ids: np.ndarray
    supervision: np.ndarray
    attention: np.ndarray | None = None
    positions: np.ndarray | None = None


def _to_other_side(values, attention):
    """Move the padding from one end of a row to the other."""
    padding = np.count_nonzero(attention == 0)
    return np.roll(values, padding if attention[0] else -padding)


FIELD_DAMAGE = {
    "the ids are shifted": lambda row, _: {"ids": np.roll(row.ids, 1)},
    "the supervision is shifted": lambda row, _: {"supervision": np.roll(row.supervision, -1)},
    "the attention mask is shifted": lambda row, _: {"attention": np.roll(row.attention, 2)},
    "the supervision is another row's": lambda _, other: {"supervision": other.supervision},
    "the ids and the supervision are swapped": lambda row, _: {
        "ids": row.supervision,
        "supervision": row.ids,
    },
    "the attention mask and the supervision are swapped": lambda row, _: {
        "attention": row.supervision,
        "supervision": row.attention,
    },
    "the ids are padded on the other side": lambda row, _: {
        "ids": _to_other_side(row.ids, row.attention)
    },
    "the supervision is padded on the other side": lambda row, _: {
        "supervision": _to_other_side(row.supervision, row.attention)
    },
    "the attention mask is padded on the other side": lambda row, _: {
        "attention": _to_other_side(row.attention, row.attention)
    },
    "all fields are padded on the other side": lambda row, _: {
        name: _to_other_side(values, row.attention)
        for name, values in row._asdict().items()
        if values is not None
    },
    "only the ids are cut": lambda row, _: {"ids": row.ids[:-3]},
    "only the supervision is cut": lambda row, _: {"supervision": row.supervision[:-3]},
}


def damaged_fields(data, names, damage, draw):
    """A batch or a list of samples. `names` are those of its `Fields`."""
    rows = data if isinstance(data, list) else _rows_of(data)
    fields = [Fields(*(name and np.asarray(row[name]) for name in names)) for row in rows]
    changed = [dict(row) for row in rows]
    for n in draw.rows:
        for part, values in damage(fields[n], fields[n - 1]).items():
            changed[n][getattr(names, part)] = values
    if isinstance(data, list) or any(len({len(r[n]) for r in changed}) > 1 for n in names if n):
        return changed
    return data | {
        name: torch.tensor(np.stack([r[name] for r in changed])) for name in names if name
    }


def _rows_of(batch):
    return [{name: values[n] for name, values in batch.items()} for n in range(COUNT)]
