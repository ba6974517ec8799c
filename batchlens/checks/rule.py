"""The rule interface: `look` tallies one block, and `judge` reads the merged tallies."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Literal, NamedTuple, TypeAlias

from batchlens.checks.inspection import Inspection
from batchlens.checks.setting import Setting
from batchlens.checks.tally import MAX_LISTED, ByWidth, Hits, Tally

Severity: TypeAlias = Literal["error", "warning", "info"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "info")


class NeedsOption(str):
    """A reason from `Rule.lacks` that the user can remove with an option, so the report quotes it.

    A plain string means that the rule does not apply to this kind of data.
    """


NEEDS_TOKENS = "needs token ids"
NEEDS_LOSS = "needs labels or a loss mask"
NEEDS_TOKENIZER = NeedsOption("needs a tokenizer")
NEEDS_MODEL = NeedsOption("needs --model")


class Violation(NamedTuple):
    message: str
    hits: Hits | None = None
    """None if the fault is not in particular samples."""
    severity: Severity | None = None
    """None for the rule's own severity."""
    fix: str | None = None
    """For a cause that the data shows. None for the rule's own `Fix:`."""


@dataclass(frozen=True, eq=False, repr=False)
class SplitTallies:
    """What `Rule.judge` is given."""

    setting: Setting
    found: Tally
    """The tally of the samples being judged. In the app, that may be the one on screen."""
    whole: Tally
    """The tally of all scanned samples of the split. In a report, it is the same as `found`."""
    earlier: Mapping[str, Tally] = field(default_factory=dict)
    """The tallies of the splits before this one."""
    max_listed: int = MAX_LISTED

    @property
    def rows(self) -> int:
        return self.whole.number("rows")

    @property
    def longest(self) -> int:
        return max(self.whole.counter("widths"), default=0)

    def share(self, key: str) -> float:
        return self.whole.hits(key).count / max(self.rows, 1)

    def by_width(self, key: str, whole: bool = False) -> tuple[Hits, Hits]:
        """The hits in the split's longest rows, and the others."""
        part: ByWidth = (self.whole if whole else self.found).get(key, ByWidth())
        return part.by_width(self.longest)

    def is_limit(self, length: int) -> bool:
        """Whether the length looks like a chosen maximum, to which rows were truncated."""
        is_round = length >= 16 and (length % 8 == 0 or length % 50 == 0)
        return is_round or length == self.setting.max_length


class RuleHelp(NamedTuple):
    finds: str
    why: str
    fix: str
    quiet: str
    """The look-alikes that it does not report."""


class Rule:
    """A subclass's docstring is its help: what it finds, then `Why:`, `Fix:` and maybe `Quiet:`."""

    name: ClassVar[str]
    severity: ClassVar[Severity]
    message: ClassVar[str] = ""
    unless: ClassVar[tuple[str, ...]] = ()
    """Earlier rules whose faults would set this one off too. It skips the samples they flagged."""
    silences: ClassVar[tuple[str, ...]] = ()
    """The rules that would misread a whole split for which `spoils` holds."""
    collator_can_fix: ClassVar[bool] = False
    """If so, a fault in the stored samples is only a note when the collated batches are clean."""
    after_collator: ClassVar[bool] = True
    """Whether it is run again on what the collator returns."""
    on_rendering: ClassVar[bool] = False
    """Whether it also runs on the tokens that batchlens makes of raw text. If so, it must find only
    faults of the text, the tokenizer or the model: the mask and the stop token are our guess."""

    def lacks(self, setting: Setting) -> str | None:
        """Why the rule cannot run, or None if it can. See `NeedsOption`."""
        return None

    def look(self, block: Inspection) -> None:
        """Flag samples under the rule's name, or tally whatever `judge` needs."""

    def judge(self, tallies: SplitTallies) -> Iterator[Violation]:
        if hits := tallies.found.hits(self.name):
            yield Violation(self.message, hits)

    def spoils(self, tallies: SplitTallies) -> bool:
        """Whether the fault runs through the split, so the rules in `silences` cannot judge."""
        return any(self.judge(tallies))

    @property
    def help(self) -> RuleHelp:
        finds, *others = (" ".join(p.split()) for p in (inspect.getdoc(self) or "").split("\n\n"))
        parts = dict(paragraph.partition(": ")[::2] for paragraph in others)
        return RuleHelp(finds, *(parts.get(title, "") for title in ("Why", "Fix", "Quiet")))
