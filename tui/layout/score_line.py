"""The line under a scored sample: its loss and the shades, or what the model expected."""

from __future__ import annotations

from batchlens.core.printable import percent
from batchlens.core.reading.sample import Reading
from batchlens.runs.losses import SHADES
from batchlens.scoring.standouts import quoted
from batchlens.tui.layout.lines import Span


def score_line(reading: Reading, cursor: int | None) -> list[Span]:
    if (scores := reading.scores) is None or not len(scores.losses):
        return []
    if cursor is None or not (expected := scores.expected_at(cursor)):
        spans = [(f"mean loss {scores.loss:.2f}", "heading"), ("  shaded from", "muted")]
        for level, start in enumerate(SHADES, 1):
            spans += [(" ", "text"), (f" {start:g} ", f"loss-{level}")]
        return spans
    (loss,) = scores.losses[scores.positions == cursor]
    spans = [(f"loss {loss:.2f}", "heading"), (" expected", "muted")]
    for token, probability in expected:
        spans += [(f" {quoted(token, reading.tokenizer)}", "type")]
        spans += [(f" {percent(probability)}", "muted")]
    return spans
