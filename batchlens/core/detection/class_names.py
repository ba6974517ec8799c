"""Names for labels that have none of their own: those of the field they were made from, or the
model's."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from batchlens.core.conventions.convention import Convention, Role, Task
from batchlens.core.conventions.roles import is_choice, role_value
from batchlens.core.sample import Sample
from batchlens.core.values import Array, flattened, is_float, is_integer

_LABELLED = (Task.CLASSIFICATION, Task.TAGGING, Task.UNKNOWN)


def with_class_names(
    convention: Convention,
    rows: Sequence[Sample],
    stored: Sequence[Sample],
    names: Mapping[str, Sequence[str]],
    model_names: Callable[[], tuple[str, ...]],
) -> Convention:
    """`names` are by field of the `stored` samples, which a collator may have made `rows` of."""
    convention = replace(convention, field_classes={p: tuple(n) for p, n in names.items()})
    if convention.classes or convention.task not in _LABELLED or not rows:
        return convention
    values = [role_value(row, convention, Role.LABELS) for row in rows]
    labels = [flattened(value) for value in values]
    known = [each for each in labels if each is not None]
    if not known or is_choice(role_value(rows[0], convention, Role.INPUT), values[0]):
        return convention
    if not all(map(is_integer, known)):
        is_multi_hot = all(is_float(each) and each.size > 1 for each in known)
        classes = model_names() if is_multi_hot else ()
        return replace(convention, classes=classes) if len(classes) == known[0].size else convention
    if len(stored) == len(rows) and (path := _origin(labels, stored, names)):
        return replace(convention, classes=tuple(names[path]))
    # A list of integers for a whole sample may be flags as well as classes.
    holds_ids = convention.task is Task.TAGGING or all(each.size == 1 for each in known)
    return replace(convention, classes=model_names()) if holds_ids else convention


def _origin(
    labels: Sequence[Array | None], stored: Sequence[Sample], names: Mapping[str, Sequence[str]]
) -> str | None:
    """The one field whose values the labels repeat, as they do `label` or `ner_tags`."""
    fits = {}
    for path, classes in names.items():
        pairs = [
            (own[own >= 0], source[source >= 0])
            for own, sample in zip(labels, stored, strict=True)
            if own is not None and (source := flattened(sample.get(path))) is not None
        ]
        if pairs and all(own.max(initial=0) < len(classes) for own, _ in pairs):
            count = sum(_repeats(own, source) for own, source in pairs)
            # A long text loses its last tags when it is truncated. A single class has no excuse.
            is_single = all(len(own) <= 1 for own, _ in pairs)
            if count == len(pairs) or (not is_single and 2 * count > len(pairs)):
                fits[path] = count
    best = [path for path, count in fits.items() if count == max(fits.values())]
    return best[0] if len({tuple(names[path]) for path in best}) == 1 else None


def _repeats(labels: Array, source: Array) -> bool:
    """Each piece of a word may have a label, so there may be more of them than tags."""
    if len(source) <= 1:
        return np.array_equal(labels, source)
    remaining = iter(labels.tolist())
    return all(tag in remaining for tag in source.tolist())
