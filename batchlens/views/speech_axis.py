"""The timeline of a clip, in seconds, and that of a word diff."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from batchlens.core.printable import counted
from batchlens.core.ragged import runs
from batchlens.core.reading.sample import Reading
from batchlens.core.values import Array
from batchlens.speech.sound import START, Sound, sound_of
from batchlens.views.passage import TIMESTAMP
from batchlens.views.timeline import Axis, Lane, LaneKind, TimeAxis, round_step


@dataclass(frozen=True, eq=False, repr=False)
class SoundAxis(TimeAxis):
    """A step is a frame. Only timestamps have a time: the other tokens are spread between them."""

    sound: Sound

    def step_of(self, position: int) -> int:
        return super().step_of(min(position, len(self.steps) - 1))

    def describe(self, start: int, stop: int) -> str:
        whole = self.sound.seconds(self.length)
        shown = f"{start * self.step_seconds:,.2f}-{stop * self.step_seconds:,.2f} of {whole}"
        return shown if stop - start < self.length else whole

    def ticks(self, start: int, stop: int, rough: float) -> Iterator[tuple[int, str]]:
        every = round_step(max(rough, 1) * self.step_seconds)
        frames = every / self.step_seconds
        for number in range(math.ceil(start / frames), math.ceil(stop / frames)):
            if start <= (at := round(number * frames)) < stop:
                yield at, f"{number * every:g} s"

    def starts(self, lane: Lane) -> Array:
        return np.unique([self.position_at(step, 1) for step in lane.starts.tolist()]).astype(int)


def speech_axis(reading: Reading) -> Axis | None:
    """None for a sample that has nothing to do with speech."""
    if reading.convention.is_parity:
        return _diff_axis(reading)
    if reading.events is not None or not (sound := sound_of(reading.sample, reading.convention)):
        return None

    def lane(name: str, kind: LaneKind, flags: Array) -> Lane:
        return Lane(name, kind, *runs(flags), sound.seconds(int(np.count_nonzero(flags))))

    lanes = [lane("sound", "track", sound.audible), lane("silence", "speaker", ~sound.audible)]
    stamps = _timestamps(reading, sound)
    # Timestamps come in pairs. A last one alone opens a segment that the clip cuts off.
    frames = [*stamps.values(), sound.end]
    if segments := sorted((a, b) for a, b in zip(frames[::2], frames[1::2], strict=False) if a < b):
        lanes.append(Lane("segments", "documents", *np.array(segments).T))
    if sound.end < sound.frames:
        lanes.append(lane("padding", "padding", np.arange(sound.frames) >= sound.end))
    steps = _steps(reading, sound, stamps)
    return SoundAxis(reading, sound.frames, lanes, None, 0, sound.frame_seconds, steps, sound)


def _timestamps(reading: Reading, sound: Sound) -> dict[int, int]:
    """Frames by position. Timestamps before the start token belong to the previous clip."""
    stamps: dict[int, int] = {}
    if (tokenizer := reading.tokenizer) is not None and reading.tracks:
        for position, token in enumerate(reading.tracks[-1].ids.tolist(), reading.offsets[-2]):
            if match := TIMESTAMP.fullmatch(piece := tokenizer.piece(token) or ""):
                stamps[position] = min(round(float(match[1]) / sound.frame_seconds), sound.frames)
            elif piece == START:
                stamps.clear()
    return stamps


def _steps(reading: Reading, sound: Sound, stamps: dict[int, int]) -> Array:
    if not reading.length:
        return np.zeros(1, np.int64)
    padding = np.concatenate([track.padding for track in reading.tracks])
    last = int(np.flatnonzero(~padding).max(initial=0))
    known = dict(sorted({0: 0, last: sound.end - 1, **stamps}.items()))
    steps = np.interp(np.arange(reading.length), list(known), list(known.values()))
    return np.asarray(np.minimum(steps, sound.frames - 1), np.int64)


def _diff_axis(reading: Reading) -> Axis:
    from batchlens.speech.parity.results import SAME, SIDES, ClipResult, word_diff

    clip = ClipResult.of(reading.sample.fields)
    columns = word_diff(clip)
    in_reference = np.array([bool(column.reference) for column in columns], np.bool_)
    lanes = [Lane("reference", "track", *runs(in_reference), counted(clip.words, "word"))]
    for side, name in SIDES.items():
        words = (getattr(column, side) for column in columns)
        wrong = np.array([word is not None and word.edit != SAME for word in words], np.bool_)
        lanes.append(Lane(name, "speaker", *runs(wrong), counted(wrong.sum(), "error")))
    return Axis(reading, len(columns), lanes, cutoff=None)
