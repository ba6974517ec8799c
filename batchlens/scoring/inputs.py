"""From a sample's reading to the sequences that a model is run on."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from batchlens.core.conventions.convention import NO_TOKENS, Role, Task
from batchlens.core.conventions.roles import role_vector
from batchlens.core.errors import BatchlensError, SampleError
from batchlens.core.reading.raw_text import Rendering, sequence_fields
from batchlens.core.reading.sample import Reading, Track
from batchlens.core.values import Array

_IGNORE = -100
_GENERATIVE = (Task.CAUSAL, Task.SEQ2SEQ, Task.PREFERENCE, Task.COMPLETION)
_MEDIA_FIELDS = ("image", "images", "video", "videos", "audio", "audios")
_HAS_MEDIA = "It has pictures or sound, and only tokens are given to the model."


class ModelFacts(NamedTuple):
    is_seq2seq: bool
    vocabulary: int
    max_positions: int | None
    """None if its positions have no end, as rotary ones do not."""


class ModelInput(NamedTuple):
    """One document, or one side of a pair."""

    ids: Array
    attended: Array | None
    """The attention mask, if it hides any of `ids`."""
    outputs: Array
    """The positions whose logits predict `targets`. For seq2seq they are the decoder's."""
    targets: Array
    positions: Array
    """Where the targets are in the reading."""
    labels: Array | None = None
    decoder_ids: Array | None = None
    """None if the model is to make them from `labels`."""

    @property
    def length(self) -> int:
        return len(self.ids) + (0 if self.labels is None else len(self.labels))

    def as_request(self) -> dict[str, Any]:
        parts = self._asdict().items()
        return {name: None if part is None else part.tolist() for name, part in parts}


def trained_tokens(reading: Reading) -> tuple[Array, Array]:
    """The positions in the reading of the tokens that get a loss, and their labels."""
    positions, tokens = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    for track, offset in zip(reading.tracks, reading.offsets, strict=False):
        at = _trained(reading, track)
        positions.append(at + offset)
        tokens.append(_targets(track, at))
    return np.concatenate(positions), np.concatenate(tokens)


def _trained(reading: Reading, track: Track) -> Array:
    """Without labels every token that follows another is trained, as in pre-training."""
    if reading.trained is not None:
        return np.flatnonzero(track.trained)
    return np.setdiff1d(np.flatnonzero(~track.padding), track.row.document_starts)


def _targets(track: Track, at: Array) -> Array:
    return (track.ids if track.targets is None else track.targets)[at].astype(np.int64)


def require_scorable(reading: Reading) -> None:
    """Raises for a kind of data that no model can be scored on, before one is loaded."""
    task, roles = reading.convention.task, reading.convention.roles
    if Role.FEATURES in roles and Role.INPUT not in roles:
        raise BatchlensError(f"The input is {roles[Role.FEATURES]}, and score takes only tokens.")
    if task is Task.UNKNOWN:
        if reading.tokenizer is None and sequence_fields(reading.sample):
            raise BatchlensError("This text is not tokenized.", "Name a tokenizer: --tokenizer.")
    elif task not in _GENERATIVE:
        raise BatchlensError(
            f"These samples are read as {reading.convention}, not as next-token prediction.",
            "score takes data for a causal or seq2seq model. If it is that, pass --convention.",
        )


def model_inputs(reading: Reading, model: ModelFacts, cut: int | None = None) -> list[ModelInput]:
    """Raw text is cut to `cut` tokens, as its trainer would. A SampleError is about this sample."""
    require_scorable(reading)
    if reading.problems:
        raise SampleError(f"It is broken: {reading.problems[0].rstrip('.')}.")
    if _has_media(reading):
        raise SampleError(_HAS_MEDIA)
    if not reading.tracks:
        raise SampleError("It has neither token ids nor text.", NO_TOKENS.partition(". ")[2])
    has_source = len(reading.tracks) > 1 and reading.tracks[0].weights is None
    has_source &= not isinstance(reading, Rendering)
    _require_fit(reading, model, has_source)
    source, inputs = reading.tracks[0] if has_source else None, []
    for track, offset in list(zip(reading.tracks, reading.offsets, strict=False))[has_source:]:
        at = _trained(reading, track)
        if cut is not None and isinstance(reading, Rendering):
            at = at[at < cut]
        if len(at) and model.is_seq2seq and source is not None:
            inputs.append(_seq2seq_input(reading, source, track, at, offset))
        elif len(at):
            inputs += _causal_inputs(source, track, at, offset)
    for each in inputs:
        _require_in_range(each, model)
    return inputs


