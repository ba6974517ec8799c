"""What opening data gives: a `Source`, which has named splits, whose samples are read by index."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from batchlens.core.block import BlockRange, BlockSpec, blocks_of, estimate_bytes
from batchlens.core.conventions.convention import Convention
from batchlens.core.coverage import LeftOut
from batchlens.core.errors import BatchlensError, OutOfRangeError, SampleError, StoreError
from batchlens.core.sample import Sample
from batchlens.core.tokenizer import Tokenizer
from batchlens.loaders.file import release_mappings

if TYPE_CHECKING:
    from batchlens.core.model import ModelInfo
    from batchlens.files.remote.path import Location, RemoteFiles
    from batchlens.files.remote.store import Store
    from batchlens.runs.format.folder import Origin

Stage: TypeAlias = Literal["sample", "batch"]
DEFAULT_SPLIT = "train"
SPLIT_WORDS = ("train", "training", "validation", "valid", "val", "dev", "eval", "test")
_MAX_RANGE_SECONDS = 0.2  # However slow the samples are, a scan shows progress.


class NoSamplesError(BatchlensError):
    """Its cause starts "holds ...", and the caller puts the file's name before that."""


class SplitFiles(NamedTuple):
    """The file that holds a split's samples, or one for each part of a `ConcatSplit`."""

    folder: Location
    names: Sequence[str]

    @property
    def paths(self) -> list[Location]:
        return [self.folder / name for name in self.names]


class Split(ABC):
    """Samples by index. A subclass needs only to set `known` and to write `read`.

    If counting takes a pass over the data, it sets `complete` to False and writes `advance` too.
    `splits.py` has ready-made subclasses. Callers use `sample`, `reaches`, `count`, `read_range`.

    One thread at a time may use a split. Any thread may look at `known` and `complete`.
    """

    known: int = 0
    """How many samples have been counted so far."""
    complete: bool = True
    """Whether `known` is the final count."""
    damage: BatchlensError | None = None
    """Why counting ended early. Reading the last index raises it."""
    class_names: Mapping[str, Sequence[str]] = {}
    """By field, where the format names its class labels."""
    files: SplitFiles | None = None
    """Set on opening, so a format need not."""

    # The rest is for splits that are not local files.
    on_demand: bool = False
    """It may be endless, so it is counted only if the user asks."""
    is_stored: bool = True
    """Reading it runs no user code and asks no server, so reading ahead is harmless."""
    store: Store | None = None
    """Where its files are, if they are remote. Then any read or count may raise StoreError."""
    server_error: type[BatchlensError] = StoreError
    """A failure of its server, which `sample` does not blame on the sample."""
    # From the user's DataLoader or dataset, if the split is one.
    collator: str | None = None
    batch_size: int | None = None
    horizons: Sequence[float] | None = None
    quantiles: Sequence[float] | None = None

    @abstractmethod
    def read(self, index: int) -> Sample:
        """The sample at an index below `known`. Raise for a bad one: only that index fails."""

    def advance(self) -> None:
        """Count on for a few milliseconds. On damage, set `damage` and add one to `known`."""
        self.complete = True

    def reaches(self, index: int) -> bool:
        """Whether there is a sample at this index. It counts as far as needed to tell."""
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
        """`read`, with the index checked and any failure turned into a SampleError."""
        if not self.reaches(index):
            raise self.out_of_range(index)
        try:
            return self.read(index)
        except self.server_error:
            raise
        except Exception as error:
            raise SampleError.unreadable(index, error) from error

    def read_range(self, start: int, stop: int, spec: BlockSpec) -> BlockRange:
        """The next samples from `start` on, as blocks for a scan. Override it only for speed."""
        samples, failures, size, index = [], {}, 0, start
        deadline = time.monotonic() + _MAX_RANGE_SECONDS
        while index < min(stop, start + spec.rows) and size < spec.bytes and self.reaches(index):
            try:
                samples.append(self.sample(index))
                size += estimate_bytes(samples[-1])
            except SampleError as error:
                failures[index] = copy(error)  # A copy has no traceback, which holds memory.
            index += 1
            if time.monotonic() > deadline:
                break
        return BlockRange(start, index, blocks_of(samples, spec.paths), failures)

    # Optional hooks for exports and collators.

    def original(self, index: int) -> Any:
        """A sample as it is stored, for an export to copy exactly.

        That is an Arrow batch of one row, the bytes of its JSON, a dict, or None for no such form.
        """
        return None

    def record(self, sample: Sample) -> Any:
        """A sample in the form that the format's own library would give to a collator."""
        values = tuple(sample.fields.values())
        if sample.form == "value":
            return values[0] if values else None
        return values if sample.form == "tuple" else dict(sample)

    def settle_types(self, text: Collection[str] = ()) -> Collection[str] | None:
        """If column types are guessed, as in CSV, read on until they are final.

        Makes the fields in `text` text, and returns all text fields. None if nothing is guessed.
        """
        return None

    def origin(self, index: int) -> Origin | None:
        """For a recorded run: the step and the rank that a sample comes from."""
        return None

    def epoch_of(self, index: int) -> object:
        """For a recorded run: a key that is equal for the samples of one pass over the data."""
        return None

    # Optional hooks for scans and servers.

    def boundary_near(self, index: int, slack: int) -> int:
        """Where to divide the work between two workers: at `index`, or up to `slack` after it."""
        return index

    def release(self, before: int) -> None:
        """Free the memory of the samples before this index, which a scan has passed."""
        release_mappings()

    def prefetch(self, start: int, stop: int) -> None:  # noqa: B027
        """These are about to be read one by one, so a server may be asked for all at once."""

    def cancel(self) -> None:  # noqa: B027
        """Abort the query in progress, if there is one. Any thread may call it."""

    @property
    def is_down(self) -> bool:
        """Whether the last request to its server failed."""
        return self.store is not None and self.store.failure is not None


