"""The splits of the user's dataset, and reading them through the child process."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import replace
from typing import Any

from cachetools import LRUCache

from batchlens.core.errors import BatchlensError
from batchlens.core.sample import Sample
from batchlens.loaders.pipeline.failure import StoppedError, short_path
from batchlens.loaders.pipeline.model import described_model
from batchlens.loaders.pipeline.process import Process
from batchlens.loaders.samples.record import sample_of
from batchlens.loaders.source import Source, Split, Stage
from batchlens.loaders.structure import source_of
from batchlens.pretrained.tokenizer_file import tokenizer_from_json

_CACHED_SAMPLES = 16


class UserSplit(Split):
    """A map-style dataset, or an iterable, which is read only as far as it is asked for."""

    is_stored = False

    def __init__(self, length: int | None) -> None:
        self.on_demand = length is None
        self.known, self.complete = length or 0, not self.on_demand
        self._failures: dict[int, BatchlensError] = {}

    @abstractmethod
    def _draw(self, index: int) -> bool:
        """Advance the iterable to this index. False if it ends before."""

    def advance(self) -> None:
        if self.complete:
            return
        try:
            if self._draw(self.known):
                self.known += 1
            else:
                self.complete = True
        except BatchlensError as error:  # An iterator that has raised cannot go on.
            self.damage = self._failures[self.known] = error
            self.complete = True
            self.known += 1


class CodeSplit(UserSplit):
    """A dataset that lives in the child process."""

    def __init__(self, process: Process, name: str, about: dict[str, Any]) -> None:
        super().__init__(about["length"])
        self._process, self._name = process, name
        self.collator, self.batch_size = about["collator"], about["batch_size"]
        self.horizons, self.quantiles = about["horizons"], about["quantiles"]
        self.class_names = about["class_names"]
        self._is_arrow: bool = about["is_arrow"]
        self._cache: LRUCache[int, Sample] = LRUCache(_CACHED_SAMPLES)

    def _ask(self, method: str, index: int) -> Any:
        return self._process.ask(f"Reading sample {index}", "dataset", self._name, method, index)

    def _draw(self, index: int) -> bool:
        return bool(self._ask("reaches", index))

    def read(self, index: int) -> Sample:
        if index in self._failures:
            raise self._failures[index]
        if index not in self._cache:
            try:
                self._cache[index] = sample_of(index, self._ask("sample", index))
            except StoppedError as error:  # Asking again would hang or crash again.
                self._failures[index] = error
                raise
        return self._cache[index]

    def original(self, index: int) -> Any:
        if not self._is_arrow:
            return None
        import pyarrow as pa

        return pa.ipc.open_stream(self._ask("arrow_row", index)).read_next_batch()

    def release(self, before: int) -> None:
        if self.on_demand and not self.complete:
            self._ask("release", before)


def open_code(process: Process, stage: Stage | None) -> Source:
    reply = process.opened()
    if "content" in reply:
        source = source_of(reply["content"], "pipeline", stage)
    else:
        splits = {name: CodeSplit(process, name, about) for name, about in reply["splits"].items()}
        source = Source("pipeline", splits)
    described = reply["tokenizer"]
    tokenizer = tokenizer_from_json(**described) if isinstance(described, dict) else described
    model = reply["model"] and described_model(reply["model"]["name"], reply["model"])
    notes = source.notes
    if place := reply.get("stopped_at"):
        line = f"{short_path(place[0])}:{place[1]}"
        notes = (f"Your code ran up to {line}, and was stopped before its first step.", *notes)
    if found := reply["found_event_names"]:
        source = replace(source, event_names=found)
    notes = (*notes, *(_dropped_note(*each) for each in reply["dropped"]))
    return replace(
        source, tokenizer=tokenizer, model=model, max_length=reply["max_length"], notes=notes
    )


def _dropped_note(dropped: int, total: int, step: str) -> str:
    where = f' at "{step}"' if step else ""
    return (
        f"The trainer dropped {dropped:,} of {total:,} samples{where}. For what a maximum length "
        "cuts, run `batchlens stats` on the raw file, with --tokenizer and --max-seq-len."
    )
