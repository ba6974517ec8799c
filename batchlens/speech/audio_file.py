"""The audio file that a row of a clip manifest names, for the screen and for `show`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from batchlens.core.errors import SampleError
from batchlens.core.reading.sample import Reading
from batchlens.core.sample import Sample
from batchlens.core.values import leaves
from batchlens.files.named_file import named_file
from batchlens.speech.parity.manifest import AUDIO_COLUMNS, AUDIO_SUFFIXES, clip_path
from batchlens.speech.sound import AUDIO_FILE, decoded_audio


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
        samples, rate = decoded_audio(named_file(clip_path(folder, name)))
    except SampleError as error:
        return replace(reading, problems=(*reading.problems, f"{name} {error.cause}"))
    sound = {"array": samples.astype(np.float32), "sampling_rate": rate}
    # It goes first, so that its rate is found before one that the manifest states.
    return replace(reading, sample=replace(sample, fields={AUDIO_FILE: sound, **sample.fields}))
