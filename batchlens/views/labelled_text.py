"""Text that is not tokenized yet, with its tags, its answer or its right option marked."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from batchlens.core.conventions.convention import Role
from batchlens.core.conventions.roles import role_value, token_vector
from batchlens.core.reading import raw_text
from batchlens.core.reading.sample import Reading
from batchlens.core.sample import Sample
from batchlens.core.values import leaves, real_array
from batchlens.views.spans import ANSWER, NamedSpan, tag_spans

_OPTIONS = re.compile(r"(choices|options|endings)(\.text)?")
_ENDING = re.compile(r"ending(\d)")  # SWAG has a field for each option.
_RIGHT = NamedSpan(0, 0, ANSWER, ANSWER, 2)
_KEYS = ("label", "labels", "answer", "answerKey", "answer_index", "gold")


class TextPart(NamedTuple):
    text: str
    span: NamedSpan | None = None
    is_mark: bool = False
    """A bracket, a name or a tick, and not the data's own text."""


def labelled_texts(reading: Reading) -> Iterator[tuple[str, list[TextPart]]]:
    """As `raw_text.titled_texts`."""
    sample = reading.sample
    for title, text in raw_text.titled_texts(sample):
        value, parts = sample.get(title), None
        if title == "context" and isinstance(value, str):
            parts = _bracketed(value, _answers(sample, value))
        elif (ending := _ENDING.fullmatch(title)) and str(sample.get("label")) == ending[1]:
            parts = [TextPart("✓ ", _RIGHT, True), TextPart(text, _RIGHT)]
        elif isinstance(value, list) and all(isinstance(item, str) for item in value):
            if _OPTIONS.fullmatch(title):
                parts = _options(sample, title, value)
            elif title != reading.convention.roles.get(Role.LABELS):
                parts = _tagged(reading, value)
        yield title, parts or [TextPart(text)]


def _bracketed(text: str, spans: Sequence[NamedSpan]) -> list[TextPart]:
    """The spans count in characters."""
    parts, done = [], 0
    for span in spans:
        parts += [TextPart(text[done : span.start]), TextPart("[", span, True)]
        parts += [
            TextPart(text[span.start : span.stop], span),
            TextPart(f" {span.label}]", span, True),
        ]
        done = span.stop
    return [*parts, TextPart(text[done:])]


def _answers(sample: Sample, context: str) -> list[NamedSpan]:
    """SQuAD's first answer, where its offset puts it. That may not be where its text is."""
    texts, starts = sample.get("answers.text"), token_vector(sample.get("answers.answer_start"))
    if starts is None or not len(starts) or not isinstance(texts, list) or not texts:
        return []
    start, text = max(int(starts[0]), 0), str(texts[0])
    label = ANSWER if context.startswith(text, start) else f'{ANSWER}, which should be "{text}"'
    return [NamedSpan(start, start + len(text), ANSWER, label, 2)]


def _tagged(reading: Reading, words: list[str]) -> list[TextPart] | None:
    stored, classes = (
        role_value(reading.sample, reading.convention, Role.LABELS),
        reading.convention.classes,
    )
    if isinstance(stored, list) and all(isinstance(tag, str) for tag in stored):
        classes = tuple(sorted({"O", *stored} if any("-" in t for t in stored) else {*stored}))
        stored = np.array([classes.index(tag) for tag in stored], np.int64)
    tags = token_vector(stored)
    if tags is None or len(tags) != len(words) or any(len(word.split()) > 1 for word in words):
        return None
    starts = np.cumsum([0, *(len(word) + 1 for word in words)]).tolist()
    spans = tag_spans(tags.tolist(), classes)
    spans = [span._replace(start=starts[span.start], stop=starts[span.stop] - 1) for span in spans]
    return _bracketed(" ".join(words), spans)


def _options(sample: Sample, path: str, options: list[str]) -> list[TextPart]:
    names = sample.get(path.replace(".text", ".label")) if path.endswith(".text") else None
    if not isinstance(names, list) or len(names) != len(options):
        names = list(map(str, range(len(options))))
    keys = (value for name, value in leaves(sample.fields) if name in _KEYS)
    right, parts = _option_number(next(keys, None), names, options), []
    for number, (name, option) in enumerate(zip(names, options, strict=True)):
        span = _RIGHT if number == right else None
        parts += [TextPart("\n")] if number else []
        parts += [TextPart(f"{'✓' if span else ' '} {name}  ", span, True), TextPart(option, span)]
    return parts


def _option_number(key: Any, names: list[str], options: list[str]) -> int | None:
    """From a number, a name, the option's own text, or a letter."""
    if (number := real_array(key)) is not None:
        return int(number.item()) if number.size == 1 and number.dtype.kind in "iu" else None
    letters = [chr(ord("A") + number) for number in range(len(options))]
    known = (each for each in (options, names, letters) if isinstance(key, str) and key in each)
    return next((each.index(key) for each in known), None)
