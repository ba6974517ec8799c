"""The result of a check, as data, as JSON and as lines of text."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from batchlens.checks.finding import NOT_CHECKED, SIGNS, Finding
from batchlens.checks.rule import SEVERITIES, NeedsOption, Severity
from batchlens.checks.text import Spans, finding_lines, wrapped
from batchlens.core.coverage import LeftOut
from batchlens.core.model import SizeArgument
from batchlens.core.printable import counted, percent, visible

NO_TOKENS = (
    "These samples hold no token ids. To check what is trained, open the tokenized data, or name "
    "the collator that tokenizes them with --collate. If a field has ids, pass --field input=NAME."
)
NOT_RENDERED = "With --tokenizer NAME, batchlens tokenizes this text itself."
NOT_AS_TRAINED = "To check what is trained, open the tokenized data, or pass --collate."
NO_LABELS = (
    "These samples have no labels. If a collator makes them, name it with --collate, since it may "
    "mask every EOS along with the padding. If a field holds them, pass --field labels=NAME."
)
TOKENIZED_BY = {"tokenized_by": "batchlens"}
"""What the JSON of a result gains if it counts tokens that batchlens made of raw text."""


class Contents(Enum):
    """What the rules could read of a split's samples, from the most to the least."""

    LABELLED_TOKENS = "tokens and labels"
    LABELLED_FEATURES = "features and labels"
    EVENTS = "events"
    TOKENS = "tokens"
    RENDERED = "text and rendered tokens"
    VALUES = "stored values"


_NOUNS = {"error": "error", "warning": "warning", "info": "note"}
_FINDINGS_PER_SCREEN = 2
_NOT_APPLICABLE = "not for this data"
_NOT_READ = {Contents.TOKENS: "no label was read", Contents.VALUES: "no token or label was read"}


@dataclass(frozen=True, eq=False)
class Report:
    source: str
    convention: str
    splits: Mapping[str, int]
    """How many samples were scanned in each."""
    findings: Sequence[Finding] = ()
    """The worst first."""
    checked: Sequence[str] = ()
    skipped: Mapping[str, str] = field(default_factory=dict)
    """Each rule that could not run, and why."""
    finished: bool = True
    """Whether the scan came to the end of those splits."""
    tokenizer: str | None = None
    collator: str | None = None
    sizes: Mapping[str, int | None] | None = None
    """With a model: the vocabulary sizes of the tokenizer, the embedding and the head."""
    size_arguments: Sequence[SizeArgument] = ()
    """The arguments that gave the user's model those sizes."""
    notes: Sequence[str] = ()
    """What was checked only in part."""
    left_out: Sequence[LeftOut] = ()
    """The files, samples and fields that were not checked."""
    contents: Mapping[str, Contents] = field(default_factory=dict)
    """By split, for those that have samples."""
    other_splits: Sequence[str] = ()
    """The splits of the source that were not asked for."""
    sampled: Mapping[str, int] = field(default_factory=dict)
    """The rules that ran on only a spread of the samples, and on how many."""

    @property
    def complete(self) -> bool:
        """Whether it covers all that those splits hold."""
        return self.finished and not self.left_out

    @property
    def most_read(self) -> Contents:
        return next((each for each in Contents if each in self.contents.values()), Contents.VALUES)

    @property
    def scanned(self) -> int:
        return sum(self.splits.values())

    @property
    def ok(self) -> bool:
        """Some rule ran, and there is no warning and no error."""
        return bool(self.checked) and all(finding.severity == "info" for finding in self.findings)

    def number_of(self, severity: Severity) -> int:
        return sum(finding.severity == severity for finding in self.findings)

    def __repr__(self) -> str:
        return "\n".join("".join(text for text, _ in line) for line in report_lines(self, 100))

    def as_json(self) -> dict[str, Any]:
        return {
            "source": self.source,
            "scanned": self.scanned,
            "complete": self.complete,
            "left_out": [each.as_json() for each in self.left_out],
            "splits": dict(self.splits),
            "convention": self.convention,
            "tokenizer": self.tokenizer,
            "collator": self.collator,
            "sizes": self.sizes,
            "size_arguments": [each._asdict() for each in self.size_arguments],
            "findings": [finding.as_json() for finding in self.findings],
            "checked": list(self.checked),
            "skipped": [{"rule": rule, "why": str(why)} for rule, why in self.skipped.items()],
            "notes": list(self.notes),
            **(TOKENIZED_BY if Contents.RENDERED in self.contents.values() else {}),
            **({"sampled": dict(self.sampled)} if self.sampled else {}),
        }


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


