"""What a rule is: it looks at one block at a time, and then judges with all of them in hand."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Literal, NamedTuple, TypeAlias

from batchlens.checks.inspection import Inspection
from batchlens.checks.setting import Setting
from batchlens.checks.tally import LISTED, ByWidth, Hits, Tally

Severity: TypeAlias = Literal["error", "warning", "info"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "info")

NEEDS_TOKENS = "needs token ids"
NEEDS_TOKENIZER = "needs a tokenizer"
NEEDS_LOSS = "needs labels or a loss mask"
NEEDS_MODEL = "needs --model"


class Verdict(NamedTuple):
    message: str
    hits: Hits | None = None
    """None for a fault of no sample."""
    severity: Severity | None = None
    """If not the rule's own."""


@dataclass(frozen=True, eq=False)
class Evidence:
    setting: Setting
    found: Tally
    """Of the samples being judged."""
    whole: Tally
    """Of all that is known of their split. After a scan the two are one."""
    earlier: Mapping[str, Tally] = field(default_factory=dict)
    """Of the splits before it."""
    most: int = LISTED

    @property
    def rows(self) -> int:
        return self.whole.number("rows")

    @property
    def longest(self) -> int:
        return max(self.whole.counter("widths"), default=0)

    def share(self, key: str) -> float:
        return self.whole.hits(key).count / max(self.rows, 1)

    def parted(self, key: str, whole: bool = False) -> tuple[Hits, Hits]:
        """The hits in the split's longest rows, and the others."""
        part: ByWidth = (self.whole if whole else self.found).get(key, ByWidth())
        return part.parted(self.longest)

    def is_limit(self, length: int) -> bool:
        """Whether somebody may have chosen it as a maximum length."""
        chosen = length >= 16 and (length % 8 == 0 or length % 50 == 0)
        return chosen or length == self.setting.max_length


class Help(NamedTuple):
    finds: str
    why: str
    fix: str
    quiet: str
    """The look-alikes that it leaves alone."""


class Rule:
    """A subclass's docstring is its help: what it finds, then `Why:`, `Fix:` and maybe `Quiet:`."""

    name: ClassVar[str]
    severity: ClassVar[Severity]
    message: ClassVar[str] = ""
    unless: ClassVar[tuple[str, ...]] = ()
    """Earlier rules that explain what this one would see. Their samples are left alone."""
    mendable: ClassVar[bool] = False
    """A collator may mend it, so in stored samples it is only a note if the batches are clean."""
    after_collator: ClassVar[bool] = True
    """Whether it is run again on what the collator returns."""

    def lacks(self, setting: Setting) -> str | None:
        """Why it cannot run, if it cannot."""
        return None

    def look(self, block: Inspection) -> None:
        """Flag samples under the rule's name, or tally whatever `judge` needs."""

    def judge(self, evidence: Evidence) -> Iterator[Verdict]:
        if hits := evidence.found.hits(self.name):
            yield Verdict(self.message, hits)

    @property
    def help(self) -> Help:
        finds, *others = (" ".join(p.split()) for p in (inspect.getdoc(self) or "").split("\n\n"))
        parts = dict(paragraph.partition(": ")[::2] for paragraph in others)
        return Help(finds, *(parts.get(title, "") for title in ("Why", "Fix", "Quiet")))
