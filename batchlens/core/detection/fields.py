"""The fields of the samples that detection looks at, and the roles that they get in a layout."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from batchlens.core.conventions.convention import Role
from batchlens.core.conventions.roles import (
    LABEL_SOURCE_MASKS,
    MASK_ROLES,
    ROLE_NAMES,
    TOKEN_ROLES,
    is_named,
    is_printed_row,
    token_vector,
)
from batchlens.core.detection.layouts import Layout
from batchlens.core.detection.tokens import is_other_data
from batchlens.core.errors import BatchlensError
from batchlens.core.sample import Sample
from batchlens.core.tokenizer import Tokenizer
from batchlens.core.values import leaves, real_array, vector

_ANY_TYPE = (
    *(Role.LABELS, Role.FEATURES, Role.IMAGE_GRID, Role.PAST, Role.FUTURE),
    *(Role.TIME, Role.ENTITY, Role.CUTOFF),
)
_NUMBER_ROLES = (
    *(Role.PROMPT_LENGTH, Role.RESPONSE_LENGTH, Role.SAMPLE_MASK, Role.DROP_FLAG),
    *(Role.SPAN_START, Role.SPAN_END),
)


class Fields:
    def __init__(
        self,
        samples: Sequence[Sample],
        given: Mapping[Role, str],
        strict: bool,
        tokenizer: Tokenizer | None,
    ) -> None:
        """`given` is from `--field`. If `strict`, a field that no sample has is an error."""
        self.values: dict[str, Any] = {}
        """By path, the first value that is not None."""
        self.refused: dict[str, str] = {}
        """By path, why a field gets no role although its name or type suggests one."""
        for sample in samples:
            for path, value in leaves(sample.everything):
                first = self.values.get(path)
                # An empty list is read as an array, and may be a chat without turns.
                is_empty = isinstance(first, np.ndarray) and not first.size
                if first is None or (is_empty and isinstance(value, list)):
                    self.values[path] = value
                mask = vector(value) if "mask" in path else None
                if mask is not None and (mask.astype(np.float64) <= -1000).any():
                    self.refused[path] = "an additive mask, so the pad token tells the padding"
        self._paths: dict[str, list[str]] = {}
        """By the last part of their name, the shortest first."""
        for path in sorted(self.values, key=len):
            self._paths.setdefault(path.lower().rpartition(".")[2], []).append(path)
            if is_other_data(path, samples, tokenizer):
                self.refused[path] = "small or rising numbers, and not token ids"
        self.given = self._existing(given, samples, strict)

    def _existing(
        self, given: Mapping[Role, str], samples: Sequence[Sample], strict: bool
    ) -> dict[Role, str]:
        lists = (value for value in self.values.values() if isinstance(value, list))
        event_keys = {k for items in lists for e in items[:32] if isinstance(e, dict) for k in e}
        existing = {}
        for role, path in given.items():
            is_event_key = role in (Role.EVENT_TYPE, Role.TIME) and path in event_keys
            if not path or not samples or is_event_key or any(path in s for s in samples):
                existing[role] = path
            elif strict:
                raise BatchlensError(
                    f"There is no field {path!r} to use as {role.value}.",
                    f"The fields are {', '.join(self.values)}.",
                )
        return existing

    def roles_in(self, layout: Layout) -> dict[Role, str] | None:
        """None if the layout's fields are not there."""
        roles = {role: path for role, path in self.given.items() if path}
        for role, names in layout.needs.items():
            self._claim(role, names or ROLE_NAMES[role], roles)
            if role not in roles or (names and not self._may_stand_for(role, roles[role], names)):
                return None
        for role, names in layout.may_have.items():
            self._claim(role, names, roles, may_be_none=True)
        for role, names in ROLE_NAMES.items():
            # The labels were made from such a mask, and the loss reads only them.
            spent = (*layout.unused, *LABEL_SOURCE_MASKS) if Role.LABELS in roles else ()
            self._claim(role, names, roles, spent)
        return roles if roles.keys().isdisjoint(layout.lacks) else None

    def _may_stand_for(self, role: Role, path: str, names: Sequence[str]) -> bool:
        """A mask or ids under another name say nothing about the layout. A length does."""
        return role in _NUMBER_ROLES or is_named(path, *names)

    def _claim(
        self,
        role: Role,
        names: Sequence[str],
        roles: dict[Role, str],
        spent: Collection[str] = (),
        may_be_none: bool = False,
    ) -> None:
        is_off = role is Role.EXTRA_MASK and self.given.get(Role.LOSS_MASK) is not None
        if role in roles or role in self.given or is_off:
            return
        for name in names:
            for path in () if name in spent else self._paths.get(name.rpartition(".")[2], ()):
                # `--field labels=input_ids` leaves that field free to be the input too.
                owners = {r for r, p in roles.items() if p == path}
                is_free = owners <= ({Role.LABELS} if role is Role.INPUT else set())
                value = self.values[path]
                is_usable = may_be_none if value is None else _can_play(role, value)
                # The targets of events are a grid, and so may their mask be.
                is_grid_mask = role is Role.LOSS_MASK and _are_events(roles)
                is_usable |= is_grid_mask and real_array(value) is not None
                if is_free and is_usable and path not in self.refused and is_named(path, name):
                    roles[role] = path
                    return


def _are_events(roles: Mapping[Role, str]) -> bool:
    return Role.INPUT not in roles and not roles.keys().isdisjoint((Role.EVENTS, Role.EVENT_TYPE))


def _can_play(role: Role, value: Any) -> bool:
    if role is Role.EVENTS:
        records = isinstance(value, list) and any(isinstance(item, dict) for item in value[:8])
        return records or (isinstance(value, np.ndarray) and not value.size)
    if role in _ANY_TYPE:
        return True
    if role in _NUMBER_ROLES:
        return (number := real_array(value)) is not None and number.size == 1
    if role is Role.SAMPLE_LABEL:
        is_row = (row := vector(value)) is not None and len(row) > 1
        return not is_row and not is_printed_row(value)
    if role in MASK_ROLES and is_printed_row(value):
        return True  # Reading it then says what is wrong with it.
    return (token_vector(value) if role in TOKEN_ROLES else vector(value)) is not None