def sizes_line(report: Report) -> Spans:
    sizes = (f"{k} {'unknown' if v is None else f'{v:,}'}" for k, v in (report.sizes or {}).items())
    line = [("Vocabulary sizes: ", "muted"), (" · ".join(sizes), "type")]
    origins = {each.origin for each in report.size_arguments}
    if "supplied" in origins:
        return [*line, (" (supplied by batchlens)", "warning")]
    return [*line, (" (the code's default)", "muted")] if "default" in origins else line


def report_lines(report: Report, width: int, verbose: bool = False) -> Iterator[Spans]:
    samples = counted(report.scanned, "sample")
    if len(report.splits) > 1:
        samples += f" ({', '.join(f'{name} {count:,}' for name, count in report.splits.items())})"
    collator = f" · collator {report.collator}" if report.collator else ""
    facts = f" · {samples} · {report.convention}{collator}"
    yield [(visible(report.source), "heading"), (visible(facts), "muted")]
    if report.sizes is not None:
        yield sizes_line(report)
    fixes: list[tuple[str, str]] = []  # A rule's fix is printed only under its first finding.
    for finding in report.findings:
        is_new = (finding.rule, finding.fix) not in fixes
        yield from ([], finding_title(finding, report), *finding_lines(finding, width, is_new))
        if is_new and finding.severity != "info":
            fixes.append((finding.rule, finding.fix))
    to_fix = dict.fromkeys(rule for rule, _ in fixes)
    yield []
    yield summary_line(report)
    if len(report.findings) > _FINDINGS_PER_SCREEN and to_fix:
        for row in wrapped(f"To fix: {', '.join(to_fix)}.", width, "  "):
            yield [(row, "text")]
    yield from coverage_lines(report, width, verbose)


def summary_line(report: Report) -> Spans:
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
    if unread := sum(each.count for each in report.left_out if each.was_scanned):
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
    unchecked = [each.brief for each in report.left_out if each.kind != "sample"]
    if samples := sum(each.count for each in report.left_out if each.kind == "sample"):
        unchecked.append(counted(samples, "sample"))
    unchecked += (f"the split {name}" for name in report.other_splits)
    if unchecked:
        yield f"not checked: {', '.join(unchecked)}"


def _skipped_by_reason(report: Report) -> list[tuple[str, list[str]]]:
    """First the rules that an option would turn on, then all others in one group."""
    groups: dict[str, list[str]] = {}
    for name, why in report.skipped.items():
        groups.setdefault(why if isinstance(why, NeedsOption) else _NOT_APPLICABLE, []).append(name)
    return sorted(groups.items(), key=lambda group: group[0] == _NOT_APPLICABLE)


def coverage_lines(report: Report, width: int, verbose: bool) -> Iterator[Spans]:
    """What was left out, and which rules ran or were skipped."""
    notes = list(report.notes)
    if not any(finding.rule == NOT_CHECKED for finding in report.findings):  # It may be ignored.
        notes[:0] = [str(each) for each in report.left_out if each.kind != "sample"]
    if not report.checked:
        notes.append("No rule could run, so nothing was checked.")
    yield from ([(row, "warning")] for note in notes for row in wrapped(visible(note), width))
    skipped = _skipped_by_reason(report)
    if verbose:
        texts = [f"Checked: {', '.join(report.checked) or 'nothing'}."]
        texts += (f"Skipped ({why}): {', '.join(names)}." for why, names in skipped)
    else:
        ran = f"Ran {counted(len(report.checked), 'rule')}"
        if skipped:
            ran += "; skipped " + ", ".join(f"{len(names)} ({why})" for why, names in skipped)
        texts = [f"{ran}. --verbose names them."]
    texts += (f"{name} ran on a spread of {n:,} samples." for name, n in report.sampled.items())
    yield from ([(row, "muted")] for text in texts for row in wrapped(text, width, "  "))
