"""An overview as lines of bars, for `stats` and the screen alike."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from rich.cells import cell_len, set_cell_size

from batchlens.checks.rollouts.flat_groups import NEARLY_ALL
from batchlens.checks.text import Spans
from batchlens.core.printable import counted, percent, shortened, visible
from batchlens.scan.field_statistics import FieldValues
from batchlens.scan.rollout_statistics import RolloutOverview, Spread
from batchlens.scan.statistics import SHARE_BINS, Lengths, Overview
from batchlens.views.columns import ColumnStats

_EIGHTHS = " ▏▎▍▌▋▊▉"
_ROWS = SHARE_BINS + 1
_LABEL_CELLS = 24
_MIN_WIDTH_FOR_COLUMNS = 76
_MAX_PANEL_CELLS = 70
_MAX_VALUE_PANELS = 8
_MAX_COLUMN_ROWS = 40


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


def _named_lengths(overview: Overview) -> dict[str, Lengths]:
    if overview.lengths and overview.target_lengths:
        return {"input": overview.lengths, "target": overview.target_lengths}
    return {"length": overview.lengths} if overview.lengths else {}


def _length_bars(title: str, lengths: Lengths, width: int) -> list[Spans]:
    """A pile at the longest length gets a bar of its own, since a wider bin would hide it."""
    pile = lengths.longest if lengths.piles_up and len(lengths.counts) > 1 else None
    others = Lengths({length: n for length, n in lengths.counts.items() if length != pile})
    bins = others.histogram(_ROWS if pile is None else _ROWS - 1)
    rows = [(f"{a:,}-{b:,}" if b > a else f"{a:,}", count) for a, b, count in bins]
    if pile is None:
        return _bars(title, rows, width, "lane-0")
    lines = _bars(title, [*rows, (f"{pile:,}", lengths.counts[pile])], width, "lane-0")
    return [*lines[:-1], [(text, "warning") for text, _ in lines[-1]]]


def _value_bars(title: str, values: FieldValues, width: int, role: str) -> list[Spans]:
    """Of many values, the commonest and, as it sets the balance, the rarest."""
    counts, hidden = values.counts, max(len(values.counts) - _ROWS + 1, 0)
    shown = counts if len(counts) <= _ROWS else [*counts[: _ROWS - 2], counts[-1]]
    lines = _bars(shortened(visible(title), width), shown, width - 5, role)
    for line, (_, count) in zip(lines[1:], shown, strict=True):
        share = f"{percent(count / values.total):>4} "
        line[1:2] = [(line[1][0] + share, "muted" if count else "warning")]
    if len(shown) < len(counts):
        lines.insert(-1, [(f" ⋯ {hidden:,} more", "muted")])
    return lines


def _column_lines(columns: Sequence[ColumnStats], width: int) -> Iterator[Spans]:
    """Those that stand out come first."""
    shown = sorted(columns, key=lambda column: not column.faults)[:_MAX_COLUMN_ROWS]
    margin = max(min(max(cell_len(visible(c.name)) for c in shown), width - 58), 8)
    heads = "".join(f"{head:>10}" for head in ("min", "max", "mean", "std"))
    yield [("Columns".ljust(margin + 1), "heading"), (heads, "muted")]
    for column in shown:
        name = set_cell_size(shortened(visible(column.name), margin), margin)
        numbers = column.low, column.high, column.mean, column.deviation
        figures = "".join(" " * 10 if n is None else f" {n:>9.4g}" for n in numbers)
        faults = [(f"  {text}", tone) for text, tone in column.faults]
        yield [(f" {name}", "warning" if faults else "text"), (figures, "text"), *faults]
    if more := len(columns) - len(shown):
        yield [(f" ⋯ {more:,} more, which --json lists", "muted")]


def _spread(values: Spread) -> str:
    if values.min == values.max:
        return f"always {values.min:.4g}"
    mean = values.mean if abs(values.mean) > 1e-6 * values.std else 0  # Advantages are centred.
    return f"{values.min:.4g} to {values.max:.4g}, mean {mean:.3g}, std {values.std:.3g}"


def _rollout_rows(rollouts: RolloutOverview) -> Iterator[tuple[str, str, str]]:
    """Each as its name, its text and its colour role."""
    groups, flat = rollouts.groups, rollouts.flat_groups
    if reward := rollouts.reward:
        yield "reward", _spread(reward), "text" if reward.std else "warning"
    for name, (values, varies_in) in rollouts.parts.items():
        text = f"{shortened(visible(name), _LABEL_CELLS)}: {_spread(values)}"
        if values.std and groups:
            text += f"; varies in {percent(varies_in / groups)} of groups"
        yield "", text, "text" if values.std else "warning"
    if rollouts.advantage:
        yield "advantage", _spread(rollouts.advantage), "text"
    if size := rollouts.group_size:
        sizes = f"{size.min:,.0f}" + (f" to {size.max:,.0f}" if size.std else "")
        dead = f"{flat:,} ({percent(flat / groups)}) {'teaches' if flat == 1 else 'teach'} nothing"
        role = "warning" if flat >= NEARLY_ALL * groups else "text"
        yield "groups", f"{groups:,}, each of {sizes} rollouts; {dead}", role
    if tokens := rollouts.generated:
        text = f"{tokens.min:,.0f} to {tokens.max:,.0f} tokens, mean {tokens.mean:,.1f}"
        yield "generated", text if tokens.std else f"always {counted(tokens.max, 'token')}", "text"
    if total := sum(rollouts.endings.values()):
        shares = (f"{name} {percent(n / total)}" for name, n in rollouts.endings.items())
        yield "endings", ", ".join(shares), "text"
    if gap := rollouts.gap:
        text = f"mean {gap.mean:.3g}, largest {gap.max:.3g}, between sampler and trainer"
        yield "gap", text, "text"


def _panels(overview: Overview, width: int) -> Iterator[list[Spans]]:
    if overview.rollouts and len(bins := overview.rollouts.reward_bins) > 1:
        rewards = [(f"{a:.4g}" if a == b else f"{a:.3g}…{b:.3g}", n) for a, b, n in bins]
        yield _bars("Reward", rewards, width, "share")
    if overview.classes:
        yield _value_bars(f"Classes in {overview.classes.path}", overview.classes, width, "share")
    for name, lengths in _named_lengths(overview).items():
        title = f"{name.capitalize()} length" if overview.target_lengths else "Length"
        yield _length_bars(f"{title} in {overview.unit}s", lengths, width)
    # Seq2seq targets are trained whole, so a chart of their shares would be one bar.
    if overview.shares and (not overview.target_lengths or any(overview.shares[1:-1])):
        names = ["none", *(f"≤{n / SHARE_BINS:.0%}" for n in range(1, SHARE_BINS + 1))]
        yield _bars("Trained share", list(zip(names, overview.shares, strict=True)), width, "share")
    if overview.tokens:
        rows = [(str(n) if text is None else f'"{text}"', c) for n, text, c in overview.tokens]
        yield _bars("Most common tokens", rows[:_ROWS], width, "lane-1")
    if overview.events:
        yield _bars("Event types", list(overview.events.items()), width, "lane-2")
    by_column = {column.name.partition("[")[0] for column in overview.columns}
    categories = [v for v in overview.values if v.path not in by_column or len(v.counts) > 1]
    for values in sorted(categories, key=lambda v: v.path in by_column)[:_MAX_VALUE_PANELS]:
        yield _value_bars(f"Values of {values.path}", values, width, "lane-3")
    if floats := {path: each for path, each in overview.floats.items() if path not in by_column}:
        margin = min(max(cell_len(visible(path)) for path in floats), width * 3 // 5)
        lines = [[("Float ranges", "heading")]]
        for path, (bounds, broken) in floats.items():
            span = f"{bounds.low:.6g}…{bounds.high:.6g}" if bounds else ""
            is_zero = bounds is not None and bounds.low == bounds.high == 0
            name = set_cell_size(shortened(visible(path), margin), margin)
            value = ("all zero", "warning") if is_zero else (span, "muted")
            warning = f" {broken:,} not finite" if broken else ""
            lines.append([(f" {name} ", "text"), value, (warning, "error")])
        yield lines


def _summary_rows(overview: Overview) -> Iterator[tuple[str, str, str]]:
    """Each as its name, its text and its colour role."""
    for name, each in _named_lengths(overview).items():
        middle = f"median {each.percentile(50):,}, 99% up to {each.percentile(99):,}"
        span = f"{min(each.counts):,} to {each.longest:,}"
        yield name, f"{span}, mean {each.mean:,.1f}, {middle}", "text"
    if overview.lengths and overview.is_rendered:
        for number, (text, role) in enumerate(_cut_rows(overview)):
            yield "" if number else "truncated", text, role
    elif overview.lengths:
        yield "padding", f"{percent(overview.padding_share)} of all positions", "text"
        for number, (text, role) in enumerate(_truncation_rows(overview, overview.lengths)):
            yield "" if number else "truncated", text, role
    if overview.trained is not None:
        share = percent(overview.trained / max(overview.trainable, 1))
        share += " of the targets" if overview.target_lengths else ""
        yield "trained", f"{counted(overview.trained, 'token')} ({share})", "text"
    if overview.unreadable:
        verb = "read or tokenized" if overview.is_rendered else "read"
        yield "left out", f"{counted(overview.unreadable, 'sample')} that cannot be {verb}", "text"


def _cut_rows(overview: Overview) -> Iterator[tuple[str, str]]:
    def rows(count: int) -> str:
        return f"{counted(count, 'row')} ({percent(count / overview.samples)})"

    if (cut := overview.truncation) is None:
        yield "--max-seq-len N says what a maximum length would cut", "muted"
        return
    yield f"{rows(cut.longer)} would be cut at {cut.limit:,} tokens", "text"
    if cut.longer and overview.trained is not None:
        losses = {"the whole answer": cut.loses_answer, "the end of an answer": cut.loses_end}
        for lost, count in losses.items():
            yield f"{rows(count)} would lose {lost}", "warning" if count else "text"


def _truncation_rows(overview: Overview, lengths: Lengths) -> Iterator[tuple[str, str]]:
    cut = percent((overview.truncated or 0) / max(overview.samples, 1))
    if overview.target_lengths is None:
        text = f"{percent(lengths.at_longest_share)} are as long as the longest"
        yield text if overview.truncated is None else f"{cut} are cut in a target; {text}", "text"
        return
    # A seq2seq tokenizer adds its stop token after it truncates, so a pile is the only trace.
    for name, each in _named_lengths(overview).items():
        some = f"{percent(each.at_longest_share)} of the {name}s"
        if each.piles_up:
            yield f"{some} pile up at {each.longest:,} tokens, as if cut there", "warning"
        else:
            yield f"{some} are as long as the longest", "text"
    if overview.truncated:
        yield f"{cut} of the targets are cut, and lose their stop token", "warning"


def overview_lines(overview: Overview, width: int) -> Iterator[Spans]:
    facts = ["after the collator"] if overview.collated else []
    facts += [counted(overview.samples, "row" if overview.collated else "sample")]
    facts += [counted(overview.total, overview.unit), overview.convention]
    yield [(visible(overview.split), "focus"), (f" · {' · '.join(facts)}", "muted")]
    for name, text, role in _summary_rows(overview):
        yield [(f" {name:<10}", "muted"), (text, role)]
    if overview.rollouts:
        yield from ([], [("Rollouts", "heading")])
        for name, text, role in _rollout_rows(overview.rollouts):
            yield [(f" {name:<10}", "muted"), (text, role)]
    if overview.columns:
        yield from ([], *_column_lines(overview.columns, width))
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
