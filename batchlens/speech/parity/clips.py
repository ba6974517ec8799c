"""The clips of a parity run, from a manifest or from any source with features and labels."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from batchlens.core.conventions.convention import Role
from batchlens.core.conventions.roles import token_vector
from batchlens.core.errors import BatchlensError, SampleError
from batchlens.core.printable import counted
from batchlens.core.values import Array, is_real, type_label
from batchlens.loaders.dataset import Dataset
from batchlens.loaders.opening import open_dataset, process_for
from batchlens.loaders.request import Request
from batchlens.speech.parity.audio import read_audio, windows
from batchlens.speech.parity.manifest import Entry, is_manifest, read_manifest

_NAMES = {
    **dict.fromkeys(("bm", "bam", "bamanankan"), "bambara"),
    **dict.fromkeys(("ff", "ful", "fulah", "fulfulde", "pulaar"), "fula"),
}


class Recording(NamedTuple):
    features: Sequence[Array]
    """One for each window."""
    text: str
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Clip:
    name: str
    load: Callable[[Any], Recording]
    """Takes the model's processor. Raises a `SampleError` whose cause follows the name."""
    language: str = ""


def _language(name: str) -> str:
    return _NAMES.get(name.lower(), name.lower())


def in_language(clips: Sequence[Clip], language: str) -> tuple[list[Clip], list[str]]:
    """A clip that names no language serves all. Also a note on those that were passed over."""
    own = ("", _language(language))
    others = Counter(clip.language for clip in clips if _language(clip.language) not in own)
    listed = ", ".join(f"{count:,} {name}" for name, count in others.most_common(8))
    note = f"Passed over {counted(others.total(), 'clip')} of another language: {listed}."
    return [clip for clip in clips if _language(clip.language) in own], [note] * bool(others)


@contextmanager
def opened_clips(data: str | None, split: str | None = None) -> Iterator[list[Clip]]:
    """Nothing is read until a clip is loaded. The user's code, if any, ends with the block."""
    if data is None:
        yield []
        return
    if is_manifest(path := Path(data).expanduser()):
        yield [
            Clip(f"{e.audio} (line {e.line})".lstrip(), partial(_from_file, path, e), e.language)
            for e in read_manifest(path)
        ]
        return
    request = Request(data, split)
    process = process_for(request)
    try:
        yield _stored_clips(open_dataset(request, process))
    finally:
        if process is not None:
            process.close()


def _from_file(manifest: Path, entry: Entry, processor: Any) -> Recording:
    if entry.problem:
        raise SampleError(entry.problem)
    named = Path(entry.audio).expanduser()
    places = [manifest.parent / named, named, manifest.parent / entry.audio.replace("\\", "/")]
    extractor = processor.feature_extractor
    rate = extractor.sampling_rate
    samples, notes = read_audio(next(filter(Path.is_file, places), places[0]), rate)
    parts = list(windows(samples, extractor.n_samples))
    if len(parts) > 1:
        notes.append(f"over {extractor.chunk_length} s, so transcribed in parts")
    features = [extractor(part, sampling_rate=rate).input_features[0] for part in parts]
    return Recording(features, entry.text, notes)


def _stored_clips(dataset: Dataset) -> list[Clip]:
    name, split = dataset.request.name, dataset.split
    if not dataset.convention.roles.keys() >= {Role.FEATURES, Role.LABELS}:
        raise BatchlensError(
            f"{name} has no input_features and labels.",
            "--data takes such a source, or JSON Lines or CSV with audio and text.",
        )
    if split.on_demand:
        raise BatchlensError(f"{name} is an iterable, which may have no end.", "Save some of it.")

    def language(index: int) -> str:
        try:
            return str(split.sample(index).get("language") or "")
        except SampleError:  # Loading it says why.
            return ""

    tagged = any(map(language, range(min(split.count(), 8))))
    return [
        Clip(
            f"{dataset.split_name} #{n}",
            partial(_stored, dataset, n),
            language(n) if tagged else "",
        )
        for n in range(split.count())
    ]


def _stored(dataset: Dataset, index: int, processor: Any) -> Recording:
    sample, roles = dataset.split.sample(index), dataset.convention.roles
    features, labels = (
        sample.get(roles[Role.FEATURES]),
        token_vector(sample.get(roles[Role.LABELS])),
    )
    extractor, tokenizer = processor.feature_extractor, processor.tokenizer
    shape = extractor.feature_size, extractor.nb_max_frames
    if not (
        isinstance(features, np.ndarray) and is_real(features) and features.squeeze().shape == shape
    ):
        raise SampleError(
            f"has features of {type_label(features)}, and the model takes {list(shape)}"
        )
    features = np.asarray(features, np.float32).reshape(shape)
    if not np.isfinite(features).all():
        raise SampleError("holds NaN or infinity")
    if labels is None or labels.max(initial=0) >= len(tokenizer):
        raise SampleError("has labels that are not this model's tokens")
    # What stands before the start token is a prompt, and was not said.
    start = np.flatnonzero(labels == tokenizer.convert_tokens_to_ids("<|startoftranscript|>"))
    said = labels[start[-1] if len(start) else 0 :]
    return Recording([features], transcript(tokenizer, said[said >= 0].tolist()))


def transcript(tokenizer: Any, tokens: Sequence[int]) -> str:
    options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
    return str(tokenizer.decode(tokens, **options)).strip()
