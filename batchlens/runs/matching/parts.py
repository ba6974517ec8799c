"""Choose among the placements: which samples a recorded text is made of.

A sample is named only if all that surrounds its texts is template. So a chat is not taken for
another with the same question, or for its own first turn.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple, TypeAlias

from batchlens.runs.matching.placement import Placement, Span
from batchlens.runs.matching.probes import LONG_PROBE
from batchlens.runs.matching.sample_texts import WORD
from batchlens.runs.matching.sequences import RecordedText, RecordedTexts

Candidates: TypeAlias = dict[int, int]
"""The digest of each sample, by its index."""
Placed: TypeAlias = Mapping[Placement, Candidates]
_ROLES = "system user assistant tool model"
_TEMPLATE_SHARE = 0.1


class Part(NamedTuple):
    """A stretch of a recorded text. Between two of them is only template."""

    start: int
    stop: int
    candidates: Candidates
    lacks_start: bool = False


class _Choice(NamedTuple):
    extent: Span
    placement: Placement
    candidates: Candidates


class Template:
    """What the job writes around the samples' texts, as the recorded rows show it.

    The chat template's source adds the words that few rows have, such as those about tools.
    """

    def __init__(self, recorded: RecordedTexts, placed: Sequence[Placed], source: str) -> None:
        self._markers = recorded.markers
        counts: Counter[str] = Counter()
        for each, options in zip(recorded.texts, placed, strict=True):
            gaps = _sure_gaps(each, options, recorded.is_stream)
            counts.update({line for gap in gaps for line in self._lines(each.text, gap)})
        least = max(2, _TEMPLATE_SHARE * sum(map(bool, placed)))
        self._known = {line for line, count in counts.items() if count >= least}
        self._all = "\n".join([*self._known, source.replace("\\n", "\n"), _ROLES])
        self._words = set(WORD.findall(self._all))

    def _lines(self, text: str, gap: Span) -> list[str]:
        lines = self._markers.sub("\n", text[gap[0] : gap[1]]).splitlines()
        return list(filter(None, map(str.strip, lines)))

    def encloses(self, recorded: RecordedText, span: Span) -> bool:
        """Whether a special token, or the edge of the text, is on each side."""
        before, after = recorded.text[: span[0]], recorded.text[span[1] :]
        return not (self._markers.split(before)[-1] + self._markers.split(after)[0]).strip()

    def explains(self, recorded: RecordedText, gap: Span, words: frozenset[str]) -> bool:
        """`words`: those that the samples beside the gap may have put there."""
        lines = self._lines(recorded.text, gap)
        for number, line in enumerate(lines):
            is_cut = recorded.may_lack_start and gap[0] == number == 0
            is_cut |= recorded.may_lack_end and (gap[1], number + 1) == (
                len(recorded.text),
                len(lines),
            )
            if line in self._known or (is_cut and any(line in each for each in self._known)):
                continue
            # A template's source has most punctuation, so that alone proves nothing.
            is_telling = words or any(map(str.isalnum, line))
            if not is_telling or not words.issuperset(set(WORD.findall(line)) - self._words):
                return False
        return True


def _is_substantial(placement: Placement) -> bool:
    """One short text may be anywhere by chance."""
    return len(placement.telling.spans) > 1 or placement.size >= LONG_PROBE


def _sure_gaps(recorded: RecordedText, options: Placed, is_stream: bool) -> Iterator[Span]:
    """Those around the largest placements, except where the text was cut."""
    chosen = _tiling(
        recorded, options, lambda each, _, others: not others or _is_substantial(each), True
    )
    for choice in chosen:
        yield from choice.placement.gaps
    if chosen:
        between = _between(chosen, len(recorded.text))
        yield from between[1:-1] if is_stream else between


def _between(chosen: Sequence[_Choice], length: int) -> list[Span]:
    """Before each choice, and after the last."""
    extents = [(0, 0), *(choice.extent for choice in chosen), (length, length)]
    return [(before[1], after[0]) for before, after in pairwise(extents)]


def _tiling(
    recorded: RecordedText,
    options: Placed,
    fits: Callable[[Placement, Span, Sequence[_Choice]], bool],
    counts_all: bool = False,
) -> list[_Choice]:
    """The largest placement first, and then others in the room that is left, in text order."""
    length = len(recorded.text)

    def rank(placement: Placement) -> tuple[int, bool, int, Span]:
        is_cut = placement.is_cut and not recorded.is_at_limit
        counted = placement if counts_all else placement.telling
        return -counted.size, is_cut, placement.unused, counted.spans[0]

    chosen: list[_Choice] = []
    for _, equals in groupby(sorted(options, key=rank), rank):
        tied = []
        for placement in equals:
            start, stop = placement.extent(length)
            rooms = (gap for gap in _between(chosen, length) if gap[0] <= start and stop <= gap[1])
            if (room := next(rooms, None)) and fits(placement, room, chosen):
                tied.append(placement)
        if tied:
            widest = max(tied, key=lambda placement: (placement.is_cut, placement.size))
            candidates = _merged(options[placement] for placement in tied)
            chosen.append(_Choice(widest.extent(length), widest, candidates))
            chosen.sort(key=lambda choice: choice.extent)
    return chosen


def _merged(groups: Iterable[Candidates]) -> Candidates:
    return {index: digest for group in groups for index, digest in group.items()}


def parts_of(
    recorded: RecordedText, options: Placed, template: Template, is_stream: bool
) -> list[Part]:
    """At least one. A part that no sample accounts for has no candidates."""
    length = len(recorded.text)

    def is_explained(placement: Placement, extent: Span) -> bool:
        first, last = placement.spans[0][0], placement.spans[-1][1]
        gaps = [(extent[0], first), *placement.gaps, (last, extent[1])]
        return all(template.explains(recorded, gap, placement.words) for gap in gaps)

    def is_all(placement: Placement, room: Span, others: Sequence[_Choice]) -> bool:
        return not others and is_explained(placement, room)

    def is_part(placement: Placement, room: Span, others: Sequence[_Choice]) -> bool:
        is_taken = others and template.explains(recorded, room, _words_of(others))
        return not is_taken and is_explained(placement, placement.extent(length))

    chosen = _tiling(recorded, options, is_all) or _tiling(recorded, options, is_part)
    words, between = _words_of(chosen), _between(chosen, length)
    is_template = [template.explains(recorded, gap, words) for gap in between]
    parts = [] if is_template[0] else [Part(*between[0], {}, recorded.may_lack_start)]
    for number, choice in enumerate(chosen):
        is_clear = is_template[number] and is_template[number + 1]
        is_apart = _is_substantial(choice.placement) or template.encloses(recorded, choice.extent)
        is_named = is_clear or (is_stream and is_apart)
        candidates = choice.candidates if is_named else {}
        parts.append(Part(*choice.extent, candidates, choice.placement.lacks_start))
        if not is_template[number + 1]:
            parts.append(Part(*between[number + 1], {}))
    return list(_joining_unnamed(parts)) or [Part(0, length, {})]


def _joining_unnamed(parts: Iterable[Part]) -> Iterator[Part]:
    """Neighbours that have no name are not known to be two samples."""
    for is_named, group in groupby(parts, lambda part: bool(part.candidates)):
        run = list(group)
        yield from run if is_named else [run[0]._replace(stop=run[-1].stop)]


def _words_of(chosen: Iterable[_Choice]) -> frozenset[str]:
    return frozenset().union(*(choice.placement.words for choice in chosen))
