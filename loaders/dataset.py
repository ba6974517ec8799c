"""One split of a source, with its tokenizer, convention and collator: what commands work on."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cachetools import LRUCache

from batchlens.core.block import estimate_bytes
from batchlens.core.conventions.convention import Convention, Overrides, Role, Task
from batchlens.core.detect import detect, is_undecided
from batchlens.core.errors import BatchlensError, OutOfRangeError, SampleError
from batchlens.core.indices import IndexRange
from batchlens.core.printable import counted
from batchlens.core.reading.sample import Reading, read
from batchlens.core.sample import Sample
from batchlens.core.tokenizer import Tokenizer
from batchlens.loaders.discovery.local import folder_of
from batchlens.loaders.pipeline.code import is_code
from batchlens.loaders.request import Request
from batchlens.loaders.source import Source, Split
from batchlens.pretrained import hub, tokenizer_search
from batchlens.pretrained.tokenizer_file import adopt_tokenizer

if TYPE_CHECKING:
    from batchlens.core.model import ModelInfo
    from batchlens.loaders.pipeline.collation import Collated
    from batchlens.loaders.pipeline.process import Process
    from batchlens.views.collator_changes import CollatorChanges

BATCH_SIZE = 8
_DETECTION_SAMPLES = 8
_NEAR_SAMPLES = 512
_NEAR_BYTES = 2 << 20
_FAR_SAMPLES = 100_000
_CACHED_BATCHES = 3
_TOLERATED_CRASHES = 2


@dataclass(frozen=True, eq=False)
class Dataset:
    request: Request
    source: Source
    split_name: str
    tokenizer: Tokenizer | None = None
    process: Process | None = None
    event_names: Mapping[int, str] = field(default_factory=dict)
    strict: bool = True
    """Whether an override that this split has no field for is an error."""

    @property
    def split(self) -> Split:
        return self.source.splits[self.split_name]

    @property
    def folder(self) -> Path | None:
        """Where the data is. For a pipeline, its `cache_dir`."""
        path, cache = self.request.path, self.request.code.arguments.get("cache_dir")
        return folder_of(path) if path else Path(cache) if isinstance(cache, str) else None

    @property
    def collator(self) -> str | None:
        return self.request.code.collator_name or self.split.collator

    @property
    def batch_size(self) -> int:
        return self.request.batch_size or self.split.batch_size or BATCH_SIZE

    @property
    def can_read_ahead(self) -> bool:
        """False while reading a sample that nobody asked for would cost a restart or a time-out."""
        keeps_crashing = self.process is not None and self.process.crashes > _TOLERATED_CRASHES
        return not keeps_crashing and not self.split.is_down

    @cached_property
    def convention(self) -> Convention:
        overrides, recorded = self.request.overrides, self.source.convention
        if recorded is not None and overrides.agrees_with(recorded):
            return self._with_event_settings(recorded)
        if recorded is not None and self.request.is_table:  # Its columns have no usual names.
            overrides = overrides._replace(fields={**recorded.roles, **overrides.fields})
        # The user's code gets one round. A file gets up to eight, to get past uninformative rows.
        size = _DETECTION_SAMPLES
        rounds = [range(first, first + size) for first in range(0, 8 * size, size)]
        samples = self._samples_with_named_fields(overrides)
        for indices in [self.request.detection_indices[:size]] if self.request.is_code else rounds:
            for index in indices:
                if self.can_read_ahead and self.split.reaches(index):
                    with suppress(SampleError):
                        samples.append(self.split.sample(index))
            convention = self._detect(samples, overrides)
            if samples and not is_undecided(samples, convention):
                break
        if further := self._spread_samples(samples):
            return self._detect(samples + further, overrides)
        return convention

    def _samples_with_named_fields(self, overrides: Overrides) -> list[Sample]:
        """For each --field that the first sample lacks, a later sample that has it."""
        split = self.split
        if not self.strict or self.collator or self.request.is_code or not split.is_stored:
            return []
        per_event = (Role.EVENT_TYPE, Role.TIME)  # These may name a key of each event.
        wanted = {path for role, path in overrides.fields.items() if path and role not in per_event}
        samples, index = [], 0
        while wanted and index < _FAR_SAMPLES:
            is_last = not split.reaches(index)
            with suppress(SampleError, OutOfRangeError):
                sample = split.sample(split.known - 1 if is_last else index)
                found = {path for path in wanted if sample.get(path) is not None}
                if found and index:
                    samples.append(sample)
                wanted -= found
            if is_last:
                break
            index += index // 8 + 1
        return samples

    def _spread_samples(self, first: Sequence[Sample]) -> list[Sample]:
        """More samples from the cheap start of the data: the first may all share one fault."""
        if not first or not self.split.is_stored or self.request.is_code:
            return []
        near = min(self.split.known, _NEAR_SAMPLES, _NEAR_BYTES // (estimate_bytes(first[0]) + 1))
        start, samples = first[-1].index + 1, []
        for index in range(start, near, max((near - start) // (2 * _DETECTION_SAMPLES), 1)):
            with suppress(SampleError):
                samples.append(self.split.sample(index))
        return samples

    def _detect(self, samples: Sequence[Sample], overrides: Overrides) -> Convention:
        # With a collator, an override may be meant for the other stage.
        strict = self.strict and not self.collator
        found = detect(samples, overrides, self.tokenizer, self.split.class_names, strict)
        return self._with_event_settings(found)

    def _with_event_settings(self, convention: Convention) -> Convention:
        events, arguments, split = self.request.events, self.request.code.arguments, self.split

        def numbers(*choices: Any) -> tuple[Any, ...]:
            return tuple(next((c for c in choices if isinstance(c, list | tuple) and c), ()))

        horizons = arguments.get("horizons"), arguments.get("horizons_seconds"), split.horizons
        quantiles = arguments.get("quantiles"), split.quantiles
        return replace(
            convention,
            event_names=self.event_names or convention.event_names,
            pointers=events.pointers,
            horizons=numbers(events.horizons, *horizons, convention.horizons),
            quantiles=numbers(events.quantiles, *quantiles, convention.quantiles),
        )

    def describe(self) -> dict[str, str]:
        """What was opened and what was guessed, in a few words each."""
        split, source = self.split, self.source
        count = counted(split.known, "sample") if split.complete else f"{split.known:,}+ samples"
        if split.damage is not None:
            count += ", then an error"
        facts = {"split": self.split_name, "count": count}
        if not self.convention.is_parity and (self.tokenizer or not self.convention.is_events):
            facts["tokenizer"] = self.tokenizer.short_name if self.tokenizer else "no tokenizer"
        facts["convention"] = str(self.convention)
        facts["format"] = source.format + (f" of {source.origin}" if source.origin else "")
        if self.collator:
            facts["collator"] = self.collator.rpartition(":")[2]
        elif source.stage == "batch" and not source.origin:
            facts["stage"] = "collated batch"
        return facts

    def wanted_tokenizer(self) -> Any:
        """The tokenizer to use, as a name or a live object. None if nothing points at one."""
        request = self.request
        if request.tokenizer is not None:
            named = isinstance(request.tokenizer, os.PathLike)
            return os.fspath(request.tokenizer) if named else request.tokenizer
        named = isinstance(request.model, str | os.PathLike) and not is_code(request.model)
        model = os.fspath(request.model) if named else None  # Code brings no tokenizer.
        if model and os.path.isdir(model) and not tokenizer_search.holds_tokenizer(Path(model)):  # noqa: PTH112
            model = None
        key = None if model else request.cache_key
        # A name that comes from a file is used only if it is on disk: data starts no download.
        for found in (key and tokenizer_search.remembered_tokenizer(key), self.source.tokenizer):
            if isinstance(found, Tokenizer) or (found and request.is_code):
                return found
            if isinstance(found, str) and tokenizer_search.is_available_offline(found):
                return found
        folder = self.source.remote.folder if self.source.remote else self.folder
        if beside := folder and tokenizer_search.tokenizer_beside(folder):
            return beside
        if model and not Path(model).expanduser().exists() and not hub.is_hub_name(model):
            self.model()  # Raises an error about the model, which is clearer here.
        return model

    def with_tokenizer(self, tokenizer: Any) -> Dataset:
        """From a name, a path or a live object. It reads no sample, so any thread may call it."""
        if isinstance(tokenizer, str):
            return replace(self, tokenizer=tokenizer_search.load_tokenizer(tokenizer))
        return replace(self, tokenizer=None if tokenizer is None else adopt_tokenizer(tokenizer))

    def model(self) -> ModelInfo | None:
        """What `--model` takes. It reads no sample, but may run the user's code or ask the hub."""
        if self.request.model is None:
            return None
        from batchlens.loaders.pipeline.model import model_of

        return model_of(self.request.model, self.process, self.tokenizer)

    def reading(self, index: int) -> Reading:
        return self.interpret(self.split.sample(index))

    def display_reading(self, index: int) -> Reading:
        """As `reading`, but raw text is tokenized for display. Rules must not use it."""
        if (reading := self.reading(index)).convention.task is not Task.UNKNOWN:
            return reading
        from batchlens.core.reading.raw_text import rendered

        return rendered(reading)

    def interpret(self, sample: Sample) -> Reading:
        return read(sample, self.convention, self.tokenizer)

    @cached_property
    def _batches(self) -> LRUCache[tuple[int, ...], Collated]:
        return LRUCache(_CACHED_BATCHES)

    def collated(self, indices: Sequence[int]) -> Collated:
        """The last few are kept, so that what is exported is what was on screen."""
        if (key := tuple(indices)) not in self._batches:
            self._batches[key] = self.collate([self.split.sample(index) for index in indices])
        return self._batches[key]

    def collate(self, samples: Sequence[Sample], convention: Convention | None = None) -> Collated:
        """Without a convention, the batch's own rows decide it."""
        from batchlens.loaders.pipeline.collation import Collated, collate

        batch = collate(self.request.code, self.process, self.split, self.split_name, samples)
        if convention is None:
            rows = list(map(batch.row, range(min(batch.size, _DETECTION_SAMPLES))))
            convention = self._detect(rows, self.request.overrides)
        before, events = list(map(self.interpret, samples)), self.convention.roles.get(Role.EVENTS)
        return Collated.of(before, batch, convention, self.tokenizer, events)

    def collated_rows(self, indices: Sequence[int]) -> list[Reading]:
        return self.collated(indices).readings()

    def collated_reading(
        self, index: int, indices: Sequence[int]
    ) -> tuple[Reading, CollatorChanges]:
        """The row that a sample became in the batch of `indices`, and how it differs."""
        return self.collated(indices).outcome(indices.index(index))

    def unused_settings(self) -> list[str]:
        """A warning for each setting that no function of the user's takes as an argument."""
        names = self.process.ask("Loading the collator", "unused") if self.process else []
        if not self.request.is_code:  # The source itself takes one of them.
            used = "max_seq_len" if self.request.is_table else "cache_dir"
            names = [name for name in names if name != used]
        return [f"Your code has no argument {name}." for name in names]

    def window(self, index: int, saved: range | None = None) -> range:
        """The saved batch that holds an index, else its window of `batch_size` known samples."""
        first = index - index % self.batch_size
        return saved or range(first, min(first + self.batch_size, self.split.known))

    def batch_at(self, index: int) -> range:
        """As `window`, but first counts the split far enough to know the whole batch."""
        self.split.reaches(index - index % self.batch_size + self.batch_size - 1)
        return self.window(index, self.split.sample(index).batch_indices)

    def indices(self, ranges: Iterable[IndexRange]) -> Iterator[int]:
        """A range is cut off at the end of the split, like a slice. It must start inside."""
        for span in ranges:
            if span.stop is None and self.split.on_demand:
                raise BatchlensError(
                    "An iterable may have no end.", "Give the range an end, as in 0:8."
                )
            if not self.split.reaches(span.start):
                raise self.split.out_of_range(span.start)
            index = span.start
            while (span.stop is None or index < span.stop) and self.split.reaches(index):
                yield index
                index += 1
