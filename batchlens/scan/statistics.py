"""What `stats` draws: each split's distributions, tallied block by block."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from batchlens.checks.inspection import Inspection
from batchlens.checks.rule import Evidence
from batchlens.checks.rules.labels import truncated_without_targets
from batchlens.checks.rules.stops import Truncated, unclosed
from batchlens.checks.tally import Bins, Bounds, counter_of
from batchlens.core.conventions.convention import Role
from batchlens.core.values import Array, is_float

SHARE_BINS = 10
_COMMONEST = 20
_LARGEST_COUNTED_ID = 1 << 21
_PERCENTILES = (5, 25, 50, 75, 95, 99)


def measure(block: Inspection) -> None:
    reading, tally = block.reading, block.tally
    tally.add("lengths", counter_of(reading.lengths))
    if reading.scored:
        tally.add("trained", int(reading.trained_tokens.sum()))
        tally.add("trainable", int(reading.trainable.sum()))
        tenths = np.ceil(reading.shares * SHARE_BINS - 1e-9).astype(np.intp)  # Only none is 0.
        tally.add("shares", Bins(np.bincount(tenths, minlength=SHARE_BINS + 1)))
    for track in reading.tracks:
        padded = int(track.layout.total - np.sum(track.overhang) - track.tokens.sum())
        ids = track.ids[~track.padding] if padded else track.ids
        if track.bounds[0] < 0 or track.bounds[1] > _LARGEST_COUNTED_ID:
            ids = ids[(ids >= 0) & (ids <= _LARGEST_COUNTED_ID)]
        tally.add("padding", padded)
        tally.add("token counts", Bins(np.bincount(ids.astype(np.intp, copy=False))))
    for events in (events for events in reading.events if events is not None):
        tally.add("padding", int(np.count_nonzero(events.padding)))
        tally.add("event counts", Counter(events.counts))
    for path, column in reading.whole.columns.items():
        if is_float(column):
            values = column.values
            if block.convention.role_of(path) is Role.TIME:  # Its padding is no time.
                values = values[values != 0]
            _measure_floats(block, path, values)


def _measure_floats(block: Inspection, path: str, values: Array) -> None:
    finite = np.isfinite(values)
    if broken := len(values) - int(np.count_nonzero(finite)):
        values = values[finite]
    block.tally.add(f"not finite/{path}", broken)
    if len(values):
        block.tally.add(f"range/{path}", Bounds(float(values.min()), float(values.max())))


@dataclass(frozen=True)
class Overview:
    split: str
    collated: bool
    convention: str
    unit: str
    samples: int
    unreadable: int
    lengths: dict[int, int]
    """How many samples have each length, padding aside."""
    padding: int
    trained: int | None
    trainable: int
    shares: list[int] | None
    """The samples with nothing trained, then those in each tenth."""
    truncated: int | None
    tokens: list[tuple[int, str | None, int]]
    events: dict[str, int]
    floats: dict[str, tuple[Bounds | None, int]]
    """Each field's finite range, and how many of its values are not finite."""

    @classmethod
    def of(cls, evidence: Evidence, scanned: int) -> Overview:
        tally, setting = evidence.whole, evidence.setting
        counts = tally.get("token counts", Bins(np.empty(0, np.int64))).counts
        commonest = [
            n for n in np.argsort(-counts, kind="stable")[:_COMMONEST].tolist() if counts[n]
        ]
        tells = Truncated().lacks(setting) is None
        cut = unclosed(evidence)[0].count + truncated_without_targets(evidence) if tells else None
        return cls(
            setting.split,
            setting.collator,
            str(setting.convention),
            "event" if setting.convention.is_events else "token",
            evidence.rows,
            0 if setting.collator else scanned - evidence.rows,
            dict(sorted(tally.counter("lengths").items()))
            if evidence.whole.number("tokens")
            else {},
            tally.number("padding"),
            tally.get("trained"),
            tally.number("trainable"),
            tally["shares"].counts.tolist() if "shares" in tally else None,
            cut,
            [
                (n, setting.spelled(n) if setting.tokenizer else None, int(counts[n]))
                for n in commonest
            ],
            dict(sorted(tally.counter("event counts").items(), key=lambda pair: (-pair[1], pair))),
            {p: (tally.get(f"range/{p}"), n) for p, n in tally.under("not finite/").items()},
        )

    @property
    def total(self) -> int:
        return sum(length * count for length, count in self.lengths.items())

    @property
    def padding_share(self) -> float:
        return self.padding / max(self.padding + self.total, 1)

    @property
    def at_longest(self) -> int:
        return self.lengths[max(self.lengths)] if self.lengths else 0

    def percentile(self, rank: float) -> int:
        """The least length that so many percent of the samples do not exceed."""
        reached = zip(self.lengths, accumulate(self.lengths.values()), strict=True)
        return next(length for length, count in reached if count * 100 >= rank * self.samples)

    def histogram(self, most: int) -> list[tuple[int, int, int]]:
        """At most so many bins of one round width: the first and last length, and the count."""
        low, high = min(self.lengths), max(self.lengths)
        widths = (digit * 10**power for power in range(19) for digit in (1, 2, 5))
        width = next(each for each in widths if high // each - low // each < most)
        counts: Counter[int] = Counter()
        for length, count in self.lengths.items():
            counts[length // width] += count
        return [
            (max(n * width, low), min((n + 1) * width - 1, high), counts[n])
            for n in range(low // width, high // width + 1)
        ]

    def as_json(self) -> dict[str, Any]:
        rows = max(self.samples, 1)
        length = (
            None
            if not self.lengths
            else {
                "min": min(self.lengths),
                "mean": self.total / rows,
                **{f"p{rank}": self.percentile(rank) for rank in _PERCENTILES},
                "max": max(self.lengths),
                "histogram": [
                    {"from": first, "to": last, "count": count}
                    for first, last, count in self.histogram(20)
                ],
            }
        )
        return {
            "split": self.split,
            "stage": "batch" if self.collated else "sample",
            "convention": self.convention,
            "samples": self.samples,
            "unreadable": self.unreadable,
            f"{self.unit}s": self.total,
            "length": length,
            "trained_tokens": self.trained,
            "trained_share": self.shares and {"none": self.shares[0], "tenths": self.shares[1:]},
            "padding_share": self.padding_share,
            "truncated_share": None if self.truncated is None else self.truncated / rows,
            "at_longest_share": self.at_longest / rows,
            "common_tokens": [{"id": n, "text": text, "count": c} for n, text, c in self.tokens],
            "event_counts": self.events,
            "floats": {
                path: {"min": b and b.low, "max": b and b.high, "non_finite": broken}
                for path, (b, broken) in self.floats.items()
            },
        }
