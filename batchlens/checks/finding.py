"""Findings, and how they are made from tallies so that each fault is reported once."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from batchlens.checks.excerpt import Excerpt
from batchlens.checks.registry import rules
from batchlens.checks.rule import SEVERITIES, Rule, Severity, SplitTallies
from batchlens.checks.tally import Difference, Hits, Place
from batchlens.runs.format.folder import Origin, origin_json

NOT_CHECKED = "not-checked"
SIGNS: dict[Severity, tuple[str, str]] = {
    "error": ("✖", "error"),
    "warning": ("!", "warning"),
    "info": ("i", "type"),
}


@dataclass(frozen=True, eq=False)
class Finding:
    rule: str
    severity: Severity
    split: str
    summary: str
    hits: Hits | None = None
    collated: bool = False
    """It was found in what the collator returned."""
    excerpt: Excerpt | None = None
    origins: Mapping[int, Origin] = field(default_factory=dict)
    """By index, for the rows of a recorded run."""
    own_fix: str | None = None

    @property
    def count(self) -> int:
        """How many samples are at fault, or 1 if the fault is not in particular samples."""
        return 1 if self.hits is None else self.hits.count

    @property
    def where(self) -> list[Place]:
        return list(self.hits or ())

    @property
    def note(self) -> str:
        """A detail about the first sample."""
        return self.hits.note if self.hits else ""

    @property
    def message(self) -> str:
        if self.hits and self.note:
            return f"{self.summary} In #{self.hits.indices[0]}: {self.note}."
        return self.summary

    @property
    def fix(self) -> str:
        return self.own_fix or rules()[self.rule].help.fix

    @property
    def difference(self) -> Difference | None:
        """What the first sample stores, and what the model expects there."""
        return self.hits.difference if self.hits else None

    def line(self, index: int) -> tuple[str, str]:
        """The text and the colour role to show beside one of its samples."""
        sign, role = SIGNS[self.severity]
        has_note = self.hits is not None and self.hits.indices[0] == index and self.note
        detail = f" Here, {self.note}." if has_note else ""
        return f"{sign} {self.rule}: {self.summary}{detail}", role

    def __repr__(self) -> str:
        return f"<{self.severity} {self.rule} in {self.split}, {self.count:,}: {self.message}>"

    def as_json(self) -> dict[str, Any]:
        return {
            "rule": self.rule,
            "severity": self.severity,
            "split": self.split,
            "stage": "batch" if self.collated else "sample",
            "count": self.count,
            "message": self.message,
            "excerpt": self.excerpt and str(self.excerpt),
            **({"difference": _difference_json(self.difference)} if self.difference else {}),
            "fix": self.fix,
            "where": [vars(p) | origin_json(self.origins.get(p.index)) for p in self.where],
        }


def _difference_json(difference: Difference) -> dict[str, str]:
    _, before, stored, expected = difference
    return {"before": before, "stored": stored, "expected": expected}


def findings_of(to_run: Sequence[Rule], tallies: SplitTallies) -> list[Finding]:
    split, collated = tallies.setting.split, tallies.setting.collated
    whole = replace(tallies, found=tallies.whole)
    causes = (r for r in to_run if r.silences and r.name not in tallies.setting.ignored)
    silenced = {name for cause in causes if cause.spoils(whole) for name in cause.silences}
    return [
        Finding(rule.name, severity or rule.severity, split, summary, hits, collated, own_fix=fix)
        for rule in to_run
        if rule.name not in silenced
        for summary, hits, severity, fix in rule.judge(tallies)
    ]


def merge_stages(
    stored: Sequence[Finding], collated: Sequence[Finding], rechecked: Iterable[str], packs: bool
) -> list[Finding]:
    """A fault that the collator fixes becomes a note, and one that it passes on is listed once.

    `rechecked` names the rules that saw every sample again after the collator, in a row of its own.
    """
    remaining = {_fault(finding.rule) for finding in collated if finding.severity != "info"}
    fixed = {n for n in rechecked if rules()[n].collator_can_fix and _fault(n) not in remaining}
    noted = [
        replace(finding, severity="info", summary=f"{finding.summary} The collator fixes it.")
        if finding.rule in fixed and finding.severity != "info" and _is_in_a_field(finding)
        else finding
        for finding in stored
    ]
    return noted + [f for f in collated if not any(_covers(old, f, packs) for old in stored)]


def _is_in_a_field(finding: Finding) -> bool:
    """Otherwise it is in what a database query fetched, which never goes through the collator."""
    return finding.hits is None or bool(finding.hits.fields[0])


def _fault(rule: str) -> str:
    """Which of these two rules flags a row depends on the other rows, so it may differ by stage."""
    return "eos-missing" if rule == "truncated" else rule


def _covers(stored: Finding, collated: Finding, packs: bool) -> bool:
    is_worse = SEVERITIES.index(collated.severity) < SEVERITIES.index(stored.severity)
    if _fault(stored.rule) != _fault(collated.rule) or is_worse:
        return False
    if packs or stored.hits is None or collated.hits is None:
        return packs or stored.hits is collated.hits
    listed = collated.hits.indices
    if stored.count > len(stored.hits.indices):  # Only its first hits are listed.
        listed = listed[listed <= stored.hits.indices[-1]]
    return collated.count <= stored.count and bool(np.isin(listed, stored.hits.indices).all())


def hidden_cause_notes(
    findings: Sequence[Finding], reported: Sequence[str], ignored: Collection[str]
) -> list[str]:
    """A rule skips the samples of its `unless` rules. If those are not reported, say so."""
    notes = []
    for cause in dict.fromkeys(f.rule for f in findings if f.hits and f.rule not in reported):
        silenced = [name for name in rules()[cause].silences if name in reported]
        if silenced and cause not in ignored:
            notes.append(
                f"{cause} is not reported, but it found a fault, for which "
                f"{', '.join(silenced)} may be silent. --select {cause} shows it."
            )
        elif affected := [name for name in reported if cause in rules()[name].unless]:
            notes.append(
                f"{cause} is not reported, but it found samples, and those are left out of "
                f"{', '.join(affected)}. --select {cause} lists them."
            )
    return notes


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity))
