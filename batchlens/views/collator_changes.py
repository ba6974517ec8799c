"""What the collator did to a sample."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set
from functools import partial
from typing import NamedTuple

import numpy as np

from batchlens.core.conventions.convention import Role, Task
from batchlens.core.coverage import first_names
from batchlens.core.events import Events
from batchlens.core.printable import counted
from batchlens.core.ragged import NO_OFFSETS
from batchlens.core.reading.sample import Reading, Track
from batchlens.core.values import Array, is_float, leaves, real_array
from batchlens.speech.sound import is_start_token
from batchlens.views.note import Note

_TONE_ORDER = ("error", "warning", "text", "muted")
_listed = partial(first_names, most=4)


class CollatorChanges(NamedTuple):
    notes: Sequence[Note] = ()
    """The most severe first."""
    masked: Set[int] = frozenset()
    """Positions of the collated row whose tokens would have been trained, and are not."""
    unmasked: Set[int] = frozenset()
    """Those that the sample ignores, and the collated row trains."""


def compare(
    before: Reading, after: Reading, packed: bool = False, moved: int | None = None
) -> CollatorChanges:
    """`packed`: the row holds the other samples too. `moved`: its row, if the order changed."""
    notes = [*_field_changes(before, after), *_value_changes(before, after)]
    masked: set[int] = set()
    unmasked: set[int] = set()
    if before.events is not None and after.events is not None:
        notes += _event_changes(before.events, after.events)
    for track, offset in zip(after.tracks, after.offsets, strict=False):
        only_track = len(before.tracks) == len(after.tracks) == 1
        if (old := before.tracks[0] if only_track else before.track(track.name)) is None:
            continue
        changes = _track_changes(old, track, after, packed)
        prefix = f"{track.name}: " if len(after.tracks) > 1 else ""
        notes += [Note(prefix + text, tone) for text, tone in changes.notes]
        masked.update(position + offset for position in changes.masked)
        unmasked.update(position + offset for position in changes.unmasked)
    if moved is not None:
        notes.append(Note(f"moved to row {moved} of the batch"))
    was, now = before.convention, after.convention
    if Role.LABELS in was.roles and (was.task, was.shifted) != (now.task, now.shifted):
        notes.append(Note(f"was {was}, and now reads as {now}", "warning"))
    notes.sort(key=lambda note: _TONE_ORDER.index(note.tone))
    return CollatorChanges(notes or [Note("nothing changed", "muted")], masked, unmasked)


def _field_changes(before: Reading, after: Reading) -> Iterator[Note]:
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


def _value_changes(before: Reading, after: Reading) -> Iterator[Note]:
    """Fields that kept their name and shape, but not their values. Not the token fields."""
    fields, changed = dict(leaves(after.sample.fields)), []
    token_paths = {track.path for track in before.tracks}
    if before.trained is not None:
        token_paths.update(before.convention.roles.values())
    for path, value in leaves(before.sample.fields):
        old, new = real_array(value), real_array(fields.get(path))
        if path in token_paths or old is None or new is None or old.shape != new.shape:
            continue
        if is_float(new):  # Rounding to a narrower float is reported as a cast.
            old = old.astype(new.dtype)
        if not np.array_equal(old.astype(np.float64), new.astype(np.float64), equal_nan=True):
            changed.append(path)
    if changed:
        yield Note(f"changed the values of {_listed(changed)}", "warning")


def _event_changes(old: Events, new: Events) -> Iterator[Note]:
    had, has = sum(old.counts.values()), sum(new.counts.values())
    if had != has:
        verb = "cut off" if has < had else "added"
        yield Note(f"{verb} {counted(abs(had - has), 'event')}: {had:,} → {has:,}", "warning")
    elif new.raw_counts is not None and old.counts != new.counts:
        yield Note("changed the types of some events", "warning")
    if _is_sorted(old) and not _is_sorted(new):
        yield Note("the events are no longer in time order", "warning")
    if new.raw_counts is not None and (gone := [n for n in old.counts if n not in new.counts]):
        count = sum(old.counts[name] for name in gone)
        yield Note(f"dropped every {_listed(gone)} event ({count:,} in all)", "warning")
    if padded := np.count_nonzero(new.padding) - np.count_nonzero(old.padding):
        yield Note(f"padded with {counted(padded, 'position')}")
    if (late := np.count_nonzero(new.leaked) - np.count_nonzero(old.late)) > 0:
        yield Note(f"moved {counted(late, 'event')} past the cutoff", "error")


def _is_sorted(events: Events) -> bool:
    return not (np.diff(events.times[~events.padding]) < 0).any()


def _best_start(old: Array, new: Array, room: range, candidates: Iterable[int]) -> int:
    """Where the old tokens start in the new row. It is before `room` if the front was cut off."""

    def matches(shift: int) -> int:
        start, stop = max(room.start, shift), min(room.stop, shift + len(old))
        same = new[start:stop] == old[start - shift : stop - shift] if start < stop else []
        return int(np.count_nonzero(same))

    return max(candidates, key=matches)


def _track_changes(old: Track, new: Track, after: Reading, packed: bool) -> CollatorChanges:
    """Line the old tokens up with the new ones, and then compare the two."""
    if old.padding.all() or new.padding.all():
        return CollatorChanges(() if old.padding.all() else [Note("dropped every token", "error")])
    was, notes = np.arange(old.row.first[0], old.row.end[0]), []
    first, end = int(new.row.first[0]), int(new.row.end[0])
    starts = new.row.document_starts.tolist()
    if packed:  # Narrow `first` and `end` to this sample's part of the row.
        first = _best_start(old.ids[was], new.ids, range(first, end), starts)
        ends = [at for at in (*starts, end) if at > first]
        end = max((at for at in ends if at <= first + len(was)), default=ends[0])
        notes.append(Note(f"packed into one row with the others, from position {first:,}"))
    candidates = [first, end - len(was), first + 1, end - len(was) - 1, first - 1]
    if new.name in ("chosen", "rejected"):  # The prompt was put before it.
        candidates.insert(0, end - len(was))
    now = was - was[0] + _best_start(old.ids[was], new.ids, range(first, end), candidates)
    # A token that is still there, but hidden from attention, was not cut off.
    kept = (now >= first) & (now < (end if packed else len(new)))
    kept[kept] &= (now[kept] < end) | (new.ids[now[kept]] == old.ids[was[kept]])
    cut = np.count_nonzero(~kept)
    if cut == 1 and not kept[0] and is_start_token(int(old.ids[was[0]]), after.tokenizer):
        notes.append(Note("cut the start token, which the model adds"))
    elif cut:
        text = f"cut off {counted(cut, 'token')} at the {'end' if kept[0] else 'start'}"
        lost = np.count_nonzero(old.trained[was[~kept]])
        notes.append(Note(f"{text}, {lost:,} of them trained" if lost else text, "warning"))
    was, now = was[kept], now[kept]
    if (added := end - first - len(now)) > 0:
        tail = new.ids[end - added : end]
        if added > 1 and len(now) and now[-1] < end - added and (tail == tail[0]).all():
            notes.append(Note(f"padded with {added:,} × id {tail[0]}, with no mask to say so"))
        else:
            notes.append(Note(f"added {counted(added, 'token')}"))
    if replaced := np.count_nonzero(new.ids[now] != old.ids[was]):
        notes.append(Note(f"replaced {counted(replaced, 'token')}"))
    if not packed and (padded := np.count_nonzero(new.padding) - np.count_nonzero(old.padding)) > 0:
        side = "left" if first else "right"
        notes.append(Note(f"padded with {counted(padded, 'token')} on the {side}"))
    trained_padding = np.count_nonzero(new.trained & new.padding)
    if trained_padding > np.count_nonzero(old.trained & old.padding):
        notes.append(Note(f"{counted(trained_padding, 'padding token')} trained", "error"))
    if new.weights is None:
        return CollatorChanges(notes)
    labels = _label_changes(old, new, was, now, np.isin(now, [first, *starts]), after)
    return labels._replace(notes=[*notes, *labels.notes])


def _label_changes(
    old: Track, new: Track, was: Array, now: Array, starts_document: Array, after: Reading
) -> CollatorChanges:
    """`was` and `now`: the old and the new position of each token that is still there."""
    tokenizer, causal, notes = after.tokenizer, after.convention.task is Task.CAUSAL, []
    # A causal sample with no labels is meant to be trained on all of it.
    intended = np.full(len(was), causal) if old.weights is None else old.trained[was]
    trained = new.trained[now]
    # Nothing predicts a document's first token, so its label does not count.
    masked = now[intended & ~trained & ~(starts_document & causal)]
    unmasked = NO_OFFSETS if old.weights is None else now[~intended & trained & ~starts_document]
    if new.targets is not None and after.convention.task is not Task.TAGGING:
        expected = (old.ids if old.targets is None else old.targets)[was]
        if changed := np.count_nonzero(intended & trained & (new.targets[now] != expected)):
            notes.append(Note(f"changed {counted(changed, 'label')}", "error"))
    counts, spell = Counter(new.ids[masked].tolist()), tokenizer.spelling if tokenizer else str
    for stop in sorted(counts.keys() & tokenizer.specials.stops) if tokenizer else ():
        text = f"masked the EOS label {spell(stop)} × {counts.pop(stop)}"
        notes.append(Note(f"{text}: the model will not learn to stop there", "error"))
    if counts:
        tokens = _listed([f'"{spell(token)}" × {count}' for token, count in counts.most_common()])
        notes.append(Note(f"masked {counted(counts.total(), 'label')}: {tokens}", "warning"))
    if len(unmasked):
        text = f"unmasked {counted(len(unmasked), 'label')} that the sample ignores"
        notes.append(Note(text, "error"))
    return CollatorChanges(notes, set(masked.tolist()), set(unmasked.tolist()))
