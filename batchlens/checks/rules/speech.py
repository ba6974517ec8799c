"""Speech."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import takewhile

import numpy as np

from batchlens.checks.inspection import Inspection
from batchlens.checks.rule import NEEDS_MODEL, NeedsOption, Rule, SplitTallies, Violation
from batchlens.checks.setting import Setting
from batchlens.checks.tally import Hits
from batchlens.core.conventions.convention import Role
from batchlens.core.printable import counted
from batchlens.core.ragged import first_of_group
from batchlens.core.values import Array, type_label
from batchlens.speech.sound import (
    ENGLISH_START,
    START,
    WHISPER_BINS,
    WHISPER_FRAMES,
    bins_by_frames,
    feature_matrix,
    features_path,
    is_start_token,
)
from batchlens.views.passage import TIMESTAMP

_TASKS = ("<|transcribe|>", "<|translate|>")
_NO_SPEECH = ("<|nospeech|>", "<|nocaptions|>")
_NOT_LANGUAGES = (START, *_TASKS, "<|notimestamps|>", "<|endoftext|>")
_NEEDS_TRANSCRIPTS = "needs audio features and labels"
_NEEDS_WHISPER = "needs Whisper's tokenizer"


def _has_transcripts(setting: Setting) -> bool:
    convention = setting.convention
    return bool(features_path(convention)) and Role.LABELS in convention.roles and setting.generates


def _rows(block: Inspection, role: Role) -> list[Array]:
    column = block.reading.column(role)
    return [] if column is None else list(map(column.row, range(len(column.layout))))


def _bins(features: Array) -> int | None:
    """The number of mel bins. None if either axis could be the bins."""
    mel = bins_by_frames(features)
    return None if mel is None or mel.shape[1] in WHISPER_BINS else len(mel)


class DoubleStart(Rule):
    """Collated labels that begin with the decoder's start token, which the model adds again.

    Why: The model trains on two start tokens and is then prompted with one. The loss looks fine,
    and the transcripts get worse.

    Fix: In the collator, cut the first label where it is `model.config.decoder_start_token_id`.
    Whisper's `bos_token_id` is another token, so a test for that never cuts.

    Quiet: Stored samples, which rightly begin with it, and batches whose own `decoder_input_ids`
    have it once.
    """

    name = "double-start"
    severity = "error"
    message = "The labels begin with the start token, which the model adds again."

    def lacks(self, setting: Setting) -> str | None:
        if not _has_transcripts(setting):
            return _NEEDS_TRANSCRIPTS
        if setting.tokenizer and START not in setting.specials.added:
            return _NEEDS_WHISPER
        is_batch = setting.stage == "batch"
        return None if is_batch else NeedsOption("needs a collator, or a saved batch")

    def look(self, block: Inspection) -> None:
        decoder_inputs = _rows(block, Role.DECODER_INPUT)
        rows = [
            row
            for row, labels in enumerate(_rows(block, Role.LABELS))
            if len(labels) > 1 and is_start_token(int(labels[0]), block.setting.tokenizer)
            if not decoder_inputs or decoder_inputs[row][0] == decoder_inputs[row][1] == labels[0]
        ]
        block.flag_rows(self.name, rows, block.convention.roles[Role.LABELS], [0] * len(rows))


class PrefixMissing(Rule):
    """Labels for a multilingual Whisper that lack the language token or the task token.

    Why: `generate` prompts with both, so the model meets a prompt that it was not trained on.

    Fix: Give the tokenizer a `language` and a `task` before it encodes the labels. For a language
    that Whisper lacks, borrow another's token: looking up `<|bm|>` silently gives end-of-text.

    Quiet: English-only models, clips marked as having no speech, and a prefix that is masked.
    """

    name = "prefix-missing"
    severity = "warning"
    message = "The labels lack Whisper's language or task token."
    unless = ("no-targets",)
    collator_can_fix = True

    def lacks(self, setting: Setting) -> str | None:
        if not _has_transcripts(setting):
            return _NEEDS_TRANSCRIPTS
        start = setting.specials.added.get(START)
        if start == ENGLISH_START:  # Its tokenizer has the language tokens too.
            return "the model is English-only"
        return _NEEDS_WHISPER if start is None else None

    def look(self, block: Inspection) -> None:
        labels, decoder_inputs = _rows(block, Role.LABELS), _rows(block, Role.DECODER_INPUT)
        notes = [self._missing_tokens(block, ids.tolist()) for ids in decoder_inputs or labels]
        rows = [row for row, note in enumerate(notes) if note]
        path = block.convention.roles[Role.LABELS]
        block.flag_rows(self.name, rows, path, [0] * len(rows), lambda n: notes[rows[n]])

    def _missing_tokens(self, block: Inspection, ids: list[int]) -> str:
        tokenizer, added = block.tokenizer, block.setting.specials.added
        if added[START] in ids:  # Any text before it is the previous clip's.
            ids = ids[ids.index(added[START]) + 1 :]
        if not ids or ids[0] == block.convention.ignore:
            return ""
        pieces = (tokenizer.piece(token) or "" for token in ids)
        prefix = list(takewhile(lambda piece: piece in added, pieces))
        if not set(prefix).isdisjoint(_NO_SPEECH):
            return ""
        languages = [p for p in prefix if p not in _NOT_LANGUAGES and not TIMESTAMP.fullmatch(p)]
        present = {"language": languages, "task": set(prefix) & set(_TASKS)}
        missing = [name for name, tokens in present.items() if not tokens]
        return f"it has no {' or '.join(missing)} token" if missing else ""


class MelShape(Rule):
    """Features with mel bins or frames that the model does not take, or with mixed bin counts.

    Why: The encoder raises. large-v3 and turbo take 128 bins and the other Whispers 80, and all
    take 3,000 frames.

    Fix: Make the features with the processor of the model that you train, and leave its padding
    at `max_length`.

    Quiet: 80 or 128 bins when no model is given, and other models' features of any length.
    """

    name = "mel-shape"
    severity = "error"
    message = "The features have a shape that the model does not take."
    collator_can_fix = True
    bins = f"{name}/bins"

    def lacks(self, setting: Setting) -> str | None:
        return None if features_path(setting.convention) else "needs audio features"

    def look(self, block: Inspection) -> None:
        path, model = block.convention.roles[Role.FEATURES], block.setting.model
        is_whisper = bool(model.mel) if model else START in block.setting.specials.added
        mel = model and model.mel
        bins, frames = (mel[:1], mel[1]) if mel else (WHISPER_BINS, WHISPER_FRAMES)
        wanted = " or ".join(f"[{count},{frames}]" for count in bins)
        for row, sample in enumerate(block.reading.block.samples()):
            features = feature_matrix(value := sample.get(path))
            note = f"{path} is {type_label(value)}"
            if features is None:  # A waveform, unless the model is known to want features.
                wrong = is_whisper and value is not None and path.endswith("features")
            else:
                must_match = is_whisper or (model is None and features.shape[1] == frames)
                wrong = must_match and features.shape not in [(count, frames) for count in bins]
            if wrong:
                note += f", and {model.name if model else 'Whisper'} takes {wanted}"
                block.flag_rows(self.name, [row], path, note=note)
            elif features is not None and (count := _bins(features)):
                block.tally.add(self.bins, Counter([count]))
                block.flag_rows(f"{self.bins}/{count}", [row], path, note=note)

    def judge(self, tallies: SplitTallies) -> Iterator[Violation]:
        yield from super().judge(tallies)
        counts = tallies.whole.counter(self.bins)
        usual, *others = sorted(counts, key=lambda bins: (-counts[bins], bins)) or [0]
        if hits := sum((tallies.found.hits(f"{self.bins}/{bins}") for bins in others), Hits()):
            yield Violation(f"The number of mel bins is mixed. Most samples have {usual}.", hits)


class SilentAudio(Rule):
    """Features that are one value throughout, under a transcript.

    Why: The model learns to make words up from silence.

    Fix: Listen to the file. A failed decode, an empty channel or a cut past the end gives zeros.

    Quiet: A padded tail, and silence whose labels have no words.
    """

    name = "silent-audio"
    severity = "warning"
    message = "The audio is silent, and its transcript is not."
    unless = ("non-finite", "mel-shape")

    def lacks(self, setting: Setting) -> str | None:
        return None if _has_transcripts(setting) else _NEEDS_TRANSCRIPTS

    def look(self, block: Inspection) -> None:
        path = block.convention.roles[Role.FEATURES]
        if (column := block.field(Role.FEATURES)) is None:
            return
        for row, labels in enumerate(_rows(block, Role.LABELS)):
            values = column.row(row)
            if (values == values[:1]).all() and self._has_words(block.setting, labels):
                note = f"all of {path} is {values[0]:g}" if len(values) else f"{path} is empty"
                block.flag_rows(self.name, [row], path, note=note)

    def _has_words(self, setting: Setting, labels: Array) -> bool:
        tokens = np.unique(labels[labels >= 0]).tolist()
        if setting.tokenizer is None:
            return any(token < ENGLISH_START - 1 for token in tokens)
        added = set(setting.specials.added.values())
        return any(token not in added and not setting.is_blank(token) for token in tokens)


class AudioTooShort(Rule):
    """For a CTC model: a clip that gives fewer frames than its labels need. Each label takes a
    frame, and so does the blank between two equal ones.

    Why: No alignment exists, so the loss is infinite. With `ctc_zero_infinity` the clip silently
    teaches nothing.

    Fix: Drop these clips, or mend their cuts: the transcript is often that of a longer one. If most
    are too short, check that the sound is at the model's sampling rate, or use longer label units.

    Quiet: A clip with exactly as many frames as it needs, and models with a decoder.
    """

    name = "audio-too-short"
    severity = "error"
    message = "The clip has too few frames for its labels."
    unless = ("non-finite", "padding-supervised")

    def lacks(self, setting: Setting) -> str | None:
        if not _has_transcripts(setting):
            return _NEEDS_TRANSCRIPTS
        if setting.model is None:
            return "needs a CTC model" if START in setting.specials.added else NEEDS_MODEL
        return None if setting.model.subsampling else "needs a CTC model"

    def look(self, block: Inspection) -> None:
        model, sound = block.setting.model, block.field(Role.FEATURES)
        if sound is None or not block.reading.scored or not (model and model.subsampling):
            return
        if sound.is_vector != (model.subsampling.width == 1):  # Not yet what the model takes.
            return
        steps = sound.layout.lengths // model.subsampling.width
        if (mask := block.reading.column(Role.ATTENTION_MASK)) is not None:
            attended = mask.layout.count_in_runs(mask.layout.runs(mask.values != 0))
            steps = np.where(mask.layout.lengths == steps, attended, steps)
        frames, target = model.subsampling.frames(steps), block.reading.scored[0]
        offsets = np.flatnonzero(target.is_trained & (target.ids >= 0))
        is_repeat = ~first_of_group(target.ids[offsets])
        is_repeat &= ~first_of_group(target.layout.rows_of(offsets))
        labels, repeats = target.layout.count(offsets), target.layout.count(offsets[is_repeat])
        rows = np.flatnonzero(frames < labels + repeats)

        def note(number: int) -> str:
            row = rows[number]
            needs = f"{counted(labels[row], 'label')} need {labels[row] + repeats[row]:,}"
            return f"it gives {counted(frames[row], 'frame')}, and its {needs}"

        block.flag_rows(self.name, rows, block.convention.roles[Role.FEATURES], note=note)
