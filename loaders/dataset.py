"""One split of a source, with its tokenizer and convention: what every command works on."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from batchlens.core.convention import Convention, Overrides
from batchlens.core.detect import detect
from batchlens.core.errors import BatchlensError, OutOfRangeError, SampleError
from batchlens.core.indices import IndexRange
from batchlens.core.printable import counted
from batchlens.core.reading import Reading, read
from batchlens.core.sample import Sample
from batchlens.core.tokenizer import Tokenizer
from batchlens.loaders.location import folder_of, open_object, open_path
from batchlens.loaders.source import DEFAULT_SPLIT, Source, Split, Stage
from batchlens.storage import tokenizer_search
from batchlens.storage.tokenizer_file import adopt_tokenizer

_VOTERS = 8


@dataclass(frozen=True)
class Request:
    """What to open, and the guesses that the user overrode."""

    source: Any
    """A path, a glob, or a live object."""
    split: str | None = None
    tokenizer: Any = None
    """A name, a path, or a live tokenizer."""
    model: str | None = None
    format: str | None = None
    stage: Stage | None = None
    overrides: Overrides = field(default_factory=Overrides)
    batch_size: int = 8
    skip_special: bool = False
    title: str | None = None
    only: tuple[str, ...] = ()
    """Entries of the folder `source`: what is left of a glob that the shell expanded."""

    @property
    def path(self) -> Path | None:
        return (
            Path(self.source).expanduser() if isinstance(self.source, str | os.PathLike) else None
        )

    @property
    def name(self) -> str:
        if self.only:
            return f"{self.source}/{{{self.only[0]} and {len(self.only) - 1:,} more}}"
        return f"<{type(self.source).__name__}>" if self.path is None else os.fspath(self.source)


@dataclass(frozen=True, eq=False)
class Dataset:
    request: Request
    source: Source
    split_name: str
    tokenizer: Tokenizer | None = None

    @classmethod
    def open(cls, request: Request) -> Dataset:
        """Without the tokenizer, which may need the network: see `with_tokenizer`."""
        if request.path is None:
            source = open_object(request.source, request.stage)
        else:
            source = open_path(request.path, request.format, request.stage, request.only)
        # Splits are tried in turn, since an empty `train` should not hide the others.
        names = sorted(source.splits, key=lambda name: name != DEFAULT_SPLIT)
        if request.split is not None and request.split not in names:
            raise BatchlensError(
                f"{request.name} has no split {request.split!r}.",
                f"Its splits are {', '.join(source.splits)}.",
            )
        wanted = names if request.split is None else [request.split]
        name = next((name for name in wanted if source.splits[name].reaches(0)), None)
        if name is None:
            subject = f"The split {request.split!r} of " if len(wanted) < len(names) else ""
            raise BatchlensError(
                f"{subject}{request.name} is empty: it holds no samples.",
                "Check the step that wrote it; a filter may have dropped every row.",
            )
        return cls(request, source, name)

    @property
    def split(self) -> Split:
        return self.source.splits[self.split_name]

    @property
    def folder(self) -> Path | None:
        return None if self.request.path is None else folder_of(self.request.path)

    @cached_property
    def convention(self) -> Convention:
        overrides, recorded = self.request.overrides, self.source.convention
        if recorded is not None and overrides == Overrides():
            return recorded
        samples: list[Sample] = []
        for index in range(_VOTERS * 4):  # Look past a few that cannot be read.
            if len(samples) < _VOTERS and self.split.reaches(index):
                with suppress(SampleError):
                    samples.append(self.split.sample(index))
        return detect(samples, overrides, self.tokenizer, self.split.class_names)

    def describe(self) -> dict[str, str]:
        """What was opened and what was guessed, in a few words each."""
        split, source = self.split, self.source
        count = counted(split.known, "sample") if split.complete else f"{split.known:,}+ samples"
        facts = {
            "split": self.split_name,
            "count": count,
            "tokenizer": self.tokenizer.short_name if self.tokenizer else "no tokenizer",
            "convention": str(self.convention),
            "format": source.format + (f" of {source.origin}" if source.origin else ""),
        }
        guessed_batch = source.stage == "batch" and not source.origin
        return {**facts, "stage": "collated batch"} if guessed_batch else facts

    def wanted_tokenizer(self) -> Any:
        """The tokenizer to use, as a name or a live object. None if nothing points at one."""
        request, folder = self.request, self.folder
        if request.tokenizer is not None:
            named = isinstance(request.tokenizer, os.PathLike)
            return os.fspath(request.tokenizer) if named else request.tokenizer
        if request.path is None or folder is None:
            return request.model
        # A name that comes from a file is only used if it is here: data asks for no download.
        chosen = None if request.model else tokenizer_search.remembered_tokenizer(request.path)
        for name in (chosen, self.source.tokenizer):
            if isinstance(name, str) and tokenizer_search.is_at_hand(name):
                return name
        return tokenizer_search.tokenizer_beside(folder) or request.model

    def with_tokenizer(self, tokenizer: Any) -> Dataset:
        """From a name, a path or a live object. It reads no sample, so any thread may call it."""
        if isinstance(tokenizer, str):
            return replace(self, tokenizer=tokenizer_search.load_tokenizer(tokenizer))
        return replace(self, tokenizer=None if tokenizer is None else adopt_tokenizer(tokenizer))

    def reading(self, index: int) -> Reading:
        return self.interpret(self.split.sample(index))

    def interpret(self, sample: Sample) -> Reading:
        return read(sample, self.convention, self.tokenizer)

    def window(self, index: int, saved: range | None = None) -> range:
        """The saved batch that holds an index, else its window of `batch_size` known samples."""
        first = index - index % self.request.batch_size
        return saved or range(first, min(first + self.request.batch_size, self.split.known))

    def batch_at(self, index: int) -> range:
        """As `window`, reading what it takes to be sure."""
        self.split.reaches(index + self.request.batch_size)
        return self.window(index, self.split.sample(index).batch_indices)

    def indices(self, ranges: Iterable[IndexRange]) -> Iterator[int]:
        """A range is cut off at the end of the split, like a slice. It must start inside."""
        for span in ranges:
            if not self.split.reaches(span.start):
                raise OutOfRangeError.of(span.start, self.split.count())
            index = span.start
            while (span.stop is None or index < span.stop) and self.split.reaches(index):
                yield index
                index += 1


def open_with_tokenizer(request: Request) -> Dataset:
    dataset = Dataset.open(request)
    return dataset.with_tokenizer(dataset.wanted_tokenizer())
