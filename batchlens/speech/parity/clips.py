"""The clips of a parity run: audio files from a manifest, or samples with features and labels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile
import soxr

from batchlens.core.conventions.convention import Role
from batchlens.core.conventions.roles import token_vector
from batchlens.core.errors import SampleError, reason
from batchlens.core.printable import counted
from batchlens.core.sample import Sample
from batchlens.core.values import Array, is_real, type_label
from batchlens.speech.parity.manifest import ManifestEntry, clip_path, read_manifest

_LANGUAGE_ALIASES = {
    **dict.fromkeys(("bm", "bam", "bamanankan"), "bambara"),
    **dict.fromkeys(("ff", "ful", "fulah", "fulfulde", "pulaar"), "fula"),
}


class LoadedClip(NamedTuple):
    features: Sequence[Array]
    """One for each window."""
    text: str
    notes: Sequence[str] = ()


class Clip(NamedTuple):
    name: str
    load: Callable[[Any], LoadedClip]
    """Takes the model's processor. A `SampleError`'s cause is printed after the clip's name."""
    language: str = ""


def _canonical_language(name: str) -> str:
    return _LANGUAGE_ALIASES.get(name.lower(), name.lower())


def clips_in_language(clips: Sequence[Clip], language: str) -> tuple[list[Clip], list[str]]:
    """A clip without a language is used for all. Also returns a note on the skipped clips."""
    wanted = ("", _canonical_language(language))
    selected = [clip for clip in clips if _canonical_language(clip.language) in wanted]
    others = Counter(c.language for c in clips if _canonical_language(c.language) not in wanted)
    listed = ", ".join(f"{count:,} {name}" for name, count in others.most_common(8))
    note = f"Skipped {counted(others.total(), 'clip')} of another language: {listed}."
    return selected, [note] if others else []


def manifest_clips(path: Path) -> list[Clip]:
    """No audio is read until a clip is loaded."""
    return [
        Clip(f"{e.audio} (line {e.line})".lstrip(), partial(_from_file, path, e), e.language)
        for e in read_manifest(path)
    ]


def _from_file(manifest: Path, entry: ManifestEntry, processor: Any) -> LoadedClip:
    if entry.problem:
        raise SampleError(entry.problem)
    extractor = processor.feature_extractor
    rate = extractor.sampling_rate
    samples, notes = read_audio(clip_path(manifest.parent, entry.audio), rate)
    parts = list(windows(samples, extractor.n_samples))
    if len(parts) > 1:
        notes.append(f"over {extractor.chunk_length} s, so transcribed in parts")
    features = [extractor(part, sampling_rate=rate).input_features[0] for part in parts]
    return LoadedClip(features, entry.text, notes)


def sample_clips(
    split: str, count: int, read: Callable[[int], Sample], roles: Mapping[Role, str]
) -> list[Clip]:
    """`read` gives a sample by index, and `roles` names its features and labels."""

    def language(index: int) -> str:
        try:
            return str(read(index).get("language") or "")
        except SampleError:  # It is reported when the clip is loaded.
            return ""

    def load(index: int, processor: Any) -> LoadedClip:
        sample = read(index)
        labels = token_vector(sample.get(roles[Role.LABELS]))
        return _from_features(sample.get(roles[Role.FEATURES]), labels, processor)

    tagged = any(map(language, range(min(count, 8))))
    return [
        Clip(f"{split} #{n}", partial(load, n), language(n) if tagged else "") for n in range(count)
    ]


def _from_features(features: Any, labels: Array | None, processor: Any) -> LoadedClip:
    extractor, tokenizer = processor.feature_extractor, processor.tokenizer
    shape = extractor.feature_size, extractor.nb_max_frames
    is_numeric = isinstance(features, np.ndarray) and is_real(features)
    if not is_numeric or features.squeeze().shape != shape:
        raise SampleError(
            f"has features of {type_label(features)}, and the model takes {list(shape)}"
        )
    features = np.asarray(features, np.float32).reshape(shape)
    if not np.isfinite(features).all():
        raise SampleError("holds NaN or infinity")
    if labels is None or labels.max(initial=0) >= len(tokenizer):
        raise SampleError("has labels that are not this model's tokens")
    # Tokens before the start token are a prompt, not part of the transcript.
    start = np.flatnonzero(labels == tokenizer.convert_tokens_to_ids("<|startoftranscript|>"))
    spoken = labels[start[-1] if len(start) else 0 :]
    return LoadedClip([features], transcript(tokenizer, spoken[spoken >= 0].tolist()))


def transcript(tokenizer: Any, tokens: Sequence[int]) -> str:
    options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
    return str(tokenizer.decode(tokens, **options)).strip()


def read_audio(path: Path, rate: int) -> tuple[Array, list[str]]:
    """Mono samples at `rate`, and a note for each conversion."""
    try:
        with path.open("rb") as stream:
            channels, file_rate = soundfile.read(stream, dtype="float32", always_2d=True)
    except OSError as error:
        raise SampleError(f"cannot be opened: {reason(error)}") from error
    except (RuntimeError, TypeError, ValueError) as error:
        raise SampleError("is damaged, or is not WAV, FLAC, Ogg or MP3 audio") from error
    if not len(channels):
        raise SampleError("holds no sound")
    if not np.isfinite(channels).all():
        raise SampleError("holds NaN or infinity")
    samples = channels.mean(1)
    notes = ["mixed down to mono"] if channels.shape[1] > 1 else []
    if file_rate != rate:
        samples = soxr.resample(samples, file_rate, rate)
        notes.append(f"resampled from {file_rate:,} Hz")
    return samples, notes


def windows(samples: Array, longest: int) -> Iterator[Array]:
    """Each window ends at the quietest point of its last quarter, so that no word is split."""
    search_span, quiet_span = longest // 4, longest // 150
    while len(samples) > longest:
        # Whisper hallucinates on very short audio, so a quarter of a window is always left.
        stop = min(longest, len(samples) - search_span)
        energy = np.cumsum(np.square(samples[stop - search_span : stop], dtype=np.float64))
        quietest = int((energy[quiet_span:] - energy[:-quiet_span]).argmin())
        cut = stop - search_span + quietest + quiet_span // 2
        yield samples[:cut]
        samples = samples[cut:]
    yield samples
