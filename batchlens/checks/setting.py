"""What a rule knows besides the data."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from batchlens.core.conventions.convention import Convention, Role, Task
from batchlens.core.model import ModelInfo
from batchlens.core.reading.spelling import Speller
from batchlens.core.reading.turns import marker_words
from batchlens.core.tokenizer import SpecialTokens, Tokenizer
from batchlens.loaders.source import Stage

if TYPE_CHECKING:
    from batchlens.checks.leaks.held_out import HeldOut
    from batchlens.core.reading.raw_form import RawForm
    from batchlens.loaders.database.context import Databases
    from batchlens.runs.format.folder import Origin

_ENDS_OF_TEXT = ("<|endoftext|>", "<|end_of_text|>")
_GENERATIVE = (Task.CAUSAL, Task.SEQ2SEQ, Task.PREFERENCE, Task.COMPLETION)


@dataclass(frozen=True, eq=False, repr=False)
class Setting:
    convention: Convention
    stage: Stage = "sample"
    tokenizer: Tokenizer | None = None
    model: ModelInfo | None = None
    split: str = "train"
    split_count: int = 1
    max_length: int | None = None
    """From `--max-seq-len`."""
    convention_given: bool = False
    """The user named the convention."""
    switched_off: frozenset[Role] = frozenset()
    """The roles that the user turned off, as with `--field labels=`."""
    epoch_of: Callable[[int], object] | None = None
    """For a recorded run: from a sample's index to a key for its pass over the data."""
    origin_of: Callable[[int], Origin | None] | None = None
    """For a recorded run: from a sample's index to its step."""
    collated: bool = False
    """The rows came from the user's collator in this scan, so they can be compared with samples."""
    databases: Databases | None = None
    """None unless the scan may query them."""
    compare_with_table: bool = False
    """`--context`: compare every sample with the events table."""
    held_out: HeldOut | None = None
    """`--against`."""
    source_format: str = ""
    ignored: frozenset[str] = frozenset()
    """The rules named in `--ignore`. They silence no others."""
    raw: RawForm | None = None
    """The form of most samples, if they are raw text."""
    rendered: Convention | None = None
    """If the scan tokenizes that text itself: the convention of the tokens that it makes."""

    @property
    def specials(self) -> SpecialTokens:
        return self.tokenizer.specials if self.tokenizer else SpecialTokens()

    @property
    def has_tokens(self) -> bool:
        return self.convention.has_tokens

    @property
    def has_loss(self) -> bool:
        """The samples say which tokens are trained."""
        return self.convention.has_loss

    @property
    def model_shifts(self) -> bool:
        return bool(self.model and self.model.shifts)

    @property
    def generates(self) -> bool:
        return self.convention.task in _GENERATIVE

    @cached_property
    def stops(self) -> frozenset[int]:
        """Includes the end-of-text token, which data uses even if the tokenizer's EOS differs."""
        specials, added = self.specials, self.specials.added
        if self.model and self.model.stops:
            specials = specials.with_generation_stops(self.model.stops)
        ends = {added[text] for text in _ENDS_OF_TEXT if text in added} - {specials.pad}
        return specials.stops | ends

    @cached_property
    def _blank_tokens(self) -> dict[int, bool]:
        return {}

    def is_blank(self, token: int) -> bool:
        """Whether a token is only white space."""
        if self.tokenizer is not None and token not in self._blank_tokens:
            self._blank_tokens[token] = not self.tokenizer.decode([token]).strip()
        return self._blank_tokens.get(token, False)

    def token_text(self, token: int) -> str:
        return self.tokenizer.spelling(token) if self.tokenizer else f"id {token}"


@lru_cache(2)
def speller(tokenizer: Tokenizer) -> Speller:
    """Finds special tokens and chat markers that were tokenized as ordinary text."""
    specials = tokenizer.specials
    # A special token that is a plain word or a single sign would be found in any text.
    marked = [t for t, n in specials.added.items() if n in specials.ids and t[:1] in "<[" and t[2:]]
    words = [*filter(str.isascii, marked), *marker_words(tokenizer)]
    return Speller(tokenizer, dict.fromkeys(words))
