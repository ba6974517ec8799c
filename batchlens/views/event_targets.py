"""What an event sample is trained to predict, as a small table."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from batchlens.core.conventions.convention import Role
from batchlens.core.reading.sample import Reading
from batchlens.core.times import duration
from batchlens.core.values import is_real
from batchlens.views.event_detail import value_text
from batchlens.views.tensor_stats import Note

_LISTED_TARGETS = 64


def targets(reading: Reading) -> list[list[Note]]:
    """Rows of cells: horizons down and quantiles across if they fit. Masked ones are bracketed."""
    sample, convention = reading.sample, reading.convention
    if (path := convention.roles.get(Role.LABELS)) is None:
        return []
    value = sample.get(path)
    if isinstance(value, Mapping) or not is_real(
        array := np.asarray(value, object if type(value) is list else None)
    ):
        return [[Note("none" if value is None else value_text(value), "muted")]]
    values, mask = array.ravel(), np.ravel(sample.get(convention.roles.get(Role.LOSS_MASK, ""), 1))
    if not is_real(mask) or not mask.size or len(values) % mask.size:
        mask = np.ones(1)
    on = np.repeat(mask != 0, len(values) // mask.size)  # One flag may stand for a horizon.
    cells = [
        Note(f"{v:.4g}", "trained" if np.isfinite(v) else "error")
        if kept
        else Note(f"({v:.4g})", "muted")
        for v, kept in zip(values[:_LISTED_TARGETS].astype(float), on, strict=False)
    ]
    horizons, across = convention.horizons, len(convention.quantiles)
    if horizons and len(cells) in (len(horizons) * across, len(horizons)):
        across = len(cells) // len(horizons)
        names = [f"q{q}" for q in convention.quantiles] if across > 1 else [""]
        rows = [
            [Note(f"{h} s" if h < 3600 else duration(h), "muted"), *cells[n * across :][:across]]
            for n, h in enumerate(horizons)
        ]
        return [[Note(name, "muted") for name in ("", *names)], *rows] if across > 1 else rows
    more = [[Note(f"{len(values) - len(cells):,} more", "muted")]] * (len(values) > len(cells))
    return [cells[first : first + 4] for first in range(0, len(cells), 4)] + more
