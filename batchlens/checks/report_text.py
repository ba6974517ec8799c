"""Reports and rules as lines of text and colour roles, for the commands and the screen alike."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TypeAlias

from batchlens.checks import verdict
from batchlens.checks.excerpt import Excerpt
from batchlens.checks.registry import family_of, rules
from batchlens.checks.report import NOT_CHECKED, SIGNS, Finding, Report
from batchlens.checks.rule import SEVERITIES, Rule
from batchlens.core.printable import counted, percent, visible

Spans: TypeAlias = list[tuple[str, str]]
_NOUNS = {"error": "error", "warning": "warning", "info": "note"}
_FIRST_INDICES = 8
_FIT_A_SCREEN = 2
_MARGIN = 8


def labelled(label: str, text: str, width: int, role: str = "text") -> Iterator[Spans]:
    room = max(width - _MARGIN, 20)
    for number, row in enumerate(textwrap.wrap(visible(text), room, break_on_hyphens=False)):
        yield [(f"  {label * (not number)}".ljust(_MARGIN), "muted"), (row, role)]


def excerpt_spans(excerpt: Excerpt, room: int) -> Spans:
    """The marks stay where there is no colour, as in a log."""
    before, marked, after = map(visible, excerpt)
    marked = f"«{marked}»" if marked else ""
    if len(before) > (most := max(room - len(marked) - min(len(after), room // 4), 2)):
        before = (
            "…" + before[1 - most :] if marked or before[0] == "…" else before[: most - 1] + "…"
        )
    if len(after) > (most := max(room - len(marked) - len(before), 1)):
        after = after[: most - 1] + "…"
    return [(before, "text"), (marked, "masked"), (after, "text")]


def severity_counts(report: Report, notes: bool = True) -> Spans:
    numbers = [(s, report.number_of(s)) for s in SEVERITIES if notes or s != "info"]
    return [(counted(n, _NOUNS[s]), SIGNS[s][1]) for s, n in numbers if n]


def finding_title(finding: Finding, report: Report) -> Spans:
    sign, role = SIGNS[finding.severity]
    is_of_no_split = finding.hits is None and finding.rule in ("vocab-mismatch", NOT_CHECKED)
    facts = [] if is_of_no_split else [visible(finding.split)]
    if finding.hits is not None:
        share = finding.count / max(report.splits.get(finding.split, 0), finding.count)
        facts.append(counted(finding.count, "sample") + f" ({percent(share)})" * (share >= 0.01))
    facts += ["after the collator"] * finding.collated
    return [(f"{sign} {finding.rule}", role), ("".join(f" · {fact}" for fact in facts), "muted")]


def finding_lines(finding: Finding, width: int, fix: bool = True) -> Iterator[Spans]:
    yield from labelled("what", finding.message, width)
    if finding.hits is not None:
        first = finding.hits.place(0)
        listed = " ".join(f"#{index}" for index in finding.hits.indices[:_FIRST_INDICES])
        at = (first.field or "") + (f"[{first.position}]" if first.position is not None else "")
        more = " …" * (finding.count > _FIRST_INDICES)
        said = f" · {'the first ' * (finding.count > 1)}in {at}" if at else ""
        yield from labelled("where", listed + more + said, width)
    if origins := list(map(str, finding.origins.values())):
        yield from labelled("run", "; ".join(origins[:4]) + " …" * (finding.count > 4), width)
    if finding.excerpt is not None:
        yield [(" " * _MARGIN, "text"), *excerpt_spans(finding.excerpt, width - _MARGIN)]
    if fix and finding.severity != "info":
        yield from labelled("fix", finding.fix, width, "share")


def sizes_line(report: Report) -> Spans:
    sizes = (report.sizes or {}).items()
    return [
        ("Vocabulary sizes: ", "muted"),
        (" · ".join(f"{k} {'unknown' if v is None else f'{v:,}'}" for k, v in sizes), "type"),
    ]


def _joined(spans: Spans, separator: str) -> Spans:
    return [part for span in spans for part in ((separator, "muted"), span)][1:]


def report_lines(report: Report, width: int, verbose: bool = False) -> Iterator[Spans]:
    splits = ", ".join(f"{name} {count:,}" for name, count in report.splits.items())
    facts = [counted(report.scanned, "sample") + f" ({splits})" * (len(report.splits) > 1)]
    facts += [report.convention, *([f"collator {report.collator}"] if report.collator else [])]
    yield [(visible(report.source), "heading"), (visible(f" · {' · '.join(facts)}"), "muted")]
    if report.sizes is not None:
        yield sizes_line(report)
    grave: list[str] = []  # The rules whose fix has been told.
    for finding in report.findings:
        is_new = finding.rule not in grave
        yield from ([], finding_title(finding, report), *finding_lines(finding, width, is_new))
        grave += [finding.rule] * (is_new and finding.severity != "info")
    yield []
    yield verdict_line(report)
    if len(report.findings) > _FIT_A_SCREEN and grave:
        yield from _listed("To mend: ", ", ".join(grave) + ".", width, "text")
    yield from coverage_lines(report, width, verbose)


def verdict_line(report: Report) -> Spans:
    """One line however long, so that a log's grep gets the result with its reservations."""
    omitted = verdict.omissions(report)
    found = _joined(severity_counts(report), ", ")
    return [
        *(found or [("No findings", "text" if omitted else "share")]),
        (visible(f" in {verdict.extent(report)}"), "text"),
        (visible("".join(f"; {clause}" for clause in omitted)), "warning"),
        (".", "text"),
    ]


