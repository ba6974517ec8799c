"""What a check found."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from batchlens.checks.excerpt import Excerpt
from batchlens.checks.registry import rules
from batchlens.checks.rule import Severity
from batchlens.checks.tally import Hits, Place
from batchlens.core.coverage import LeftOut
from batchlens.runs.format.folder import Origin, origin_facts

NOT_CHECKED = "not-checked"
NO_TOKENS = (
    "These samples hold no token ids. To check what is trained, open the tokenized data, or name "
    "the collator that tokenizes them with --collate. If a field has ids, pass --field input=NAME."
)
NO_LABELS = (
    "These samples have no labels. If a collator makes them, name it with --collate, since it may "
    "mask every EOS along with the padding. If a field holds them, pass --field labels=NAME."
)
SIGNS: dict[Severity, tuple[str, str]] = {
    "error": ("✖", "error"),
    "warning": ("!", "warning"),
    "info": ("i", "type"),
}


class Contents(Enum):
    """What the rules could read of a split's samples, from the most to the least."""

    LABELLED_TOKENS = "tokens and labels"
    LABELLED_FEATURES = "features and labels"
    EVENTS = "events"
    TOKENS = "tokens"
    VALUES = "stored values"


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
        return rules()[self.rule].help.fix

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
            "fix": self.fix,
            "where": [vars(p) | origin_facts(self.origins.get(p.index)) for p in self.where],
        }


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
    notes: Sequence[str] = ()
    """What was checked only in part."""
    left_out: Sequence[LeftOut] = ()
    """The files, samples and fields that were not checked."""
    contents: Mapping[str, Contents] = field(default_factory=dict)
    """By split, for those that have samples."""
    other_splits: Sequence[str] = ()
    """The splits of the source that were not asked for."""

    @property
    def complete(self) -> bool:
        """Whether it covers all that those splits hold."""
        return self.finished and not self.left_out

    @property
    def unread_samples(self) -> int:
        """How many of the scanned samples no rule could judge."""
        return sum(each.count for each in self.left_out if each.was_scanned)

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
        from batchlens.checks.report_text import report_lines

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
            "findings": [finding.as_json() for finding in self.findings],
            "checked": list(self.checked),
            "skipped": [{"rule": rule, "why": str(why)} for rule, why in self.skipped.items()],
            "notes": list(self.notes),
        }
