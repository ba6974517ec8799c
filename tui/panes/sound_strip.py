"""A clip's spectrogram or waveform, which the text pane draws above the transcript."""

from __future__ import annotations

from dataclasses import dataclass

from batchlens.tui.layout.lines import ScreenLine, Span
from batchlens.tui.layout.spectrogram import sound_rows, time_ruler
from batchlens.views.axis import Axis
from batchlens.views.speech_axis import SoundAxis

_MARGIN = 2
_MAX_ROWS = 20


@dataclass(frozen=True)
class SoundStrip:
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
        rows = sound_rows(self.axis.sound, self.width, self.height - 1, coloured)
        ruler = time_ruler(self.axis, self.width, cursor)
        return [ScreenLine([(" " * _MARGIN, "text"), *spans]) for spans in (*rows, ruler)]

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
