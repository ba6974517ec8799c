"""Datasets, DataLoaders and collators passed from Python, which run in the caller's process."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from batchlens.core.block import BlockRange, BlockSpec
from batchlens.core.errors import BatchlensError
from batchlens.core.sample import Sample
from batchlens.core.values import container_of
from batchlens.loaders.pipeline import failure
from batchlens.loaders.pipeline.child import runtime, trainers, wire
from batchlens.loaders.pipeline.child.dataset import (
    UserDataset,
    class_names_of,
    collator_name,
    copy_sample,
)
from batchlens.loaders.pipeline.child.model import trained_model
from batchlens.loaders.pipeline.child.naming import UsageError
from batchlens.loaders.pipeline.child.wire import is_instance
from batchlens.loaders.pipeline.model import described_model
from batchlens.loaders.pipeline.process import BUILDERS
from batchlens.loaders.pipeline.splits import UserSplit
from batchlens.loaders.samples.record import sample_of
from batchlens.loaders.source import NoSamplesError, Source, Split, Stage
from batchlens.loaders.structure import source_of
from batchlens.pretrained.tokenizer_file import adopt_tokenizer

_CACHED_SAMPLES = 256


def is_loader(value: Any) -> bool:
    """By its attributes, so that a tapped or a wrapped one counts too."""
    return hasattr(value, "collate_fn") and hasattr(value, "dataset")


class LiveSplit(UserSplit):
    """A dataset that lives in this process."""

    def __init__(self, value: Any) -> None:
        self.data = data = UserDataset(value, is_loader(value), _CACHED_SAMPLES)
        super().__init__(None if data.is_iterable else len(data.dataset))
        self.collator, self.batch_size = collator_name(data.own_collator), data.batch_size
        self.class_names = class_names_of(data.dataset)

    def _draw(self, index: int) -> bool:
        with _user_code():
            return self.data.reaches(index)

    def original(self, index: int) -> Any:
        if index in self._failures:
            raise self._failures[index]
        with _user_code():
            return self.data.sample(index)

    def read(self, index: int) -> Sample:
        return sample_of(index, _received(self.original(index)))

    def release(self, before: int) -> None:
        self.data.release(before)


def holds_loader(content: Any) -> bool:
    return any(map(is_loader, content.values() if isinstance(content, dict) else [content]))


def open_trainer(trainer: Any) -> Source:
    with _user_code():
        data = trainers.data_of(trainer)
    source = Source("memory", {name: LiveSplit(value) for name, value in data.splits.items()})
    if data.tokenizer is not None:
        source = replace(source, tokenizer=adopt_tokenizer(data.tokenizer))
    sizes = trained_model(data)
    model = described_model(sizes["name"], sizes) if sizes else None
    return replace(_with_own_tokenizer(source), model=model, max_length=data.max_length)


def open_live(content: Any, stage: Stage | None) -> Source:
    """Loaders, or samples that a collator is to get as they are."""

    def adapted(value: Any) -> Any:
        if is_loader(value):
            return LiveSplit(value)
        is_samples = isinstance(value, list) and bool(value) and wire.named_fields(value[0])
        is_dataset = is_instance(value, "torch.utils.data", "Dataset") or any(
            is_instance(value, "datasets", kind) for kind in ("Dataset", "IterableDataset")
        )
        return LiveSplit(value) if is_samples or is_dataset else value

    if not isinstance(content, dict):
        source = open_object(adapted(content), stage)
    elif holds_loader(content) or len(open_object(content, stage).splits) > 1:
        parts = {name: adapted(value) for name, value in content.items() if value is not None}
        opened = {name: open_object(part, stage).splits for name, part in parts.items()}
        source = Source("memory", {name: next(iter(s.values())) for name, s in opened.items()})
    else:
        source = open_object(content, stage)
    return _with_own_tokenizer(source)


def _with_own_tokenizer(source: Source) -> Source:
    live = [split for split in source.splits.values() if isinstance(split, LiveSplit)]
    owners = (owner for split in live for owner in (split.data.own_collator, split.data.dataset))
    return with_tokenizer_of(source, *owners)


def with_tokenizer_of(source: Source, *owners: Any) -> Source:
    """The collators of transformers, and many datasets, have a `tokenizer` attribute."""
    for owner in owners if source.tokenizer is None else ():
        tokenizer = getattr(owner, "tokenizer", None)
        if hasattr(tokenizer, "backend_tokenizer") or hasattr(tokenizer, "word_delimiter_token"):
            return replace(source, tokenizer=adopt_tokenizer(tokenizer))
    return source


def collated(collator: Any, split: Split, samples: Sequence[Sample]) -> Any:
    """Run the collator, or else the split's own, on copies of the samples."""
    if isinstance(split, LiveSplit):
        collator = split.data.collator if collator is None else collator
        given = [copy_sample(split.original(sample.index)) for sample in samples]
    else:
        given = wire.loads(wire.dumps(wire_records(split, samples)), wire.STORED_BUILDERS)
    with _user_code():
        return _received(collator(given))


def wire_records(split: Split, samples: Sequence[Sample]) -> Any:
    return wire.to_wire(list(map(split.record, samples)), container_of)


def _received(value: Any) -> Any:
    """The value in the types that it would have if it came from the child process."""
    return wire.loads(wire.dumps(wire.to_wire(value)), BUILDERS)


@contextmanager
def _user_code() -> Iterator[None]:
    """Explains a failure as the child process would, with the user's own frames."""
    try:
        yield
    except UsageError as error:
        raise BatchlensError(*error.args) from None
    except Exception as error:
        frames = [f for f in runtime.frames_of(error) if f.filename != __file__]
        places = [(f.filename, f.lineno or 0, f.name, f.line) for f in frames]
        raise failure.raised(None, type(error).__name__, str(error), places) from error


class _HuggingFaceSplit(Split):
    """A `datasets.Dataset`, read as Arrow: its other formats cast floats."""

    def __init__(self, dataset: Any) -> None:
        from batchlens.loaders.formats.arrow.values import class_names

        self._dataset = dataset.with_format("arrow")
        self.known = len(dataset)
        self._schema = dataset.features.arrow_schema
        self.class_names = class_names(self._schema)

    def read(self, index: int) -> Sample:
        from batchlens.loaders.formats.arrow.values import row_fields

        return Sample(index, row_fields(self._dataset[index].to_batches()[0], 0))

    def original(self, index: int) -> Any:
        return self._dataset[index].to_batches()[0].replace_schema_metadata(self._schema.metadata)

    def read_range(self, start: int, stop: int, spec: BlockSpec) -> BlockRange:
        from batchlens.loaders.formats.arrow.blocks import arrow_block

        rows = min(spec.rows, spec.bytes // (self._dataset[start].nbytes + 1) + 1)
        stop = min(stop, start + rows, self.known)
        block = arrow_block(start, self._dataset[start:stop].to_batches(), spec.paths)
        if block is None:
            return super().read_range(start, stop, spec)
        return BlockRange(start, stop, [block])


def open_object(content: Any, stage: Stage | None = None) -> Source:
    def adapted(value: Any) -> Any:
        stored = is_instance(value, "datasets", "Dataset")
        return _HuggingFaceSplit(value) if stored and value.format["type"] != "custom" else value

    if isinstance(content, dict):
        content = {name: adapted(value) for name, value in content.items()}
    try:
        return source_of(adapted(content), "memory", stage)
    except NoSamplesError as error:
        raise BatchlensError(f"The argument {error.cause}", error.hint) from None
