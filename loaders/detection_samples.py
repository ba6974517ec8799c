"""Which samples decide a split's convention. The result is the same whichever index is named."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from batchlens.core.block import estimate_bytes
from batchlens.core.conventions.convention import Convention, Role
from batchlens.core.detection.detect import is_told_by_names
from batchlens.core.detection.labels import is_undecided
from batchlens.core.errors import OutOfRangeError, SampleError
from batchlens.core.sample import Sample
from batchlens.loaders.request import Request
from batchlens.loaders.source import Split

DETECTION_SAMPLES = 8
_ROUNDS = 8
_ROUND_BYTES = 24 << 20
_MAX_BYTES = 128 << 20
_NEAR_SAMPLES = 512
_NEAR_BYTES = 2 << 20
_FAR_SAMPLES = 100_000

Detector = Callable[[Sequence[Sample]], Convention]


class DetectionSampler(NamedTuple):
    split: Split
    request: Request
    can_read_ahead: Callable[[], bool]

    def convention(self, detect: Detector, seeks_fields: bool) -> Convention:
        """`seeks_fields`: look further for a field that `--field` names and the first lack."""
        if self.request.is_code:
            return self._from_code(detect)
        samples = self._with_named_fields() if seeks_fields and self.split.is_stored else []
        samples += self._read(range(DETECTION_SAMPLES))
        convention = detect(samples + (further := self._spread(samples)))
        for first in range(DETECTION_SAMPLES, _ROUNDS * DETECTION_SAMPLES, DETECTION_SAMPLES):
            if samples and not is_undecided(samples + further, convention):
                break
            if sum(map(estimate_bytes, samples)) > _MAX_BYTES:
                break
            samples += self._read(range(first, first + DETECTION_SAMPLES))
            convention = detect(samples + further)
        return convention

    def _from_code(self, detect: Detector) -> Convention:
        """A sample may cost a query, so others than the wanted are read only if values decide."""
        wanted = self._read(self.request.wanted_indices[:DETECTION_SAMPLES])
        if wanted and is_told_by_names(convention := detect(wanted)):
            return convention
        return detect(self._read(range(DETECTION_SAMPLES)) or wanted)

    def _read(self, indices: Iterable[int]) -> list[Sample]:
        samples, size = [], 0
        for index in indices:
            if size < _ROUND_BYTES and self.can_read_ahead() and self.split.reaches(index):
                with suppress(SampleError):
                    samples.append(self.split.sample(index))
                    size += estimate_bytes(samples[-1])
        return samples

    def _with_named_fields(self) -> list[Sample]:
        """For each --field that the first sample lacks, a later sample that has it."""
        split, named = self.split, self.request.overrides.fields
        per_event = (Role.EVENT_TYPE, Role.TIME)  # These may name a key of each event.
        wanted = {path for role, path in named.items() if path and role not in per_event}
        samples, index = [], 0
        while wanted and index < _FAR_SAMPLES:
            is_last = not split.reaches(index)
            with suppress(SampleError, OutOfRangeError):
                sample = split.sample(split.known - 1 if is_last else index)
                found = {path for path in wanted if sample.get(path) is not None}
                if found and index:
                    samples.append(sample)
                wanted -= found
            if is_last:
                break
            index += index // 8 + 1
        return samples

    def _spread(self, first: Sequence[Sample]) -> list[Sample]:
        """More samples from the cheap start of the data: the first may all share one fault."""
        if not first or not self.split.is_stored:
            return []
        near = min(self.split.known, _NEAR_SAMPLES, _NEAR_BYTES // (estimate_bytes(first[0]) + 1))
        start = first[-1].index + 1
        return self._read(range(start, near, max((near - start) // (2 * DETECTION_SAMPLES), 1)))
