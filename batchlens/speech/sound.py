"""The audio of a sample, as mel features or a waveform, and its reduction to screen cells."""

from __future__ import annotations

import io
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from batchlens.core.conventions.convention import Convention, Role
from batchlens.core.conventions.roles import role_vector
from batchlens.core.errors import SampleError
from batchlens.core.ragged import runs
from batchlens.core.sample import Sample
from batchlens.core.tokenizer import Tokenizer
from batchlens.core.values import Array, is_float, leaves, vector

WHISPER_BINS = (80, 128)
WHISPER_FRAMES = 3000
START = "<|startoftranscript|>"
ENGLISH_START = 50257  # The id of START. In the multilingual models it is one higher.
_MEL_BINS = (*WHISPER_BINS, 40, 64, 160)
AUDIO_FILE = "audio_file"
"""The field that the file of a manifest's row is shown as."""
_WAVEFORM_FIELDS = (
    f"{AUDIO_FILE}.array",
    "audio.array",
    "audio.bytes",
    "audio",
    "waveform",
    "speech",
)
_DEFAULT_RATE = 16_000
_FRAME_SECONDS = 0.01
_MIN_SAMPLES = 1600  # A shorter vector is more likely a row of a table.
_MAX_VALUES = 1 << 26  # Of a decoded file: 70 minutes of mono at 16 kHz.
_PAUSE_SECONDS = 0.2
# Loudness is on Whisper's scale, where 1 is 40 dB.
_STEADY_RANGE = 0.25
_SILENCE_SHARE = 0.35


