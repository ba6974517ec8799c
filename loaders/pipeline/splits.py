"""The splits of the user's pipeline, read through its process."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from batchlens.core.errors import BatchlensError
from batchlens.core.sample import Sample
from batchlens.loaders.pipeline.failure import StoppedError
from batchlens.loaders.pipeline.process import Process
from batchlens.loaders.samples.record import sample_of
from batchlens.loaders.samples.structure import source_of
from batchlens.loaders.source import Source, Split, Stage
from batchlens.pretrained.tokenizer_file import tokenizer_from_json

_HELD_SAMPLES = 16


class CodeSplit(Split):
    """A map-style dataset, or an iterable, which is read only as far as it is asked for."""

    is_stored = False

    def __init__(self, process: Process, name: str, about: dict[str, Any]) -> None:
        self._process, self._name = process, name
        self.on_demand = about["length"] is None
        self.known, self.complete = about["length"] or 0, not self.on_demand
        self.collator: str | None = about["collator"]
        self.batch_size: int | None = about["batch_size"]
        self.horizons, self.quantiles = about["horizons"], about["quantiles"]
        self._is_arrow: bool = about["is_arrow"]
        self._held: dict[int, Sample] = {}
        self._failures: dict[int, BatchlensError] = {}

    def advance(self) -> None:
        if self.complete:
            return
        try:
            more = self._process.ask(
                f"Reading sample {self.known}", "reaches", self._name, self.known
            )
        except BatchlensError as error:  # An iterator that has raised cannot go on.
            self.damage = self._failures[self.known] = error
            self.complete = True
            self.known += 1
        else:
            self.known, self.complete = self.known + more, not more

    def read(self, index: int) -> Sample:
        if index in self._failures:
            raise self._failures[index]
        if index not in self._held:
            try:
                record = self._process.ask(f"Reading sample {index}", "sample", self._name, index)
            except StoppedError as error:  # Asking again would hang or crash again.
                self._failures[index] = error
                raise
            if len(self._held) >= _HELD_SAMPLES:
                del self._held[next(iter(self._held))]
            self._held[index] = sample_of(index, record)
        return self._held[index]

    def original(self, index: int) -> Any:
        if not self._is_arrow:
            return None
        import pyarrow as pa

        raw = self._process.ask(f"Reading sample {index}", "arrow_row", self._name, index)
        return pa.ipc.open_stream(raw).read_next_batch()

    def release(self, before: int) -> None:
        if self.on_demand and not self.complete:
            self._process.ask("Reading", "release", self._name, before)


def open_code(process: Process, stage: Stage | None) -> Source:
    reply = process.opened()
    if "content" in reply:
        source = source_of(reply["content"], "pipeline", stage)
    else:
        splits = {name: CodeSplit(process, name, about) for name, about in reply["splits"].items()}
        source = Source("pipeline", splits)
    described = reply["tokenizer"]
    tokenizer = tokenizer_from_json(**described) if isinstance(described, dict) else described
    return replace(source, tokenizer=tokenizer)
