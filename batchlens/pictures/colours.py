"""Undoing a processor's normalization, and guessing it where no configuration tells."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from batchlens.core.model_inputs import Normalization
from batchlens.core.values import Array, is_float

_CLIP = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_BYTES = Normalization("0 to 255", (0.0,), (1.0,), 1.0)
_HALF = Normalization("guessed mean 0.5", (0.5,), (0.5,))
# From the narrowest range of values to the widest.
_USUAL = (
    Normalization("guessed 0 to 1", (0.0,), (1.0,)),
    _HALF,
    Normalization("guessed CLIP colours", *_CLIP),
    Normalization("guessed ImageNet colours", *_IMAGENET),
)
_PROBED_PIXELS = 4096
_ON_A_LEVEL = 0.06  # The mean distance from a whole level. By chance it is 0.25.
_OVERSHOOT = 32  # Levels. Resizing floats overshoots at sharp edges.
_NOT_A_NUMBER = (255, 0, 255)


def _levels(values: Array, normalization: Normalization) -> Array:
    mean, std = (np.array(each, np.float32) for each in (normalization.mean, normalization.std))
    return np.asarray(values * (std / normalization.rescale) + mean / normalization.rescale)


def _probe(images: Sequence[Array]) -> Array:
    """Some finite pixels of each, as `[pixels, 3]`, without the zeros that pad a batch."""
    found = []
    for image in images:
        step = max(round((image.shape[0] * image.shape[1] / _PROBED_PIXELS) ** 0.5), 1)
        with np.errstate(over="ignore"):
            pixels = image[::step, ::step].astype(np.float32).reshape(-1, image.shape[2])
        found.append(np.broadcast_to(pixels, (len(pixels), 3)))
    probe = np.concatenate(found)
    return np.asarray(probe[np.isfinite(probe).all(1) & probe.any(1)])


def normalization_of(images: Sequence[Array], configured: Normalization | None) -> Normalization:
    """For `[height, width, channels]` arrays that one processor made."""
    if configured is not None and is_float(images[0]):
        return configured
    if not len(probe := _probe(images)):
        return _BYTES
    low, high = float(probe.min()), float(probe.max())
    is_whole = bool((probe == probe.round()).all())
    if low >= 0 and high <= 255 and high > (1 if is_whole else 16):
        return _BYTES

    def fits(usual: Normalization, slack: float) -> bool:
        levels = _levels(probe, usual)
        return bool(levels.min() >= -slack and levels.max() <= 255 + slack)

    def has_whole_levels(usual: Normalization) -> bool:
        levels = _levels(probe, usual)
        return fits(usual, 0.5) and bool(np.abs(levels - levels.round()).mean() < _ON_A_LEVEL)

    # A picture of 8 bits comes back as whole numbers only under its own normalization. A bright
    # one with a mean of 0.5 does so from 0 to 1 too, so that mean is tried first.
    exact = filter(has_whole_levels, (_HALF, *_USUAL) if is_float(images[0]) else _USUAL)
    near = (usual for slack in (2, _OVERSHOOT) for usual in _USUAL if fits(usual, slack))
    return next(exact, None) or next(near, None) or stretching(low, high)


def stretching(low: float, high: float) -> Normalization:
    span = high - low or 1.0
    return Normalization(f"stretched from {low:.3g} to {high:.3g}", (-low / span,), (1 / span,))


def true_colours(image: Array, normalization: Normalization) -> tuple[Array, str | None]:
    """uint8 `[height, width, 3]`, and what it cannot show of the values."""
    with np.errstate(all="ignore"):
        levels = _levels(image.astype(np.float32), normalization)
    problem, is_broken = None, None
    low, high = levels.min(), levels.max()
    if not np.isfinite([low, high]).all():
        is_broken = ~np.isfinite(levels).all(2)
        levels[is_broken], problem = 0, "NaN or infinity, drawn in magenta"
    elif low < -_OVERSHOOT or high > 255 + _OVERSHOOT:
        problem = "values beyond black or white"
    colours = np.empty((*image.shape[:2], 3), np.uint8)
    colours[:] = levels.clip(0, 255).round()
    if is_broken is not None:
        colours[is_broken] = _NOT_A_NUMBER
    return colours, problem
