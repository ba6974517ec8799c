"""A clip's spectrogram or waveform in half blocks, which the text pane draws above its text."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from batchlens.speech.sound import Sound
from batchlens.themes.colours import SPECTROGRAM_LEVELS
from batchlens.tui.layout.lanes import cell_of, ruler
from batchlens.tui.layout.lines import ScreenLine, Span
from batchlens.views.speech_axis import SoundAxis
from batchlens.views.timeline import Axis, cell_edges

_SHADES = " ░▒▓█"
_HALVES = " ▀▄█"
_MARGIN = 2
_MAX_ROWS = 20


@lru_cache(2)  # The cursor moves far more often than the sample changes.
def _sound_rows(sound: Sound, width: int, height: int, coloured: bool) -> list[list[Span]]:
    """A waveform or a spectrogram, without the padding, which is most of a short clip's 30 s."""
    if sound.rate:
        cells = sound.outline(2 * height, width)
        return [_plain(_HALVES, row, "accent") for row in (cells[::2] + 2 * cells[1::2]).tolist()]
    if not coloured:
        return [_plain(_SHADES, row, "text") for row in _levels(sound, height, width, len(_SHADES))]
    levels = _levels(sound, 2 * height, width, SPECTROGRAM_LEVELS)
    return [
        [(" " if a == b else "▀", f"heat-{a}-{b}") for a, b in zip(upper, lower, strict=True)]
        for upper, lower in zip(levels[::2], levels[1::2], strict=True)
    ]


def _levels(sound: Sound, rows: int, columns: int, count: int) -> list[list[int]]:
    return list(np.minimum(sound.shades(rows, columns) * count, count - 1).astype(int).tolist())


def _plain(glyphs: str, row: list[int], role: str) -> list[Span]:
    return [("".join(glyphs[level] for level in row), role)]


class SoundStrip(NamedTuple):
    axis: SoundAxis
    width: int
    height: int
    """With the ruler."""

    @classmethod
    def fitting(cls, axis: Axis | None, width: int, height: int) -> SoundStrip | None:
        """For a pane of this size. None if the sample has no sound, or there is no room."""
        width, height = width - 2 * _MARGIN, min(height * 3 // 5, _MAX_ROWS + 1)
        fits = width > 0 and height > 1
        return cls(axis, width, height) if isinstance(axis, SoundAxis) and fits else None

    def lines(self, cursor: int | None, coloured: bool) -> list[ScreenLine]:
        rows = _sound_rows(self.axis.sound, self.width, self.height - 1, coloured)
        end = self.axis.sound.end
        edges = cell_edges(0, end, self.width)
        scale = ruler(self.axis, edges, 0, None)[: self.width]
        if cursor is not None:
            scale[cell_of(edges, min(self.axis.step_of(cursor), end - 1)) or 0] = ("▲", "heading")
        return [ScreenLine([(" " * _MARGIN, "text"), *spans]) for spans in (*rows, scale)]

    @property
    def duration(self) -> Span:
        return f" · {self.axis.sound.seconds(self.axis.sound.end)}", "muted"

    @property
    def status(self) -> Span:
        sound = self.axis.sound
        kind = f"{sound.rate:,} Hz" if sound.rate else f"{len(sound.values)} mel bins"
        return f"{sound.path} · {kind}", "muted"

    def position_at(self, x: int) -> int:
        return self.axis.position_at(round((x - _MARGIN) / self.width * self.axis.sound.end))
