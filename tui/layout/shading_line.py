"""The line under a shaded sample: the scale, or what a model expected at the cursor."""

from __future__ import annotations

from rich.cells import cell_len

from batchlens.core.printable import percent
from batchlens.core.reading.sample import Reading
from batchlens.tui.layout.lines import Span
from batchlens.tui.layout.pages import shade_role
from batchlens.views.shading import LOSS, Shading


def shading_line(
    reading: Reading, shading: Shading, cursor: int | None, hint: str, width: int
) -> list[Span]:
    """`hint` and what the values mean are added as far as they fit."""
    title, scale = shading.scale.title, shading.scale
    if shading.name == LOSS and (scores := reading.scores) is not None:
        if not len(scores.losses):
            return []
        if cursor is not None and (expected := _expected(reading, cursor)):
            return expected
        title = f"mean loss {scores.loss:.2f}"
    shades = [
        (sign * start, level if sign == scale.signs[0] else -level)
        for sign in scale.signs
        for level, start in enumerate(scale.starts, 1)
    ]
    if len(scale.signs) == 1:
        spans = [(f" {start:g} ", shade_role(level)) for start, level in shades]
        titles = (f"{title}  shaded from ", f"{title} ")
    else:
        spans = [(f"{start:+g} ", shade_role(level)) for start, level in sorted(shades)]
        titles = (f"{title} ", f"{shading.name[:3]} ")
    room = width - sum(len(text) for text, _ in spans)
    spans.insert(0, (titles[len(titles[0]) > room], "heading"))
    for extra in filter(None, (hint, scale.meaning)):
        if sum(cell_len(text) for text, _ in spans) + len(extra) + 2 <= width:
            spans.append((f"  {extra}", "muted"))
    return spans


def _expected(reading: Reading, cursor: int) -> list[Span]:
    from batchlens.scoring.standouts import quoted

    scores = reading.scores
    if scores is None or not (expected := scores.expected_at(cursor)):
        return []
    (loss,) = scores.losses[scores.positions == cursor]
    spans = [(f"loss {loss:.2f}", "heading"), (" expected", "muted")]
    for token, probability in expected:
        spans += [(f" {quoted(token, reading.tokenizer)}", "type")]
        spans += [(f" {percent(probability)}", "muted")]
    return spans
