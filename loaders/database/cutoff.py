"""A cutoff, exact to the nanosecond: a float would move the boundary of a fine column."""

from __future__ import annotations

import datetime as dt
import math
import re
from dataclasses import dataclass
from decimal import Decimal

from batchlens.core.errors import BatchlensError

EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.timezone.utc)
SECOND = 10**9
# As in `core.times`, an epoch's magnitude gives its unit. By magnitude: nanoseconds per unit.
FINER_UNITS = {10**11: 10**6, 10**14: 10**3, 10**17: 1}
_LATEST = 2**63 - 1
_ISO = re.compile(
    r"(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d)?)(?:(?<=:\d\d:\d\d)[.,](\d+))?)?"
    r" ?(?:Z|UTC|([+-]\d\d):?(\d\d)?)?",
    re.IGNORECASE,
)


def nanos_per_unit(epoch: float | Decimal) -> int:
    return min((tick for size, tick in FINER_UNITS.items() if epoch > size), default=SECOND)


@dataclass(frozen=True)
class Cutoff:
    nanos: int

    @classmethod
    def parse(cls, value: object) -> Cutoff:
        """ISO 8601, UTC if it has no zone, or an epoch in seconds, ms, µs or ns."""
        text = str(value).strip()
        try:
            nanos = _nanos(text)
        except ValueError:
            raise BatchlensError(
                f"The cutoff {text!r} is not a time.",
                "Give ISO 8601, as in 2025-03-14T09:30:00Z, or seconds since 1970.",
            ) from None
        if not 0 <= nanos <= _LATEST:
            raise BatchlensError(f"The cutoff {text!r} is not between 1970 and 2262.")
        return cls(nanos)

    @classmethod
    def of(cls, seconds: float) -> Cutoff | None:
        """From `Events.cutoff`, which is NaN for none, and holds no more than microseconds."""
        if math.isnan(seconds):
            return None
        return cls(min(max(round(seconds * 1e6) * 1000, 0), _LATEST))

    @property
    def seconds(self) -> float:
        return self.nanos / SECOND

    @property
    def decimal(self) -> str:
        """The seconds, with every digit."""
        return f"{self.nanos // SECOND}.{self.nanos % SECOND:09}"

    @property
    def utc(self) -> dt.datetime:
        return EPOCH + dt.timedelta(microseconds=self.nanos // 1000)

    def epochs(self) -> dict[str, int]:
        """As parameters of a configured query."""
        ticks = {"s": SECOND, "ms": 10**6, "us": 10**3, "ns": 1}
        return {f"cutoff_{unit}": self.nanos // tick for unit, tick in ticks.items()}


# What a configured query gets for a sample without a cutoff. Every time type can hold it.
FAR_FUTURE = Cutoff(int(EPOCH.replace(year=2100).timestamp()) * SECOND)


def iso_time(seconds: float) -> str | None:
    if math.isnan(seconds):
        return None
    return (EPOCH + dt.timedelta(microseconds=round(seconds * 1e6))).isoformat()


def _nanos(text: str) -> int:
    if re.fullmatch(r"(19|20)\d\d(\d{4})?", text):
        raise ValueError  # A year or a compact date, which as an epoch would be in 1970.
    if re.fullmatch(r"\d+(\.\d+)?(e\+?\d\d?)?", text):
        return int(Decimal(text) * nanos_per_unit(Decimal(text)))
    if (parts := _ISO.fullmatch(text)) is None:
        raise ValueError
    day, clock, fraction, hours, minutes = parts.groups()
    moment = dt.datetime.fromisoformat(
        f"{day}T{clock or '00:00'}{hours or '+00'}:{minutes or '00'}"
    )
    return int(moment.timestamp()) * SECOND + int((fraction or "").ljust(9, "0")[:9])
