"""What a rule knows besides the data."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import TYPE_CHECKING

from batchlens.core.conventions.convention import Convention, Role, Task
from batchlens.core.model import Model
from batchlens.core.reading.spelling import Speller
from batchlens.core.reading.turns import SPEAKER_OF
from batchlens.core.tokenizer import Specials, Tokenizer
from batchlens.loaders.source import Stage

if TYPE_CHECKING:
    from batchlens.loaders.database.context import Databases

_ENDS_OF_TEXT = ("<|endoftext|>", "<|end_of_text|>")
_GENERATIVE = (Task.CAUSAL, Task.SEQ2SEQ, Task.PREFERENCE, Task.COMPLETION)
_LOSSES = {Role.LABELS, Role.LOSS_MASK, Role.ASSISTANT_MASK, Role.IGNORE_MASK}
_SPELLED_SPEAKERS = {
    f"<|im_start|>{name}": name for name in ("system", "user", "assistant", "tool")
}
SPEAKERS = {**SPEAKER_OF, **_SPELLED_SPEAKERS}


@dataclass(frozen=True, eq=False)
class Setting:
    convention: Convention
    stage: Stage = "sample"
    tokenizer: Tokenizer | None = None
    model: Model | None = None
    split: str = "train"
    splits: int = 1
    max_length: int | None = None
    """From `--max-seq-len`."""
    stated: bool = False
    """The user named the convention."""
    switched_off: frozenset[Role] = frozenset()
    """The roles that the user took from their fields."""
    epoch_of: Callable[[int], object] | None = None
    """For a recorded run: by index, what tells one pass over the data from the next."""
    collator: bool = False
    """The rows came from the user's collator in this scan, so they can be compared."""
    databases: Databases | None = None
    """If they may be asked."""
    compares: bool = False
    """The table is to be compared with every sample."""

    @property
    def specials(self) -> Specials:
        return self.tokenizer.specials if self.tokenizer else Specials()

    @property
    def has_tokens(self) -> bool:
        return self.convention.has_tokens

    @property
    def has_loss(self) -> bool:
        """The samples say which tokens are trained."""
        task, roles = self.convention.task, self.convention.roles
        if task in (Task.PREFERENCE, Task.COMPLETION):
            return task is Task.PREFERENCE or Role.COMPLETION in roles
        by_token = self.has_tokens and task is not Task.CLASSIFICATION
        return by_token and not _LOSSES.isdisjoint(roles)

    @property
    def model_shifts(self) -> bool:
        return bool(self.model and self.model.shifts)

    @property
    def generates(self) -> bool:
        return self.convention.task in _GENERATIVE

    @cached_property
    def stops(self) -> frozenset[int]:
        """A chat model's tokenizer may no longer call its end of text a stop, but data uses it."""
        added = self.specials.added
        ends = {added[text] for text in _ENDS_OF_TEXT if text in added} - {self.specials.pad}
        return self.specials.stops | ends

    @property
    def speller(self) -> Speller:
        """For special tokens and chat markers that are written in ordinary pieces."""
        assert self.tokenizer is not None
        return _speller(self.tokenizer)

    @cached_property
    def is_blank(self) -> Callable[[int], bool]:
        """Whether a token is only white space."""
        return cache(
            lambda token: self.tokenizer is not None and not self.tokenizer.decode([token]).strip()
        )

    def spelled(self, token: int) -> str:
        return self.tokenizer.spelling(token) if self.tokenizer else f"id {token}"


@lru_cache(2)
def _speller(tokenizer: Tokenizer) -> Speller:
    specials = tokenizer.specials
    # One that is a plain word or a sign would be found in any text.
    marked = [t for t, n in specials.added.items() if n in specials.ids and t[:1] in "<[" and t[2:]]
    markers = [m for m in SPEAKERS if not any(m.startswith(text) for text in marked)]
    return Speller(tokenizer, [*marked, *markers])
