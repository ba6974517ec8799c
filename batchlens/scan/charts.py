"""An overview as lines of bars, for `stats` and the screen alike."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from rich.cells import cell_len, set_cell_size

from batchlens.checks.text import Spans
from batchlens.core.printable import counted, percent, shortened, visible
from batchlens.scan.statistics import SHARE_BINS, Overview

_EIGHTHS = " ▏▎▍▌▋▊▉"
_ROWS = SHARE_BINS + 1
_LABEL_CELLS = 24
_MIN_WIDTH_FOR_COLUMNS = 76
_MAX_PANEL_CELLS = 70


def _bars(title: str, rows: Sequence[tuple[str, int]], width: int, role: str) -> list[Spans]:
    labels = [shortened(visible(label), min(_LABEL_CELLS, width // 3)) for label, _ in rows]
    margin, largest = max(map(cell_len, labels)), max(count for _, count in rows)
    digits = len(f"{largest:,}")
    room = max(width - margin - digits - 4, 4)
    lines = [[(title, "heading")]]
    for label, (_, count) in zip(labels, rows, strict=True):
        full, part = divmod(max(round(8 * room * count / max(largest, 1)), bool(count)), 8)
        bar = "█" * full + _EIGHTHS[part].strip()
        name = f"{' ' * (margin - cell_len(label))} {label} "
        lines.append([(name, "text"), (f"{count:>{digits},} ", "muted"), (bar, role)])
    return lines


def _panels(overview: Overview, width: int) -> Iterator[list[Spans]]:
    if overview.lengths:
        bins = overview.histogram(_ROWS)
        rows = [(f"{a:,}-{b:,}" if b > a else f"{a:,}", count) for a, b, count in bins]
        yield _bars(f"Length in {overview.unit}s", rows, width, "lane-0")
    if overview.shares:
        names = ["none", *(f"≤{n / SHARE_BINS:.0%}" for n in range(1, SHARE_BINS + 1))]
        yield _bars("Trained share", list(zip(names, overview.shares, strict=True)), width, "share")
    if overview.tokens:
        rows = [(str(n) if text is None else f'"{text}"', c) for n, text, c in overview.tokens]
        yield _bars("Most common tokens", rows[:_ROWS], width, "lane-1")
    if overview.events:
        yield _bars("Event types", list(overview.events.items()), width, "lane-2")
    if overview.floats:
        margin = min(max(cell_len(visible(path)) for path in overview.floats), width * 3 // 5)
        lines = [[("Float ranges", "heading")]]
        for path, (bounds, broken) in overview.floats.items():
            span = f"{bounds.low:.6g}…{bounds.high:.6g}" if bounds else ""
            is_zero = bounds is not None and bounds.low == bounds.high == 0
            name = set_cell_size(shortened(visible(path), margin), margin)
            value = ("all zero", "warning") if is_zero else (span, "muted")
            warning = f" {broken:,} not finite" if broken else ""
            lines.append([(f" {name} ", "text"), value, (warning, "error")])
        yield lines


def _summary_rows(overview: Overview) -> Iterator[tuple[str, str]]:
    rows = max(overview.samples, 1)
    if overview.lengths:
        low, high = min(overview.lengths), max(overview.lengths)
        middle = f"median {overview.percentile(50):,}, 99% up to {overview.percentile(99):,}"
        yield "length", f"{low:,} to {high:,}, mean {overview.total / rows:,.1f}, {middle}"
        yield "padding", f"{percent(overview.padding_share)} of all positions"
        text = f"{percent(overview.at_longest / rows)} are as long as the longest"
        if overview.truncated is not None:
            text = f"{percent(overview.truncated / rows)} are cut in a target; {text}"
        yield "truncated", text
    if overview.trained is not None:
        share = percent(overview.trained / max(overview.trainable, 1))
        yield "trained", f"{counted(overview.trained, 'token')} ({share})"
    if overview.unreadable:
        yield "left out", f"{counted(overview.unreadable, 'sample')} that cannot be read"


def overview_lines(overview: Overview, width: int) -> Iterator[Spans]:
    facts = ["after the collator"] if overview.collated else []
    facts += [counted(overview.samples, "row" if overview.collated else "sample")]
    facts += [counted(overview.total, overview.unit), overview.convention]
    yield [(visible(overview.split), "focus"), (f" · {' · '.join(facts)}", "muted")]
    for name, text in _summary_rows(overview):
        yield [(f" {name:<10}", "muted"), (text, "text")]
    columns = 1 if width < _MIN_WIDTH_FOR_COLUMNS else max(width // 50, 2)
    cells = min(width // columns, _MAX_PANEL_CELLS)
    panels = list(_panels(overview, cells - 2))
    for first in range(0, len(panels), columns):
        yield []
        for row in zip_longest(*panels[first : first + columns], fillvalue=[]):
            line: Spans = []
            for number, spans in enumerate(row):
                if spans:
                    used = sum(cell_len(text) for text, _ in line)
                    line += [(" " * (number * cells - used), "text"), *spans]
            yield line
