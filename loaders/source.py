"""What a loader supplies: named splits, each with a count and `read`."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from batchlens.core.block import Cut, Stretch, blocks_of, weight
from batchlens.core.conventions.convention import Convention
from batchlens.core.coverage import LeftOut
from batchlens.core.errors import BatchlensError, OutOfRangeError, SampleError, StoreError
from batchlens.core.sample import Sample
from batchlens.core.tokenizer import Tokenizer
from batchlens.loaders.file import release_mappings

if TYPE_CHECKING:
    from batchlens.files.remote.store import Store
    from batchlens.loaders.remote_file import Remote
    from batchlens.runs.format.folder import Origin

Stage: TypeAlias = Literal["sample", "batch"]
DEFAULT_SPLIT = "train"
SPLIT_WORDS = ("train", "training", "validation", "valid", "val", "dev", "eval", "test")
_STRETCH_SECONDS = 0.2  # However slow the samples are, a scan shows progress.


class NoSamplesError(BatchlensError):
    """The cause lacks its subject, which whoever knows the file's name puts first."""


class Split(ABC):
    """Samples by index. A split that must be read to be counted does that in small steps.

    One thread at a time may use a split. Any thread may look at `known` and `complete`.
    """

    known: int = 0
    """The samples found so far."""
    complete: bool = True
    class_names: Mapping[str, Sequence[str]] = {}
    """By field, where the format names its class labels."""

    damage: BatchlensError | None = None
    """Why the count ended early. The last index stands for it."""
    on_demand: bool = False
    """It may have no end, so it is never counted unasked."""
    is_stored: bool = True
    """Reading it runs no code of the user's and asks no server, so some may be read unasked."""
    store: Store | None = None
    """Where its files are, if they are remote. Then any read or count may raise StoreError."""
    # What the user's DataLoader or dataset says, if the split is theirs.
    collator: str | None = None
    batch_size: int | None = None
    horizons: Sequence[float] | None = None
    quantiles: Sequence[float] | None = None

    def origin(self, index: int) -> Origin | None:
        """For a recorded run: the step and the rank that a sample is of."""
        return None

    def record(self, sample: Sample) -> Any:
        """A sample in the form that the format's own library would give to a collator."""
        values = tuple(sample.fields.values())
        return {"dict": dict(sample), "tuple": values, "value": values[0] if values else None}[
            sample.form
        ]

    def original(self, index: int) -> Any:
        """A sample that has been read, as it is stored, for an export to copy.

        That is an Arrow batch of one row, the bytes of its JSON, or a dict. Otherwise None.
        """
        return None

    def settle_types(self, text: Collection[str] = ()) -> Collection[str] | None:
        """For a format whose types are guessed, read what it takes to be sure of them.

        Returns the fields that are text, which those in `text` now are too. Else None.
        """
        return None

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

    def out_of_range(self, index: int) -> OutOfRangeError:
        if index >= 0 and (damage := self.damage) is not None:
            cause = f"Index {index} cannot be reached, since reading ended at {self.known - 1}."
            return OutOfRangeError(f"{cause} {damage.cause}", damage.hint, damage.detail)
        return OutOfRangeError.of(index, self.known if self.on_demand else self.count())

    def sample(self, index: int) -> Sample:
        if not self.reaches(index):
            raise self.out_of_range(index)
        try:
            return self.read(index)
        except StoreError:
            raise
        except Exception as error:
            raise SampleError.unreadable(index, error) from error

    def stretch(self, start: int, stop: int, cut: Cut) -> Stretch:
        """Some samples from `start`, which is known, on. A format may have a faster way."""
        samples, failures, size, index = [], {}, 0, start
        deadline = time.monotonic() + _STRETCH_SECONDS
        while index < min(stop, start + cut.rows) and size < cut.bytes and self.reaches(index):
            try:
                samples.append(self.sample(index))
                size += weight(samples[-1])
            except SampleError as error:
                failures[index] = copy(error)  # A copy has no traceback, which holds memory.
            index += 1
            if time.monotonic() > deadline:
                break
        return Stretch(start, index, blocks_of(samples, cut.paths), failures)

    def expect(self, start: int, stop: int) -> None:  # noqa: B027
        """These are about to be read one by one. A server may be asked for many at once."""

    @property
    def is_down(self) -> bool:
        """Its server failed the last time that it was asked."""
        return self.store is not None and self.store.failure is not None

    def cancel(self) -> None:  # noqa: B027
        """From any thread: give up the query in progress, if there is one."""

    def seam(self, index: int, slack: int) -> int:
        """A good place to part the work of two readers: `index`, or up to `slack` after it."""
        return index

    def release(self, before: int) -> None:
        """A scan has passed these samples, so that they need take no more memory."""
        release_mappings()


@dataclass(frozen=True)
class Source:
    format: str
    splits: Mapping[str, Split]
    stage: Stage = "sample"
    notes: tuple[str, ...] = ()
    """What the user should know about how it was read, such as what was left out."""
    convention: Convention | None = None
    """For a source that recorded how it is to be read."""
    tokenizer: Tokenizer | str | None = None
    """The one that the source recorded, or that the pipeline returned."""
    origin: str = ""
    """For an export: where its rows came from."""
    event_names: Mapping[str, str] | None = None
    changing: bool = False
    """Opened again, it may have other samples at the same indices."""
    remote: Remote | None = None
    survey: Callable[[], Iterable[LeftOut]] = tuple
    """Finds `left_out`. That may list a large folder, so opening does not wait for it."""

    @cached_property
    def left_out(self) -> tuple[LeftOut, ...]:
        """What may be data of this source, and is in none of its splits."""
        return tuple(self.survey())

    def left_out_of(self, splits: Collection[str]) -> list[LeftOut]:
        """Without what belongs to another split than these, unless they are all that it has."""
        is_whole = set(splits) >= set(self.splits)
        return [each for each in self.left_out if is_whole or each.split in ("", *splits)]

    def leaving_out(self, more: Callable[[], Iterable[LeftOut]]) -> Source:
        return replace(self, survey=lambda: (*self.survey(), *more()))

    @classmethod
    def of(cls, format: str, split: Split) -> Source:
        return cls(format, {DEFAULT_SPLIT: split})
