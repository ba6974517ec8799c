"""One split of a source, with its tokenizer, convention and collator: what commands work on."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cachetools import LRUCache

from batchlens.core.conventions.convention import Convention, Overrides, Role, Task
from batchlens.core.detection.class_names import with_class_names
from batchlens.core.detection.detect import detect, is_told_by_names
from batchlens.core.detection.labels import is_undecided
from batchlens.core.errors import BatchlensError
from batchlens.core.indices import IndexRange
from batchlens.core.printable import counted
from batchlens.core.reading.sample import Reading, read
from batchlens.core.sample import Batch, Sample
from batchlens.core.tokenizer import Tokenizer
from batchlens.loaders.detection_samples import DETECTION_SAMPLES, DetectionSampler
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
_DETECTION_BATCHES = 8
_CACHED_BATCHES = 3
_TOLERATED_CRASHES = 2


@dataclass(frozen=True, eq=False, repr=False)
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
        """For saved batches it detects the convention first, since two rows may be one pair."""
        return self._paired[1] if self.source.stage == "batch" else self._stored_split

    @property
    def _stored_split(self) -> Split:
        return self.source.splits[self.split_name]

    @property
    def folder(self) -> Path | None:
        """Where the data is. For a pipeline, its `cache_dir`."""
        path, cache = self.request.path, self.request.code.arguments.get("cache_dir")
        return folder_of(path) if path else Path(cache) if isinstance(cache, str) else None

    @property
    def collator(self) -> str | None:
        return self.request.code.collator_name or self._stored_split.collator

    @property
    def batch_size(self) -> int:
        return self.request.batch_size or self.split.batch_size or BATCH_SIZE

    @property
    def max_length(self) -> int | None:
        return self.request.max_seq_len or self.source.max_length

    @property
    def can_read_ahead(self) -> bool:
        """False while reading a sample that nobody asked for would cost a restart or a time-out."""
        keeps_crashing = self.process is not None and self.process.crashes > _TOLERATED_CRASHES
        return not keeps_crashing and not self._stored_split.is_down

    @property
    def convention(self) -> Convention:
        return self._paired[0]

    @cached_property
    def _paired(self) -> tuple[Convention, Split]:
        return self._with_split(_as_pairs(self._stored_convention()))

    def assume(self, convention: Convention) -> None:
        """Take the convention that another process has detected, and read no sample for it."""
        vars(self)["_paired"] = self._with_split(convention)

    def _with_split(self, convention: Convention) -> tuple[Convention, Split]:
        if convention.of_rows is None:
            return convention, self._stored_split
        from batchlens.loaders.pair_split import PairSplit

        return convention, PairSplit(self._stored_split)

    def _stored_convention(self) -> Convention:
        overrides, recorded = self.request.overrides, self.source.convention
        if recorded is not None and overrides.agrees_with(recorded := recorded.of_rows or recorded):
            return self._with_event_settings(recorded)
        if recorded is not None and self.request.is_table:  # Its columns have no usual names.
            overrides = overrides._replace(fields={**recorded.roles, **overrides.fields})
        sampler = DetectionSampler(self._stored_split, self.request, lambda: self.can_read_ahead)
        seeks_fields = self.strict and not self.collator
        return sampler.convention(partial(self._detect, overrides=overrides), seeks_fields)

    def _detect(
        self, samples: Sequence[Sample], overrides: Overrides, stored: Sequence[Sample] = ()
    ) -> Convention:
        """`stored`: what a collator made the samples from."""
        # With a collator, an override may be meant for the other stage.
        strict = self.strict and not self.collator
        names = self._stored_split.class_names
        found = detect(samples, overrides, self.tokenizer, names, strict)
        stored = stored[: len(samples)] or samples
        found = with_class_names(found, samples, stored, names, lambda: self._model_classes)
        return self._with_event_settings(found)

    @cached_property
    def _model_classes(self) -> tuple[str, ...]:
        with suppress(BatchlensError):  # Whatever needs the model says what is wrong with it.
            if (model := self.model()) is not None:
                return model.class_names
        return ()

    def _with_event_settings(self, convention: Convention) -> Convention:
        events, arguments = self.request.events, self.request.code.arguments
        split = self._stored_split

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
            from batchlens.pretrained.model_files import adapter_base

            base = adapter_base(Path(model))
            model = base if base and tokenizer_search.is_available_offline(base) else None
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
            request = self.request
            is_from_data = tokenizer == self.source.tokenizer and request.tokenizer is None
            download = request.is_code or not is_from_data  # Data starts no download.
            try:
                return replace(self, tokenizer=tokenizer_search.load_tokenizer(tokenizer, download))
            except BatchlensError:
                if (
                    request.tokenizer is None
                    and tokenizer == request.model
                    and self._takes_no_ids()
                ):
                    return replace(self, tokenizer=None)
                raise
        return replace(self, tokenizer=None if tokenizer is None else adopt_tokenizer(tokenizer))

    def _takes_no_ids(self) -> bool:
        """A model of pictures, sound or time series may well have no tokenizer."""
        with suppress(BatchlensError):
            model = self.model()
            return model is not None and (model.embedding is None or model.subsampling is not None)
        return False

    def model(self) -> ModelInfo | None:
        """`--model`, else a trainer's. It reads no sample, but may run code or ask the hub."""
        if self.request.model is None:
            return self.source.model
        from batchlens.loaders.pipeline.model import model_of

        return model_of(self.request.model, self.process, self.tokenizer)

    def reading(self, index: int) -> Reading:
        return self.interpret(self.split.sample(index))

    def display_reading(self, index: int) -> Reading:
        """As `reading`, but raw text is tokenized and a named clip is read. Not for the rules."""
        if (reading := self.reading(index)).convention.task is not Task.UNKNOWN:
            return reading
        from batchlens.core.reading.rendering import rendered
        from batchlens.speech.audio_file import with_audio_file

        reading = rendered(reading)
        is_local = self.request.path is not None
        return with_audio_file(reading, self.folder) if is_local and self.folder else reading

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
        """A scan passes the convention, so that its workers need not detect it again."""
        from batchlens.loaders.pipeline.collation import Collated

        batch = self._run_collator(samples)
        if convention is None:
            convention = self._convention_of(batch, samples)
            if not is_told_by_names(convention):
                convention = self.collated_convention or convention
        if convention.of_rows is not None:
            from batchlens.core.stacked_pairs import pair_batch

            batch = pair_batch(batch)
        before, events = list(map(self.interpret, samples)), self.convention.roles.get(Role.EVENTS)
        return Collated.of(before, batch, convention, self.tokenizer, events)

    def _run_collator(self, samples: Sequence[Sample]) -> Batch:
        from batchlens.loaders.pipeline.collation import collate

        return collate(self.request.code, self.process, self.split, self.split_name, samples)

    @cached_property
    def collated_convention(self) -> Convention | None:
        """From the first batch that settles it. None if none of the first can be collated."""
        convention = None
        for start in range(0, _DETECTION_BATCHES * self.batch_size, self.batch_size):
            if self.can_read_ahead and self.split.reaches(start):
                with suppress(BatchlensError):
                    samples = list(map(self.split.sample, self.batch_at(start)))
                    if (batch := self._run_collator(samples)).size:
                        convention = self._convention_of(batch, samples)
                        if not is_undecided(_first_rows(batch), convention):
                            break
        return convention

    def _convention_of(self, batch: Batch, samples: Sequence[Sample]) -> Convention:
        overrides = self.request.overrides
        were_pairs = self.convention.task is Task.PREFERENCE or "rejected" in samples[0]
        if were_pairs and batch.size == 2 * len(samples) and overrides.convention is None:
            overrides = overrides._replace(convention=Task.PREFERENCE.value)
        return _as_pairs(self._detect(_first_rows(batch), overrides, samples))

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
        if not is_code(self.request.source):  # The source itself takes one of them.
            used = "max_seq_len" if self.request.is_table or self.request.script else "cache_dir"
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


def _first_rows(batch: Batch) -> list[Sample]:
    return list(map(batch.row, range(min(batch.size, DETECTION_SAMPLES))))


def _as_pairs(convention: Convention) -> Convention:
    if not convention.has_stacked_pairs:
        return convention
    from batchlens.core.stacked_pairs import pair_convention

    return pair_convention(convention)
