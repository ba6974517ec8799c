"""One picture at a time, as large as the screen."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from batchlens.core.values import Array
from batchlens.pictures.encoded import decoded, png
from batchlens.pictures.picture import Picture
from batchlens.tui.layout.half_blocks import Depth, cells_for, depth_of, half_blocks
from batchlens.tui.layout.lines import ScreenLine, Span, clipped
from batchlens.tui.layout.scrolling import clamp
from batchlens.tui.state.session import Session
from batchlens.tui.widgets.key_bar import bind
from batchlens.tui.widgets.pane import Pane, PaneBody, message
from batchlens.tui.widgets.pane_screen import PaneScreen


class PictureScreen(PaneScreen):
    BINDINGS = [*bind("picture zoom", "dismiss")]


class PictureView(NamedTuple):
    """A whole picture, or one of its parts."""

    number: int
    picture: Picture
    part: str | None = None

    @property
    def pixels(self) -> Array | None:
        return self.picture.parts[self.part] if self.part else self.picture.pixels


@lru_cache(2)
def _centred(view: PictureView, width: int, height: int, depth: Depth) -> list[ScreenLine]:
    pixels = view.pixels
    assert pixels is not None
    columns, rows = cells_for((pixels.shape[1], pixels.shape[0]), width, height)
    margin = (" " * ((width - columns) // 2), "text")
    lines = [ScreenLine([margin, *spans]) for spans in half_blocks(pixels, columns, rows, depth)]
    return [ScreenLine()] * ((height - rows) // 2) + lines


class PicturePane(Pane):
    TITLE = "Picture"
    BINDINGS = [
        *bind("<right> right", "across(1)", label="Next picture"),
        *bind("<left> left", "across(-1)"),
        *bind("next-sample", "step(1)", label="Next sample"),
        *bind("previous-sample", "step(-1)"),
        *bind("export", "export", label="Export PNG"),
    ]

    def __init__(self, session: Session, number: int) -> None:
        super().__init__()
        self._session, self._shown = session, session.shown
        self._place = next((n for n, v in enumerate(self._views) if v.number == number), 0)

    @property
    def _views(self) -> list[PictureView]:
        pictures = enumerate(self._shown.pictures if self._shown else ())
        return [PictureView(n, each, part) for n, each in pictures for part in (None, *each.parts)]

    def body(self, width: int, height: int) -> PaneBody:
        if (shown := self._session.shown) is not self._shown:
            self._shown, self._place = shown, 0
        if shown is None:
            return message("No sample.", "muted", width)
        subtitle: list[Span] = [(f"#{shown.index}", "text")]
        if not (views := self._views):
            why = shown.error.cause if shown.error else "This sample has no picture."
            return message(why, "muted", width)._replace(subtitle=subtitle)
        view = views[self._place]
        picture, count = view.picture, len(shown.pictures)
        facts = [f"{view.number + 1} of {count}" if count > 1 else "", view.part or picture.caption]
        subtitle += [(f" · {fact}", "muted") for fact in facts if fact]
        if shown.reading is not None and (label := shown.reading.label_text) is not None:
            subtitle += [(" · ", "muted"), (label, "label")]
        if view.pixels is None:
            return message(f"✖ {picture}", "error", width)._replace(subtitle=subtitle)
        if picture.problem:
            subtitle += [(" · ", "muted"), (picture.problem, "warning")]
        lines = _centred(
            view, width, height, depth_of(self.app.no_color, self.app.console.color_system)
        )
        status = clipped(" · ".join((picture.source, *picture.facts)), width - 4)
        return PaneBody(lines, subtitle, [(status, "muted")])

    def action_across(self, step: int) -> None:
        self._place = (self._place + step) % max(len(self._views), 1)
        self.redraw()

    def action_step(self, lines: int) -> None:
        self._session.navigator.step(clamp(lines, -1, 1))

    def action_edge(self, direction: int) -> None:
        self._place = max(len(self._views) - 1, 0) if direction > 0 else 0
        self.redraw()

    def action_export(self) -> None:
        if self._shown is None or not self._views:
            return
        view = self._views[self._place]
        if (pixels := view.pixels) is None:
            return

        def content() -> bytes:
            file = view.picture.encoded  # The screen has only its thumbnail.
            full = None if file is None else decoded("", file, None).pixels
            return png([[pixels if full is None else full]])

        name = f"sample-{self._shown.index}-picture-{view.number + 1}.png"
        self._session.exporter.write(name, content)
