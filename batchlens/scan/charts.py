"""An overview as lines of bars, for `stats` and the screen alike."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from rich.cells import cell_len, set_cell_size

from batchlens.checks.report_text import Spans
from batchlens.core.printable import counted, percent, shortened, visible
from batchlens.scan.statistics import SHARE_BINS, Overview

_EIGHTHS = " ▏▎▍▌▋▊▉"
_ROWS = SHARE_BINS + 1
_LABEL_CELLS = 24
_SIDE_BY_SIDE = 76
_WIDEST = 70


def _bars(title: str, rows: Sequence[tuple[str, int]], width: int, role: str) -> list[Spans]:
    labels = [shortened(visible(label), min(_LABEL_CELLS, width // 3)) for label, _ in rows]
    margin, most = max(map(cell_len, labels)), max(count for _, count in rows)
    digits = len(f"{most:,}")
    room = max(width - margin - digits - 4, 4)
    lines = [[(title, "heading")]]
    for label, (_, count) in zip(labels, rows, strict=True):
        full, part = divmod(max(round(8 * room * count / max(most, 1)), bool(count)), 8)
        bar = "█" * full + _EIGHTHS[part].strip()
        lines.append(
            [
                (" " * (margin - cell_len(label) + 1) + label + " ", "text"),
                (f"{count:>{digits},} ", "muted"),
                (bar, role),
            ]
        )
    return lines


def _panels(overview: Overview, width: int) -> Iterator[list[Spans]]:
    if overview.lengths:
        bins = overview.histogram(_ROWS)
        rows = [(f"{a:,}" + f"-{b:,}" * (b > a), count) for a, b, count in bins]
        yield _bars(f"Length in {overview.unit}s", rows, width, "lane-0")
    if overview.shares:
        names = ["none", *(f"≤{n / SHARE_BINS:.0%}" for n in range(1, SHARE_BINS + 1))]
        yield _bars("Trained share", list(zip(names, overview.shares, strict=True)), width, "share")
    if overview.tokens:
        rows = [(str(n) if text is None else f'"{text}"', c) for n, text, c in overview.tokens]
        yield _bars("Commonest tokens", rows[:_ROWS], width, "lane-1")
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
            lines.append(
                [(f" {name} ", "text"), value, (f" {broken:,} not finite" * bool(broken), "error")]
            )
        yield lines


def _facts(overview: Overview) -> Iterator[tuple[str, str]]:
    rows = max(overview.samples, 1)
    if overview.lengths:
        low, high = min(overview.lengths), max(overview.lengths)
        middle = f"median {overview.percentile(50):,}, 99% up to {overview.percentile(99):,}"
        yield "length", f"{low:,} to {high:,}, mean {overview.total / rows:,.1f}, {middle}"
        yield "padding", f"{percent(overview.padding_share)} of all positions"
        cut = (
            ""
            if overview.truncated is None
            else f"{percent(overview.truncated / rows)} in a target; "
        )
        yield "truncated", f"{cut}{percent(overview.at_longest / rows)} are of the longest length"
    if overview.trained is not None:
        share = percent(overview.trained / max(overview.trainable, 1))
        yield "trained", f"{counted(overview.trained, 'token')} ({share})"
    if overview.unreadable:
        yield "left out", f"{counted(overview.unreadable, 'sample')} that cannot be read"


def overview_lines(overview: Overview, width: int) -> Iterator[Spans]:
    facts = ["after the collator"] * overview.collated
    facts += [counted(overview.samples, "row" if overview.collated else "sample")]
    facts += [counted(overview.total, overview.unit), overview.convention]
    yield [(visible(overview.split), "focus"), (f" · {' · '.join(facts)}", "muted")]
    for name, text in _facts(overview):
        yield [(f" {name:<10}", "muted"), (text, "text")]
    across = 1 if width < _SIDE_BY_SIDE else max(width // 50, 2)
    cells = min(width // across, _WIDEST)
    panels = list(_panels(overview, cells - 2))
    for first in range(0, len(panels), across):
        yield []
        for row in zip_longest(*panels[first : first + across], fillvalue=[]):
            line: Spans = []
            for number, spans in enumerate(row):
                line.append(
                    (
                        " " * (number * cells - sum(cell_len(t) for t, _ in line)) * bool(spans),
                        "text",
                    )
                )
                line += spans
            yield line
