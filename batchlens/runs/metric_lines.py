"""Lines of a run's metrics as arrays. A run may have millions, so none is handled on its own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain, compress, repeat
from operator import contains, itemgetter
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import orjson

from batchlens.core.values import Array
from batchlens.runs.format.journal import TIME, parse_lines

Points: TypeAlias = tuple[Array, Array]
"""Steps and their values, as they were logged: a step may repeat."""


class MetricLines(NamedTuple):
    first_step: int | None = None
    points: Mapping[str, Points] = {}

    @classmethod
    def parse(cls, raw: bytes) -> MetricLines:
        """Only if some of the lines are damaged are they parsed one by one, to skip those."""
        if b"null" not in raw:  # NumPy would take it for NaN.
            with suppress(KeyError, OverflowError, TypeError, ValueError):
                return cls.of(orjson.loads(b"[%b]" % raw[:-1].replace(b"\n", b",")))
        return cls.of(parse_lines(raw))

    @classmethod
    def of(cls, lines: Sequence[Mapping[str, Any]]) -> MetricLines:
        steps = np.fromiter(map(itemgetter("step"), lines), np.int64)
        points = {}
        for name in dict.fromkeys(chain.from_iterable(lines)):
            if name not in ("step", TIME):
                has_it = np.fromiter(map(contains, lines, repeat(name)), np.bool_)
                values = map(itemgetter(name), compress(lines, has_it.tolist()))
                points[name] = steps[has_it], np.fromiter(values, np.float64)
        return cls(int(steps[0]) if lines else None, points)