@dataclass(frozen=True, eq=False, repr=False)
class Sound:
    path: str
    values: Array
    """Mel bins by frames or, for a waveform, each frame's lowest and highest sample."""
    frame_seconds: float
    rate: int | None = None
    """The sampling rate of a waveform. None for mel features."""
    attended: int | None = None
    """How many frames an attention mask covers."""

    @property
    def frames(self) -> int:
        return int(self.values.shape[1])

    @cached_property
    def end(self) -> int:
        """Where the padding starts. Audio that is constant throughout is silent, not padding."""
        if self.attended:
            return self.attended
        varied = np.flatnonzero((self.values != self.values[0, -1]).any(0))
        return int(varied[-1]) + 1 if len(varied) and varied[-1] < self.frames - 2 else self.frames

    @cached_property
    def signal(self) -> Array:
        """The frames before the padding, with NaN and infinity replaced by silence."""
        values = self.values[:, : self.end]
        finite = np.isfinite(values)
        floor = 0 if self.rate or not finite.any() else values[finite].min()
        return np.where(finite, values, floor)

    @cached_property
    def audible(self) -> Array:
        """For each frame before the padding, whether it is louder than the clip's background."""
        non_silent = np.ptp(self.signal, axis=0) > 0  # Digital silence would lower the background.
        if not non_silent.any():
            return np.zeros(self.end, np.bool_)
        if self.rate:
            loudness = np.log10(np.ptp(self.signal, axis=0) / np.ptp(self.signal) + 1e-3) / 2
        else:
            loudness = np.sort(self.signal, axis=0)[-len(self.signal) // 4 :].mean(0)
        low, high = np.percentile(loudness[non_silent], [2, 99.5])
        loud = (loudness > low + _SILENCE_SHARE * (high - low)) | (high - low < _STEADY_RANGE)
        flags: Array = non_silent & loud
        for start, stop in zip(*runs(~flags), strict=True):
            if start and stop < self.end and (stop - start) * self.frame_seconds < _PAUSE_SECONDS:
                flags[start:stop] = True
        return flags

    def seconds(self, frames: int) -> str:
        return f"{frames * self.frame_seconds:,.1f} s"

    def shades(self, rows: int, columns: int) -> Array:
        """The spectrogram from 0 to 1, with the highest bins in the first row."""
        cells = _pooled(_pooled(self.signal, rows).T, columns).T[::-1]
        low, high = np.percentile(cells, [15, 99.5])
        return np.asarray(np.clip((cells - low) / (high - low or np.inf), 0, 1))

    def outline(self, rows: int, columns: int) -> Array:
        """Which cells the waveform passes through, with its peak at the edge."""
        starts = np.arange(columns) * self.end // columns
        scaled = self.signal / (np.abs(self.signal).max() or 1)
        low, high = np.minimum.reduceat(scaled[0], starts), np.maximum.reduceat(scaled[1], starts)
        edges = np.linspace(1, -1, rows + 1)[:, None]
        return np.asarray((high >= edges[1:]) & (low < edges[:-1]))


def _pooled(values: Array, rows: int) -> Array:
    edges = np.arange(rows + 1) * len(values) // rows
    return np.asarray(np.add.reduceat(values, edges[:-1]) / np.maximum(np.diff(edges), 1)[:, None])


def is_start_token(token: int, tokenizer: Tokenizer | None) -> bool:
    """Whether it is the token that Whisper's decoder starts from."""
    if tokenizer is None:
        return token in (ENGLISH_START, ENGLISH_START + 1)
    return token == tokenizer.specials.added.get(START)


def features_path(convention: Convention) -> str | None:
    """The field of features, unless they are a picture's."""
    path = convention.roles.get(Role.FEATURES)
    return None if path is None or "pixel" in path else path


def feature_matrix(value: Any) -> Array | None:
    """Features as they are stored. A processor's `[1, bins, frames]` counts."""
    if not isinstance(value, np.ndarray) or not is_float(value):
        return None
    array = np.asarray(value[0] if value.ndim == 3 and len(value) == 1 else value)
    return array if array.ndim == 2 and min(array.shape) > 1 else None


def bins_by_frames(features: Array) -> Array | None:
    """Whisper stores bins by frames, and most other models the reverse. None for neither."""
    rows, columns = features.shape
    for bins in (WHISPER_BINS, _MEL_BINS):
        if rows in bins or columns in bins:
            return features if rows in bins else features.T
    return features if columns == WHISPER_FRAMES else None


def sound_of(sample: Sample, convention: Convention) -> Sound | None:
    path, mask = features_path(convention), role_vector(sample, convention, Role.ATTENTION_MASK)
    if (stored := feature_matrix(sample.get(path or ""))) is not None:
        if path is None or (mel := bins_by_frames(stored)) is None:
            return None
        stacked = 2 if len(mel) == 160 else 1  # w2v-BERT joins its frames in pairs.
        attended = _attended(mask, mel.shape[1])
        return Sound(path, mel.astype(np.float32), stacked * _FRAME_SECONDS, attended=attended)
    for name in filter(None, (path, *_WAVEFORM_FIELDS)):
        samples, rate = _waveform(sample.get(name))
        if samples is not None and len(samples) >= _MIN_SAMPLES:
            rate = rate or _rate(sample)
            hop = max(round(rate * _FRAME_SECONDS), 1)
            starts, wide = np.arange(0, len(samples), hop), samples.astype(np.float32)
            ends = np.stack([np.fmin.reduceat(wide, starts), np.fmax.reduceat(wide, starts)])
            attended = -(-(_attended(mask, len(samples)) or 0) // hop)
            return Sound(name, ends, hop / rate, rate, attended)
    return None


def unpadded(samples: Iterable[Sample], convention: Convention) -> tuple[Array, int] | None:
    """The mel values before the padding, and the count of padding frames. None if that is 0."""
    sounds = [sound_of(sample, convention) for sample in samples]
    mels = [sound for sound in sounds if sound is not None and sound.rate is None]
    if len(mels) < len(sounds) or not (padded := sum(mel.frames - mel.end for mel in mels)):
        return None
    return np.concatenate([mel.values[:, : mel.end].ravel() for mel in mels]), padded


def _attended(mask: Array | None, length: int) -> int | None:
    return int(np.count_nonzero(mask)) if mask is not None and len(mask) == length else None


def decoded_audio(content: bytes) -> tuple[Array, int]:
    """A file's samples in mono, and their rate. Only 16-bit WAV needs no extra."""
    import wave

    with (
        suppress(EOFError, RuntimeError, ValueError, wave.Error),
        wave.open(io.BytesIO(content)) as file,
    ):
        if file.getsampwidth() == 2 and file.getframerate():
            pcm = np.frombuffer(file.readframes(file.getnframes()), "<i2")
            return pcm.reshape(-1, file.getnchannels()).mean(
                1, np.float32
            ) / 2**15, file.getframerate()
    try:
        import soundfile

        with soundfile.SoundFile(io.BytesIO(content)) as audio:
            if audio.frames * audio.channels > _MAX_VALUES:
                raise SampleError(f"has over {_MAX_VALUES:,} values, which is the limit")
            return audio.read(dtype="float32", always_2d=True).mean(1), audio.samplerate
    except ImportError:
        raise SampleError("is not 16-bit WAV, and other audio needs the extra `speech`") from None
    except (RuntimeError, TypeError, ValueError) as error:
        raise SampleError("is damaged, or is not WAV, FLAC, Ogg or MP3 audio") from error


def _waveform(value: Any) -> tuple[Array | None, int | None]:
    """Floats, or the file that `datasets` stores them as. Stereo is averaged."""
    if isinstance(value, bytes):
        try:
            return decoded_audio(value)
        except SampleError:
            return None, None
    if (channels := feature_matrix(value)) is not None and 2 in channels.shape:
        return channels.mean(channels.shape.index(2)), None
    samples = vector(value)
    return samples if samples is not None and is_float(samples) else None, None


def _rate(sample: Sample) -> int:
    for path, value in leaves(sample.everything):
        if path.endswith(("sampling_rate", "sample_rate")) and np.ndim(value) == 0:
            is_valid = str(value).removesuffix(".0").isdecimal() and value
            return int(value) if is_valid else _DEFAULT_RATE
    return _DEFAULT_RATE
