"""The rows that a scan cannot judge, and the fields that look like supervision and have no role."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from batchlens.checks.inspection import Inspection
from batchlens.checks.rules.chats import MALFORMED, MAYBE_MALFORMED
from batchlens.checks.rules.databases import FETCH_GAPS, UNCHECKED_FETCH
from batchlens.checks.setting import Setting
from batchlens.checks.tally import Hits, Tally
from batchlens.core.block import BlockColumn
from batchlens.core.conventions.convention import Role, Task
from batchlens.core.conventions.roles import (
    LABEL_SOURCE_MASKS,
    MASK_ROLES,
    TOKEN_ROLES,
    other_purpose,
    usual_role,
)
from batchlens.core.coverage import LeftOut, samples_left_out
from batchlens.core.detection.layouts import loss_shifts_nothing
from batchlens.core.errors import BatchlensError, SampleError, reason
from batchlens.core.reading.block import BlockReading
from batchlens.core.values import Array

UNREADABLE = "unreadable-sample"
ROW_RULES = (UNREADABLE, "length-mismatch", "non-finite", MALFORMED)
"""The rules that report a row which the other rules cannot judge."""

_ROWS, _FIELDS, _VOTES = "unread rows/", "unread field/", "unread votes/"
_FAILED, _BROKEN, _MISMATCHED, _CHOICE = "failed", "broken", "mismatched", "choice"
_NO_MASK, _MALFORMED, _UNRENDERED = "no mask", "malformed", "unrendered"
# Each block votes on whether a field without a role is supervision. A field is reported on one
# certain vote, or on votes for and none against. The other two votes only choose the message.
_CERTAIN, _FOR, _AGAINST, _NO_TOKENS = "certain", "for", "against", "no tokens"
_BY_SAMPLE = "labelled by sample"
_Votes: TypeAlias = dict[str, Any]
# Ratings and sentence numbers are lists of integers too, but short or small ones.
_MIN_IDS, _SMALL_NUMBER = 8, 100
_WHY = {
    _FAILED: "they cannot be read",
    _BROKEN: "their ids, labels or events are missing or of another type",
    _MISMATCHED: "fields that go together differ in length",
    _NO_MASK: "their loss mask is missing or holds no numbers, so what is trained is not known",
    _CHOICE: "multiple-choice data is not supported",
    _MALFORMED: "they are malformed, so batchlens cannot tokenize them",
    _UNRENDERED: "batchlens cannot tokenize them",
}
_LOSS_ROLES = (Role.LABELS, *MASK_ROLES)
_ESSENTIAL_ROLES = (
    *(*TOKEN_ROLES, *_LOSS_ROLES, Role.CHOSEN_LABELS, Role.REJECTED_LABELS),
    *(Role.ATTENTION_MASK, Role.EVENT_TYPE),
)
_MAYBE_SUPERVISION = re.compile(r"mask|label|weight")
_MASK_OR_LABELS = re.compile(r"mask|label|loss_weight")
_SURELY_SUPERVISION = re.compile(r"loss_|(^|[_.])labels?($|_(ids|mask))")
_NOT_SUPERVISION = re.compile(
    r"(^|[_.])(attention|attn|pad(ding)?|special|type|segment|sequence|word|offset|position|overflow"
    r"|sampling|pixel|image|video|vision|visual|audio|speech|feature|frame|patch|time|bbox|masked"
    r"|encoder|causal|prompt|p|tag|reward|score|advantage|return|value|log_?p(rob)?|entropy"
    r"|(token|sample)_loss)s?($|[_.])"
)


class CoverageGap(NamedTuple):
    left_out: LeftOut
    hits: Hits | None = None
    role: Role | None = None
    """For a field: the role that it seems meant for."""
    has_rule: bool = False
    """One of `ROW_RULES` reports these rows."""


def failed_rows(failures: Mapping[int, BatchlensError], max_listed: int) -> Tally:
    """The samples that failed to load. They are a rule's hits, and a gap even if it is ignored."""
    if not failures:
        return Tally()
    error = failures[min(failures)]
    cause = error.problem if isinstance(error, SampleError) else reason(error)
    note = f"{cause} ({error.user_frame})" if error.user_frame else cause
    hits = Hits.of(np.array(sorted(failures)), None, None, note, max_listed)
    return Tally({UNREADABLE: hits, _ROWS + _FAILED: replace(hits, note="")})


