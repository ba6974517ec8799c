"""What an event sample is trained to predict, as a small table."""

from __future__ import annotations

import numpy as np

from batchlens.core.conventions.convention import Role
from batchlens.core.reading.sample import Reading
from batchlens.core.times import duration
from batchlens.core.values import real_array
from batchlens.views.event_detail import value_text
from batchlens.views.tensor_stats import Note

_MAX_LISTED = 64


def targets(reading: Reading) -> list[list[Note]]:
    """Rows of cells: horizons down and quantiles across if they fit. Masked ones are bracketed."""
    sample, convention = reading.sample, reading.convention
    if (path := convention.roles.get(Role.LABELS)) is None:
        return []
    value = sample.get(path)
    if (array := real_array(value)) is None:
        return [[Note("none" if value is None else value_text(value), "muted")]]
    values, mask = array.ravel(), real_array(sample.get(convention.roles.get(Role.LOSS_MASK, "")))
    if mask is None or not mask.size or len(values) % mask.size:
        mask = np.ones(1)
    trained = np.repeat(mask != 0, len(values) // mask.size)  # One flag may cover a horizon.
    cells = list(map(_cell, values[:_MAX_LISTED].astype(float), trained))
    horizons, quantiles = convention.horizons, convention.quantiles
    if horizons and len(cells) in (len(horizons) * len(quantiles), len(horizons)):
        width = len(cells) // len(horizons)
        names = [Note(f"{h} s" if h < 3600 else duration(h), "muted") for h in horizons]
        rows = [[name, *cells[n * width :][:width]] for n, name in enumerate(names)]
        header = [Note("", "muted"), *(Note(f"q{q}", "muted") for q in quantiles)]
        return [header, *rows] if width > 1 else rows
    rows = [cells[first : first + 4] for first in range(0, len(cells), 4)]
    if len(values) > len(cells):
        rows.append([Note(f"{len(values) - len(cells):,} more", "muted")])
    return rows


def _cell(value: float, is_trained: bool) -> Note:
    if not is_trained:
        return Note(f"({value:.4g})", "muted")
    return Note(f"{value:.4g}", "trained" if np.isfinite(value) else "error")