def _has_media(reading: Reading) -> bool:
    roles = reading.convention.roles
    names = [roles[Role.FEATURES]] if Role.FEATURES in roles else []
    values = map(reading.sample.get, (*names, *_MEDIA_FIELDS))
    return any(v.size if isinstance(v, np.ndarray) else v for v in values)


def _require_fit(reading: Reading, model: ModelFacts, has_source: bool) -> None:
    if model.is_seq2seq and not has_source:
        raise BatchlensError(
            "The model is seq2seq, and these samples are not read as an input and a target.",
            "For text, name your collator with --collate. For ids, try --convention seq2seq.",
        )
    if not model.is_seq2seq and reading.convention.task is Task.SEQ2SEQ:
        raise BatchlensError(
            "These samples are seq2seq, and the model is causal.",
            "Name another model. `batchlens explain` says why they are read so.",
        )


def _require_in_range(sequence: ModelInput, model: ModelFacts) -> None:
    """On a GPU, an index that is out of range would end the process."""
    labels = None if sequence.labels is None else sequence.labels[sequence.labels != _IGNORE]
    for ids in (sequence.ids, sequence.targets, labels, sequence.decoder_ids):
        if ids is not None and len(ids) and not 0 <= ids.min() <= ids.max() < model.vocabulary:
            raise SampleError(
                f"It has ids outside the model's vocabulary of {model.vocabulary:,}.",
                "Check that the data was made with this model's tokenizer.",
            )
    longest = max(len(sequence.ids), 0 if sequence.labels is None else len(sequence.labels))
    if model.max_positions is not None and longest > model.max_positions:
        raise SampleError(f"It is longer than the model's {model.max_positions:,} positions.")


def _attended(track: Track) -> Array:
    """Padding that no mask hides is seen by the model."""
    return ~track.padding if track.row.mask_path else np.ones(len(track), np.bool_)


def _unless_all(attended: Array) -> Array | None:
    return None if attended.all() else attended.astype(np.int64)


def _causal_inputs(
    prompt: Track | None, track: Track, at: Array, offset: int
) -> Iterator[ModelInput]:
    ids, attended = track.ids.astype(np.int64), _attended(track)
    before = ids[:0] if prompt is None else prompt.unpadded.astype(np.int64)
    if at[0] >= len(before) and np.array_equal(ids[attended][: len(before)], before):
        before = ids[:0]  # This side repeats its prompt.
    # Padding on the left is dropped, unless the loss is computed there.
    first = max(min(int(attended.argmax()), int(at[0]) - (not len(before))), 0)
    ids = np.concatenate([before, ids[first:]])
    attended = np.concatenate([np.ones(len(before), np.bool_), attended[first:]])
    moved = len(before) - first
    at = at[at + moved > 0]  # Nothing predicts a first token.
    outputs = at + moved - 1
    starts = np.append(0, track.row.boundaries + moved)
    for start, part in zip(starts, np.split(at, np.searchsorted(outputs, starts[1:])), strict=True):
        if len(part):
            span = slice(start, part[-1] + moved)
            own = part + moved - 1 - start
            mask = _unless_all(attended[span])
            yield ModelInput(ids[span], mask, own, _targets(track, part), part + offset)


def _seq2seq_input(
    reading: Reading, source: Track, target: Track, at: Array, offset: int
) -> ModelInput:
    attended = _attended(source)
    if not attended.any():
        raise SampleError("Its input is empty.")
    seen = slice(np.flatnonzero(attended)[-1] + 1)
    stop = max(int(at[-1]) + 1, int(target.row.end[0]))
    labels = target.ids[:stop].astype(np.int64)
    labels[labels == reading.convention.ignore] = _IGNORE
    stored = role_vector(reading.sample, reading.convention, Role.DECODER_INPUT)
    return ModelInput(
        source.ids[seen].astype(np.int64),
        _unless_all(attended[seen]),
        at,
        _targets(target, at),
        at + offset,
        labels,
        None if stored is None else stored[:stop].astype(np.int64),
    )