def unjudged_rows(reading: BlockReading, max_listed: int) -> Tally:
    all_rows, roles, tally = reading.all_rows, reading.convention.roles, Tally()
    if (path := reading.unreadable) is not None:
        kind = _CHOICE if reading.is_multiple_choice else _BROKEN
        _flag(tally, _ROWS + kind, all_rows.indices, path, max_listed)
    elif reading.block is not all_rows:
        mismatched = np.setdiff1d(all_rows.indices, reading.block.indices)
        _flag(tally, _ROWS + _MISMATCHED, mismatched, None, max_listed)
    masks = roles.keys() & set(MASK_ROLES) if reading.convention.task is Task.CAUSAL else set()
    if masks:
        unknown = _without_usable_mask(reading, masks)
        _flag(tally, _ROWS + _NO_MASK, unknown, roles[min(masks)], max_listed)
    missing = [row for row, events in enumerate(reading.events) if events is None]
    _flag(tally, _ROWS + _BROKEN, reading.block.indices[missing], None, max_listed)
    return tally


def unrendered_rows(
    block: Inspection, failures: Mapping[int, BatchlensError], max_listed: int
) -> Tally:
    tally, indices = Tally(), np.array(sorted(failures), np.int64)
    is_malformed = np.isin(indices, [*block.flagged(MALFORMED), *block.flagged(MAYBE_MALFORMED)])
    _flag(tally, _ROWS + _MALFORMED, indices[is_malformed], None, max_listed)
    if len(others := indices[~is_malformed]):
        note = reason(failures[others[0]])
        tally.add(_ROWS + _UNRENDERED, Hits.of(others, None, None, note, max_listed))
    return tally


def _without_usable_mask(reading: BlockReading, masks: set[Role]) -> Array:
    """A row that has labels need not have a mask, but a mask that it has must hold numbers."""
    block, roles = reading.block, reading.convention.roles
    if not reading.scored:
        return block.indices
    unread = (block.cells(roles[role]) for role in masks if reading.column(role) is None)
    rows = [row for cells in unread for row, cell in enumerate(cells) if cell is not None]
    return block.indices[rows]


def _flag(tally: Tally, key: str, indices: Array, path: str | None, max_listed: int) -> None:
    if len(indices):
        tally.add(key, Hits.of(np.unique(indices), path, None, "", max_listed))


def fields_without_role(reading: BlockReading, setting: Setting, max_listed: int) -> Tally:
    tally, all_rows, convention = Tally(), reading.all_rows, setting.convention
    unused = dict(all_rows.without_role)
    if convention.task is Task.CLASSIFICATION:
        masks = (convention.roles.get(role, "") for role in MASK_ROLES)
        unused |= {path: all_rows.columns[path] for path in masks if path in all_rows.columns}
    for path, column in unused.items():
        if column.layout.total and (votes := _votes(path, column, reading, setting)) is not None:
            indices = all_rows.indices[column.layout.lengths > 0]
            _flag(tally, _FIELDS + path, indices, path, max_listed)
            tally.add(_VOTES + path, Counter(vote for vote, cast in votes.items() if cast))
    return tally


def _votes(
    path: str, column: BlockColumn, reading: BlockReading, setting: Setting
) -> _Votes | None:
    """A vote is cast if any row casts it, so the result does not depend on the size of blocks."""
    convention, role, name = setting.convention, usual_role(path), path.lower()
    is_vector = column.is_vector and column.layout.lengths.max() > 1
    is_ids = is_vector and column.dtype.kind in "iu"
    is_labelled = Role.LABELS in convention.roles
    is_refused = convention.rationale is not None and path in convention.rationale.fields
    if role in setting.switched_off or is_refused or other_purpose(path):
        return None
    if convention.task is Task.CLASSIFICATION:  # With one label a sample, no mask is used.
        return {_CERTAIN: True, _BY_SAMPLE: True} if role in MASK_ROLES and is_vector else None
    if is_labelled and role is Role.LABELS:
        return _votes_on_second_labels(column, reading) if is_ids else None
    last_name = name.rpartition(".")[2]
    is_label_source = last_name == "mask" and loss_shifts_nothing(convention.roles)
    if is_labelled and (is_label_source or last_name in LABEL_SOURCE_MASKS):
        return None  # The labels were made from it.
    if role in _ESSENTIAL_ROLES and role not in convention.roles:
        if role is Role.ATTENTION_MASK and is_vector:  # An additive mask needs no role.
            return {_FOR: (column.values > 0).any(), _AGAINST: (column.values < 0).any()}
        fits = is_ids if role in (*TOKEN_ROLES, Role.EVENT_TYPE) else is_vector
        return {_CERTAIN: True} if fits or (role in _LOSS_ROLES and convention.has_tokens) else None
    if convention.task is Task.UNKNOWN and is_ids and Role.INPUT not in setting.switched_off:
        in_long_rows = np.repeat(column.layout.lengths >= _MIN_IDS, column.layout.lengths)
        has_ids = (column.values[in_long_rows] > _SMALL_NUMBER).any()
        return {_FOR: has_ids, _AGAINST: (column.values < 0).any(), _NO_TOKENS: True}
    if not (convention.has_tokens and is_vector) or "attention" in name:
        return None
    if _NOT_SUPERVISION.search(name) and not _SURELY_SUPERVISION.search(name):
        return None
    if convention.rollouts and convention.has_loss and not _MASK_OR_LABELS.search(name):
        return None  # RL trainers keep many values for each token: ratios, weights, flags, the KL.
    if _MAYBE_SUPERVISION.search(name):
        return {_CERTAIN: True}
    return _votes_by_value(column, reading)


