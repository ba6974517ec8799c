"""Samples that cannot be used."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from batchlens.checks.inspection import Inspection
from batchlens.checks.rule import Rule, SplitTallies, Violation
from batchlens.checks.setting import Setting
from batchlens.core.block import BlockColumn
from batchlens.core.conventions.convention import Convention, Role, Task
from batchlens.core.conventions.roles import REWARD_PARTS
from batchlens.core.reading.sample import read
from batchlens.core.reading.track import BlockTrack
from batchlens.core.sample import Sample
from batchlens.core.values import Array, is_float, leaves, ragged_arrays, real_array

BAD_MASKS = ("bad-mask", "bad-mask/text")


class NotChecked(Rule):
    """Files or samples that were left out, and a field that looks like a mask or labels and has no
    role. `--select` does not hide it, and `--ignore not-checked` does.

    Why: The other rules say nothing about these, so a report without findings would not mean clean
    data.

    Fix: Bring it into the check, or check it by itself. If it is meant to be left out, pass
    `--ignore not-checked`.

    Quiet: README, tokenizer, checkpoint and marker files, pictures and sound; masks of attention,
    images or special tokens; `--limit` and `--split`, which the verdict states; samples that
    another finding reports as unreadable.
    """

    # The scan makes its findings, since they are also about files.
    name = "not-checked"
    severity = "warning"


class EmptyData(Rule):
    """A split with no samples, or a sample with no tokens or events.

    Why: An empty split trains or evaluates on nothing, and an empty sample crashes the model or
    makes its loss NaN.

    Fix: Check the filter or the tokenizer call that made it, and drop empty rows.
    """

    name = "empty-data"
    severity = "error"
    message = "The sample is empty."

    def look(self, block: Inspection) -> None:
        reading = block.reading
        if block.convention.is_events:
            rows = [n for n, events in enumerate(reading.events) if events is not None]
            empty = [row for row in rows if not reading.lengths[row]]
            block.flag_rows(self.name, empty, block.convention.events_path)
        elif tracks := [track for track in reading.tracks if track.name != "target"]:
            stored = sum(track.layout.lengths for track in tracks)
            block.flag_rows(self.name, np.flatnonzero(stored == 0), tracks[0].path)
        elif block.convention.task is Task.UNKNOWN and not reading.block.columns:
            rows = [n for n, sample in enumerate(reading.block.samples()) if not sample.fields]
            block.flag_rows(self.name, rows)

    def judge(self, tallies: SplitTallies) -> Iterator[Violation]:
        if tallies.found.number("no samples"):
            yield Violation("The split holds no samples.")
        yield from super().judge(tallies)


class NonFinite(Rule):
    """NaN or infinity in a float field or in an event's payload.

    Why: One NaN makes the loss NaN, and the next step spreads it to every weight.

    Fix: Look for a division by zero, the log of zero, a missing value or an overflow in a cast to
    16 bits.

    Quiet: -inf in an additive mask or bias, and values under a zero of their mask. In rollouts, NaN
    for a log-probability that the sampler did not give, or a reward function that did not apply.
    """

    name = "non-finite"
    severity = "error"
    message = "A value is not finite."
    collator_can_fix = True

    def look(self, block: Inspection) -> None:
        all_rows, suspects = block.reading.all_rows, set()
        for name, column in all_rows.columns.items():
            if is_float(column) and not (finite := np.isfinite(column.values)).all():
                bad = np.isinf(column.values) if _may_be_nan(name, block.convention) else ~finite
                suspects.update(column.layout.runs(bad).rows.tolist())
        if all_rows.from_batches:  # A field of a whole batch is reported at its first row.
            suspects.update(n for n, sample in enumerate(all_rows.samples()) if not sample.row)
        if Role.EVENTS in block.convention.roles:
            suspects.update(range(len(all_rows)))
        for sample in map(all_rows.sample, sorted(suspects)):
            if found := next(_non_finite(sample, block.convention), None):
                path, at, value = found
                note = f"{path}{list(at) if at else ''} is {value}"
                block.flag_samples(self.name, [sample.index], path, at[:1] or None, note)


def _non_finite(sample: Sample, convention: Convention) -> Iterator[tuple[str, list[int], str]]:
    for path, value in leaves(sample.fields if sample.row else sample.everything):
        if convention.role_of(path) is Role.EVENTS and isinstance(value, list):
            yield from ((path, [n], f"{v} in {k}") for n, k, v in _non_finite_in_events(value))
            continue
        for outer, array in ragged_arrays(value):
            if isinstance(array, np.ndarray) and is_float(array) and not np.isfinite(array).all():
                bad = ~np.isfinite(np.asarray(array))
                if _may_be_nan(path, convention):
                    bad = np.isinf(np.asarray(array))
                if "mask" in path or "bias" in path:
                    bad &= ~(array < 0)
                for mask in () if outer else _masks_for(path, array, sample, convention):
                    bad = bad & mask
                for at in np.argwhere(bad)[:1].tolist():
                    yield path, [*outer, *at], _float_text(array[tuple(at)])


def _may_be_nan(path: str, convention: Convention) -> bool:
    """Whether NaN stands for a value that is missing. A log of text is no input of any loss."""
    if not convention.rollouts:
        return False
    if (role := convention.role_of(path)) is not None:
        # The tap's `reward` is NaN if no function scored the rollout, and TRL's advantage then 0.
        is_unscored = path == "reward" and Role.ADVANTAGE in convention.roles
        return is_unscored or role is Role.SAMPLER_LOGPROBS
    return path.startswith(REWARD_PARTS) or not convention.has_tokens


def _float_text(value: Any) -> str:
    return str(float(value)).replace("nan", "NaN")


def _non_finite_in_events(records: list[Any]) -> Iterator[tuple[int, str, str]]:
    for number, record in enumerate(records):
        for key, value in record.items() if isinstance(record, Mapping) else ():
            if type(value) is float:
                if not math.isfinite(value):
                    yield number, key, _float_text(value)
            elif isinstance(value, np.ndarray) and is_float(value):
                yield from ((number, key, _float_text(v)) for v in value[~np.isfinite(value)][:1])


def _masks_for(path: str, array: Array, sample: Sample, convention: Convention) -> Iterator[Array]:
    """The masks that go with a field, shaped to broadcast over it."""
    stem, roles = path.rpartition("_")[0] or path.removesuffix("s"), convention.roles
    names = [f"{name}_mask" for name in (path, stem)]
    is_labels = convention.role_of(path) is Role.LABELS
    others = [Role.LOSS_MASK] if is_labels else [Role.ATTENTION_MASK, Role.COMPLETION_MASK]
    if convention.rollouts:
        others += [Role.LOSS_MASK, Role.EXTRA_MASK]
    names += [roles[role] for role in others if role in roles and convention.role_of(path) != role]
    for name in names:
        if (mask := real_array(sample.get(name))) is not None:
            on = np.squeeze(mask != 0) if mask.ndim > array.ndim else mask != 0
            if on.shape == array.shape[: on.ndim]:
                yield on.reshape(on.shape + (1,) * (array.ndim - on.ndim))
            elif on.shape == array.shape[-on.ndim :]:
                yield on
            elif is_labels and on.size and not array.size % on.size:  # One flag for a horizon.
                yield np.repeat(on.ravel(), array.size // on.size).reshape(array.shape)


class UnreadableSample(Rule):
    """A sample that cannot be read, lacks a field that the others have, or makes your code raise.

    Why: Training stops when it gets there, which may be hours in.

    Fix: `batchlens show --idx N` gives the whole error. Write the sample again, or drop it.
    """

    name = "unreadable-sample"
    severity = "error"
    message = "The sample cannot be read."
    unless = ("non-finite",)

    def look(self, block: Inspection) -> None:
        reading = block.reading

        def problem(row: int) -> str:
            return "; ".join(read(reading.all_rows.sample(row), block.convention).problems[:1])

        path, is_length_mismatch = reading.unreadable, block.cached(_batch_size_conflicts)
        if path is not None and not (is_length_mismatch or reading.is_multiple_choice):
            block.flag_samples(self.name, reading.all_rows.indices, path, note=problem)
        missing = [row for row, events in enumerate(reading.events) if events is None]
        block.flag_rows(self.name, missing, note="its events are missing")


def _batch_size_conflicts(block: Inspection) -> list[tuple[int, str, str]]:
    """Rows of batches whose labels or mask have another number of rows than their ids."""
    all_rows, roles, found = block.reading.all_rows, block.convention.roles, []
    paths = [roles[role] for role in (Role.LABELS, Role.ATTENTION_MASK) if role in roles]
    if not (all_rows.from_batches and paths and block.setting.has_tokens):
        return []
    for sample in all_rows.samples():
        if (batch := sample.batch) is None or batch.size < 2:
            continue
        for path in paths:
            value = batch.shared_fields.get(path)
            shape = value.shape if isinstance(value, np.ndarray) else ()
            # One label may stand for a pair of rows, and one mask may be broadcast over all.
            if shape and shape[0] > 1 and (shape[1:] or batch.size % shape[0]):
                note = f"{path} has {shape[0]:,} rows, in a batch of {batch.size:,}"
                found.append((sample.index, path, note))
    return found


class LengthMismatch(Rule):
    """Fields that must have one length and do not: ids and their labels, masks or positions.

    Why: The model raises or, if a collator pads both to one width, labels land on the wrong tokens.

    Fix: Truncate, pad and add special tokens to all of these fields in the same step. If a
    loss mask is meant to be narrower than its row, say where it stands with `--mask-on`.

    Quiet: Seq2seq labels, and a mask that its layout makes one short or as wide as the response.
    """

    name = "length-mismatch"
    severity = "error"
    message = "Fields that go together differ in length."
    collator_can_fix = True

    def look(self, block: Inspection) -> None:
        reading = block.reading
        conflicts = () if reading.unreadable else reading.length_conflicts
        for rows, path, reference, own, other in conflicts:
            note = f"{path} has {own:,} values, and {reference} {other:,}"
            block.flag_samples(self.name, reading.all_rows.indices[rows], path, note=note)
        for index, path, note in block.cached(_batch_size_conflicts):
            block.flag_samples(self.name, [index], path, note=note)
        if (lengths := reading.column(Role.DOC_LENGTHS)) is not None and reading.tracks:
            self._check_doc_lengths(block, lengths, reading.tracks[0])
        model = block.setting.model
        if model and model.shifts and block.convention.task is Task.SEQ2SEQ and reading.tracks[1:]:
            text, target = reading.tracks
            rows = np.flatnonzero(text.layout.lengths != target.layout.lengths)
            note = f"{model.name} is a causal model, whose labels have the input's length"
            block.flag_rows(self.name, rows, target.path, note=note)

    def _check_doc_lengths(self, block: Inspection, lengths: BlockColumn, text: BlockTrack) -> None:
        sums = np.diff(np.append(0, np.cumsum(lengths.values))[lengths.layout.offsets])
        room = text.layout.lengths - text.overhang + text.shift
        rows = np.flatnonzero((sums > room) | (sums < text.tokens))
        path = block.convention.roles[Role.DOC_LENGTHS]
        notes = [f"{path} adds up to {sums[row]:,}, of {text.tokens[row]:,}" for row in rows]
        block.flag_rows(self.name, rows, path, note=lambda n: notes[n])


class BadMask(Rule):
    """An attention mask that is not the mask of its ids: it starts or ends with a negative integer,
    or hides text at the start of the row.

    Why: Any value but 0 is attended, so padding of -100 is seen. A mask that is shifted, or padded
    on the other side, hides the start of the text and shows padding in its place.

    Fix: Pad the mask with 0, on the same side and in the same step as the ids. To keep a prompt out
    of the loss, ignore its labels, and leave its attention mask at 1.

    Quiet: Padding of any one token, hidden special tokens, additive masks, and masks that number
    the documents.
    """

    name = "bad-mask"
    severity = "error"
    message = "The attention mask holds a negative number."
    collator_can_fix = True
    hides_text = f"{name}/text"

    def lacks(self, setting: Setting) -> str | None:
        masks = {Role.ATTENTION_MASK, Role.PROMPT_MASK, Role.CHOSEN_MASK}
        has_mask = setting.has_tokens and setting.convention.roles.keys() & masks
        return None if has_mask else "needs an attention mask"

    def look(self, block: Inspection) -> None:
        for track in block.reading.tracks:
            if (path := track.mask_path) is not None:
                self._look_at_ends(block, path)
                if "attention" in path or "attn" in path:  # Else it may be meant for the loss.
                    self._look_at_start(block, track, path)

    def _look_at_ends(self, block: Inspection, path: str) -> None:
        mask = block.reading.block.columns[path]
        if mask.dtype.kind == "i":
            rows = mask.layout.lengths > 0
            ends = np.column_stack([mask.layout.starts[rows], mask.layout.stops[rows] - 1]).ravel()
            bad = ends[mask.values[ends] < 0]
            block.flag_values(
                self.name, path, mask.layout, bad, lambda n: f"it is {mask.values[bad[n]]}"
            )

    def _look_at_start(self, block: Inspection, track: BlockTrack, path: str) -> None:
        starts = track.layout.starts
        rows = np.flatnonzero(track.first - starts > 1)
        probes = track.ids[np.stack([starts[rows] + 1, track.first[rows] - 1])]
        is_text = (probes != track.ids[starts[rows]]) & (probes >= 0)
        rows = rows[(is_text & ~np.isin(probes, list(block.setting.specials.ids))).any(0)]
        hidden = (track.first - starts)[rows]
        block.flag_rows(
            self.hides_text, rows, path, hidden - 1, lambda n: f"it hides {hidden[n]:,} tokens"
        )

    def judge(self, tallies: SplitTallies) -> Iterator[Violation]:
        yield from super().judge(tallies)
        if hits := tallies.found.hits(self.hides_text):
            yield Violation("The attention mask hides text at the start of the row.", hits)
