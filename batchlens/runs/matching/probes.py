"""Which recorded texts a sample may be in, from short excerpts. It spares aligning every pair."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice

import numpy as np

from batchlens.core.values import Array
from batchlens.runs.matching.sample_texts import SampleTexts

LONG_PROBE = 24
_SHORT_PROBE = 4
_STRIDE = 48
_RARE_TEXTS = 16
_NUMBER_BITS = np.uint64(22)  # A key is a hash, and below it the number of a recorded text.
_NUMBER_MASK = np.uint64((1 << 22) - 1)
_FACTORS = np.random.default_rng(0).integers(1 << 63, size=LONG_PROBE, dtype=np.uint64) * 2 + 1
_NOWHERE: frozenset[int] = frozenset()


def _code_points(text: str) -> Array:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32).astype(np.uint64)


class _Table:
    """The hash of every excerpt of one length. A collision only costs an alignment."""

    def __init__(self, texts: Sequence[str], length: int) -> None:
        self._length, keys = length, [np.empty(0, np.uint64)]
        for number, text in enumerate(texts):
            if len(text) >= length:
                excerpts = np.lib.stride_tricks.sliding_window_view(_code_points(text), length)
                keys.append(np.unique(self._hashes(excerpts)) | np.uint64(number))
        self._keys = np.sort(np.concatenate(keys))
        self._found: dict[int, frozenset[int]] = {}

    def _hashes(self, excerpts: Array) -> Array:
        return np.asarray((excerpts @ _FACTORS[: self._length]) << _NUMBER_BITS)

    def holders(self, probes: Sequence[str]) -> Iterator[frozenset[int]]:
        """For each probe, the texts that have it."""
        hashes = self._hashes(_code_points("".join(probes)).reshape(-1, self._length))
        starts = np.searchsorted(self._keys, hashes).tolist()
        stops = np.searchsorted(self._keys, hashes | _NUMBER_MASK, "right").tolist()
        for start, stop in zip(starts, stops, strict=True):
            if start < stop and start not in self._found:
                self._found[start] = frozenset((self._keys[start:stop] & _NUMBER_MASK).tolist())
            yield self._found[start] if start < stop else _NOWHERE


def _excerpts(text: str) -> list[str]:
    """From end to end. Those of a short text leave no gap."""
    length, stride = (_SHORT_PROBE,) * 2 if len(text) < LONG_PROBE else (LONG_PROBE, _STRIDE)
    if len(text) < length:
        return []
    return [
        *(text[at : at + length] for at in range(0, len(text) - length, stride)),
        text[-length:],
    ]


class ProbeIndex:
    def __init__(self, texts: Sequence[str]) -> None:
        self._texts = texts
        self._long = _Table(texts, LONG_PROBE)
        self._rare = max(_RARE_TEXTS, len(texts) // 10)

    @cached_property
    def _short(self) -> _Table:
        return _Table(self._texts, _SHORT_PROBE)

    def candidates(self, samples: Sequence[SampleTexts]) -> Iterator[dict[int, list[str]]]:
        """For each sample, the recorded texts that may hold all of it, or hold a rare part of it.

        Each comes with those rare parts. A shared prompt is not rare, so it leads nowhere.
        """
        probes = {
            text: _excerpts(text)
            for sample in samples
            for text in (*sample.required, *sample.optional)
        }
        holders: dict[str, list[frozenset[int]]] = {}
        for is_long in {len(text) >= LONG_PROBE for text in probes}:
            own = {t: each for t, each in probes.items() if (len(t) >= LONG_PROBE) == is_long}
            table = self._long if is_long else self._short
            found = table.holders([probe for each in own.values() for probe in each])
            holders |= {text: list(islice(found, len(each))) for text, each in own.items()}
        whole = {text: self._holding(text, each) for text, each in holders.items()}
        for sample in samples:
            candidates: dict[int, list[str]] = {}
            if sample.required and not sample.is_guess:
                candidates = {n: [] for n in _shared([whole[text] for text in sample.required])}
            for text in (*sample.required, *sample.optional):
                if len(text) < LONG_PROBE:
                    rare = [(text, whole[text])] if len(whole[text]) <= _RARE_TEXTS else []
                else:
                    pairs = zip(probes[text], holders[text], strict=True)
                    rare = [pair for pair in pairs if 0 < len(pair[1]) <= self._rare]
                for probe, numbers in rare:
                    for number in numbers:
                        candidates.setdefault(number, []).append(probe)
            yield candidates

    def _holding(self, text: str, holders: list[frozenset[int]]) -> frozenset[int]:
        if holders:
            return _shared(holders)
        return frozenset(number for number, each in enumerate(self._texts) if text in each)


def _shared(sets: list[frozenset[int]]) -> frozenset[int]:
    return frozenset.intersection(*sets) if all(sets) else _NOWHERE
