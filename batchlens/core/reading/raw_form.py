"""Which fields of a raw split hold its prompts, and which its answers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from batchlens.core.reading.raw_text import REJECTED_FIELDS, chat_of, sequence_fields
from batchlens.core.sample import Sample

_DOCUMENTS = (("text",), ("content",), ("sentence",))
_PROMPT = ("prompt",)


class RawForm(NamedTuple):
    fields: tuple[str, ...]
    """Those that make one sequence, in order. Of a pair, the chosen side."""

    @classmethod
    def of(cls, samples: Iterable[Sample]) -> RawForm | None:
        """The most common form. One with answers wins, since other rows may have lost theirs."""
        counts = Counter(filter(None, (sequence_fields(s) or _broken_chat(s) for s in samples)))
        forms = [cls(fields) for fields, _ in counts.most_common()]
        return min(forms, key=lambda form: not form._has_answer, default=None)

    def of_row(self, sample: Sample) -> RawForm:
        """A row's own form, unless it looks like what is left of this one."""
        own = RawForm(sequence_fields(sample))
        has_answer_field = any(sample.get(path) is not None for path in self.answers)
        if own.is_document or (self.is_pair and own._has_answer and not own.is_pair):
            return self if has_answer_field else own
        return own if own._has_answer or (own.fields and self.is_document) else self

    @property
    def is_document(self) -> bool:
        return self.fields in _DOCUMENTS

    @property
    def is_pair(self) -> bool:
        return len(self.answers) == 2

    @property
    def _has_answer(self) -> bool:
        return self.fields not in ((), _PROMPT, *_DOCUMENTS)

    @property
    def prompts(self) -> tuple[str, ...]:
        return self.fields if self.fields == _PROMPT else self.fields[:-1]

    @property
    def answers(self) -> tuple[str, ...]:
        """A whole chat, an answer, or the two sides of a pair. Prompts alone lack `completion`."""
        if not self._has_answer:
            return ("completion",) if self.fields == _PROMPT else ()
        last = self.fields[-1]
        return (last, REJECTED_FIELDS[last]) if last in REJECTED_FIELDS else (last,)


def _broken_chat(sample: Sample) -> tuple[str, ...]:
    """A field that is named as a chat is, and holds no turn or only some."""
    for name in ("messages", "conversations"):
        value = sample.get(name)
        is_empty = isinstance(value, np.ndarray) and not value.size
        if is_empty or (isinstance(value, list) and any(chat_of([turn]) for turn in value)):
            return (name,)
    return ()