def _listed(lead: str, text: str, width: int, role: str = "muted") -> Iterator[Spans]:
    rows = textwrap.wrap(lead + text, width, subsequent_indent="  ", break_on_hyphens=False)
    return ([(row, role)] for row in rows)


def coverage_lines(report: Report, width: int, verbose: bool) -> Iterator[Spans]:
    """The skipped rules that the user could turn on come with the way to do it."""
    for note in (*verdict.left_out_notes(report), *report.notes):
        yield from (
            [(row, "warning")]
            for row in textwrap.wrap(visible(note), width, break_on_hyphens=False)
        )
    if not report.checked:
        yield [("No rule could run, so nothing was checked.", "warning")]
    skipped = verdict.skipped_rules(report)
    if verbose:
        yield from _listed("Checked: ", f"{', '.join(report.checked) or 'nothing'}.", width)
        for why, names in skipped.items():
            lead = f"Skipped ({why or 'not for this data'}): "
            yield from _listed(lead, f"{', '.join(names)}.", width)
        return
    counts = [f"{len(names)} ({why or 'not for this data'})" for why, names in skipped.items()]
    ran = f"Ran {counted(len(report.checked), 'rule')}"
    lead = f"{ran}; skipped {', '.join(counts)}. " if counts else f"{ran}. "
    yield from _listed(lead, "--verbose names them.", width)


def rule_lines(rule: Rule, width: int) -> Iterator[Spans]:
    sign, role = SIGNS[rule.severity]
    yield [(f"{sign} {rule.name}", role), (f" · {rule.severity}", "muted")]
    for label, text in rule.help._asdict().items():
        yield from labelled(label, text, width, "share" if label == "fix" else "text")


def _families() -> Iterator[tuple[str, Sequence[Rule]]]:
    return ((family, list(members)) for family, members in groupby(rules().values(), family_of))


def rule_list(width: int) -> Iterator[Spans]:
    margin = max(map(len, rules())) + 5
    for family, members in _families():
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
    """docs/rules.md."""
    parts = [
        "# Rules",
        "`batchlens rules --markdown` writes this page from the rules' own docstrings.\n"
        "[Checking](checking.md) says how to run them.",
    ]
    for family, members in _families():
        parts.append(f"## {family}")
        for rule in members:
            finds, *others = rule.help
            titles = ("Why it hurts", "Fix", "Look-alikes")
            items = [f"- **{t}:** {text}" for t, text in zip(titles, others, strict=True) if text]
            wrapped = (
                textwrap.fill(i, 100, subsequent_indent="  ", break_on_hyphens=False) for i in items
            )
            lead = textwrap.fill(
                f"{rule.severity.capitalize()}. {finds}", 100, break_on_hyphens=False
            )
            parts += [f"### {rule.name}", lead, "\n".join(wrapped)]
    return "\n\n".join(parts) + "\n"
