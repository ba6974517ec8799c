"""The end of a report: what was found, and what was and was not looked at."""

from __future__ import annotations

import re
from collections.abc import Iterator

from batchlens.checks.report import NOT_CHECKED, Contents, Report
from batchlens.core.printable import counted

_REMEDIES = re.compile("--|needs a (tokenizer|collator)|no embedding")
_NOT_READ = {Contents.TOKENS: "no label was read", Contents.VALUES: "no token or label was read"}


def extent(report: Report) -> str:
    """As in `the tokens and labels of all 5,000 samples`."""
    samples, unread = report.scanned, report.unread_samples
    if unread:
        which = f"{max(samples - unread, 0):,} of {counted(samples, 'sample')}"
    elif not report.finished:
        which = f"the first {counted(samples, 'sample')}"
    else:
        is_all = report.complete and not report.other_splits and samples > 1
        which = f"all {samples:,} samples" if is_all else counted(samples, "sample")
    if report.other_splits:
        which += f" of {', '.join(report.splits)}"
    return f"the {report.most_read.value} of {which}"


def omissions(report: Report) -> list[str]:
    """Clauses on what was not looked at."""
    clauses = []
    for contents, clause in _NOT_READ.items():
        if splits := [name for name, read in report.contents.items() if read is contents]:
            is_all = len(splits) == len(report.contents)
            clauses.append(clause if is_all else f"{clause} in {', '.join(splits)}")
    unchecked = [each.brief for each in report.left_out]
    unchecked += (f"the split {name}" for name in report.other_splits)
    if unchecked:
        clauses.append(f"not checked: {', '.join(unchecked)}")
    return clauses


def left_out_notes(report: Report) -> Iterator[str]:
    """For what no finding names as left out."""
    told = {finding.summary for finding in report.findings if finding.rule == NOT_CHECKED}
    return (
        str(each) for each in report.left_out if each.kind != "sample" and str(each) not in told
    )


def skipped_rules(report: Report) -> dict[str, list[str]]:
    """By what the user could do to turn them on. Those under "" are not for this data."""
    reasons: dict[str, list[str]] = {}
    for name, why in report.skipped.items():
        reasons.setdefault(why if _REMEDIES.search(why) else "", []).append(name)
    return dict(sorted(reasons.items(), key=lambda entry: not entry[0]))
