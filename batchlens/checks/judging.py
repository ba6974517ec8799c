"""From tallies to findings, with one cause told once although two stages show it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from batchlens.checks.registry import rules
from batchlens.checks.report import Finding
from batchlens.checks.rule import SEVERITIES, Evidence, Rule

# Which of the two a row gets depends on the other rows, and so may differ between the stages.
_TWINS = {"truncated": "eos-missing"}


def findings_of(judges: Iterable[Rule], evidence: Evidence) -> list[Finding]:
    setting = evidence.setting
    return [
        Finding(
            rule.name, severity or rule.severity, setting.split, summary, hits, setting.collator
        )
        for rule in judges
        for summary, hits, severity in rule.judge(evidence)
    ]


def both_stages(
    stored: Sequence[Finding], collated: Sequence[Finding], cleared: Iterable[str], packs: bool
) -> list[Finding]:
    """`cleared`: the rules that saw every sample again after the collator, in a row of its own."""
    persists = {_kind(finding) for finding in collated if finding.severity != "info"}
    mended = {
        name
        for name in cleared
        if rules()[name].mendable and _TWINS.get(name, name) not in persists
    }
    noted = [
        replace(finding, severity="info", summary=f"{finding.summary} The collator mends it.")
        if finding.rule in mended and finding.severity != "info" and _is_in_a_field(finding)
        else finding
        for finding in stored
    ]
    return noted + [f for f in collated if not any(_explains(old, f, packs) for old in stored)]


def _is_in_a_field(finding: Finding) -> bool:
    """What a query fetches never goes through the collator."""
    return finding.hits is None or bool(finding.hits.fields[0])


def _kind(finding: Finding) -> str:
    return _TWINS.get(finding.rule, finding.rule)


def _explains(stored: Finding, collated: Finding, packs: bool) -> bool:
    graver = SEVERITIES.index(collated.severity) < SEVERITIES.index(stored.severity)
    if _kind(stored) != _kind(collated) or graver:
        return False
    if packs or stored.hits is None or collated.hits is None:
        return packs or stored.hits is collated.hits
    listed = collated.hits.indices
    if stored.count > len(stored.hits.indices):  # Its list ends early.
        listed = listed[listed <= stored.hits.indices[-1]]
    return collated.count <= stored.count and bool(np.isin(listed, stored.hits.indices).all())


def hidden_causes(findings: Sequence[Finding], reported: Sequence[str]) -> list[str]:
    """A rule leaves alone what another explains. If that one is not reported, nobody would tell."""
    notes = []
    for cause in dict.fromkeys(f.rule for f in findings if f.hits and f.rule not in reported):
        if excused := [name for name in reported if cause in rules()[name].unless]:
            notes.append(
                f"{cause} is not reported, but it found samples, and those are left out of "
                f"{', '.join(excused)}. --select {cause} lists them."
            )
    return notes


def gravest_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity))
