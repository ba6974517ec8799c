"""The audio file that a row of a clip manifest names, for the screen and for `show`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from batchlens.core.errors import SampleError, reason
from batchlens.core.reading.sample import Reading
from batchlens.core.sample import Sample
from batchlens.core.values import leaves
from batchlens.speech.parity.manifest import AUDIO_COLUMNS, AUDIO_SUFFIXES, clip_path
from batchlens.speech.sound import AUDIO_FILE, decoded_audio

_MAX_BYTES = 256 << 20


def named_clip(sample: Sample) -> str | None:
    """The audio file that a row names, if it does not hold the sound itself."""
    if any(sample.get(f"audio.{part}") is not None for part in ("array", "bytes")):
        return None
    names = (
        value.strip('" ')
        for path, value in leaves(sample.fields)
        if path.lower().strip().partition(".")[0] in AUDIO_COLUMNS and isinstance(value, str)
    )
    return next((name for name in names if name.lower().endswith(AUDIO_SUFFIXES)), None)


def with_audio_file(reading: Reading, folder: Path) -> Reading:
    """With the sound of the row's clip as one more field."""
    sample = reading.sample
    if (name := named_clip(sample)) is None or "://" in name:
        return reading
    try:
        samples, rate = decoded_audio(_content(clip_path(folder, name)))
    except SampleError as error:
        return replace(reading, problems=(*reading.problems, f"{name} {error.cause}"))
    sound = {"array": samples.astype(np.float32), "sampling_rate": rate}
    # It goes first, so that its rate is found before one that the manifest states.
    return replace(reading, sample=replace(sample, fields={AUDIO_FILE: sound, **sample.fields}))


def _content(path: Path) -> bytes:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise SampleError(f"is larger than the limit of {_MAX_BYTES >> 20} MB")
        if not path.is_file():  # Reading a pipe would never end.
            raise SampleError("is not a file")
        return path.read_bytes()
    except (OSError, ValueError) as error:
        raise SampleError(f"cannot be opened: {reason(error)}") from error
