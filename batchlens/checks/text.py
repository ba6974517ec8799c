"""Findings and rules as lines of text and colour roles, for the commands and the screen alike."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from itertools import groupby, takewhile
from typing import TypeAlias

from batchlens.checks.excerpt import Excerpt
from batchlens.checks.finding import SIGNS, Finding
from batchlens.checks.registry import family_of, rules
from batchlens.checks.rule import Rule
from batchlens.checks.tally import Difference
from batchlens.core.printable import shortened, visible

Spans: TypeAlias = list[tuple[str, str]]
_FIRST_INDICES = 8
_MARGIN = 8


def wrapped(text: str, width: int, indent: str = "") -> list[str]:
    """Rule names and flags are never broken at their hyphens."""
    return textwrap.wrap(text, width, subsequent_indent=indent, break_on_hyphens=False)


def labelled(label: str, text: str, width: int, role: str = "text") -> Iterator[Spans]:
    for row in wrapped(visible(text), max(width - _MARGIN, 20)):
        yield [(f"  {label}".ljust(_MARGIN), "muted"), (row, role)]
        label = ""


def excerpt_spans(excerpt: Excerpt, room: int) -> Spans:
    """The marked token is put in « », so that it stands out in a log without colour."""
    before, marked, after = map(visible, excerpt)
    marked = f"«{marked}»" if marked else ""
    if len(before) > (limit := max(room - len(marked) - min(len(after), room // 4), 2)):
        keeps_end = marked or before[0] == "…"
        before = "…" + before[1 - limit :] if keeps_end else shortened(before, limit)
    after = shortened(after, max(room - len(marked) - len(before), 1))
    return [(before, "text"), (marked, "masked"), (after, "text")]


def difference_lines(difference: Difference, width: int) -> Iterator[Spans]:
    """The two texts, one above the other. The first character that differs is in one column."""
    labels = ("  stored   ", "  expected ")
    room = max(width - len(labels[0]), 20)
    same = sum(takewhile(bool, map(str.__eq__, difference.stored, difference.expected)))
    before = visible(difference.before + difference.stored[:same])
    if len(before) > room // 2:
        before = "…" + before[1 - room // 2 :]
    for label, text in zip(labels, (difference.stored, difference.expected), strict=True):
        rest = shortened(visible(text[same:]), room - len(before) - 2)
        yield [(label, "muted"), (before, "text"), (f"«{rest}»", "masked")]


def finding_lines(finding: Finding, width: int, fix: bool = True) -> Iterator[Spans]:
    yield from labelled("what", finding.message, width)
    if finding.hits is not None:
        first = finding.hits.place(0)
        listed = " ".join(f"#{index}" for index in finding.hits.indices[:_FIRST_INDICES])
        at = (first.field or "") + (f"[{first.position}]" if first.position is not None else "")
        if finding.count > _FIRST_INDICES:
            listed += " …"
        if at:
            listed += f" · the first in {at}" if finding.count > 1 else f" · in {at}"
        yield from labelled("where", listed, width)
    if origins := list(map(str, finding.origins.values())):
        more = " …" if finding.count > 4 else ""
        yield from labelled("run", "; ".join(origins[:4]) + more, width)
    if finding.difference is not None:
        yield from difference_lines(finding.difference, width)
    elif finding.excerpt is not None:
        yield [(" " * _MARGIN, "text"), *excerpt_spans(finding.excerpt, width - _MARGIN)]
    if fix and finding.severity != "info":
        yield from labelled("fix", finding.fix, width, "share")


def rule_lines(rule: Rule, width: int) -> Iterator[Spans]:
    sign, role = SIGNS[rule.severity]
    yield [(f"{sign} {rule.name}", role), (f" · {rule.severity}", "muted")]
    for label, text in rule.help._asdict().items():
        yield from labelled(label, text, width, "share" if label == "fix" else "text")


def rule_list(width: int) -> Iterator[Spans]:
    margin = max(map(len, rules())) + 5
    for family, members in groupby(rules().values(), family_of):
        yield [(family, "heading")]
        for rule in members:
            sign, role = SIGNS[rule.severity]
            lead = f" {sign} {rule.name}"
            for row in textwrap.wrap(rule.help.finds, max(width - margin, 30)):
                yield [(lead.ljust(margin), role), (row, "text")]
                lead = ""
        yield []
    yield [("✖ error, ! warning, i note. `batchlens rules NAME` explains one.", "muted")]


def rule_reference() -> str:
    """The text of docs/rules.md."""
    parts = [
        "# Rules",
        "`batchlens rules --markdown` writes this page from the rules' own docstrings.\n"
        "[Checking](checking.md) says how to run them.",
    ]
    for family, members in groupby(rules().values(), family_of):
        parts.append(f"## {family}")
        for rule in members:
            finds, *others = rule.help
            titles = ("Why it hurts", "Fix", "Look-alikes")
            items = [f"- **{t}:** {text}" for t, text in zip(titles, others, strict=True) if text]
            lead = wrapped(f"{rule.severity.capitalize()}. {finds}", 100)
            rows = [row for item in items for row in wrapped(item, 100, "  ")]
            parts += [f"### {rule.name}", "\n".join(lead), "\n".join(rows)]
    return "\n\n".join(parts) + "\n"
