"""How two models did on the same clips: the record, its totals, and the word diff."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

Side = Literal["pytorch", "onnx"]
SIDES: dict[Side, str] = {"pytorch": "PyTorch", "onnx": "ONNX"}
Verdict = Literal["passed", "failed", "incomplete"]
SAME, SUBSTITUTED, DELETED, INSERTED = "=SDI"


@dataclass(frozen=True)
class Hypothesis:
    text: str
    words: str
    """The text as it was scored."""
    edits: str
    """One of `=SDI` for each step of the alignment with the reference."""
    character_errors: int
    seconds: float = 0

    @property
    def errors(self) -> int:
        return len(self.edits) - self.edits.count(SAME)


@dataclass(frozen=True)
class ClipResult:
    """Both models' transcripts of one clip. The field names are keys of the results file."""

    name: str
    text: str
    reference: str
    """The transcript as it was scored."""
    pytorch: Hypothesis
    onnx: Hypothesis
    prompt: str
    same_tokens: bool
    logit_difference: float
    notes: tuple[str, ...] = ()
    """How the audio was converted, such as by resampling."""

    @classmethod
    def of(cls, fields: Mapping[str, Any]) -> ClipResult:
        """The reverse of `asdict`. Other fields are ignored."""
        parts = {name: fields[name] for name in cls.__dataclass_fields__}
        parts |= {side: Hypothesis(**parts[side]) for side in SIDES}
        parts["notes"] = tuple(parts["notes"])
        return cls(**parts)

    def side(self, side: Side) -> Hypothesis:
        return self.pytorch if side == "pytorch" else self.onnx

    @property
    def words(self) -> int:
        return len(self.reference.split())

    @property
    def extra_errors(self) -> int:
        return self.onnx.errors - self.pytorch.errors

    @property
    def sort_key(self) -> tuple[int, bool, int]:
        """Higher is worse. Errors that the export added outweigh those that both models make."""
        return self.extra_errors, not self.same_tokens, self.onnx.errors


@dataclass(frozen=True)
class Parity:
    language: str
    model: str
    adapter: str
    data: str
    tolerance: float
    """In WER points."""
    sizes: Mapping[Side, int]
    clips: Sequence[ClipResult]
    left_out: Sequence[str] = ()
    """A message for each clip that could not be measured."""
    mismatches: Sequence[str] = ()
    """A message for each input, base or adapter, that differs between the two models."""

    @property
    def words(self) -> int:
        return sum(clip.words for clip in self.clips)

    def wer(self, side: Side) -> float:
        return 100 * sum(clip.side(side).errors for clip in self.clips) / self.words

    def cer(self, side: Side) -> float:
        characters = sum(len(clip.reference) for clip in self.clips)
        return 100 * sum(clip.side(side).character_errors for clip in self.clips) / characters

    def seconds(self, side: Side) -> float:
        return sum(clip.side(side).seconds for clip in self.clips)

    @property
    def points(self) -> float:
        """ONNX's WER minus PyTorch's. From counts, so rounding cannot push it past a tolerance."""
        return 100 * sum(clip.extra_errors for clip in self.clips) / self.words

    @property
    def relative(self) -> float | None:
        """The difference as a share of PyTorch's WER, unless that is 0."""
        return self.points / wer if (wer := self.wer("pytorch")) else None

    @property
    def identical(self) -> int:
        return sum(clip.same_tokens for clip in self.clips)

    @property
    def logit_difference(self) -> float:
        return max(clip.logit_difference for clip in self.clips)

    @property
    def verdict(self) -> Verdict:
        if self.points > self.tolerance:
            return "failed"
        # Against another adapter or base, the figures do not measure the export.
        return "incomplete" if self.left_out or self.mismatches else "passed"


class AlignedWord(NamedTuple):
    """One word of a model's transcript, and its edit. A deleted word has no text."""

    text: str
    edit: str


class WordDiffColumn(NamedTuple):
    """One position of the word diff. A side is None where only the other inserted a word."""

    reference: str
    pytorch: AlignedWord | None
    onnx: AlignedWord | None


def _slots(hypothesis: Hypothesis) -> Iterator[list[AlignedWord]]:
    """Alternates between the words inserted before a reference word, and that word's match."""
    words = iter(hypothesis.words.split())
    inserted: list[AlignedWord] = []
    for edit in hypothesis.edits:
        word = AlignedWord("" if edit == DELETED else next(words, ""), edit)
        if edit == INSERTED:
            inserted.append(word)
        else:
            yield from (inserted, [word])
            inserted = []
    yield inserted


def word_diff(clip: ClipResult) -> list[WordDiffColumn]:
    """All three texts, aligned by the edits that the WER counted."""
    slots = [*(slot for word in clip.reference.split() for slot in ("", word)), ""]
    return [
        WordDiffColumn(word, *(side[n] if n < len(side) else None for side in sides))
        for word, *sides in zip(slots, _slots(clip.pytorch), _slots(clip.onnx), strict=True)
        for n in range(max(map(len, sides)))
    ]
