"""The findings and the overview, which both follow the scan as it runs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from textual.app import ComposeResult
from textual.binding import Binding
from textual.screen import ModalScreen

from batchlens.checks import report_text
from batchlens.checks.registry import rules
from batchlens.checks.report import Finding
from batchlens.core.printable import counted
from batchlens.scan.charts import overview_lines
from batchlens.tui.layout.word_diff import MARKS
from batchlens.tui.state.navigator import Notice
from batchlens.tui.state.search import show_finding
from batchlens.tui.state.session import Session
from batchlens.tui.state.triage import Triage
from batchlens.tui.widgets.bars import HeaderBar, KeyBar
from batchlens.tui.widgets.canvas import Canvas, Line, Span, cells
from batchlens.tui.widgets.pane import Body, ListPane, Pane, message


def _coverage(triage: Triage, scanned: int, complete: bool, key: str) -> list[Span]:
    if triage.headway is not None:
        return [(f"scanning {triage.headway}", "accent"), (f" · {key} cancels", "muted")]
    if complete:
        return [(f"all {counted(scanned, 'sample')}", "muted")]
    return [(f"partial: {counted(scanned, 'sample')}", "warning"), (f" · {key} scans all", "muted")]


class _TextPane(Pane):
    """Lines that scroll."""

    def __init__(self, triage: Triage) -> None:
        super().__init__()
        self._triage = triage
        self._top = 0

    def scrolled(self, lines: Iterable[Sequence[Span]], height: int, detail: list[Span]) -> Body:
        rows = [Line([(" ", "text"), *spans]) for spans in lines] or [Line()]
        self._top = max(min(self._top, len(rows) - height), 0)
        extent = self._top / len(rows), min((self._top + height) / len(rows), 1)
        return Body(rows[self._top :][:height], detail, extent=extent)

    def action_step(self, lines: int) -> None:
        self._top += lines
        self.redraw()

    def action_edge(self, direction: int) -> None:
        self.action_step(direction << 30)


class OverviewPane(_TextPane):
    TITLE = "Overview"

    def body(self, width: int, height: int) -> Body:
        triage = self._triage
        if (outcome := triage.measured) is None:
            detail = _coverage(triage, 0, False, self.keys["scan"])
            return Body(message("Nothing has been measured yet.", "muted", width).lines, detail)
        lines = [
            line for each in outcome.overviews for line in (*overview_lines(each, width - 2), [])
        ]
        complete = outcome is triage.outcome and triage.is_complete
        return self.scrolled(
            lines[:-1],
            height,
            _coverage(triage, outcome.report.scanned, complete, self.keys["scan"]),
        )


class FindingsPane(ListPane):
    TITLE = "Findings"
    BINDINGS = [Binding("enter", "open", "Go to its samples")]

    def __init__(self, session: Session, triage: Triage) -> None:
        super().__init__("findings")
        self._session, self._triage = session, triage

    @property
    def findings(self) -> Sequence[Finding]:
        return self._triage.outcome.report.findings if self._triage.outcome else ()

    @property
    def current(self) -> Finding | None:
        return self.findings[min(self.row, len(self.findings) - 1)] if self.findings else None

    def body(self, width: int, height: int) -> Body:
        triage, findings = self._triage, self.findings
        if triage.outcome is None:
            return message("Checking…", "muted", width)
        report = triage.outcome.report
        detail = _coverage(triage, report.scanned, triage.is_complete, self.keys["scan"])
        if not findings and (data := self._session.dataset) and data.convention.is_parity:
            return Body(message(data.source.origin, "heading", width, MARKS).lines, detail)
        if not findings:
            if triage.is_complete:
                (_, role), *_ = spans = report_text.verdict_line(report)
                said = "".join(text for text, _ in spans)
                return Body(message(said, role, width).lines, detail)
            said = f"Nothing in the {counted(report.scanned, 'sample')} checked so far."
            hint = f"{self.keys['scan']} checks all of them." * (triage.headway is None)
            return Body(message(said, "warning", width, hint).lines, detail)
        rows = self.in_view(height)
        titles = [report_text.finding_title(finding, report) for finding in findings]
        names, facts = (max(cells([title[n]]) for title in titles) for n in (0, 1))
        lines = [
            Line(
                [
                    ("▸" if row == self.row else " ", "key"),
                    (name[0].ljust(names), name[1]),
                    (fact[0].replace(" · ", "  ", 1).ljust(facts + 1), "muted"),
                    (findings[row].summary, "text"),
                ],
                "row" if row == self.row else None,
            )
            for row, (name, fact) in zip(rows, titles[rows.start :], strict=False)
        ]
        return Body(lines, detail, extent=self.extent(rows))

    @property
    def count(self) -> int:
        return len(self.findings)

    def moved(self) -> None:
        self._session.changed()  # The detail follows.

    def action_open(self) -> None:
        if (finding := self.current) is not None and finding.hits:
            show_finding(self._session, finding)
            self.screen.dismiss()
        elif finding is not None:
            self._session.notify(Notice("This is a fault of no single sample."))


class DetailPane(_TextPane):
    TITLE = "Detail"

    def __init__(self, triage: Triage, findings: FindingsPane) -> None:
        super().__init__(triage)
        self._findings = findings

    def body(self, width: int, height: int) -> Body:
        if (outcome := self._triage.outcome) is None:
            return Body()
        report = outcome.report
        lines: list[report_text.Spans] = []
        if (finding := self._findings.current) is not None:
            lines += report_text.finding_lines(finding, width - 2)
            lines += [*report_text.labelled("why", rules()[finding.rule].help.why, width - 2), []]
        lines += [report_text.sizes_line(report), []] if report.sizes else []
        lines += report_text.coverage_lines(report, width - 2, verbose=True)
        return self.scrolled(lines, height, [(finding.rule, "text")] if finding else [])


class TriageScreen(ModalScreen[None]):
    BINDINGS = [
        Binding("F", "scan", "Scan all, or cancel"),
        Binding("escape,q,exclamation_mark,percent_sign", "dismiss", "Back", key_display="esc"),
    ]

    def __init__(self, session: Session, triage: Triage, overview: bool) -> None:
        super().__init__()
        self._triage = triage
        first = OverviewPane(triage) if overview else FindingsPane(session, triage)
        detail = [DetailPane(triage, first)] if isinstance(first, FindingsPane) else []
        self._canvases: tuple[Canvas, ...] = (HeaderBar(session), first, *detail, KeyBar())

    def compose(self) -> ComposeResult:
        yield from self._canvases

    def redraw(self) -> None:
        for canvas in self._canvases:
            canvas.redraw()

    def on_descendant_focus(self) -> None:
        self.redraw()

    def action_scan(self) -> None:
        self._triage.toggle()
