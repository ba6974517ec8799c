"""Reports and rules as lines of text and colour roles, for the commands and the screen alike."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator
from itertools import groupby
from typing import TypeAlias

from batchlens.checks.excerpt import Excerpt
from batchlens.checks.registry import family_of, rules
from batchlens.checks.report import NOT_CHECKED, SIGNS, Contents, Finding, Report
from batchlens.checks.rule import SEVERITIES, NeedsOption, Rule
from batchlens.core.printable import counted, percent, shortened, visible

Spans: TypeAlias = list[tuple[str, str]]
_NOUNS = {"error": "error", "warning": "warning", "info": "note"}
_FIRST_INDICES = 8
_FINDINGS_PER_SCREEN = 2
_MARGIN = 8
_REMEDIES = re.compile("--|needs a (tokenizer|collator)|no embedding")
_NOT_APPLICABLE = "not for this data"
_NOT_READ = {Contents.TOKENS: "no label was read", Contents.VALUES: "no token or label was read"}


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


def severity_counts(report: Report, notes: bool = True) -> Spans:
    numbers = [(s, report.number_of(s)) for s in SEVERITIES if notes or s != "info"]
    return [(counted(n, _NOUNS[s]), SIGNS[s][1]) for s, n in numbers if n]


def finding_title(finding: Finding, report: Report) -> Spans:
    sign, role = SIGNS[finding.severity]
    is_global = finding.hits is None and finding.rule in ("vocab-mismatch", NOT_CHECKED)
    facts = [] if is_global else [visible(finding.split)]
    if finding.hits is not None:
        share = finding.count / max(report.splits.get(finding.split, 0), finding.count)
        samples = counted(finding.count, "sample")
        facts.append(f"{samples} ({percent(share)})" if share >= 0.01 else samples)
    if finding.collated:
        facts.append("after the collator")
    return [(f"{sign} {finding.rule}", role), ("".join(f" · {fact}" for fact in facts), "muted")]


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
        yield from labelled(
            "run", "; ".join(origins[:4]) + (" …" if finding.count > 4 else ""), width
        )
    if finding.excerpt is not None:
        yield [(" " * _MARGIN, "text"), *excerpt_spans(finding.excerpt, width - _MARGIN)]
    if fix and finding.severity != "info":
        yield from labelled("fix", finding.fix, width, "share")


def sizes_line(report: Report) -> Spans:
    sizes = (f"{k} {'unknown' if v is None else f'{v:,}'}" for k, v in (report.sizes or {}).items())
    return [("Vocabulary sizes: ", "muted"), (" · ".join(sizes), "type")]


def report_lines(report: Report, width: int, verbose: bool = False) -> Iterator[Spans]:
    samples = counted(report.scanned, "sample")
    if len(report.splits) > 1:
        samples += f" ({', '.join(f'{name} {count:,}' for name, count in report.splits.items())})"
    collator = f" · collator {report.collator}" if report.collator else ""
    facts = f" · {samples} · {report.convention}{collator}"
    yield [(visible(report.source), "heading"), (visible(facts), "muted")]
    if report.sizes is not None:
        yield sizes_line(report)
    to_fix: list[str] = []  # A rule's fix is printed only under its first finding.
    for finding in report.findings:
        is_new = finding.rule not in to_fix
        yield from ([], finding_title(finding, report), *finding_lines(finding, width, is_new))
        if is_new and finding.severity != "info":
            to_fix.append(finding.rule)
    yield []
    yield verdict_line(report)
    if len(report.findings) > _FINDINGS_PER_SCREEN and to_fix:
        yield from (
            [(row, "text")] for row in wrapped(f"To mend: {', '.join(to_fix)}.", width, "  ")
        )
    yield from coverage_lines(report, width, verbose)


def verdict_line(report: Report) -> Spans:
    """It is never wrapped, so that a grep of a log finds the result together with its caveats."""
    caveats = "".join(f"; {clause}" for clause in _caveats(report))
    counts = [part for span in severity_counts(report) for part in ((", ", "muted"), span)][1:]
    return [
        *(counts or [("No findings", "text" if caveats else "share")]),
        (visible(f" in the {report.most_read.value} of {_checked_samples(report)}"), "text"),
        (visible(caveats), "warning"),
        (".", "text"),
    ]


def _checked_samples(report: Report) -> str:
    samples = counted(report.scanned, "sample")
    if unread := report.unread_samples:
        samples = f"{max(report.scanned - unread, 0):,} of {samples}"
    elif not report.finished:
        samples = f"the first {samples}"
    elif report.complete and not report.other_splits and report.scanned > 1:
        samples = f"all {samples}"
    return f"{samples} of {', '.join(report.splits)}" if report.other_splits else samples


def _caveats(report: Report) -> Iterator[str]:
    for contents, clause in _NOT_READ.items():
        if splits := [name for name, read in report.contents.items() if read is contents]:
            is_all = len(splits) == len(report.contents)
            yield clause if is_all else f"{clause} in {', '.join(splits)}"
    unchecked = [each.brief for each in report.left_out]
    unchecked += (f"the split {name}" for name in report.other_splits)
    if unchecked:
        yield f"not checked: {', '.join(unchecked)}"


def _skipped_by_reason(report: Report) -> dict[str, list[str]]:
    """First the rules that an option would turn on, then all others in one group."""
    groups: dict[str, list[str]] = {}
    others = []
    for name, why in report.skipped.items():
        if isinstance(why, NeedsOption) or _REMEDIES.search(why):
            groups.setdefault(why, []).append(name)
        else:
            others.append(name)
    return groups | {_NOT_APPLICABLE: others} if others else groups


def coverage_lines(report: Report, width: int, verbose: bool) -> Iterator[Spans]:
    """What was left out, and which rules ran or were skipped."""
    notes = list(report.notes)
    if not any(finding.rule == NOT_CHECKED for finding in report.findings):  # It may be ignored.
        notes[:0] = [str(each) for each in report.left_out if each.kind != "sample"]
    if not report.checked:
        notes.append("No rule could run, so nothing was checked.")
    yield from ([(row, "warning")] for note in notes for row in wrapped(visible(note), width))
    skipped = _skipped_by_reason(report).items()
    if verbose:
        texts = [f"Checked: {', '.join(report.checked) or 'nothing'}."]
        texts += (f"Skipped ({why}): {', '.join(names)}." for why, names in skipped)
    else:
        ran = f"Ran {counted(len(report.checked), 'rule')}"
        if skipped:
            ran += "; skipped " + ", ".join(f"{len(names)} ({why})" for why, names in skipped)
        texts = [f"{ran}. --verbose names them."]
    yield from ([(row, "muted")] for text in texts for row in wrapped(text, width, "  "))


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
