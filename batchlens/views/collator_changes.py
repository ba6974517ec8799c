"""What the collator did to a sample."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from batchlens.core.conventions.convention import Role, Task
from batchlens.core.events import Events
from batchlens.core.printable import counted
from batchlens.core.ragged import NOWHERE
from batchlens.core.reading.sample import Reading, Track
from batchlens.core.values import Array, is_float, is_real, leaves
from batchlens.speech.sound import is_start
from batchlens.views.tensor_stats import Note

_LISTED = 4
_SEVERITY = ("error", "warning", "text", "muted")


@dataclass(frozen=True)
class Changes:
    notes: Sequence[Note] = ()
    """The gravest first."""
    masked: frozenset[int] = field(default_factory=frozenset)
    """Positions of the collated row whose tokens would have been trained, and are not."""
    unmasked: frozenset[int] = field(default_factory=frozenset)
    """Those that the sample ignores, and the collated row trains."""


def compare(
    before: Reading, after: Reading, packed: bool = False, moved: int | None = None
) -> Changes:
    """`packed`: the row holds the other samples too. `moved`: its row, if the order changed."""
    notes = [*_fields(before, after), *_values(before, after)]
    masked: set[int] = set()
    unmasked: set[int] = set()
    if before.events is not None and after.events is not None:
        notes += _events(before.events, after.events)
    for track, offset in zip(after.tracks, after.offsets, strict=False):
        old = before.track(track.name) or (
            before.tracks[0] if len(before.tracks) == 1 == len(after.tracks) else None
        )
        if old is not None:
            name = f"{track.name}: " if len(after.tracks) > 1 else ""
            found, off, on = _tokens(old, track, after, packed)
            notes += [Note(name + text, tone) for text, tone in found]
            masked.update((off + offset).tolist())
            unmasked.update((on + offset).tolist())
    if moved is not None:
        notes.append(Note(f"moved to row {moved} of the batch"))
    old_way, new_way = before.convention, after.convention
    if Role.LABELS in old_way.roles and (old_way.task, old_way.shifted) != (
        new_way.task,
        new_way.shifted,
    ):
        notes.append(Note(f"was {old_way}, and now reads as {new_way}", "warning"))
    notes.sort(key=lambda note: _SEVERITY.index(note.tone))
    return Changes(
        notes or [Note("nothing changed", "muted")], frozenset(masked), frozenset(unmasked)
    )


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return ", ".join(names[:_LISTED]) + more


def _fields(before: Reading, after: Reading) -> Iterator[Note]:
    old, new = dict(leaves(before.sample.everything)), dict(leaves(after.sample.everything))
    if added := [path for path in new if path not in old]:
        yield Note(f"added {_listed(added)}", "muted")
    if dropped := [path for path in old if path not in new]:
        yield Note(f"dropped {_listed(dropped)}", "muted")
    casts = [
        f"{path} {value.dtype.name} → {new[path].dtype.name}"
        for path, value in old.items()
        if isinstance(value, np.ndarray)
        and isinstance(new.get(path), np.ndarray)
        and value.dtype != new[path].dtype
    ]
    if casts:
        yield Note(f"cast {_listed(casts)}", "muted")


def _values(before: Reading, after: Reading) -> Iterator[Note]:
    """Fields that kept their name and shape, but not their values. Tokens are told elsewhere."""
    new, changed = dict(leaves(after.sample.fields)), []
    for path, old in leaves(before.sample.fields):
        is_tokens = before.trained is not None and before.convention.role_of(path) is not None
        is_track = any(track.path == path for track in before.tracks)
        pair = [
            np.asarray(v) for v in (old, new.get(path)) if isinstance(v, np.ndarray | int | float)
        ]
        if (
            not (is_tokens or is_track)
            and len(pair) == 2
            and pair[0].shape == pair[1].shape
            and all(map(is_real, pair))
        ):
            was, now = pair[0].astype(pair[1].dtype) if is_float(pair[1]) else pair[0], pair[1]
            if not np.array_equal(was.astype(np.float64), now.astype(np.float64), equal_nan=True):
                changed.append(path)
    if changed:
        yield Note(f"changed the values of {_listed(changed)}", "warning")


def _events(old: Events, new: Events) -> Iterator[Note]:
    had, has = sum(old.counts.values()), sum(new.counts.values())
    if had != has:
        verb = "cut off" if has < had else "added"
        yield Note(f"{verb} {counted(abs(had - has), 'event')}: {had:,} → {has:,}", "warning")
    elif new.raw_counts is not None and old.counts != new.counts:
        yield Note("changed the types of some events", "warning")
    if _is_sorted(old) and not _is_sorted(new):
        yield Note("the events are no longer in time order", "warning")
    if new.raw_counts is not None and (gone := [n for n in old.counts if n not in new.counts]):
        yield Note(f"no event is left of {_listed(gone)}", "warning")
    if padded := np.count_nonzero(new.padding) - np.count_nonzero(old.padding):
        yield Note(f"padded with {counted(padded, 'position')}")
    if (late := np.count_nonzero(new.late) - np.count_nonzero(old.late)) > 0:
        yield Note(f"moved {counted(late, 'event')} past the cutoff", "error")


def _is_sorted(events: Events) -> bool:
    return not (np.diff(events.times[~events.padding]) < 0).any()


def _shift(old: Array, new: Array, room: range, candidates: Iterable[int]) -> int:
    """Where the old tokens start in the new row: before its start, if the front was cut off."""

    def matches(shift: int) -> int:
        start, stop = max(room.start, shift), min(room.stop, shift + len(old))
        same = new[start:stop] == old[start - shift : stop - shift] if start < stop else []
        return int(np.count_nonzero(same))

    return max(candidates, key=matches)


def _tokens(
    old: Track, new: Track, after: Reading, packed: bool
) -> tuple[list[Note], Array, Array]:
    """With the positions that were masked, and those that were unmasked."""
    real, room = np.flatnonzero(~old.padding), np.flatnonzero(~new.padding)
    if not len(real) or not len(room):
        return [Note("no token is left", "error")] * bool(len(real)), NOWHERE, NOWHERE
    first, last = int(room[0]), int(room[-1]) + 1
    was, notes = np.arange(real[0], real[-1] + 1), []
    starts = new.documents.tolist() or [first]
    if packed:
        first = _shift(old.ids[was], new.ids, range(first, last), starts)
        ends = [end for end in (*starts, last) if end > first]
        last = max((end for end in ends if end <= first + len(was)), default=ends[0])
        notes.append(Note(f"packed into one row with the others, from position {first:,}"))
    ends = [first, last - len(was), first + 1, last - len(was) - 1, first - 1]
    if new.name in ("chosen", "rejected"):  # The prompt was put before it.
        ends.insert(0, last - len(was))
    now = was - was[0] + _shift(old.ids[was], new.ids, range(first, last), ends)
    # A token that is still there, but hidden from attention, was not cut off.
    inside = (now >= first) & (now < (last if packed else len(new)))
    inside[inside] &= (now[inside] < last) | (new.ids[now[inside]] == old.ids[was[inside]])
    cut, first_token = np.count_nonzero(~inside), int(old.ids[was[0]])
    if cut == 1 and not inside[0] and is_start(first_token, after.tokenizer):
        notes.append(Note("cut the start token, which the model adds"))
    elif cut:
        lost = np.count_nonzero(old.trained[was[~inside]])
        where = "start" if not inside[0] else "end"
        trained = f", {lost:,} of them trained" if lost else ""
        notes.append(Note(f"cut off {counted(cut, 'token')} at the {where}{trained}", "warning"))
    was, now = was[inside], now[inside]
    if (added := last - first - len(now)) > 0:
        tail = new.ids[last - added : last]
        alike = added > 1 and len(now) > 0 and now[-1] < last - added and (tail == tail[0]).all()
        what = f"padded with {added:,} × id {tail[0]}, with no mask to say so"
        notes.append(Note(what if alike else f"added {counted(added, 'token')}"))
    if replaced := np.count_nonzero(new.ids[now] != old.ids[was]):
        notes.append(Note(f"replaced {counted(replaced, 'token')}"))
    if not packed and (padded := np.count_nonzero(new.padding) - np.count_nonzero(old.padding)) > 0:
        notes.append(
            Note(f"padded with {counted(padded, 'token')} on the {'left' if first else 'right'}")
        )
    if (taught := np.count_nonzero(new.trained & new.padding)) > np.count_nonzero(
        old.trained & old.padding
    ):
        notes.append(Note(f"{counted(taught, 'padding token')} trained", "error"))
    if new.weights is None:
        return notes, NOWHERE, NOWHERE
    causal = after.convention.task is Task.CAUSAL
    opening = np.isin(now, [first, *starts])  # Nothing predicts a document's first token.
    # A causal sample with no labels is meant to be trained on all of it.
    meant = np.full(len(was), causal) if old.weights is None else old.trained[was]
    masked = now[meant & ~new.trained[now] & ~(opening & causal)]
    unmasked = now[~meant & new.trained[now] & ~opening] if old.weights is not None else now[:0]
    if new.targets is not None and after.convention.task is not Task.TAGGING:
        wanted = (old.ids if old.targets is None else old.targets)[was]
        if altered := np.count_nonzero(meant & new.trained[now] & (new.targets[now] != wanted)):
            notes.append(Note(f"changed {counted(altered, 'label')}", "error"))
    return notes + list(_labels(new, masked, unmasked, after)), masked, unmasked


def _labels(track: Track, masked: Array, unmasked: Array, after: Reading) -> Iterator[Note]:
    tokenizer = after.tokenizer
    counts = Counter(track.ids[masked].tolist())
    for stop in sorted(counts.keys() & tokenizer.specials.stops) if tokenizer else ():
        assert tokenizer is not None
        text = f"masked the EOS label {tokenizer.spelling(stop)} × {counts.pop(stop)}"
        yield Note(f"{text}: the model will not learn to stop there", "error")
    if counts:
        spell = tokenizer.spelling if tokenizer else str
        tokens = [f'"{spell(token)}" × {count}' for token, count in counts.most_common()]
        yield Note(f"masked {counted(counts.total(), 'label')}: {_listed(tokens)}", "warning")
    if len(unmasked):
        yield Note(f"unmasked {counted(len(unmasked), 'label')} that the sample ignores", "error")
