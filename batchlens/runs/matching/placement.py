"""Where a sample's texts are in a recorded text. What lies between them is judged later."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from typing import NamedTuple, TypeAlias

from batchlens.runs.matching.probes import LONG_PROBE
from batchlens.runs.matching.sample_texts import WORD, SampleTexts
from batchlens.runs.matching.sequences import RecordedText

Span: TypeAlias = tuple[int, int]
_MAX_OCCURRENCES = 256
_SEAM = 8
_NEVER_FOUND = "\uffff"


class Placement(NamedTuple):
    spans: tuple[Span, ...]
    """The characters that are the sample's own, in order."""
    lacks_start: bool = False
    lacks_end: bool = False
    unused: int = 0
    """How many of the sample's optional texts are not there."""
    words: frozenset[str] = frozenset()
    """Those of the sample's tools and calls, which may stand between the spans."""
    incidental: tuple[Span, ...] = ()
    """The spans that are short values of other columns. An id `a` is in any template."""

    @property
    def telling(self) -> Placement:
        return self._replace(spans=tuple(s for s in self.spans if s not in self.incidental))

    @property
    def size(self) -> int:
        return sum(stop - start for start, stop in self.spans)

    @property
    def is_cut(self) -> bool:
        return self.lacks_start or self.lacks_end

    def extent(self, length: int) -> Span:
        """A sample that was cut reaches the edge of the recorded text."""
        start, stop = self.spans[0][0], self.spans[-1][1]
        return 0 if self.lacks_start else start, length if self.lacks_end else stop

    @property
    def gaps(self) -> list[Span]:
        return [(before[1], after[0]) for before, after in pairwise(self.spans)]


def placements(sample: SampleTexts, recorded: RecordedText, rare: Sequence[str]) -> set[Placement]:
    """`rare`: excerpts that few recorded texts have. A part of a sample must hold one to count."""
    text, found = recorded.text, set()
    cores = list(_cores(sample.required, recorded))
    for optional in sample.optional if recorded.may_lack_end else ():
        cores += _cores([optional, _NEVER_FOUND], recorded)  # The cut may leave nothing else.
    values = {value for value in sample.other if len(value) < LONG_PROBE}
    for core in cores:
        for placement in _with_extras(core, [*sample.optional, *sample.other], recorded):
            short = (s for s in placement.spans if text[s[0] : s[1]] in values)
            placement = placement._replace(incidental=tuple(set(short) - set(core.spans)))
            own = "\n".join(text[start:stop] for start, stop in placement.spans)
            if not placement.is_cut:
                found.add(placement._replace(unused=sum(t not in own for t in sample.optional)))
            elif any(probe in own for probe in rare):
                found.add(placement)
    if found and sample.structures:
        # The last word may have been cut, and then only begins like one of them.
        *words, last = WORD.findall(text) or [""]
        own_words = sample.words.intersection(words)
        own_words |= {last for word in sample.words if word.startswith(last)}
        found = {placement._replace(words=own_words) for placement in found}
    return found


def _cores(required: Sequence[str], recorded: RecordedText) -> Iterator[Placement]:
    """The placements of the required texts alone."""
    text = recorded.text
    if not required:
        return
    starts = islice(_occurrences(text, required[0], 0, len(text), required[1:2]), _MAX_OCCURRENCES)
    for start in starts:
        yield from _continued(
            Placement(((start, start + len(required[0])),)), required[1:], recorded
        )
    if recorded.may_lack_end and (span := _cut_at_end(text, required[0], 0)):
        yield Placement((span,), lacks_end=True)
    for number, piece in enumerate(required if recorded.may_lack_start else ()):
        rest = required[number + 1 :]
        if recorded.may_lack_end and text and text in piece[1:-1]:
            yield Placement(((0, len(text)),), lacks_start=True, lacks_end=True)
        spans = [_cut_at_start(text, piece, len(text))]
        if number:  # The cut fell between two of its texts.
            spans += [(at, at + len(piece)) for at in islice(_occurrences(text, piece), 1)]
            if recorded.may_lack_end and (span := _cut_at_end(text, piece, 0)):
                yield Placement((span,), lacks_start=True, lacks_end=True)
        for span in filter(None, spans):
            yield from _continued(Placement((span,), lacks_start=True), rest, recorded)


