"""A Python object as a source: a `datasets.Dataset`, a list of samples, or a batch."""

from __future__ import annotations

from typing import Any

from batchlens.core.block import Cut, Stretch
from batchlens.core.errors import BatchlensError
from batchlens.core.sample import Sample
from batchlens.loaders.pipeline.child.wire import is_instance
from batchlens.loaders.samples.structure import source_of
from batchlens.loaders.source import NoSamplesError, Source, Split, Stage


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

    def stretch(self, start: int, stop: int, cut: Cut) -> Stretch:
        from batchlens.loaders.formats.arrow.blocks import arrow_block

        rows = min(cut.rows, cut.bytes // (self._dataset[start].nbytes + 1) + 1)
        stop = min(stop, start + rows, self.known)
        block = arrow_block(start, self._dataset[start:stop].to_batches(), cut.paths)
        return super().stretch(start, stop, cut) if block is None else Stretch(start, stop, [block])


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
