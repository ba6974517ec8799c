"""Something that looks like speech in a spectrogram: harmonics under formants, hisses, pauses."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from batchlens.core.values import Array
from batchlens.speech.sound import WHISPER_FRAMES

FRAME_SECONDS = 0.01
_HERTZ = 700 * (10 ** (np.linspace(30, 2840, 80) / 2595) - 1)
_VOWELS = {
    **dict.fromkeys("aà", (750, 1250, 2600)),
    **dict.fromkeys("eéɛ", (500, 1900, 2600)),
    **dict.fromkeys("iy", (300, 2300, 3000)),
    **dict.fromkeys("oôɔ", (500, 900, 2500)),
    **dict.fromkeys("uw", (320, 850, 2300)),
}


def _band(centre: float, width: float) -> Array:
    return np.asarray(1 / (1 + ((_HERTZ - centre) / width) ** 4))


def _letter(letter: str) -> tuple[Array, Array, int]:
    """Its voiced spectrum, its noise, and how many frames it lasts."""
    quiet = np.zeros_like(_HERTZ)
    if letter in _VOWELS:
        bands = (_band(hertz, 90 + 50 * n) / 5**n for n, hertz in enumerate(_VOWELS[letter]))
        return sum(bands, 0.3 * _band(180, 120)), quiet, 11
    if letter in "lmnrbdgv":
        return 0.2 * _band(220, 130) + 0.004 * _band(1400, 400), quiet, 6
    if letter in "sfzxjhc":
        return quiet, 0.03 * _band(5600, 1300), 8
    if letter.isalpha():
        return quiet, 0.01 * _band(3200, 1100), 4
    return quiet, quiet, 6


def speak(sentences: Sequence[str], seed: int) -> tuple[Array, list[tuple[int, int]]]:
    """The power in each bin and frame, and the frames at which each sentence starts and stops."""
    random, pause = np.random.default_rng(seed), _letter(" ")[:2]
    frames, spans = [pause] * int(random.integers(15, 50)), []
    for sentence in sentences:
        start = len(frames)
        for voice, noise, length in map(_letter, sentence.lower()):
            frames += [(voice, noise)] * (length + int(random.integers(-1, 2)))
        spans.append((start, len(frames)))
        frames += [pause] * int(random.integers(35, 60))
    voices, noises = np.transpose(frames, (1, 2, 0))
    pitch = random.uniform(120, 220) * (1 + 0.15 * np.sin(np.arange(len(frames)) / 35 + seed))
    harmonics = 0.05 + np.cos(np.pi * _HERTZ[:, None] / pitch) ** 6
    power = voices * harmonics + (noises + 2e-6) * random.exponential(size=noises.shape)
    return np.mean([np.roll(power, shift, 1) for shift in range(3)], 0), spans


def features(power: Array) -> Array:
    """Padded and scaled as Whisper's are."""
    padded = np.pad(power, ((0, 0), (0, WHISPER_FRAMES - power.shape[1])))
    level = np.log10(np.maximum(padded, 1e-10))
    return np.asarray((np.maximum(level, level.max() - 8) + 4) / 4, np.float32)
