"""The text pane, with a clip drawn over its transcript, or a word diff for parity results."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

from textual import events

from batchlens.core.conventions.convention import NO_TOKENS
from batchlens.core.printable import counted
from batchlens.core.reading.sample import Reading
from batchlens.speech.parity.results import Comparison
from batchlens.tui.layout.pages import Page
from batchlens.tui.layout.spectrogram import picture, scale
from batchlens.tui.layout.word_diff import LEGEND, DiffPage
from batchlens.tui.layout.wrap import Word
from batchlens.tui.panes.text import TextPane
from batchlens.tui.state.snapshot import Snapshot
from batchlens.tui.widgets.canvas import Line, Span
from batchlens.tui.widgets.pane import Body
from batchlens.views.speech_axis import SoundAxis

_MARGIN: Span = ("  ", "text")
_MOST_ROWS = 20
_picture = lru_cache(2)(picture)  # The cursor moves far more often than the sample changes.


class SpeechPane(TextPane):
    """For any other sample it is the text pane."""

    BINDINGS = TextPane.BINDINGS
    _above = 0
    """The rows that the picture and its ruler take."""

    @property
    def _axis(self) -> SoundAxis | None:
        axis = shown.axis if (shown := self.session.shown) else None
        return axis if isinstance(axis, SoundAxis) else None

    def sample_body(self, shown: Snapshot, reading: Reading, width: int, height: int) -> Body:
        rows, cells = min(height * 3 // 5 - 1, _MOST_ROWS), width - 2 * len(_MARGIN[0])
        drawn = (axis := self._axis) and not self.by_token and rows > 0 and cells > 0
        self._above = rows + 1 if drawn else 0
        body = super().sample_body(shown, reading, width, height - self._above)
        if reading.convention.is_parity:
            detail = [*body.detail, *_errors(Comparison.of(reading.sample.fields))]
            return replace(body, detail=detail, status=body.status or [(LEGEND, "muted")])
        if axis is None or not drawn:
            return body
        sound, position = axis.sound, self.session.position
        in_use = reading.length and (self.active or position)
        above = [
            *_picture(sound, cells, rows, not self.app.no_color),
            scale(axis, cells, position if in_use else None),
        ]
        kind = f"{sound.rate:,} Hz" if sound.rate else f"{len(sound.values)} mel bins"
        heading = self.heading(shown)
        return replace(
            body,
            lines=[*(Line([_MARGIN, *spans]) for spans in above), *body.lines],
            detail=[
                *heading,
                (f" · {sound.seconds(sound.end)}", "muted"),
                *body.detail[len(heading) :],
            ],
            status=body.status or [(f"{sound.path} · {kind}", "muted")],
        )

    def _new_page(self, shown: Snapshot, reading: Reading, notices: list[Word], width: int) -> Page:
        if not reading.convention.is_parity or self.session.dataset is None:
            return super()._new_page(shown, reading, notices, width)
        run = Word(self.session.dataset.source.origin, "muted")
        return DiffPage(reading, [run, Word(str(reading.sample["name"]), "accent")], width)

    def _notices(self, reading: Reading) -> list[Word]:
        """Audio that is not tokenized yet is no surprise."""
        return [n for n in super()._notices(reading) if not (self._axis and n.text == NO_TOKENS)]

    def press(self, x: int, y: int, event: events.MouseDown) -> None:
        if y >= self._above:
            super().press(x, y - self._above, event)
        elif (axis := self._axis) is not None:
            margin = len(_MARGIN[0])
            share = (x - margin) / max(self.size.width - 2 - 2 * margin, 1)
            self.session.move_cursor(axis.position_at(round(share * axis.sound.end)))

    def copy_text(self) -> str:
        if (reading := self.session.reading) is None or not reading.convention.is_parity:
            return super().copy_text()
        clip = Comparison.of(reading.sample.fields)
        return "\n".join([clip.name, clip.text, clip.pytorch.text, clip.onnx.text])


def _errors(clip: Comparison) -> list[Span]:
    if clip.same_tokens:
        return [(" · identical tokens", "share")]
    extra, more = abs(clip.extra_errors), "more" if clip.extra_errors > 0 else "fewer"
    said = f"ONNX has {counted(extra, f'{more} error')}" if extra else "as many errors"
    return [(" · ", "muted"), (said, "error" if clip.extra_errors > 0 else "warning")]
