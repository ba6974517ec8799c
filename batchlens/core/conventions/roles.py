"""Which field plays which role, going by the names that the usual libraries use."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from batchlens.core.conventions.convention import Convention, Role
from batchlens.core.errors import BatchlensError
from batchlens.core.sample import Sample
from batchlens.core.values import Array, is_integer, leaves, vector


def _under(prefix: str, *names: str) -> tuple[str, ...]:
    return tuple(f"{prefix}{separator}{name}" for name in names for separator in "_.")


# For each role, its names in order of preference. A dotted path matches by its end.
ROLE_NAMES: dict[Role, tuple[str, ...]] = {
    Role.CHOSEN: (*_under("chosen", "ids", "input_ids"), "input_ids_chosen", "chosen"),
    Role.CHOSEN_MASK: (*_under("chosen", "attention_mask", "mask"), "attention_mask_chosen"),
    Role.CHOSEN_LABELS: _under("chosen", "labels"),
    Role.REJECTED: (*_under("rejected", "ids", "input_ids"), "input_ids_rejected", "rejected"),
    Role.REJECTED_MASK: (*_under("rejected", "attention_mask", "mask"), "attention_mask_rejected"),
    Role.REJECTED_LABELS: _under("rejected", "labels"),
    Role.PROMPT: (*_under("prompt", "ids", "input_ids"), "prompts", "prompt"),
    Role.PROMPT_MASK: _under("prompt", "mask", "attention_mask"),
    Role.COMPLETION: (
        *_under("completion", "ids", "input_ids"),
        *("response_ids", "responses", "completion", "response"),
    ),
    Role.INPUT: (
        *("input_ids", "tokens", "token_ids", "ids", "x", "inputs", "input"),
        *("input_tokens", "source_ids", "src_tokens"),
    ),
    Role.LABELS: (
        *("shift_labels", "labels", "label", "label_ids", "y", "targets", "target"),
        *("target_ids", "lm_labels", "ner_tags"),
    ),
    Role.ATTENTION_MASK: ("attention_mask", "attn_mask", "source_mask", "input_mask"),
    Role.LOSS_MASK: (
        *("loss_mask", "loss_masks", "loss_weights", "loss_weight", "label_mask", "labels_mask"),
        *("tool_mask", "response_mask", "completion_mask"),
    ),
    Role.ASSISTANT_MASK: ("assistant_masks", "assistant_mask"),
    Role.POSITIONS: ("position_ids", "input_pos"),
    Role.DOC_LENGTHS: ("seq_lengths", "seq_lens", "doc_lens"),
    Role.DOC_OFFSETS: ("cu_seq_lens_q", "cu_seq_lens", "cu_seqlens"),
    Role.DOC_IDS: ("seq_idx", "document_ids"),
    Role.TOKEN_TYPES: ("token_type_ids",),
    Role.IMAGE_GRID: ("image_grid_thw",),
    Role.DECODER_INPUT: ("decoder_input_ids",),
    Role.FEATURES: ("input_features", "input_values", "pixel_values"),
    Role.EVENTS: ("event_sequence", "events"),
    Role.EVENT_TYPE: ("event_type_ids",),
    Role.TIME: ("timestamps_float", "timestamps", "times", "relative_ts"),
    Role.ENTITY: ("entity", "entities", "entity_id", "token_address", "token_addresses"),
    Role.CUTOFF: ("t_cutoff", "t_cutoffs", "cutoff", "cutoffs"),
}
TEXT_FIELDS = ("text", "content", "sentence", "question", "instruction", "conversation")
"""A record with one of these fields, or one of those above, is a sample."""
TOKEN_ROLES = (
    *(Role.INPUT, Role.PROMPT, Role.COMPLETION),
    *(Role.CHOSEN, Role.REJECTED, Role.DECODER_INPUT),
)
LABEL_ROLES = (Role.LABELS, Role.CHOSEN_LABELS, Role.REJECTED_LABELS)
_ANY_TYPE = (Role.LABELS, Role.FEATURES, Role.IMAGE_GRID, Role.TIME, Role.ENTITY, Role.CUTOFF)
# The collators that read these masks build the labels from them, so stored labels win.
LABEL_SOURCE_MASKS = ("completion_mask", "assistant_masks", "assistant_mask", "label_mask")
MASK_ROLES = (Role.LOSS_MASK, Role.ASSISTANT_MASK)
# Four or more, since a class may be named `[18, 25]`.
_PRINTED_ROW = re.compile(r"(\w+\()?[\[(\s]*((-?[\d.]+|true|false)[,\s]+){3}[-\dtf]", re.I)


def is_printed_row(value: Any) -> bool:
    """Numbers that were stored as text, such as `"[-100, -100, 5, 9]"`."""
    return isinstance(value, str) and _PRINTED_ROW.match(value) is not None


def token_vector(value: Any) -> Array | None:
    ids = vector(value)
    return ids if ids is not None and (is_integer(ids) or not ids.size) else None


def assign_roles(
    samples: Sequence[Sample], given: Mapping[Role, str], strict: bool = True
) -> dict[Role, str]:
    """The roles that the user gave, and a guess at each of the others."""
    values: dict[str, Any] = {}
    additive = set()  # Such a mask attends where it is 0, so only the pad token tells the padding.
    for sample in samples:
        for path, value in leaves(sample.everything):
            if values.get(path) is None:
                values[path] = value
            mask = vector(value) if "mask" in path else None
            if mask is not None and (mask.astype(np.float64) <= -1000).any():
                additive.add(path)
    given = _existing(given, samples, values, strict)
    roles = {role: path for role, path in given.items() if path}

    def claim(role: Role, names: Sequence[str]) -> None:
        # `--field labels=input_ids` leaves that field free to be the input too.
        taken = additive | {p for r, p in roles.items() if (role, r) != (Role.INPUT, Role.LABELS)}
        free = [p for p, v in values.items() if p not in taken and _can_play(role, v)]
        found = (p for name in names for p in sorted(free, key=len) if _is_named(p, name))
        if role not in given and (path := next(found, None)):
            roles[role] = path

    for role, names in ROLE_NAMES.items():
        if role is Role.LOSS_MASK and Role.COMPLETION in roles:
            claim(Role.COMPLETION_MASK, _under("completion", "mask", "attention_mask"))
        elif Role.LABELS in roles:
            names = tuple(name for name in names if name not in LABEL_SOURCE_MASKS)
        claim(role, names)
    if roles.get(Role.INPUT) == "tokens":  # torchtune, whose mask is True where nothing trains.
        if Role.LABELS not in roles:
            claim(Role.IGNORE_MASK, ["mask"])
    elif Role.ATTENTION_MASK not in roles:
        claim(Role.ATTENTION_MASK, ["mask"])
    if not roles.keys() & {*TOKEN_ROLES, Role.FEATURES, Role.EVENTS, Role.EVENT_TYPE}:
        if "input_ids" in values and Role.INPUT not in given:
            roles[Role.INPUT] = "input_ids"  # Reading it then says what is wrong with it.
        else:
            claim(Role.INPUT, [path for path, value in values.items() if _looks_like_tokens(value)])
    return roles


def _existing(
    given: Mapping[Role, str], samples: Sequence[Sample], values: Mapping[str, Any], strict: bool
) -> dict[Role, str]:
    """The given roles without those whose field no sample has. If `strict`, that is an error."""
    lists = (value for value in values.values() if isinstance(value, list))
    event_keys = {k for items in lists for e in items[:32] if isinstance(e, dict) for k in e}
    existing = {}
    for role, path in given.items():
        is_event_key = role in (Role.EVENT_TYPE, Role.TIME) and path in event_keys
        if not path or not samples or is_event_key or any(path in sample for sample in samples):
            existing[role] = path
        elif strict:
            raise BatchlensError(
                f"There is no field {path!r} to use as {role.value}.",
                f"The fields are {', '.join(values)}.",
            )
    return existing


@lru_cache(1024)
def usual_role(path: str) -> Role | None:
    """The role that a field of this name has in the usual libraries."""
    named = (role for role, names in ROLE_NAMES.items() if any(_is_named(path, n) for n in names))
    return next(named, None)


def is_choice(ids: Any, label: Any) -> bool:
    """A multiple-choice sample: one row of ids for each answer, and the number of the right one."""
    rows = ids if isinstance(ids, list) or (isinstance(ids, np.ndarray) and ids.ndim == 2) else ()
    is_number = isinstance(label, int) or (isinstance(label, np.ndarray) and not label.ndim)
    return is_number and len(rows) > 1 and all(token_vector(row) is not None for row in rows)


def _is_named(path: str, name: str) -> bool:
    return path.lower() == name.lower() or path.lower().endswith(f".{name}")


def _can_play(role: Role, value: Any) -> bool:
    if role is Role.EVENTS:
        records = isinstance(value, list) and any(isinstance(item, dict) for item in value[:8])
        return records or (isinstance(value, np.ndarray) and not value.size)
    if role in _ANY_TYPE:
        return value is not None
    if role in MASK_ROLES and is_printed_row(value):
        return True  # Reading it then says what is wrong with it.
    return (token_vector(value) if role in TOKEN_ROLES else vector(value)) is not None


def _looks_like_tokens(value: Any) -> bool:
    ids = token_vector(value)
    return ids is not None and len(ids) > 2 and bool(ids.min() >= 0 and ids.max() > 1)


def role_value(sample: Sample, convention: Convention, role: Role) -> Any:
    return sample.get(convention.roles[role]) if role in convention.roles else None


def role_vector(sample: Sample, convention: Convention, role: Role) -> Array | None:
    return vector(role_value(sample, convention, role))
