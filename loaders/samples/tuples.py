"""Names for the parts of a tuple such as `(ids, mask, labels)`, from one sample's values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from batchlens.core.detection.layouts import LAYOUTS
from batchlens.core.ragged import common_prefix
from batchlens.core.values import Array, is_integer, real_array, vector

_MIN_SHARED_TOKENS = 8


def positional_names(parts: Sequence[Any]) -> list[str]:
    """Those of a layout's tuple, if the parts fit one."""
    declared = (names for layout in LAYOUTS for names in layout.tuples if len(names) == len(parts))
    if fitting := next((names for names in declared if _fits(names, parts)), None):
        return list(fitting)
    names: list[str] = []
    ids: Array | None = None
    for number, part in enumerate(parts):
        name = f"field_{number}"
        if ids is None:
            # After features, small integers are their targets.
            follows_array = any(np.ndim(p) for p in parts[:number] if isinstance(p, np.ndarray))
            if is_tokens(part, parts) and (not follows_array or _exceeds_a_byte(part)):
                ids, name = part, "input_ids"
        elif _is_mask(part, ids):
            name = "attention_mask" if part.any() else name
        elif isinstance(part, np.ndarray | int | float):
            name = "labels"
        names.append(f"field_{number}" if name in names else name)
    return names


def is_tokens(value: Any, beside: Sequence[Any] = ()) -> bool:
    """A row of integers, or one for each choice. Bytes are pixels, unless labels go with them."""
    if not isinstance(value, np.ndarray) or not is_integer(value) or value.ndim not in (1, 2):
        return False
    if vector(value) is None:
        return not value.size or _exceeds_a_byte(value)
    alike = (part is not value and getattr(part, "shape", None) == value.shape for part in beside)
    return value.dtype.itemsize > 1 or any(alike)


def _exceeds_a_byte(values: Array) -> bool:
    return bool(values.max(initial=0) > np.iinfo(np.uint8).max)


def _is_mask(part: Any, ids: Array) -> bool:
    alike = isinstance(part, np.ndarray) and part.shape == ids.shape
    return alike and bool(((part == 0) | (part == 1)).all())


def _fits(names: Sequence[str], parts: Sequence[Any]) -> bool:
    """Each name ends with its kind. A mask belongs to the ids before it."""
    sequences: list[Array] = []
    for name, part in zip(names, parts, strict=True):
        if name.endswith("_ids"):
            fits = is_tokens(part) and vector(part) is not None
            sequences.append(part)
        elif name.endswith("_mask"):
            fits = _is_mask(part, sequences[-1])
            if name == "loss_mask":  # A plain row of integers may as well be tags or token types.
                fits = fits and (part.ndim > 1 or not is_integer(part))
        else:
            number = real_array(part)
            fits = number is not None and number.size == 1
            fits = fits and is_integer(np.asarray(number)) == name.endswith("_length")
        if not fits:
            return False
    return len(sequences) == 1 or _are_one_prompt(parts)


def _are_one_prompt(parts: Sequence[Any]) -> bool:
    """Two sentences and their class are stored alike, but share no prompt."""
    if parts[0].ndim > 1:  # OpenRLHF keeps the tokenizer's axis.
        return True
    shared = common_prefix(parts[0][parts[1] != 0], parts[2][parts[3] != 0])
    return bool(shared >= _MIN_SHARED_TOKENS or shared >= parts[4] > 1)