@dataclass(frozen=True, eq=False, repr=False)
class Source:
    """Opened data. A file format returns `Source.of(name, split)`."""

    format: str
    splits: Mapping[str, Split]
    stage: Stage = "sample"
    """Whether its rows are samples from before the collator, or rows of collated batches."""
    notes: tuple[str, ...] = ()
    """What the user should know about how it was read, such as what was left out."""
    convention: Convention | None = None
    """For a source that stores its own roles and task, such as an export."""
    tokenizer: Tokenizer | str | None = None
    """The one that the source recorded, or that the pipeline returned."""
    model: ModelInfo | None = None
    max_length: int | None = None
    """These two are a trainer's."""
    origin: str = ""
    """For an export: where its rows came from."""
    event_names: Mapping[str, str] | None = None
    changing: bool = False
    """Opened again, it may have other samples at the same indices."""
    remote: RemoteFiles | None = None
    find_left_out: Callable[[], Iterable[LeftOut]] = tuple
    """It may list a large folder, so it runs when `left_out` is first used and not on opening."""

    @cached_property
    def left_out(self) -> tuple[LeftOut, ...]:
        """The files, folders and keys that may hold data, and that no split includes."""
        return tuple(self.find_left_out())

    def left_out_of(self, splits: Collection[str]) -> list[LeftOut]:
        """`left_out` for these splits. If they are all that it has, that of other splits too."""
        is_all = set(splits) >= set(self.splits)
        return [each for each in self.left_out if is_all or each.split in ("", *splits)]

    def with_left_out(self, more: Callable[[], Iterable[LeftOut]]) -> Source:
        return replace(self, find_left_out=lambda: (*self.find_left_out(), *more()))

    @classmethod
    def of(cls, format: str, split: Split, notes: Iterable[str] = ()) -> Source:
        return cls(format, {DEFAULT_SPLIT: split}, notes=tuple(notes))
