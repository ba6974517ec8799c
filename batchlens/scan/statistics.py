"""What `stats` draws: each split's distributions, tallied block by block."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from batchlens.checks.inspection import Inspection
from batchlens.checks.report import TOKENIZED_BY
from batchlens.checks.rule import SplitTallies
from batchlens.checks.rules.labels import truncated_without_targets
from batchlens.checks.rules.truncation import Truncated, rows_without_stop
from batchlens.checks.setting import Setting
from batchlens.checks.tally import Bins, Bounds, Tally, counter_of
from batchlens.core.conventions.convention import Role
from batchlens.core.reading.truncation import cuts_at
from batchlens.core.values import Array, is_float
from batchlens.scan.field_statistics import FieldValues, columns_in, field_values, measure_fields
from batchlens.scan.rollout_statistics import RolloutOverview, measure_rollouts
from batchlens.views.columns import ColumnStats

SHARE_BINS = 10
_TOP_TOKENS = 20
_MAX_COUNTED_ID = 1 << 21
_PERCENTILES = (5, 25, 50, 75, 95, 99)
_LOWEST_LIMIT = 8  # Shorter targets are class names or the like, which share a length anyway.


def convention_title(setting: Setting) -> str:
    return "raw, tokenized by batchlens" if setting.rendered else str(setting.convention)


def measure_tokens(block: Inspection) -> None:
    reading, tally = block.reading, block.tally
    if block.setting.rendered and (limit := block.setting.max_length):
        for name, rows in cuts_at(limit, reading)._asdict().items():
            tally.add(f"cut/{name}", int(np.count_nonzero(rows)))
    tally.add("lengths", counter_of(reading.shown_lengths))
    if reading.target is not None:
        tally.add("target lengths", counter_of(reading.target.tokens))
    if reading.scored:
        tally.add("trained", int(reading.trained_tokens.sum()))
        tally.add("trainable", int(reading.trainable.sum()))
        tenths = np.ceil(reading.shares * SHARE_BINS - 1e-9).astype(np.intp)  # Bin 0: untrained.
        tally.add("shares", Bins(np.bincount(tenths, minlength=SHARE_BINS + 1)))
    for track in reading.tracks:
        padded = int(track.layout.total - np.sum(track.overhang) - track.tokens.sum())
        ids = track.ids[~track.padding] if padded else track.ids
        if track.bounds[0] < 0 or track.bounds[1] > _MAX_COUNTED_ID:
            ids = ids[(ids >= 0) & (ids <= _MAX_COUNTED_ID)]
        tally.add("padding", padded)
        tally.add("token counts", Bins(np.bincount(ids.astype(np.intp, copy=False))))
    for events in (events for events in reading.events if events is not None):
        tally.add("padding", int(np.count_nonzero(events.padding)))
        tally.add("event counts", Counter(events.counts))


def measure_values(block: Inspection) -> None:
    reading, tally = block.reading, block.tally
    for path, column in reading.all_rows.columns.items():
        if is_float(column):
            values = column.values
            if block.convention.role_of(path) is Role.TIME:  # A time of 0 is padding.
                values = values[values != 0]
            finite = np.isfinite(values)
            tally.add(f"not finite/{path}", len(values) - int(np.count_nonzero(finite)))
            _add_range(tally, path, values if finite.all() else values[finite])
    for path, column in reading.all_rows.without_role.items():
        # A JSON score of 5 may have 0.2 in the next block. The range is shown only if one does.
        if column.dtype.kind in "iub" and not column.is_vector:
            _add_range(tally, path, column.values)
    measure_fields(block)
    if block.convention.rollouts:
        measure_rollouts(block)


def _add_range(tally: Tally, path: str, values: Array) -> None:
    if len(values):
        tally.add(f"range/{path}", Bounds(float(values.min()), float(values.max())))


class Lengths(NamedTuple):
    """The distribution of one sequence's length, without padding."""

    counts: dict[int, int]
    """How many samples have each length, from the shortest."""

    @classmethod
    def of(cls, counts: Counter[int]) -> Lengths | None:
        return cls(dict(sorted(counts.items()))) if counts else None

    @property
    def samples(self) -> int:
        return sum(self.counts.values())

    @property
    def total(self) -> int:
        return sum(length * count for length, count in self.counts.items())

    @property
    def mean(self) -> float:
        return self.total / self.samples

    @property
    def longest(self) -> int:
        return max(self.counts)

    @property
    def at_longest_share(self) -> float:
        return self.counts[self.longest] / self.samples

    @property
    def piles_up(self) -> bool:
        """Far more samples have the longest length than the few before it, as after truncation."""
        longest = self.longest
        before = sum(self.counts.get(longest - step, 0) for step in (1, 2, 3, 4)) / 4
        return longest >= _LOWEST_LIMIT and self.counts[longest] > 2 * before + 3

    def percentile(self, rank: float) -> int:
        """The smallest length that `rank` percent of the samples do not exceed."""
        reached = zip(self.counts, accumulate(self.counts.values()), strict=True)
        needed = rank * self.samples
        return next(length for length, count in reached if count * 100 >= needed)

    def histogram(self, max_bins: int) -> list[tuple[int, int, int]]:
        """Bins of one round width, each as its first length, its last length and its count."""
        low, high = min(self.counts), self.longest
        widths = (digit * 10**power for power in range(19) for digit in (1, 2, 5))
        width = next(each for each in widths if high // each - low // each < max_bins)
        counts: Counter[int] = Counter()
        for length, count in self.counts.items():
            counts[length // width] += count
        return [
            (max(n * width, low), min((n + 1) * width - 1, high), counts[n])
            for n in range(low // width, high // width + 1)
        ]

    def as_json(self) -> dict[str, Any]:
        return {
            "min": min(self.counts),
            "mean": self.mean,
            **{f"p{rank}": self.percentile(rank) for rank in _PERCENTILES},
            "max": self.longest,
            "piles_up": self.piles_up,
            "histogram": [{"from": a, "to": b, "count": n} for a, b, n in self.histogram(20)],
        }


class Truncation(NamedTuple):
    """How many rendered rows `--max-seq-len` would cut, and what they would lose."""

    limit: int
    longer: int = 0
    loses_answer: int = 0
    loses_end: int = 0


@dataclass(frozen=True)
class Overview:
    split: str
    collated: bool
    convention: str
    unit: str
    samples: int
    unreadable: int
    lengths: Lengths | None
    """Of the whole samples or, beside `target_lengths`, of their inputs."""
    target_lengths: Lengths | None
    padding: int
    trained: int | None
    trainable: int
    shares: list[int] | None
    """How many samples train nothing, then how many fall in each tenth of the trained share."""
    truncated: int | None
    tokens: list[tuple[int, str | None, int]]
    events: dict[str, int]
    floats: dict[str, tuple[Bounds | None, int]]
    """Each field's finite range, and how many of its values are not finite."""
    total: int
    """The tokens or events of all samples, without padding."""
    is_rendered: bool = False
    """batchlens made the tokens, from raw text."""
    truncation: Truncation | None = None
    classes: FieldValues | None = None
    values: Sequence[FieldValues] = ()
    """Of the other fields whose values repeat."""
    columns: Sequence[ColumnStats] = ()
    rollouts: RolloutOverview | None = None

    @classmethod
    def of(cls, tallies: SplitTallies, scanned: int) -> Overview:
        tally, setting = tallies.whole, tallies.setting
        counts = tally.get("token counts", Bins(np.empty(0, np.int64))).counts
        by_count = np.argsort(-counts, kind="stable")
        top_ids = [n for n in by_count[:_TOP_TOKENS].tolist() if counts[n]]
        texts = [setting.token_text(n) if setting.tokenizer else None for n in top_ids]
        events = sorted(tally.counter("event counts").items(), key=lambda pair: (-pair[1], pair))
        not_finite, truncated = tally.with_prefix("not finite/"), None
        if Truncated().lacks(setting) is None:
            truncated = rows_without_stop(tallies)[0].count + truncated_without_targets(tallies)
        if not (truncated or setting.stops or Role.FINISH_REASON in setting.convention.roles):
            truncated = None  # Only rollouts that are all cut show it without a tokenizer.
        samples, truncation = tallies.rows, None
        if setting.rendered:
            samples = tally.counter("lengths").total()
            if setting.max_length:
                truncation = Truncation(setting.max_length, **tally.with_prefix("cut/"))
                truncated = truncation.loses_answer + truncation.loses_end
        classes, values = field_values(tally, setting.convention)
        return cls(
            split=setting.split,
            collated=setting.collated,
            convention=convention_title(setting),
            unit="event" if setting.convention.is_events else "token",
            samples=samples,
            unreadable=0 if setting.collated else scanned - samples,
            lengths=Lengths.of(tally.counter("lengths")) if tally.get("tokens") else None,
            target_lengths=Lengths.of(tally.counter("target lengths")),
            padding=tally.number("padding"),
            trained=tally.get("trained"),
            trainable=tally.number("trainable"),
            shares=tally["shares"].counts.tolist() if "shares" in tally else None,
            truncated=truncated,
            tokens=list(zip(top_ids, texts, counts[top_ids].tolist(), strict=True)),
            events=dict(events),
            floats={path: (tally.get(f"range/{path}"), n) for path, n in not_finite.items()},
            total=tally.number("tokens"),
            is_rendered=setting.rendered is not None,
            truncation=truncation,
            classes=classes,
            values=values,
            columns=list(columns_in(tally, setting.convention)),
            rollouts=RolloutOverview.of(tally),
        )

    @property
    def padding_share(self) -> float:
        return self.padding / max(self.padding + self.total, 1)

    def as_json(self) -> dict[str, Any]:
        rows, lengths, targets = max(self.samples, 1), self.lengths, self.target_lengths
        return {
            "split": self.split,
            "stage": "batch" if self.collated else "sample",
            "convention": self.convention,
            "samples": self.samples,
            "unreadable": self.unreadable,
            f"{self.unit}s": self.total,
            "length": lengths and lengths.as_json(),
            "target_length": targets and targets.as_json(),
            "trained_tokens": self.trained,
            "trained_share": self.shares and {"none": self.shares[0], "tenths": self.shares[1:]},
            "padding_share": self.padding_share,
            "truncated_share": None if self.truncated is None else self.truncated / rows,
            "at_longest_share": lengths.at_longest_share if lengths else 0.0,
            "target_at_longest_share": targets and targets.at_longest_share,
            "common_tokens": [{"id": n, "text": text, "count": c} for n, text, c in self.tokens],
            "event_counts": self.events,
            "floats": {
                path: {"min": b and b.low, "max": b and b.high, "non_finite": not_finite}
                for path, (b, not_finite) in self.floats.items()
            },
            "classes": self.classes and self.classes.as_json(limit=None),
            "common_values": [each.as_json() for each in self.values],
            "columns": [column.as_json() for column in self.columns],
            **({"rollouts": self.rollouts.as_json()} if self.rollouts else {}),
            **(TOKENIZED_BY if self.is_rendered else {}),
            **({"max_seq_len": self.truncation._asdict()} if self.truncation else {}),
        }
