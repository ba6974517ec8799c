"""What a loader supplies: named splits, each with a count and `read`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from batchlens.core.convention import Convention
from batchlens.core.errors import BatchlensError, OutOfRangeError, SampleError, reason
from batchlens.core.sample import Sample

Stage: TypeAlias = Literal["sample", "batch"]
DEFAULT_SPLIT = "train"


class Split(ABC):
    """Samples by index. A split that must be read to be counted does that in small steps.

    One thread at a time may use a split. Any thread may look at `known` and `complete`.
    """

    known: int = 0
    """The samples found so far."""
    complete: bool = True
    class_names: Mapping[str, Sequence[str]] = {}
    """By field, where the format names its class labels."""

    @abstractmethod
    def read(self, index: int) -> Sample:
        """The sample at an index below `known`."""

    def advance(self) -> None:
        """Find some more samples, in a few milliseconds. Damage takes an index; it never raises."""
        self.complete = True

    def reaches(self, index: int) -> bool:
        while index >= self.known and not self.complete:
            self.advance()
        return 0 <= index < self.known

    def count(self) -> int:
        while not self.complete:
            self.advance()
        return self.known

    def sample(self, index: int) -> Sample:
        if not self.reaches(index):
            raise OutOfRangeError.of(index, self.count())
        try:
            return self.read(index)
        except Exception as error:
            hint = error.hint if isinstance(error, BatchlensError) else ""
            raise SampleError(f"Sample {index} cannot be read: {reason(error)}.", hint) from error


@dataclass(frozen=True)
class Source:
    format: str
    splits: Mapping[str, Split]
    stage: Stage = "sample"
    notes: tuple[str, ...] = ()
    """What the user should know about how it was read, such as what was left out."""
    convention: Convention | None = None
    """For a source that recorded how it is to be read."""
    tokenizer: str | None = None
    """The name of the tokenizer that the source recorded."""
    origin: str = ""
    """For an export: where its rows came from."""

    @classmethod
    def of(cls, format: str, split: Split) -> Source:
        return cls(format, {DEFAULT_SPLIT: split})
