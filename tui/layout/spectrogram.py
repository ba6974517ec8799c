"""A sound as rows of half blocks, over a ruler in seconds."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from batchlens.speech.sound import Sound
from batchlens.themes.colours import SPECTROGRAM_LEVELS
from batchlens.tui.layout.lanes import cell_of, ruler
from batchlens.tui.layout.lines import Span
from batchlens.views.speech_axis import SoundAxis
from batchlens.views.timeline import cell_edges

_SHADES = " ░▒▓█"
_HALVES = " ▀▄█"


@lru_cache(2)  # The cursor moves far more often than the sample changes.
def sound_rows(sound: Sound, width: int, height: int, coloured: bool) -> list[list[Span]]:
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


def time_ruler(axis: SoundAxis, width: int, position: int | None) -> list[Span]:
    edges = cell_edges(0, axis.sound.end, width)
    step = None if position is None else min(axis.step_of(position), axis.sound.end - 1)
    marks = ruler(axis, edges, 0, None)[:width]
    if step is not None:
        marks[cell_of(edges, step) or 0] = ("▲", "heading")
    return marks
