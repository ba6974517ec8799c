"""Rules of the example plug-in."""

from __future__ import annotations

import numpy as np

from batchlens.checks.inspection import Inspection
from batchlens.checks.rule import NEEDS_LOSS, Rule
from batchlens.checks.setting import Setting

_FEWEST_TOKENS = 3


class ShortAnswer(Rule):
    """A sample that trains fewer than three tokens.

    Why: In our data, an answer that short is what a failed extraction leaves behind.

    Fix: Extract the answer again, or drop the sample.
    """

    name = "short-answer"
    severity = "warning"
    message = "The answer is too short."
    unless = ("no-targets",)

    def lacks(self, setting: Setting) -> str | None:
        return None if setting.has_loss else NEEDS_LOSS

    def look(self, block: Inspection) -> None:
        block.flag_rows(self.name, np.flatnonzero(block.reading.trained_tokens < _FEWEST_TOKENS))
