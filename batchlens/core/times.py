"""Timestamps of any type to seconds, and seconds to text."""

from __future__ import annotations

import datetime as dt
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from batchlens.core.values import Array, is_real

EPOCH_FROM = 1e8  # 1973. A smaller time is relative, and not an epoch.
_MAX_SECONDS = 1e11  # The year 5138. Anything more is in a finer unit.
_ZONED = (
    r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d)?)(?:(?<=:\d\d:\d\d)[.,](\d+))?"
    r" ?(?:(Z)|([+-]\d\d):?(\d\d)?)?(?:\[([\w/+-]+)\]| ([A-Za-z][\w/+-]+))?"
)


def seconds_of(values: Sequence[Any] | Array) -> Array:
    """NaN for a value that is not a time. A time without a zone is UTC."""
    if isinstance(values, np.ndarray) and is_real(values):
        seconds = np.asarray(values, np.float64)
    else:
        seconds = np.array([v if type(v) is float else _seconds(v) for v in values], np.float64)
    seconds = np.where(np.isfinite(seconds), seconds, np.nan)
    for _ in ("milli", "micro", "nano"):
        seconds = np.where(np.abs(seconds) > _MAX_SECONDS, seconds / 1000, seconds)
    return np.where(np.abs(seconds) > _MAX_SECONDS, np.nan, seconds)


def _seconds(value: Any) -> float:
    try:
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind == "M":
            moment: Any = value
            return float((moment - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
        if isinstance(value, str) and not value.replace(".", "", 1).isdecimal():
            value = _parsed(value)
        if isinstance(value, dt.datetime):
            return (value if value.tzinfo else value.replace(tzinfo=dt.timezone.utc)).timestamp()
        if isinstance(value, dt.date):
            return _seconds(dt.datetime.combine(value, dt.time()))
        return float(value.item() if isinstance(value, np.ndarray) else value)
    except (OverflowError, TypeError, ValueError):
        return math.nan


def _parsed(text: str) -> dt.datetime:
    """ISO 8601, also with a named zone as Neo4j and Java write it: `09:30+01:00[Europe/Berlin]`."""
    try:
        return dt.datetime.fromisoformat(text.replace("Z", "+00:00"))
    except ValueError:  # Python 3.10 also refuses `+0100`, and all but 3 or 6 decimals.
        if (parts := re.fullmatch(_ZONED, text)) is None:
            raise
    clock, fraction, utc, hours, minutes, bracketed, spaced = parts.groups()
    offset = f"{hours or '+00'}:{minutes or '00'}"
    moment = dt.datetime.fromisoformat(clock + offset)
    moment = moment.replace(microsecond=int((fraction or "").ljust(6, "0")[:6]))
    zone = bracketed or spaced
    if utc or hours or not zone:  # Only the offset settles the hour that is repeated in autumn.
        return moment
    from zoneinfo import ZoneInfo

    try:
        return moment.replace(tzinfo=ZoneInfo(zone))
    except (KeyError, OSError):
        raise ValueError(f"{zone} is no time zone") from None


def format_time(seconds: float, date: bool = False, decimals: int = 3) -> str:
    """In UTC. A relative time is given in seconds."""
    if math.isnan(seconds):
        return "no time"
    if seconds < EPOCH_FROM:
        return f"{seconds:,.{decimals}f} s"
    text = dt.datetime.fromtimestamp(seconds, dt.timezone.utc).strftime("%Y-%m-%d %H:%M:%S.%f")
    return text[0 if date else 11 : 20 + decimals if decimals else 19]


def format_duration(seconds: float) -> str:
    if math.isnan(seconds):
        return ""
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60), ("s", 1)):
        if abs(seconds) >= size:
            spec = ".3g" if abs(seconds) < 999 * size else ".0f"
            return f"{seconds / size:{spec}} {unit}"
    return f"{seconds * 1000:.3g} ms" if seconds else "0"