def _continued(
    begun: Placement, rest: Sequence[str], recorded: RecordedText
) -> Iterator[Placement]:
    text, spans = recorded.text, begun.spans
    for number, piece in enumerate(rest):
        after = spans[-1][1]
        at = next(_occurrences(text, piece, after, len(text), rest[number + 1 : number + 2]), None)
        if recorded.may_lack_end and (span := _cut_at_end(text, piece, after)):
            yield begun._replace(spans=(*spans, span), lacks_end=True)
        if at is None:
            if recorded.may_lack_end:
                yield begun._replace(spans=spans, lacks_end=True)
            return
        spans = (*spans, (at, at + len(piece)))
    yield begun._replace(spans=spans)


def _with_extras(
    core: Placement, extras: Sequence[str], recorded: RecordedText
) -> Iterator[Placement]:
    """Those outside the core may be a neighbour's, so each is added in a placement of its own."""
    text, outside = recorded.text, []
    for extra in sorted(extras, key=len, reverse=True):
        inside = (at for gap in core.gaps for at in _occurrences(text, extra, *gap))
        if (at := next(inside, None)) is not None:
            core = core._replace(spans=tuple(sorted((*core.spans, (at, at + len(extra))))))
        else:
            outside.append(extra)
    yield core
    while options := [(*o, extra) for extra in outside for o in _beside(core, extra, recorded)]:
        *_, core, extra = min(options, key=lambda option: (option[0], -option[1].size))
        outside.remove(extra)
        yield core


def _beside(core: Placement, extra: str, recorded: RecordedText) -> Iterator[tuple[int, Placement]]:
    """The core with `extra` before or after it, and the distance between the two."""
    text, start, stop = recorded.text, core.spans[0][0], core.spans[-1][1]
    if (at := max(_occurrences(text, extra, 0, start), default=None)) is not None:
        yield start - at - len(extra), core._replace(spans=((at, at + len(extra)), *core.spans))
    elif recorded.may_lack_start and (span := _cut_at_start(text, extra, start)):
        yield start - span[1], core._replace(spans=(span, *core.spans), lacks_start=True)
    if (at := next(_occurrences(text, extra, stop), None)) is not None:
        yield at - stop, core._replace(spans=(*core.spans, (at, at + len(extra))))
    elif recorded.may_lack_end and (span := _cut_at_end(text, extra, stop)):
        yield span[0] - stop, core._replace(spans=(*core.spans, span), lacks_end=True)


def _splits_word(text: str, at: int) -> bool:
    """Only ASCII, since other scripts may have no spaces between words."""
    pair = text[max(at - 1, 0) : at + 1]
    return len(pair) == 2 and pair.isascii() and pair.isalnum()


def _occurrences(
    text: str, piece: str, start: int = 0, stop: int | None = None, following: Sequence[str] = ()
) -> Iterator[int]:
    """The answer `A` is not in `Answer:`. But a prompt may end inside a word."""
    at = start - 1
    while (at := text.find(piece, at + 1, stop)) >= 0:
        end = at + len(piece)
        goes_on = any(each.startswith(text[end : end + 1]) for each in following)
        if (at == start or not _splits_word(text, at)) and (goes_on or not _splits_word(text, end)):
            yield at


def _overlap(left: str, right: str) -> int:
    """The length of the longest end of `left` with which `right` begins."""
    at = max(len(left) - len(right), 0) - 1
    while len(right) >= _SEAM and (at := left.find(right[:_SEAM], at + 1)) >= 0:
        if right.startswith(left[at:]):
            return len(left) - at
    return next((n for n in range(min(_SEAM, len(right)), 0, -1) if left.endswith(right[:n])), 0)


def _cut_at_end(text: str, piece: str, after: int) -> Span | None:
    """Where the text ends with the start of `piece`."""
    start = len(text) - _overlap(text[max(after, len(text) - len(piece)) :], piece[:-1])
    fits = start < len(text) and (start == after or not _splits_word(text, start))
    return (start, len(text)) if fits else None


def _cut_at_start(text: str, piece: str, before: int) -> Span | None:
    """Where the text begins with the end of `piece`."""
    stop = _overlap(piece[1:], text[: min(before, len(piece))])
    return (0, stop) if stop and not _splits_word(text, stop) else None
