"""The targets of an event sample, as a grid of horizons and quantiles."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from batchlens.core.times import format_duration
from batchlens.core.values import Array
from batchlens.views.note import Note

_MAX_LISTED = 64
_MAX_ACROSS = 12
_UNKNOWN_ORDER = Note("order unknown: may be transposed", "warning")
_UNKNOWN_MASK = Note("unknown which ones the mask covers", "warning")


def target_grid(
    labels: Array, mask: Array | None, horizons: Sequence[float], quantiles: Sequence[float]
) -> list[list[Note]]:
    """Rows of cells, with masked ones in brackets. A last row says what is not known."""
    values = np.asarray(labels, np.float64).squeeze()
    mask = np.ones(1, np.bool_) if mask is None or not mask.size else np.asarray(mask != 0)
    if not (orders := _orders(values.shape, len(horizons), len(quantiles))):
        return _as_stored(values, mask)
    orders = _likeliest(orders, values.ravel(), mask, quantiles)
    trained = _trained(mask, orders[0])
    names = [Note(f"{h} s" if h < 3600 else format_duration(h), "muted") for h in horizons]
    cells = map(
        _cells, values.ravel()[orders[0]], np.ones_like(orders[0]) if trained is None else trained
    )
    rows = [[name, *row] for name, row in zip(names, cells, strict=True)]
    if orders[0].shape[1] == len(quantiles) > 1:
        rows.insert(0, [Note("", "muted"), *(Note(f"q{q}", "muted") for q in quantiles)])
    if len(orders) > 1:
        rows.append([_UNKNOWN_ORDER])
    return rows if trained is not None else [*rows, [_UNKNOWN_MASK]]


def _orders(shape: tuple[int, ...], horizons: int, quantiles: int) -> list[Array]:
    """The ways to read the targets. Each gives the flat index of every [horizon, quantile]."""
    size = int(np.prod(shape))
    if not horizons or not size or size % horizons:
        return []
    flat, across = np.arange(size), size // horizons
    if 1 in (horizons, across):
        return [flat.reshape(horizons, across)] if across in (1, quantiles) else []
    if across != quantiles and (quantiles or len(shape) == 1):
        return []
    ways = [((horizons, across), False), ((across, horizons), True)]
    return [
        flat.reshape(stored).T if transposed else flat.reshape(stored)
        for stored, transposed in ways
        if shape in (stored, (size,))
    ]


def _likeliest(
    orders: list[Array], values: Array, mask: Array, quantiles: Sequence[float]
) -> list[Array]:
    """Those that the data allows. Within a horizon, one flag holds, and no quantiles cross."""

    def steps(order: Array) -> Array:
        rising = order[:, np.argsort(quantiles)] if quantiles else order
        return np.diff(np.nan_to_num(values, posinf=0, neginf=0)[rising])

    def has_one_flag(order: Array) -> bool:
        if mask.size == order.size:
            return not np.diff(mask.ravel()[order]).any()
        return mask.ndim != 2 or mask.shape[int(order[0, -1] >= order.shape[1])] == len(order)

    tests: list[Callable[[Array], bool]] = [has_one_flag, lambda order: not steps(order).any()]
    if quantiles:
        tests.append(lambda order: bool((steps(order) >= 0).all()))
    for test in tests if len(orders) > 1 else ():
        orders = list(filter(test, orders)) or orders
    return orders


def _trained(mask: Array, order: Array) -> Array | None:
    """The mask in the shape of the grid. None if it fits no axis."""
    if mask.size == order.size:
        return np.asarray(mask.ravel()[order])
    if mask.size in (1, len(order)):
        return np.broadcast_to(mask.reshape(-1, 1), order.shape)
    return np.broadcast_to(mask.ravel(), order.shape) if mask.size == order.shape[1] else None


def _as_stored(values: Array, mask: Array) -> list[list[Note]]:
    """With no names for the axes. A matrix keeps its rows."""
    trained = None
    if mask.size in (1, values.size) or mask.all() or not mask.any():
        trained = np.resize(mask, values.size)
    elif values.ndim == 2:
        is_row = mask.shape == (1, values.shape[1])
        order = np.arange(values.size).reshape(values.shape)
        trained = np.broadcast_to(mask, values.shape) if is_row else _trained(mask, order)
    flags = np.ones(values.size) if trained is None else trained.ravel()
    cells = _cells(values.ravel()[:_MAX_LISTED], flags)
    across = values.shape[-1] if values.ndim > 1 and 0 < values.shape[-1] <= _MAX_ACROSS else 4
    rows = [cells[first : first + across] for first in range(0, len(cells), across)]
    if values.size > len(cells):
        rows.append([Note(f"{values.size - len(cells):,} more", "muted")])
    return rows if trained is not None else [*rows, [_UNKNOWN_MASK]]


def _cells(values: Array, trained: Array) -> list[Note]:
    return [
        Note(f"{value:.4g}", "trained" if np.isfinite(value) else "error")
        if is_trained
        else Note(f"({value:.4g})", "muted")
        for value, is_trained in zip(values, trained, strict=False)
    ]
