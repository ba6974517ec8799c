"""The chat template."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property, partial

import numpy as np

from batchlens.checks.inspection import Inspection
from batchlens.checks.rule import NEEDS_TOKENIZER, Rule, SplitTallies, Violation
from batchlens.checks.rules.turns import turns_of
from batchlens.checks.seams import seam_reader
from batchlens.checks.setting import Setting
from batchlens.checks.tally import Difference
from batchlens.core.chat_format import ASSISTANT, Seam
from batchlens.core.conventions.convention import Task
from batchlens.core.ragged import first_of_group, is_in, last_of_group
from batchlens.core.reading.headers import header_reader
from batchlens.core.reading.track import BlockTrack
from batchlens.core.values import Array

_NAME = "template-mismatch"
_STRAY_HEADER, _OWN_STRAY, _NO_END = f"{_NAME}/stray", f"{_NAME}/own stray", f"{_NAME}/end"
ENDS_OTHERWISE = (_STRAY_HEADER, _OWN_STRAY, _NO_END)
"""The faults that explain why a row has no stop token at its end."""
_NO_HEADER, _FORMAT, _NO_BOS = f"{_NAME}/header", f"{_NAME}/format", f"{_NAME}/bos"
_MAYBE_PROSE = f"{_NAME}/prose"
_NEW_CHAT = f"{_NAME}/new chat"
_NO_SYSTEM = f"{_NAME}/no system"
_SPELLINGS = {"user": ("user", "User", "human", "Human"), ASSISTANT: (ASSISTANT, "Assistant")}
_SHOWN_TOKENS = 12
_CLOSING_TOKENS = 3  # An end of turn, a line break, and an end of text.
_MIN_PROMPT_TOKENS = 3

_RENDER = "Render the chats with the tokenizer's `apply_chat_template`"
# In the order in which a row is tested. It is flagged for the first fault only.
_FAULTS = {
    _NEW_CHAT: (
        "The answer starts with a system turn, as a new chat does.",
        "Render the prompt and its answer together, and take what follows the prompt. The template "
        "puts its system prompt before an answer that is rendered alone.",
    ),
    _STRAY_HEADER: (
        "A generation prompt opens an answer that is empty.",
        "Pass `add_generation_prompt=False` for a chat that holds its answer. If a prompt and an "
        "answer are joined, only one of them may hold the header.",
    ),
    _NO_END: ("A turn lacks the end that the chat template writes.", None),
    _NAME: ("The text between two turns is not what the chat template writes.", None),
    _NO_HEADER: (
        "The answer follows the user's turn without a generation prompt.",
        f"{_RENDER}, and pass `add_generation_prompt=True` for a prompt.",
    ),
    _FORMAT: (
        "The rows are not in the format of the chat template.",
        f"{_RENDER}. If you will prompt the model in the stored format, save a template that "
        "writes it.",
    ),
    _NO_BOS: (
        "The chats lack the BOS that the chat template starts with.",
        f"{_RENDER}, and keep the first token.",
    ),
}


class TemplateMismatch(Rule):
    """Text between the turns that the chat template would not write: a space for a line break, a
    missing end of turn or BOS, a generation prompt too many or too few, or another format.

    Why: Inference goes through the template, so the model gets prompts unlike any that it was
    trained on.

    Fix: Render the chats with the tokenizer's `apply_chat_template`, and do not join them by hand.

    Quiet: Another system prompt or none, reasoning, tools, and plain text that is trained whole.
    Another format is reported only with `--model`.
    """

    name = _NAME
    severity = "warning"
    unless = ("dtype-too-narrow", "prompt-repeated")
    collator_can_fix = True

    def lacks(self, setting: Setting) -> str | None:
        if setting.convention.task not in (Task.CAUSAL, Task.PREFERENCE, Task.COMPLETION):
            return "needs causal data"
        if setting.tokenizer is None:
            return NEEDS_TOKENIZER
        return None if setting.tokenizer.chat_format.seams else "needs a chat template"

    def look(self, block: Inspection) -> None:
        chats = [_Chats(block, track) for track in block.reading.tracks]
        for test in (
            _Chats.flag_new_chats,
            _Chats.flag_stray_headers,
            _Chats.flag_doubled_markers,
            _Chats.flag_seams,
            _Chats.flag_missing_headers,
            _Chats.flag_bare_questions,
        ):
            for each in chats:
                if len(each.turns.starts):
                    test(each)
        for prompt in chats[:1]:
            for answer in chats[1:] if prompt.track.trained is None else ():
                prompt.flag_joint(answer)
            if block.setting.model is not None:
                prompt.flag_other_format()
            prompt.flag_missing_bos()
            block.tally.add(_NO_SYSTEM, prompt.count_missing_system_turns())

    def judge(self, tallies: SplitTallies) -> Iterator[Violation]:
        for key, (message, fix) in _FAULTS.items():
            hits, share = tallies.found.hits(key), tallies.share(key)
            # A few such rows are documents that quote a chat, or windows of a longer text.
            if key == _FORMAT and share + tallies.share(_MAYBE_PROSE) > 0.5:
                hits += tallies.found.hits(_MAYBE_PROSE)
            if hits and (key != _NO_BOS or share > 0.5):
                if key != _FORMAT and 2 * tallies.whole.get(_NO_SYSTEM, 0) > tallies.rows:
                    message += " The template also adds a system prompt, which the rows lack."
                yield Violation(message, hits, fix=fix)
        if hits := tallies.found.hits(_OWN_STRAY):
            message = "The chat template itself writes a generation prompt after the last answer."
            yield Violation(message, hits, "info")


class _Chats:
    """The turns of one track, against the template."""

    def __init__(self, block: Inspection, track: BlockTrack) -> None:
        self.block, self.track, self.turns = block, track, block.cached(turns_of, track)
        self._format, self._reader = block.tokenizer.chat_format, seam_reader(block.tokenizer)
        self._seams = {(seam.previous, seam.speaker): seam for seam in self._format.seams}
        self._rows = track.layout.rows_of(self.turns.starts)
        self._documents = track.document_of(self.turns.starts)

    def _flag(self, key: str, offsets: Array, note: Callable[[int], Difference]) -> None:
        """`note` takes the number of an offset."""
        for each in (*_FAULTS, _MAYBE_PROSE) if len(offsets) else ():
            if each not in self.block.explained_by:
                self.block.skip_flagged(each)
        self.block.flag_tokens(key, self.track, offsets, note)

    def _by(self, speaker: str) -> Array:
        return self.turns.spoken_by(*_SPELLINGS.get(speaker, (speaker,)))

    def _after(self, speaker: str) -> Array:
        """Which turns follow one of this speaker in the same document."""
        return np.asarray(np.roll(self._by(speaker), 1) & ~first_of_group(self._documents))

    @cached_property
    def _has_prompt(self) -> Array:
        """For each row, whether it masks its start, or is the prompt of another field."""
        track = self.track
        if track.trained is None:
            return np.full(len(track.layout), bool(self.block.reading.scored))
        runs, has_prompt = track.trained_runs, np.zeros(len(track.layout), np.bool_)
        runs = runs[first_of_group(runs.rows)]
        has_prompt[runs.rows] = runs.starts - track.first[runs.rows] >= _MIN_PROMPT_TOKENS
        return has_prompt

    @cached_property
    def _in_own_format(self) -> Array:
        """For each row, whether it is a chat whose turns start as the template's do."""
        track, starts, added = self.track, self.turns.starts, self.block.setting.specials.added
        openings = {header.parts[0] for header in self._format.headers}
        is_own = is_in(track.ids[starts], [added[text] for text in openings if text in added])
        is_chat = np.isin(np.arange(len(track.layout)), self._rows[is_own])
        if len(others := np.flatnonzero(~is_chat[self._rows])):
            rows, spelled = self._rows[others], np.zeros(len(track.layout), np.bool_)
            for text in openings:
                fits = self._reader.starts_with(track, starts[others], track.end[rows], text)
                spelled[rows[fits]] = True
            is_chat |= spelled
        return is_chat

    def flag_new_chats(self) -> None:
        """The first trained turn is the system's, although a prompt has come before."""
        track, turns, prompt = self.track, self.turns, self.block.reading.tracks[0]
        if track.trained is None or not (is_new := self._by("system")).any():
            return
        is_new &= track.is_trained.take(turns.bodies, mode="clip")
        if prompt.name == "prompt" and track.labels_path is None:
            prompted = prompt.layout.count(self.block.cached(turns_of, prompt).starts) > 0
            is_new &= first_of_group(self._rows) & prompted[self._rows]
        else:
            is_new &= self._after("user")
            is_new &= track.trained_runs.overlap(track.first[self._rows], turns.starts) <= 1
        starts = turns.starts[is_new]
        self._flag(_NEW_CHAT, starts, partial(self._at_start, starts, ""))

    def flag_stray_headers(self) -> None:
        turns, by_model = self.turns, self._by(ASSISTANT)
        again = self._after(ASSISTANT)
        if self.track is not self.block.reading.tracks[0] and self.track.targets is None:
            # The header of its first answer is in the prompt's field.
            again |= first_of_group(self._rows) & (turns.starts > self.track.first[self._rows] + 1)
        again &= by_model & self._in_own_format[self._rows]
        if not again.any():
            return
        # Of two answers in a row, the first is only a header, or the second ends the chat unsaid.
        sizes, is_last = turns.stops - turns.bodies, last_of_group(self._documents)
        is_unsaid = again & is_last & (sizes <= _CLOSING_TOKENS)
        for n in np.flatnonzero(is_unsaid & (sizes > 0)).tolist():
            is_unsaid[n] = self._is_filler(turns.bodies[n], turns.stops[n])
        if self._format.always_prompts:
            self.block.flag_tokens(_OWN_STRAY, self.track, turns.starts[is_unsaid])
            is_unsaid[:] = False
        is_stray = is_unsaid | (np.roll(again & self._after(ASSISTANT), -1) & (sizes == 0))
        starts, bodies = turns.starts[is_stray], turns.bodies[is_stray]
        self._flag(_STRAY_HEADER, starts, lambda n: self._difference(starts[n], bodies[n], ""))

    def _is_filler(self, start: int, stop: int) -> bool:
        setting = self.block.setting
        return all(t in setting.stops or setting.is_blank(t) for t in self._tokens(start, stop))

    def flag_doubled_markers(self) -> None:
        """Other rules have a stop token that is doubled, and a BOS that opens a document twice."""
        track, setting, starts = self.track, self.block.setting, self.turns.starts
        markers = set(header_reader(self.block.tokenizer).markers) - setting.stops
        starts = starts[track.ids_at(starts + 1) == track.ids[starts]]
        starts = starts[is_in(track.ids[starts], markers)]
        opens = np.isin(starts, track.document_starts) & (track.ids[starts] == setting.specials.bos)
        twice = starts[~opens & (starts + 1 < track.end[track.layout.rows_of(starts)])]

        def note(n: int) -> Difference:
            return self._difference(twice[n], twice[n] + 2, self._text(twice[n], twice[n] + 1))

        self._flag(_NAME, twice, note)

    def flag_seams(self) -> None:
        track, starts, reader = self.track, self.turns.starts, self._reader
        # Prose may quote a header that is plain text.
        is_marked = is_in(track.ids[starts], header_reader(self.block.tokenizer).markers)
        is_chat = self._in_own_format[self._rows] & (is_marked | self._has_prompt[self._rows])
        faults: dict[str, dict[int, Callable[[], Difference]]] = {_NO_END: {}, _NAME: {}}
        opens = first_of_group(self._documents)
        for seam in self._seams.values():
            has_lead = self._after(seam.previous)
            is_tested = has_lead | (opens & (seam.previous == ASSISTANT))
            which = np.flatnonzero(is_tested & self._by(seam.speaker) & is_chat)
            at, rows = starts[which], self._rows[which]
            bad_header = ~reader.has_header(track, at, track.end[rows], seam)
            bad_lead = has_lead[which]
            firsts = track.first[rows[bad_lead]]
            bad_lead[bad_lead] = ~reader.has_lead(track, at[bad_lead], firsts, seam)
            bad_lead[bad_lead] = ~self._after_other_end(at[bad_lead], seam)
            lacks_end = bad_lead & ~self._after_end(at, seam)
            for key, bad in ((_NO_END, lacks_end), (_NAME, bad_header | bad_lead)):
                numbers = np.flatnonzero(bad)
                for n in numbers[first_of_group(rows[numbers])].tolist():
                    faults[key][at[n]] = partial(self._at_seam, at[n], seam, bad_lead[n])
        for key, notes in faults.items():
            self._flag_each(key, notes)

    def _flag_each(self, key: str, notes: dict[int, Callable[[], Difference]]) -> None:
        offsets = sorted(notes)
        self._flag(key, np.array(offsets, np.int64), lambda n: notes[offsets[n]]())

    def _near(self, starts: Array, tokens: list[int]) -> Array:
        before = self.track.ids_at(starts[:, None] - np.arange(1, _CLOSING_TOKENS + 1))
        return np.asarray(is_in(before, tokens).any(axis=1))

    def _after_other_end(self, starts: Array, seam: Seam) -> Array:
        """Where a new chat starts, or an answer ends on a stop that `stop-mismatch` judges."""
        setting = self.block.setting
        tokens = {*setting.stops, setting.specials.bos} if seam.previous == ASSISTANT else ()
        text = seam.lead + seam.header
        return self._near(starts, [t for t in tokens if t is not None and self._is_not_in(t, text)])

    def _is_not_in(self, token: int, text: str) -> bool:
        return self.block.setting.token_text(token) not in text

    def _after_end(self, starts: Array, seam: Seam) -> Array:
        """Where the previous turn has its end marker, or needs none."""
        end = self._end_token(seam)
        return np.ones(len(starts), np.bool_) if end is None else self._near(starts, [end])

    def _end_token(self, seam: Seam) -> int | None:
        end = next(header.end for header in self._format.headers if header.speaker == seam.previous)
        return self.block.setting.specials.added.get(end) if end in seam.lead else None

    def _at_seam(self, start: int, seam: Seam, with_lead: bool) -> Difference:
        setting, stop = self.block.setting, self.turns.bodies[self.turns.starts == start][0]
        if (header := self._text(start, stop)) != seam.header and seam.header.startswith(header):
            stop += 2  # What stands in the place of the rest.
        for token in self._tokens(start - _CLOSING_TOKENS, start)[::-1] if with_lead else ():
            if token not in setting.specials.ids and not setting.is_blank(token):
                break
            start -= 1
        return self._difference(start, stop, seam.lead * bool(with_lead) + seam.header)

    @cached_property
    def _ends_of_questions(self) -> tuple[Array, Array]:
        """The user's turns that no answer follows, and the offset of each one's end marker."""
        turns, seam = self.turns, self._seams.get(("user", ASSISTANT))
        is_answered = np.roll(self._by(ASSISTANT) & self._after("user"), -1)
        which = np.flatnonzero(self._by("user") & ~is_answered & self._in_own_format[self._rows])
        if not len(which) or seam is None or (end := self._end_token(seam)) is None:
            return which[:0], which[:0]
        ends = np.append(self.block.find_tokens(self.track, frozenset([end])), len(self.track.ids))
        ends = ends[np.searchsorted(ends, turns.bodies[which])]
        return which[ends < turns.stops[which]], ends[ends < turns.stops[which]]

    def flag_missing_headers(self) -> None:
        which, ends = self._ends_of_questions
        stops = self.turns.stops[which]
        if (goes_on := stops - ends > _CLOSING_TOKENS + 1).any():
            seam, ends, stops = self._seams["user", ASSISTANT], ends[goes_on], stops[goes_on]
            whole = seam._replace(lead="", header=seam.lead + seam.header)
            bad = ends[~self._reader.has_header(self.track, ends, stops, whole)]
            size = _SHOWN_TOKENS
            self._flag(
                _NO_HEADER, bad, lambda n: self._difference(bad[n], bad[n] + size, whole.header)
            )

    def flag_bare_questions(self) -> None:
        """Between two answers: text that has the end of a turn, and no header."""
        turns, seam = self.turns, self._seams.get((ASSISTANT, "user"))
        again = self._by(ASSISTANT) & self._after(ASSISTANT) & self._in_own_format[self._rows]
        if not again.any() or seam is None or (end := self._end_token(seam)) is None:
            return
        which, ends = (
            np.flatnonzero(again) - 1,
            self.block.find_tokens(self.track, frozenset([end])),
        )
        first = np.searchsorted(ends, turns.bodies[which])
        first = first[np.searchsorted(ends, turns.stops[which]) > first + 1]
        bad = ends[first][ends[first + 1] - ends[first] > _CLOSING_TOKENS]
        expected = seam.lead + seam.header
        self._flag(_NAME, bad, lambda n: self._difference(bad[n], bad[n] + _SHOWN_TOKENS, expected))

    def flag_joint(self, answer: _Chats) -> None:
        """Between a prompt and an answer in a field of its own there must be just one header."""
        if not len(self.turns.starts) or (seam := self._seams.get(("user", ASSISTANT))) is None:
            return
        turns, other = self.turns, answer.track
        is_near = answer.turns.starts - other.first[answer._rows] <= _CLOSING_TOKENS
        which, ends = self._ends_of_questions
        is_last = last_of_group(self._rows)
        rows = self._rows[which]
        is_bare = is_last[which] & ~np.isin(rows, answer._rows[is_near]) & (other.tokens[rows] > 0)
        ends, rows = ends[is_bare], rows[is_bare]

        def missing(n: int) -> Difference:
            found = self._difference(ends[n], self.track.end[rows[n]], seam.lead + seam.header)
            first = other.first[rows[n]]
            return found._replace(stored=found.stored + answer._text(first, first + _SHOWN_TOKENS))

        self._flag(_NO_HEADER, ends, missing)
        opened = self._rows[is_last & self._by(ASSISTANT) & (turns.bodies >= turns.stops)]
        again = (answer.turns.starts == other.first[answer._rows]) & answer._by(ASSISTANT)
        again &= np.isin(answer._rows, opened) & self._in_own_format[answer._rows]
        starts, bodies = answer.turns.starts[again], answer.turns.bodies[again]

        def doubled(n: int) -> Difference:
            return answer._difference(starts[n], bodies[n], "")._replace(before=seam.header)

        answer._flag(_STRAY_HEADER, starts, doubled)

    def flag_other_format(self) -> None:
        track, turns = self.track, self.turns
        if (seam := self._seams.get((ASSISTANT, "user"))) is None:
            return
        is_named = turns.speakers > 0
        rows, starts = self._rows[is_named], turns.starts[is_named]
        has_turns, at = np.zeros(len(track.layout), np.bool_), track.first.copy()
        has_turns[rows], at[rows[::-1]] = True, starts[::-1]
        is_other = ~self._in_own_format & (track.tokens > 0)
        for key, flags in (
            (_FORMAT, has_turns & self._has_prompt),
            (_MAYBE_PROSE, has_turns != self._has_prompt),
        ):
            offsets = at[is_other & flags]
            self._flag(key, offsets, partial(self._at_start, offsets, seam.header))

    def _at_start(self, offsets: Array, expected: str, n: int) -> Difference:
        return self._difference(offsets[n], offsets[n] + _SHOWN_TOKENS, expected)

    def flag_missing_bos(self) -> None:
        bos, turns = self.block.setting.specials.bos, self.turns
        if self._format.opens_with_bos and bos is not None and len(turns.starts):
            opens = (turns.starts == self.track.first[self._rows]) & ~self._by(ASSISTANT)
            starts = turns.starts[opens & self._in_own_format[self._rows]]
            starts = starts[self.track.ids[starts] != bos]

            def note(n: int) -> Difference:
                found = self._at_start(starts, self.block.setting.token_text(bos), n)
                return found._replace(expected=found.expected + found.stored)

            self._flag(_NO_BOS, starts, note)

    def count_missing_system_turns(self) -> int:
        """The rows that open with the user's turn, although the template would not."""
        if not self._format.adds_system or not len(self.turns.starts):
            return 0
        opens = self.turns.starts - self.track.first[self._rows] <= self._format.opens_with_bos
        return int(np.count_nonzero(opens & self._by("user") & self._in_own_format[self._rows]))

    def _tokens(self, start: int, stop: int) -> tuple[int, ...]:
        return tuple(self.track.ids[max(start, 0) : stop].tolist())

    def _text(self, start: int, stop: int) -> str:
        row = self.track.layout.rows_of(np.array(start))
        return self._reader.text(self._tokens(start, min(stop, int(self.track.end[row]))))

    def _difference(self, start: int, stop: int, expected: str) -> Difference:
        first = int(self.track.first[self.track.layout.rows_of(np.array(start))])
        before = self._reader.text(self._tokens(max(start - _SHOWN_TOKENS, first), start))
        return Difference("", before, self._text(start, min(stop, start + _SHOWN_TOKENS)), expected)
