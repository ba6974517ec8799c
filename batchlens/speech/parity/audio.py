"""An audio file as Whisper takes it: one channel, its own rate, and so many seconds at a time."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile
import soxr

from batchlens.core.errors import SampleError, reason
from batchlens.core.values import Array


def read_audio(path: Path, rate: int) -> tuple[Array, list[str]]:
    """The samples, and what was done to them."""
    try:
        with path.open("rb") as stream:
            channels, own_rate = soundfile.read(stream, dtype="float32", always_2d=True)
    except OSError as error:
        raise SampleError(f"cannot be opened: {reason(error)}") from error
    except (RuntimeError, TypeError, ValueError) as error:
        raise SampleError("is damaged, or is not WAV, FLAC, Ogg or MP3 audio") from error
    if not len(channels):
        raise SampleError("holds no sound")
    if not np.isfinite(channels).all():
        raise SampleError("holds NaN or infinity")
    samples, notes = channels.mean(1), ["mixed down to mono"] * (channels.shape[1] > 1)
    if own_rate != rate:
        samples = soxr.resample(samples, own_rate, rate)
        notes.append(f"resampled from {own_rate:,} Hz")
    return samples, notes


def windows(samples: Array, longest: int) -> Iterator[Array]:
    """Each is cut at its quietest moment near the end, so as not to part a word."""
    reach, moment = longest // 4, longest // 150
    while len(samples) > longest:
        # Whisper makes words up for a sliver, so the rest is no shorter than the reach.
        stop = min(longest, len(samples) - reach)
        energy = np.cumsum(np.square(samples[stop - reach : stop], dtype=np.float64))
        cut = stop - reach + int((energy[moment:] - energy[:-moment]).argmin()) + moment // 2
        yield samples[:cut]
        samples = samples[cut:]
    yield samples
