"""The findings and the overview, which both follow the scan as it runs."""

from __future__ import annotations

from collections.abc import Sequence

from batchlens.checks.finding import Finding
from batchlens.checks.registry import rules
from batchlens.checks.report import Report, coverage_lines, finding_title, sizes_line, summary_line
from batchlens.checks.text import Spans, finding_lines, labelled
from batchlens.core.printable import counted
from batchlens.scan.charts import overview_lines
from batchlens.tui.layout.lines import ScreenLine, Span, list_line, width_of
from batchlens.tui.layout.scrolling import clamp, extent_of
from batchlens.tui.layout.word_diff import LIST_LEGEND
from batchlens.tui.state.search import select_finding, show_finding
from batchlens.tui.state.session import Session
from batchlens.tui.state.triage import Triage
from batchlens.tui.widgets.header import HeaderBar
from batchlens.tui.widgets.key_bar import bind
from batchlens.tui.widgets.pane import ListPane, Pane, PaneBody, message
from batchlens.tui.widgets.pane_screen import PaneScreen


def _coverage(triage: Triage, scanned: int, complete: bool, key: str) -> list[Span]:
    if triage.full_progress is not None:
        return [(f"scanning {triage.full_progress}", "accent"), (f" · {key} cancels", "muted")]
    if complete:
        return [(f"all {counted(scanned, 'sample')}", "muted")]
    # Collated rows are checked as they are viewed, and are not among the scanned samples.
    covered = counted(scanned, "sample") if scanned else "only what you have viewed"
    return [(f"partial: {covered}", "warning"), (f" · {key} scans all", "muted")]


class _ReportPane(Pane):
    """Lines that scroll, with no cursor."""

    def __init__(self, triage: Triage) -> None:
        super().__init__()
        self._triage = triage
        self._top = 0

    def scrolling(self, rows: Sequence[Sequence[Span]], height: int, title: list[Span]) -> PaneBody:
        self._top = clamp(self._top, 0, len(rows) - height)
        in_view = range(len(rows))[self._top : self._top + height]
        lines = [ScreenLine([(" ", "text"), *rows[row]]) for row in in_view]
        return PaneBody(lines, title, extent=extent_of(in_view, len(rows)))

    def action_step(self, lines: int) -> None:
        self._top += lines
        self.redraw()


class OverviewPane(_ReportPane):
    TITLE = "Overview"

    def body(self, width: int, height: int) -> PaneBody:
        triage, key = self._triage, self.keys["scan"]
        if (result := triage.result_with_stats) is None:
            lines = message("Nothing has been measured yet.", "muted", width).lines
            return PaneBody(lines, _coverage(triage, 0, False, key))
        overviews = [each for each in result.overviews if each.samples] or result.overviews
        rows = [row for each in overviews for row in (*overview_lines(each, width - 2), [])]
        complete = result is triage.result and triage.is_complete
        subtitle = _coverage(triage, result.report.scanned, complete, key)
        return self.scrolling(rows[:-1], height, subtitle)


class FindingsPane(ListPane):
    TITLE = "Findings"
    BINDINGS = [
        *bind("<enter>", "open", label="Go to its samples"),
        *bind("select", "select", label="Select them"),
    ]

    def __init__(self, session: Session, triage: Triage) -> None:
        super().__init__("findings")
        self._session, self._triage = session, triage

    @property
    def findings(self) -> Sequence[Finding]:
        return self._triage.result.report.findings if self._triage.result else ()

    @property
    def count(self) -> int:
        return len(self.findings)

    @property
    def current(self) -> Finding | None:
        return self.findings[min(self.row, self.count - 1)] if self.findings else None

    def body(self, width: int, height: int) -> PaneBody:
        triage, findings = self._triage, self.findings
        if triage.result is None:
            return message("Checking…", "muted", width)
        report = triage.result.report
        subtitle = _coverage(triage, report.scanned, triage.is_complete, self.keys["scan"])
        if not findings:
            return PaneBody(self._no_findings(report, width).lines, subtitle)
        titles = [finding_title(finding, report) for finding in findings]
        names, facts = (max(width_of([title[n]]) for title in titles) for n in (0, 1))
        in_view, lines = self.in_view(height), []
        for row in in_view:
            (name, role), (fact, _) = titles[row]
            fact = fact.replace(" · ", "  ", 1).ljust(facts + 1)
            spans = [(name.ljust(names), role), (fact, "muted"), (findings[row].summary, "text")]
            mark = "✓" if self._is_selected(findings[row]) else " "
            marks = [(mark, "key")] if self._session.navigator.selection else []
            lines.append(list_line([*marks, *spans], row == self.row))
        return PaneBody(lines, subtitle, extent=extent_of(in_view, self.count))

    def _is_selected(self, finding: Finding) -> bool:
        dataset, selection = self._session.dataset, self._session.navigator.selection
        if not (finding.hits and dataset and dataset.split_name == finding.split):
            return False
        return selection.issuperset(finding.hits.indices.tolist())

    def _no_findings(self, report: Report, width: int) -> PaneBody:
        if (dataset := self._session.dataset) and dataset.convention.is_parity:
            return message(dataset.source.origin, "heading", width, LIST_LEGEND)
        if self._triage.is_complete:
            spans = summary_line(report)
            return message("".join(text for text, _ in spans), spans[0][1], width)
        text = f"Nothing found in the {counted(report.scanned, 'sample')} checked so far."
        is_scanning = self._triage.full_progress is not None
        hint = "" if is_scanning else f"{self.keys['scan']} checks all of them."
        return message(text, "warning", width, hint)

    def action_step(self, lines: int) -> None:
        super().action_step(lines)
        self._session.worker.wake()  # The detail pane follows.

    def _current_with_samples(self) -> Finding | None:
        if (finding := self.current) is not None and not finding.hits:
            self._session.notices.inform("This finding is not about any one sample.")
            return None
        return finding

    def action_open(self) -> None:
        if (finding := self._current_with_samples()) is not None:
            show_finding(self._session, finding)
            self.screen.dismiss()

    def action_select(self) -> None:
        if (finding := self._current_with_samples()) is not None:
            select_finding(self._session, finding)


class DetailPane(_ReportPane):
    TITLE = "Detail"

    def __init__(self, triage: Triage, findings: FindingsPane) -> None:
        super().__init__(triage)
        self._findings = findings

    def body(self, width: int, height: int) -> PaneBody:
        if self._triage.result is None:
            return PaneBody()
        report = self._triage.result.report
        rows: list[Spans] = []
        if (finding := self._findings.current) is not None:
            rows += finding_lines(finding, width - 2)
            rows += [*labelled("why", rules()[finding.rule].help.why, width - 2), []]
        if report.sizes:
            rows += [sizes_line(report), []]
        rows += coverage_lines(report, width - 2, verbose=True)
        return self.scrolling(rows, height, [(finding.rule, "text")] if finding else [])


class TriageScreen(PaneScreen):
    BINDINGS = [
        *bind("scan", "scan", label="Scan all, or cancel"),
        *bind("findings stats", "dismiss"),
    ]

    def __init__(self, session: Session, triage: Triage, overview: bool) -> None:
        findings = FindingsPane(session, triage)
        panes = [OverviewPane(triage)] if overview else [findings, DetailPane(triage, findings)]
        super().__init__(HeaderBar(session), *panes)
        self._triage, self._scan_key = triage, session.keys["scan"]

    def action_scan(self) -> None:
        self._triage.toggle_full_scan(self._scan_key)
