"""How a scan reads a split of raw text: its form, and whether batchlens tokenizes it."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from batchlens.checks.setting import Setting
from batchlens.core.chats.encoder import TextEncoder
from batchlens.core.conventions.convention import Task
from batchlens.core.errors import SampleError
from batchlens.core.reading.raw_form import RawForm
from batchlens.core.reading.raw_text import RENAMED_ROLES, RENDERED, raw_sequences, titled_texts
from batchlens.core.reading.rendering import can_render, rendered_convention
from batchlens.core.sample import Sample
from batchlens.core.tokenizer import Tokenizer
from batchlens.loaders.dataset import Dataset
from batchlens.loaders.detection_samples import DETECTION_SAMPLES

# Tokenizing is slow, so steps are short: workers then share small files, and the app stays quick.
_STEP_CHARACTERS = 1 << 18
_MAX_STEP_ROWS = 512
_NO_TEMPLATE = "The tokenizer has no chat template, so each turn is a line `role: content`."


class RawSplit(NamedTuple):
    form: RawForm | None = None
    """None unless the samples are raw text."""
    is_rendered: bool = False
    step_rows: int = sys.maxsize
    notes: tuple[str, ...] = ()
    """What to say beside a result that counts our tokens."""

    @classmethod
    def of(cls, dataset: Dataset, may_render: bool = True) -> RawSplit:
        if dataset.convention.task is not Task.UNKNOWN:
            return cls()
        samples = []
        for index in range(DETECTION_SAMPLES):
            if dataset.can_read_ahead and dataset.split.reaches(index):
                with suppress(SampleError):
                    samples.append(dataset.split.sample(index))
        form = RawForm.of(samples)
        if form is None or not (may_render and can_render(dataset.tokenizer)):
            return cls(form)
        characters = sum(len(text) for sample in samples for _, text in titled_texts(sample))
        rows = _STEP_CHARACTERS * len(samples) // (characters + 1) + 1
        return cls(form, True, min(rows, _MAX_STEP_ROWS), tuple(_notes(samples, dataset.tokenizer)))

    def applied_to(self, setting: Setting) -> Setting:
        if (form := self.form) is None or not self.is_rendered:
            return replace(setting, raw=form)
        paths = form.answers if form.is_pair else form.fields[-1:]
        has_answers = not form.is_document and form.prompts != form.fields
        return replace(setting, raw=form, rendered=rendered_convention(paths, has_answers))


def _notes(samples: Sequence[Sample], tokenizer: Tokenizer | None) -> Iterator[str]:
    assert isinstance(tokenizer, TextEncoder)
    sequences = [each for sample in samples for each in raw_sequences(sample).values()]
    parts = (part for each in sequences for part in each.parts.values())
    yield RENDERED
    if any(each.speaks_sharegpt for each in sequences):
        yield RENAMED_ROLES
    if tokenizer.chat_templates is None and any(isinstance(part, list) for part in parts):
        yield _NO_TEMPLATE
