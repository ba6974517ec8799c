"""A DataLoader or a collator that was passed from Python, and so runs in the caller's process."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from batchlens.core.errors import BatchlensError
from batchlens.core.sample import Sample
from batchlens.core.values import container_of
from batchlens.loaders.pipeline import failure
from batchlens.loaders.pipeline.child import runtime, wire
from batchlens.loaders.pipeline.child.pipeline import name_of
from batchlens.loaders.pipeline.child.values import fresh, stored_array
from batchlens.loaders.pipeline.live_object import open_object
from batchlens.loaders.pipeline.process import BUILDERS
from batchlens.loaders.samples.record import sample_of
from batchlens.loaders.source import Source, Split, Stage
from batchlens.pretrained.tokenizer_file import adopt_tokenizer

Collator: TypeAlias = Callable[[list[Any]], Any]
_HELD_SAMPLES = 256
_STORED: dict[str, Any] = {"array": stored_array, "foreign": lambda name, text: text}


def is_loader(value: Any) -> bool:
    """By its attributes, so that a tapped or a wrapped one counts too."""
    return hasattr(value, "collate_fn") and hasattr(value, "dataset")


class LiveSplit(Split):
    """It keeps samples as the dataset gave them, so that the collator gets those that were seen."""

    is_stored = False

    def __init__(self, value: Any) -> None:
        self.dataset = value.dataset if is_loader(value) else value
        sampler = getattr(value, "batch_sampler", None) if is_loader(value) else None
        self.collate_fn: Collator | None = None if sampler is None else value.collate_fn
        self.collator = name_of(self.collate_fn)
        sampler = getattr(sampler, "batch_sampler", sampler)  # accelerate wraps it.
        self.batch_size = getattr(sampler, "batch_size", None)
        indexed = hasattr(self.dataset, "__len__") and hasattr(self.dataset, "__getitem__")
        streams = wire.is_a(self.dataset, "torch.utils.data", "IterableDataset")
        self.on_demand = streams or not indexed
        self.known, self.complete = 0 if self.on_demand else len(self.dataset), not self.on_demand
        self._iterator: Iterator[Any] | None = None
        self._held: dict[int, Any] = {}

    def advance(self) -> None:
        if self.complete:
            return
        try:
            if self._iterator is None:
                self._iterator = iter(self.dataset)
            self._held[self.known] = fresh(next(self._iterator))
        except StopIteration:
            self.complete = True
            return
        except Exception as error:  # An iterator that has raised cannot go on.
            self.damage, self.complete = _raised(error), True
        self.known += 1

    def original(self, index: int) -> Any:
        if index in self._held:
            return self._held[index]
        if self.on_demand:
            broke = self.damage if index == self.known - 1 else None
            raise broke or BatchlensError("An iterable cannot be read twice.")
        if len(self._held) >= _HELD_SAMPLES:
            del self._held[next(iter(self._held))]
        try:
            self._held[index] = fresh(self.dataset[index])
        except Exception as error:
            raise _raised(error) from error
        return self._held[index]

    def read(self, index: int) -> Sample:
        return sample_of(index, _received(self.original(index)))

    def release(self, before: int) -> None:
        self._held = {index: sample for index, sample in self._held.items() if index >= before}


def holds_loader(content: Any) -> bool:
    return any(map(is_loader, content.values() if isinstance(content, dict) else [content]))


def open_live(content: Any, stage: Stage | None) -> Source:
    """Loaders, or samples that a collator is to get as they are."""

    def adapted(value: Any) -> Any:
        if is_loader(value):
            return LiveSplit(value)
        is_samples = isinstance(value, list) and bool(value) and wire.named_parts(value[0])
        is_dataset = wire.is_a(value, "torch.utils.data", "Dataset") or any(
            wire.is_a(value, "datasets", kind) for kind in ("Dataset", "IterableDataset")
        )
        return LiveSplit(value) if is_samples or is_dataset else value

    if not isinstance(content, dict):
        source = open_object(adapted(content), stage)
    elif holds_loader(content) or len(open_object(content, stage).splits) > 1:
        parts = {
            name: open_object(adapted(v), stage) for name, v in content.items() if v is not None
        }
        source = Source(
            "memory", {name: next(iter(p.splits.values())) for name, p in parts.items()}
        )
    else:
        source = open_object(content, stage)
    live = [split for split in source.splits.values() if isinstance(split, LiveSplit)]
    owners = (owner for split in live for owner in (split.collate_fn, split.dataset))
    return with_tokenizer_of(source, *owners)


def with_tokenizer_of(source: Source, *owners: Any) -> Source:
    """transformers' collators, and many datasets, keep theirs under this name."""
    for owner in owners if source.tokenizer is None else ():
        if hasattr(tokenizer := getattr(owner, "tokenizer", None), "backend_tokenizer"):
            return replace(source, tokenizer=adopt_tokenizer(tokenizer))
    return source


def collated(collator: Collator | None, split: Split, samples: Sequence[Sample]) -> Any:
    """What the collator, or else the split's own, makes of copies of the samples."""
    if isinstance(split, LiveSplit):
        collator = split.collate_fn if collator is None else collator
        given = [fresh(split.original(sample.index)) for sample in samples]
    else:
        records = wire.packed(list(map(split.record, samples)), container_of)
        given = wire.loads(wire.dumps(records), _STORED)
    assert collator is not None
    try:
        return _received(collator(given))
    except Exception as error:
        raise _raised(error) from error


def _received(value: Any) -> Any:
    """In the very types that it would have if the code ran in a process of its own."""
    return wire.loads(wire.dumps(wire.packed(value)), BUILDERS)


def _raised(error: Exception) -> BatchlensError:
    frames = [f for f in runtime.frames_of(error) if f.filename != __file__]
    places = [(f.filename, f.lineno or 0, f.name, f.line) for f in frames]
    return failure.raised(None, type(error).__name__, str(error), places)
