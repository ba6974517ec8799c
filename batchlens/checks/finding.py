"""Findings, and how they are made from tallies so that each fault is reported once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from batchlens.checks.registry import rules
from batchlens.checks.report import Finding
from batchlens.checks.rule import SEVERITIES, Evidence, Rule

# Which of these two rules flags a row depends on the other rows, so it may differ by stage.
_SAME_FAULT = {"truncated": "eos-missing"}


def findings_of(to_run: Iterable[Rule], evidence: Evidence) -> list[Finding]:
    split, collated = evidence.setting.split, evidence.setting.collator
    return [
        Finding(rule.name, severity or rule.severity, split, summary, hits, collated)
        for rule in to_run
        for summary, hits, severity in rule.judge(evidence)
    ]


def merge_stages(
    stored: Sequence[Finding], collated: Sequence[Finding], rechecked: Iterable[str], packs: bool
) -> list[Finding]:
    """A fault that the collator fixes becomes a note, and one that it passes on is listed once.

    `rechecked` names the rules that saw every sample again after the collator, in a row of its own.
    """
    remaining = {_fault(finding) for finding in collated if finding.severity != "info"}
    fixed = {n for n in rechecked if rules()[n].mendable and _SAME_FAULT.get(n, n) not in remaining}
    noted = [
        replace(finding, severity="info", summary=f"{finding.summary} The collator mends it.")
        if finding.rule in fixed and finding.severity != "info" and _is_in_a_field(finding)
        else finding
        for finding in stored
    ]
    return noted + [f for f in collated if not any(_covers(old, f, packs) for old in stored)]


def _is_in_a_field(finding: Finding) -> bool:
    """Otherwise it is in what a database query fetched, which never goes through the collator."""
    return finding.hits is None or bool(finding.hits.fields[0])


def _fault(finding: Finding) -> str:
    return _SAME_FAULT.get(finding.rule, finding.rule)


def _covers(stored: Finding, collated: Finding, packs: bool) -> bool:
    is_worse = SEVERITIES.index(collated.severity) < SEVERITIES.index(stored.severity)
    if _fault(stored) != _fault(collated) or is_worse:
        return False
    if packs or stored.hits is None or collated.hits is None:
        return packs or stored.hits is collated.hits
    listed = collated.hits.indices
    if stored.count > len(stored.hits.indices):  # Only its first hits are listed.
        listed = listed[listed <= stored.hits.indices[-1]]
    return collated.count <= stored.count and bool(np.isin(listed, stored.hits.indices).all())


def hidden_cause_notes(findings: Sequence[Finding], reported: Sequence[str]) -> list[str]:
    """A rule skips the samples of its `unless` rules. If those are not reported, say so."""
    notes = []
    for cause in dict.fromkeys(f.rule for f in findings if f.hits and f.rule not in reported):
        if affected := [name for name in reported if cause in rules()[name].unless]:
            notes.append(
                f"{cause} is not reported, but it found samples, and those are left out of "
                f"{', '.join(affected)}. --select {cause} lists them."
            )
    return notes


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity))
