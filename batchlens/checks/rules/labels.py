"""Labels."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from batchlens.checks.inspection import Inspection
from batchlens.checks.rule import NEEDS_LOSS, Evidence, Rule, Verdict
from batchlens.checks.rules.model import IdOutOfRange, sizes, unknown_to
from batchlens.checks.setting import Setting
from batchlens.core.conventions.convention import Role, Task
from batchlens.core.printable import counted
from batchlens.core.ragged import NOWHERE, among, leading
from batchlens.core.reading.sample import read
from batchlens.core.reading.track import BlockTrack
from batchlens.core.values import Array

_BROKEN_IDS = ("dtype-too-narrow", "id-out-of-range", IdOutOfRange.past_tokenizer)
_NEEDS_LABELS = "needs labels"


def _has_labels(setting: Setting) -> bool:
    return setting.has_tokens and Role.LABELS in setting.convention.roles


class BadLabel(Rule):
    """A negative label other than the ignore value, or one past the output head or the classes.

    Why: Cross-entropy raises or, on a GPU, asserts. A -1 that was meant to be ignored is not.

    Fix: Use -100 for ignored labels, or name yours with `--ignore-index`. Count classes from 0.

    Quiet: -1 under nanoGPT's names `x` and `y`, and float labels.
    """

    name = "bad-label"
    severity = "error"
    unless = _BROKEN_IDS
    mendable = True
    past_tokenizer = f"{name}/tokenizer"

    def lacks(self, setting: Setting) -> str | None:
        roles = setting.convention.roles
        return None if _has_labels(setting) or Role.CHOSEN_LABELS in roles else _NEEDS_LABELS

    def look(self, block: Inspection) -> None:
        convention, setting = block.convention, block.setting
        if convention.task in (Task.CLASSIFICATION, Task.TAGGING):
            self._classes(block)
            return
        head = sizes(setting)["head"]
        for track in (track for track in block.reading.scored if track.labels_path):
            # Labels that equal their tokens need no second look, unless the tokens are suspect.
            low, high = track.bounds
            everywhere = track.targets is None or low < 0 or (head is not None and high >= head)
            places = np.flatnonzero(track.trained) if everywhere else track.differs  # type: ignore[arg-type]
            labels = track.wanted(places)
            bad = (labels < 0) | (labels >= head) if head else labels < 0
            limit = f", the head has {head:,} rows" if head else ""
            self._flag(
                block, self.name, track, places[bad], f"{limit}, and {convention.ignore} is ignored"
            )
            if setting.tokenizer is not None and not head:
                block.excused = (*self.unless, self.name)
                limit = f", and the tokenizer has {setting.tokenizer.size:,} tokens"
                unknown = places[unknown_to(setting.tokenizer, labels)]
                self._flag(block, self.past_tokenizer, track, unknown, limit)

    def _flag(
        self, block: Inspection, key: str, track: BlockTrack, places: Array, end: str
    ) -> None:
        labels = track.wanted(places)
        block.flag_places(key, track, places, lambda n: f"the label is {labels[n]}{end}", True)

    def _classes(self, block: Inspection) -> None:
        convention, model = block.convention, block.setting.model
        path = convention.roles[Role.LABELS]
        column = block.reading.block.columns.get(path)
        if column is None or column.dtype.kind not in "iu":
            return
        labels, classes = column.values, (model and model.classes) or len(convention.classes)
        bad = (labels < 0) & (labels != convention.ignore)
        places = column.layout.firsts(bad | (labels >= classes) if classes > 1 else bad)
        rows = column.layout.rows_of(places)
        positions = places - column.layout.starts[rows] if column.is_vector else None
        limit = f", and there are {classes:,} classes" if classes > 1 else ""
        block.flag_rows(
            self.name, rows, path, positions, lambda n: f"the label is {labels[places[n]]}{limit}"
        )

    def judge(self, evidence: Evidence) -> Iterator[Verdict]:
        setting = evidence.setting
        classified = setting.convention.task is Task.CLASSIFICATION
        withheld = classified and "test" in setting.split and evidence.share(self.name) == 1
        if (hits := evidence.found.hits(self.name)) and withheld:
            yield Verdict("No label is valid, as in a test set that withholds them.", hits, "info")
        elif hits:
            yield Verdict("A label is neither valid nor the ignore value.", hits)
        if hits := evidence.found.hits(self.past_tokenizer):
            yield Verdict("A label is past the tokenizer.", hits, "warning")


class NoTargets(Rule):
    """A sample in which nothing is trained.

    Why: It costs a forward pass and teaches nothing. A batch of them has a loss of NaN or 0.

    Fix: If the rows were truncated inside the prompt, raise the maximum length or drop them. If
    not, the marker that the masking looks for was not found.

    Quiet: Masked-LM rows that drew no mask, and filler rows that are all padding.
    """

    name = "no-targets"
    severity = "error"
    unless = ("empty-data",)
    mendable = True

    def lacks(self, setting: Setting) -> str | None:
        task, roles = setting.convention.task, setting.convention.roles
        if task is Task.EVENTS:
            return None if roles.keys() >= {Role.LABELS, Role.LOSS_MASK} else NEEDS_LOSS
        if task is Task.PREFERENCE:
            return "leaves pairs to pair-without-signal"
        return None if setting.has_loss else NEEDS_LOSS

    def look(self, block: Inspection) -> None:
        reading, roles = block.reading, block.convention.roles
        if block.convention.is_events:
            mask, labels = (
                reading.block.columns.get(roles[r]) for r in (Role.LOSS_MASK, Role.LABELS)
            )
            if mask is not None and labels is not None:
                off = mask.layout.count(np.flatnonzero(mask.values)) == 0
                rows = np.flatnonzero(off & (labels.layout.lengths > 0))
                block.flag_rows(self.name, rows, roles[Role.LOSS_MASK], widths=rows * 0)
        elif reading.scored:
            track = reading.scored[0]
            is_filler = (reading.lengths == 0) & (track.layout.lengths > 0)
            if block.setting.specials.pad is not None and track.name == "input":
                alone = track.at(track.first) == block.setting.specials.pad
                is_filler |= (reading.lengths == 1) & alone
            rows = np.flatnonzero((reading.trained_tokens == 0) & ~is_filler)
            path = track.labels_path or roles.get(Role.LOSS_MASK, track.path)
            block.flag_rows(self.name, rows, path, widths=block.widths[rows])
            if len(rows) and block.setting.stops and block.convention.task is Task.CAUSAL:
                stops = block.places_of(track, block.setting.stops)
                ends = track.end[rows]
                closed = np.searchsorted(stops, ends) > np.searchsorted(
                    stops, np.maximum(ends - 2, track.first[rows])
                )
                block.flag_rows(f"{self.name}/open", rows[~closed], path)

    def judge(self, evidence: Evidence) -> Iterator[Verdict]:
        never_masked = evidence.share(self.name) == 1 and evidence.rows >= 32
        if evidence.setting.convention.task is Task.MASKED_LM and not never_masked:
            return
        if hits := evidence.found.hits(self.name):
            cut, length = truncated_without_targets(evidence), f"{evidence.longest:,} tokens"
            has_stops = evidence.whole.number("closed") > evidence.rows / 2
            if (
                not cut
                and has_stops
                and evidence.found.hits(f"{self.name}/open").count == hits.count
            ):
                cause = "The row looks truncated: unlike the others, it ends without a stop token."
            elif not cut:
                cause = "No length limit seems to be the cause, so look at the masking."
            elif cut == hits.count:
                cause = f"The row looks truncated: it ends at the longest length, {length}."
            else:
                cause = f"{counted(cut, 'row')} of these look truncated, at {length}."
            yield Verdict(f"Nothing is trained. {cause}", hits)


def truncated_without_targets(evidence: Evidence) -> int:
    """How many rows have nothing trained because they were cut off."""
    longest, full = evidence.longest, evidence.whole.counter("widths")[evidence.longest]
    guilty = evidence.parted(NoTargets.name, whole=True)[0].count
    if evidence.parted(NoTargets.name, whole=True)[1].count > guilty and not evidence.is_limit(
        longest
    ):
        return 0
    likely = longest > 0 and (evidence.is_limit(longest) or (guilty > 1 and full < evidence.rows))
    return evidence.parted(NoTargets.name)[0].count if likely else 0


class CopyTask(Rule):
    """A target that is identical to the input, where the loss does not shift it.

    Why: The model learns to copy. The loss falls to 0 within a few steps, and nothing is learned.

    Fix: Tokenize the target with `text_target=`, mask the input, or shift the labels by one. If
    your loss does shift them, say `--convention aligned`.

    Quiet: Causal labels that equal `input_ids`, which transformers shifts itself.
    """

    name = "copy-task"
    severity = "warning"
    message = "The target is the input itself."
    mendable = True

    def lacks(self, setting: Setting) -> str | None:
        by_token = setting.convention.task in (Task.CAUSAL, Task.SEQ2SEQ, Task.MASKED_LM)
        return None if by_token and _has_labels(setting) else "needs token labels"

    def look(self, block: Inspection) -> None:
        convention, setting, tracks = block.convention, block.setting, block.reading.tracks
        if not block.reading.scored:
            return
        text, rows = tracks[0], NOWHERE
        if convention.task is Task.SEQ2SEQ:
            alike = (text.tokens == tracks[-1].tokens) & (text.tokens > 1) & (len(tracks) == 2)
            rows = np.flatnonzero(alike & (text.at(text.first) == tracks[-1].at(tracks[-1].first)))
            same = [
                np.array_equal(text.real_ids(row), tracks[1].real_ids(row)) for row in rows.tolist()
            ]
            rows = rows[np.array(same, np.bool_)]
        elif convention.shifted:
            places = text.differs[text.wanted(text.differs) == text.at(text.differs - 1)]
            unshifted = text.layout.count(places)
            rows = np.flatnonzero((unshifted > 1) & (unshifted == text.layout.count(text.differs)))
        elif convention.task is Task.MASKED_LM:
            whole = (text.trained_tokens >= text.tokens - 2) & (text.trained_tokens > 3)
            rows = np.flatnonzero(whole & (text.layout.count(text.differs) == 0))
        elif convention.named_pre_shifted and not (setting.stated or setting.model_shifts):
            same = text.layout.count(text.differs) == 0
            rows = np.flatnonzero(same & (text.trained_tokens > 0))
        block.flag_rows(self.name, rows, tracks[-1].labels_path)

    def judge(self, evidence: Evidence) -> Iterator[Verdict]:
        # A sentence that needs no correction, or a name that translates to itself, is ordinary.
        rare = evidence.setting.convention.task is Task.SEQ2SEQ and evidence.share(self.name) < 0.01
        for verdict in super().judge(evidence):
            yield verdict._replace(severity="info" if rare else None)


class LabelShift(Rule):
    """Labels that are shifted already although the model shifts them, or that match neither way.

    Why: The model is trained to predict the token after next. The loss falls, and the text that it
    generates is nonsense.

    Fix: Give transformers `labels = input_ids`, unshifted. If your own loss shifts nothing, say
    `--convention pre-shifted`.

    Quiet: Pre-shifted labels under the names of Megatron, torchtune or nanoGPT, and `shift_labels`.
    """

    name = "label-shift"
    severity = "error"
    unless = (*_BROKEN_IDS, "bad-label", BadLabel.past_tokenizer, "copy-task")
    mendable = True
    twice, stray = f"{name}/twice", f"{name}/stray"

    def lacks(self, setting: Setting) -> str | None:
        causal = setting.convention.task is Task.CAUSAL and _has_labels(setting)
        return None if causal else "needs causal labels"

    def look(self, block: Inspection) -> None:
        convention = block.convention
        for track in block.reading.scored:
            places = track.differs[~track.padding[track.differs]]
            if track.shift:  # A document's last label was made before the next one was put there.
                places = np.setdiff1d(places, track.documents)
                places = places[~among(track.wanted(places), block.setting.stops)]
            wrong = track.layout.count(places)
            firsts = places[leading(rows := track.layout.rows_of(places))]
            many = (wrong * 5 > track.trained_tokens)[rows[leading(rows)]]
            self._flag(block, self.name, track, firsts[many])
            self._flag(block, self.stray, track, firsts[~many])
            theirs = convention.roles[Role.LABELS].rpartition(".")[2] == "labels"
            theirs &= convention.roles[Role.INPUT].endswith("input_ids")
            if not (track.shift and theirs):
                continue
            is_named = block.reading.block.sample(0).form != "tuple"  # Else the names are ours.
            if block.setting.model_shifts or (is_named and not block.setting.stated):
                block.excused = (*self.unless, self.name)
                firsts = track.spans.starts[leading(track.spans.rows)]
                block.flag_places(self.twice, track, firsts, label=True)

    def _flag(self, block: Inspection, key: str, track: BlockTrack, places: Array) -> None:
        def note(number: int) -> str:
            place = places[number : number + 1]
            label, spell = int(track.wanted(place)[0]), block.setting.spelled
            later = ", the next token" * bool(label == track.at(place + 1)[0])
            return f'"{spell(int(track.at(place)[0]))}" has the label "{spell(label)}"{later}'

        block.flag_places(key, track, places, note, label=True)

    def judge(self, evidence: Evidence) -> Iterator[Verdict]:
        found, model = evidence.found, evidence.setting.model
        if hits := found.hits(self.name):
            yield Verdict("The labels are not the tokens that they stand for.", hits)
        if (hits := found.hits(self.twice)) and model and model.shifts:
            yield Verdict(f"The labels are pre-shifted, and {model.name} shifts them again.", hits)
        elif hits:
            message = "The labels are pre-shifted, under names for which transformers shifts again."
            yield Verdict(message, hits, "warning")
        if hits := found.hits(self.stray):
            yield Verdict("A few labels are not the tokens that they stand for.", hits, "warning")


class PairWithoutSignal(Rule):
    """A preference pair whose chosen and rejected answers are the same, or one of them is empty.

    Why: Its loss is ln 2 whatever the model does, and its gradient is 0.

    Fix: Drop such pairs. If truncation made them so, raise the maximum length. `--max-seq-len`
    checks stored pairs against that length.

    Quiet: Answers that only start alike.
    """

    name = "pair-without-signal"
    severity = "error"
    message = "The pair teaches no preference."
    unless = ("empty-data",)

    def lacks(self, setting: Setting) -> str | None:
        return None if setting.convention.task is Task.PREFERENCE else "needs preference pairs"

    def look(self, block: Inspection) -> None:
        reading, limit = block.reading, block.setting.max_length
        rows = np.arange(len(reading.block))
        if len(reading.scored) == 2 and not limit:
            chosen, rejected = (track.trained_tokens for track in reading.scored)
            rows = rows[(chosen == rejected) | (chosen == 0) | (rejected == 0)]
        for row in rows.tolist():
            pair = read(reading.block.sample(row), block.convention, block.setting.tokenizer)
            sides = [track for track in pair.tracks if track.weights is not None]
            if len(sides) != 2 or not sides[0].path:  # A batch's rejected row has its partner.
                continue
            prompt = pair.track("prompt")
            apart = 0 if prompt is None or sides[0].labels is not None else (~prompt.padding).sum()
            room = None if limit is None else max(limit - apart, 0)
            whole = [side.ids[side.trained] for side in sides]
            cut = [
                side.ids[~side.padding][:room][side.trained[~side.padding][:room]] for side in sides
            ]
            stops = block.setting.stops
            if fault := _no_signal(whole, stops) or _no_signal(cut, stops, f" in {limit} tokens"):
                block.flag_rows(self.name, [row], sides[0].path, note=fault)


def _no_signal(answers: list[Array], stops: frozenset[int], within: str = "") -> str:
    chosen, rejected = answers
    if np.array_equal(chosen, rejected) and len(chosen):
        return f"chosen equals rejected{within}"
    sides = {"chosen": chosen, "rejected": rejected}
    empty = [name for name, ids in sides.items() if len(ids) < 2 and among(ids, stops).all()]
    return f"{' and '.join(empty)} {'are' if empty[1:] else 'is'} empty{within}" if empty else ""
