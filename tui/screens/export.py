"""The dialogs that ask where to write: some samples, or all but them."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from textual.app import ComposeResult
from textual.content import Content
from textual.widgets import Input, OptionList

from batchlens.core.indices import format_indices
from batchlens.core.printable import counted, visible
from batchlens.tui.screens.dialog import Dialog
from batchlens.tui.widgets.key_bar import bind

_FORMATS = (
    (".json", False, "the batch with its decoded text, without embeddings"),
    (".json", True, "the same, with embeddings"),
    (".jsonl", False, "one sample per line"),
    (".parquet", False, "a table for datasets or pandas"),
    (".pt", False, "a list of samples for torch.load"),
    # It is last, so that leaving it out moves no other.
    (".png", False, "the pictures, a row for each sample"),
)


class ExportDialog(Dialog[tuple[Path, bool]]):
    """Its answer is the path, and whether to keep embeddings."""

    BINDINGS = [*bind("<down>", "format(1)"), *bind("<up>", "format(-1)")]

    def __init__(self, suggested: Path, indices: Sequence[int], has_pictures: bool = False) -> None:
        super().__init__()
        offered = [each for each in _FORMATS if has_pictures or each[0] != ".png"]
        self._suffixes = [suffix for suffix, _, _ in offered]
        self._suggested = suggested
        self._title = f"Export {counted(len(indices), 'sample')}: {format_indices(indices)}"
        self._path = Input(visible(str(suggested)))
        self._formats = OptionList(*(Content(f" {s:<9} {about}") for s, _, about in offered))
        self._formats.can_focus = False

    def compose(self) -> ComposeResult:
        with self.box(self._title, "↑↓ format · enter export · esc cancel"):
            yield self._path
            yield self._formats
            yield self.note("A name that is taken gets a number: no file is replaced.")

    def action_format(self, step: int) -> None:
        self._choose(((self._formats.highlighted or 0) + step) % len(self._suffixes))

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self._choose(event.option_index)

    def _choose(self, number: int) -> None:
        self._formats.highlighted = number
        text = self._path.value
        if text and not text.endswith("/"):
            suffix = Path(text).suffix
            stem = text.removesuffix(suffix) if suffix.lower() in self._suffixes else text
            self._path.value = stem + self._suffixes[number]
            self._path.action_end()

    def on_input_changed(self, event: Input.Changed) -> None:
        suffix = Path(event.value).suffix.lower()
        if suffix in self._suffixes and suffix != self._suffixes[self._formats.highlighted or 0]:
            self._formats.highlighted = self._suffixes.index(suffix)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        suffix, keep_all, _ = _FORMATS[self._formats.highlighted or 0]
        if not (text := event.value.strip()):
            self.set_note("Type the path of the file to write.", is_problem=True)
            return
        path = Path(os.path.expanduser(text))  # noqa: PTH111 (Path's raises for an unknown user.)
        if text.endswith("/") or os.path.isdir(path):  # noqa: PTH112
            path /= self._suggested.stem + suffix
        elif path.suffix.lower() not in self._suffixes:
            path = path.with_name(path.name + suffix)
        self.dismiss((path, keep_all))


class DropDialog(Dialog[Path]):
    """Asks where to write the source without some samples."""

    def __init__(self, suggested: Path, indices: Sequence[int]) -> None:
        super().__init__()
        self._suggested = suggested
        self._title = f"Write all but {counted(len(indices), 'sample')}: {format_indices(indices)}"

    def compose(self) -> ComposeResult:
        with self.box(self._title, "enter write · esc cancel"):
            yield Input(visible(str(self._suggested)))
            yield self.note("The copy has the source's format. Nothing is changed or replaced.")

    def on_input_submitted(self, event: Input.Submitted) -> None:
        text = os.path.expanduser(event.value.strip())  # noqa: PTH111
        path = Path(text, self._suggested.name) if text.endswith("/") else Path(text)
        if not text:
            self.set_note("Type the path to write.", is_problem=True)
        elif os.path.lexists(path):
            self.set_note(f"{path} exists. Type another name.", is_problem=True)
        else:
            self.dismiss(path)