def _votes_on_second_labels(column: BlockColumn, reading: BlockReading) -> _Votes | None:
    """Harmless are tags, which ignore no position, and a shifted copy, which trains as many ±1."""
    if (labels := reading.column(Role.LABELS, reading.all_rows)) is None:
        return None

    def trained(each: BlockColumn) -> Array:
        return each.layout.count(np.flatnonzero(each.values != reading.convention.ignore))

    counts = trained(column)
    differs = (counts < column.layout.lengths) & (abs(counts - trained(labels)) > 1)
    return {_CERTAIN: differs.any()}


def _votes_by_value(column: BlockColumn, reading: BlockReading) -> _Votes:
    """A mask is zeros and ones, one for each token or one fewer. Labels hold the ignore value."""
    lengths, values = column.layout.lengths, column.values
    fits = lengths == 0
    for role in (*TOKEN_ROLES, Role.LABELS):
        if (ids := reading.column(role, reading.all_rows)) is not None:
            fits |= np.isin(ids.layout.lengths - lengths, (0, 1))
    fitting = values if fits.all() else values[np.repeat(fits, lengths)]
    return {
        _CERTAIN: column.dtype.kind == "i" and (fitting == reading.convention.ignore).any(),
        _FOR: (fitting == 0).any(),
        _AGAINST: not (fits.all() and ((values >= 0) & (values <= 1)).all()),
    }


def gaps_in(tally: Tally, split: str, collated: bool = False) -> Iterator[CoverageGap]:
    after = ", after the collator" if collated else ""
    for kind, hits in tally.with_prefix(_ROWS).items():
        hint = f"`batchlens show --idx {hits.indices[0]}` shows the first."
        left_out = samples_left_out(split, hits.count, _WHY[kind] + after, hint, was_scanned=True)
        yield CoverageGap(left_out, hits, has_rule=kind not in (_CHOICE, _NO_MASK, _UNRENDERED))
    for path, hits in tally.with_prefix(_FIELDS).items():
        votes = tally.counter(_VOTES + path)
        if votes[_CERTAIN] or (votes[_FOR] and not votes[_AGAINST]):
            why, hint, role = _explain_field(path, int(hits.indices[0]), votes)
            left_out = LeftOut("field", path, why + after, hits.count, split, hint)
            yield CoverageGap(left_out, hits, role)


def fetch_gaps(stored: Tally, split: str) -> Iterator[CoverageGap]:
    """The samples for which the user's own query gave rows that were not checked for leaks."""
    for kind, hits in stored.with_prefix(UNCHECKED_FETCH).items():
        why, hint = FETCH_GAPS[kind]
        hint = hint.format(first=hits.indices[0])
        yield CoverageGap(samples_left_out(split, hits.count, why, hint), hits)


def read_failures(tally: Tally) -> Tally:
    """The only gap in the stored samples that still matters when a collator's rows are judged."""
    return Tally({key: hits for key, hits in tally.items() if key == _ROWS + _FAILED})


def _explain_field(path: str, first: int, votes: Counter[str]) -> tuple[str, str, Role]:
    if votes[_BY_SAMPLE]:
        why = "the samples are read as classification, which has no loss mask"
        hint = "If the loss uses it, --field labels= makes batchlens ignore the class label."
        return why, hint, Role.LOSS_MASK
    if (role := usual_role(path)) is not None and first:
        why = f"it has no role, since it first appears in sample {first}"
        return why, f"Give every sample the same fields, or pass --field {role.value}={path}.", role
    if role is None and votes[_NO_TOKENS]:
        why = "it looks like token ids, and has no role"
        return why, f"If it is the input, pass --field input={path}.", Role.INPUT
    role = role or (Role.LABELS if re.search("label|target", path.lower()) else Role.LOSS_MASK)
    hint = f"If the loss uses it, pass --field {role.value}={path}."
    return "it looks like a mask or labels, and has no role", hint, role
