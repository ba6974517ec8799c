"""What a check found."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import Any

from batchlens.checks.excerpt import Excerpt
from batchlens.checks.registry import rules
from batchlens.checks.rule import Severity
from batchlens.checks.tally import Hits, Place
from batchlens.core.frozen import frozen
from batchlens.storage.run_folder import Origin, origin_facts

NO_TOKENS = (
    "These samples hold no token ids, so no token or label was looked at. If they are text, "
    "--tokenizer only shows it as tokens in the app and in `show`: pass the collator that "
    "tokenizes it with --collate, or open the tokenized data. If a field holds ids, name it with "
    "--field input=NAME."
)
NO_LABELS = (
    "These samples have no labels, so what is trained was not checked. If a collator makes them, "
    "name it with --collate: one that masks a pad token that is also the EOS hides every stop. "
    "If a field holds them, name it with --field labels=NAME."
)
SIGNS: dict[Severity, tuple[str, str]] = {
    "error": ("✖", "error"),
    "warning": ("!", "warning"),
    "info": ("i", "type"),
}


@frozen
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
        """The samples at fault, or 1 for a fault of no sample."""
        return 1 if self.hits is None else self.hits.count

    @property
    def where(self) -> list[Place]:
        return list(self.hits or ())

    @property
    def note(self) -> str:
        """What is particular to the first sample."""
        return self.hits.note if self.hits else ""

    @property
    def message(self) -> str:
        return (
            f"{self.summary} In #{self.hits.indices[0]}: {self.note}."
            if self.hits and self.note
            else self.summary
        )

    @property
    def fix(self) -> str:
        return rules()[self.rule].help.fix

    def line(self, index: int) -> tuple[str, str]:
        """For one of its samples: the words and their colour role."""
        sign, role = SIGNS[self.severity]
        own = self.hits is not None and self.hits.indices[0] == index and self.note
        return f"{sign} {self.rule}: {self.summary}" + (f" Here, {self.note}." if own else ""), role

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


@frozen
class Report:
    source: str
    convention: str
    splits: Mapping[str, int]
    """How many samples were scanned in each."""
    findings: Sequence[Finding] = ()
    """The gravest first."""
    checked: Sequence[str] = ()
    skipped: Mapping[str, str] = field(default_factory=dict)
    """Each rule that could not run, and why."""
    complete: bool = True
    """Whether it covers every sample of those splits."""
    tokenizer: str | None = None
    collator: str | None = None
    sizes: Mapping[str, int | None] | None = None
    """With a model: those of the tokenizer, the embedding and the head."""
    notes: Sequence[str] = ()
    """What was checked only in part."""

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
        from batchlens.checks.wording import report_lines

        return "\n".join("".join(text for text, _ in line) for line in report_lines(self, 100))

    def as_json(self) -> dict[str, Any]:
        return {
            "source": self.source,
            "scanned": self.scanned,
            "complete": self.complete,
            "splits": dict(self.splits),
            "convention": self.convention,
            "tokenizer": self.tokenizer,
            "collator": self.collator,
            "sizes": self.sizes,
            "findings": [finding.as_json() for finding in self.findings],
            "checked": list(self.checked),
            "skipped": [{"rule": rule, "why": why} for rule, why in self.skipped.items()],
            "notes": list(self.notes),
        }
