"""`batchlens.open`, `batchlens.check` and `batchlens.browse`."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from batchlens.core.conventions.convention import Convention
from batchlens.core.coverage import LeftOut
from batchlens.core.errors import OutOfRangeError
from batchlens.core.sample import Sample
from batchlens.export import printout, shown_samples, write
from batchlens.loaders.dataset import Dataset
from batchlens.loaders.opening import open_with_tokenizer, process_for
from batchlens.loaders.request import Request
from batchlens.loaders.source import Stage
from batchlens.settings.databases import DatabaseSettings
from batchlens.settings.schema import Settings
from batchlens.views.summary import SampleSummary

if TYPE_CHECKING:
    from batchlens.checks.report import Report

Indices: TypeAlias = "int | Iterable[int] | None"
Collator: TypeAlias = "str | Callable[[list[Any]], Any]"


class Data:
    """One split of a source: `len(data)`, `data[4321]`, and what `show` and `export` do."""

    def __init__(self, dataset: Dataset, settings: Settings | None = None) -> None:
        self._dataset = dataset
        self._settings = settings or Settings()

    @property
    def split(self) -> str:
        return self._dataset.split_name

    @property
    def splits(self) -> list[str]:
        return list(self._dataset.source.splits)

    @property
    def convention(self) -> Convention:
        return self._dataset.convention

    @property
    def left_out(self) -> list[LeftOut]:
        """The files that may hold more of this split, and were not read."""
        return self._dataset.source.left_out_of([self.split])

    def __len__(self) -> int:
        if self._dataset.split.on_demand and not self._dataset.split.complete:
            raise TypeError("An iterable has no length until it has been read to its end.")
        return self._dataset.split.count()

    def __bool__(self) -> bool:
        return self._dataset.split.reaches(0)

    def __getitem__(self, index: int) -> Sample:
        return self._dataset.split.sample(self._index(index))

    def __iter__(self) -> Iterator[Sample]:
        split = self._dataset.split
        return map(split.sample, takewhile(split.reaches, count()))

    def __repr__(self) -> str:
        facts = [self._dataset.request.name, *self._dataset.describe().values()]
        return f"<batchlens.Data {' · '.join(facts)}>"

    def describe(self, index: int) -> dict[str, Any]:
        """One entry of `show --json`: the decoded `input` and `target`, lengths and counts."""
        reading = self._dataset.display_reading(self._index(index))
        return SampleSummary(reading, self._dataset.request.skip_special).as_json()

    def show(self, idx: Indices = None) -> None:
        """Print samples, the first five by default."""
        first = filter(self._dataset.split.reaches, range(shown_samples.SHOWN_BY_DEFAULT))
        indices = list(first) if idx is None else self._indices(idx)
        printout.print_samples(self._dataset, shown_samples.read_samples(self._dataset, indices))

    def export(
        self,
        out: str | os.PathLike[str] = write.DEFAULT_NAME,
        idx: Indices = None,
        *,
        all: bool = False,
        force: bool = False,
    ) -> Path:
        """Write samples as `batchlens export` does, and return the path.

        `force` replaces a file that is not an earlier JSON export, but never one of the source.
        """
        indices = write.default_indices(self._dataset) if idx is None else self._indices(idx)
        return write.export_to(self._dataset, indices, Path(out).expanduser(), all, force=force)

    def _indices(self, idx: int | Iterable[int]) -> list[int]:
        return list(map(self._index, idx if isinstance(idx, Iterable) else [idx]))

    def _index(self, index: int) -> int:
        number = operator.index(index)
        position = number + len(self) if number < 0 else number
        if position < 0:
            raise OutOfRangeError.of(number, len(self))
        return position


def _resolve(source: Any, keywords: Mapping[str, Any]) -> tuple[Settings, Request]:
    """Keywords win over the settings of data that is already open. No file or variable is read."""
    if unknown := keywords.keys() - _KEYWORDS:
        raise TypeError(f"There is no option {min(unknown)!r}: see help(batchlens.open).")
    layer = {_SETTING_NAMES.get(name, name): value for name, value in keywords.items()}
    if layer.get("databases") is not None:
        layer["databases"] = DatabaseSettings.parse(layer["databases"])
    settings = Settings()
    if isinstance(source, Data):
        settings = replace(source._settings, split=source.split)
        source = source._dataset.request.source
    settings = settings.merged(layer)
    return settings, Request.from_settings(settings, source)


def open(
    source: Any,
    *,
    tokenizer: Any = None,
    split: str | None = None,
    model: Any = None,
    format: str | None = None,
    stage: Stage | None = None,
    seq_len: int | None = None,
    dtype: str | None = None,
    fields: Mapping[str, str] | None = None,
    convention: str | None = None,
    mask_on: str | None = None,
    ignore_index: int | None = None,
    skip_special: bool | None = None,
    collate: Collator | None = None,
    python: str | None = None,
    arguments: Mapping[str, Any] | None = None,
    event_names: str | Mapping[Any, Any] | None = None,
    cutoff: Any = None,
    databases: Mapping[str, Any] | None = None,
    step: int | None = None,
    rank: int | None = None,
    attempt: int | None = None,
) -> Data:
    """Open a path, a glob, `module:name`, a DataLoader, a trainer or samples.

    The keywords are the flags. `tokenizer` and `collate` may also be live objects, `fields` maps
    roles to field names, and `arguments` is what `--set` hands to your code. `databases` has the
    `clickhouse` and `neo4j` tables of `batchlens.toml`. A DataLoader or trainer gives its dataset,
    collator and batch size, and is not iterated: no worker starts, and its sampler is not used.
    """
    keywords = dict(locals())
    settings, request = _resolve(keywords.pop("source"), keywords)
    dataset = open_with_tokenizer(request)
    dataset.convention  # noqa: B018 (A wrong override should fail here, and not at first use.)
    return Data(dataset, settings)


# What `check` and `browse` take as `**options`.
_KEYWORDS = {*(open.__kwdefaults__ or ()), "batch_size", "max_seq_len"}
_SETTING_NAMES = {"fields": "field", "arguments": "set"}


def check(
    source: Any,
    *,
    select: Iterable[str] = (),
    ignore: Iterable[str] = (),
    against: Any = None,
    limit: int | None = None,
    workers: int = 1,
    cache: bool = True,
    context: bool | None = None,
    engine: str = "local",
    **options: Any,
) -> Report:
    """Run the rules over every sample, and return the report. `print` shows it as `check` does.

    It takes a `Data`, or the source and keywords of `open`, and also `batch_size` and
    `max_seq_len`. `model` may be an `nn.Module`. `against` is a source or a `Data` of held-out
    samples, or a list of them.
    """
    from batchlens.checks.registry import rules_named, select_rules
    from batchlens.scan.against import read_held_out
    from batchlens.scan.options import Options
    from batchlens.scan.source_scan import new_scan

    ignored = rules_named(ignore)
    rules = select_rules(select, ignored)
    _, request = _resolve(source, options)
    process = process_for(request)
    try:
        dataset = open_with_tokenizer(request, process, empty=True)
        scan_options = Options(
            rules=rules,
            ignored=ignored,
            split=request.split,
            limit=limit,
            workers=workers,
            cache=cache,
            context=context,
            engine=engine,
            held_out=read_held_out(dataset, sources) if (sources := _sources(against)) else None,
        )
        return new_scan(dataset, scan_options).finish().report()
    finally:
        if process is not None:
            process.close()


def _sources(against: Any) -> list[Any]:
    """A list of dicts is one source: its samples."""
    is_several = isinstance(against, list | tuple) and dict not in map(type, against)
    sources = against if is_several else [] if against is None else [against]
    return [each._dataset if isinstance(each, Data) else each for each in sources]


def browse(
    source: Any,
    *,
    idx: int | None = None,
    columns: Sequence[str] | str = (),
    sort: str | None = None,
    reverse: bool = False,
    export_dir: str | os.PathLike[str] = ".",
    theme: str | None = None,
    scores: str | os.PathLike[str] | None = None,
    **options: Any,
) -> list[Path]:
    """Open the app, and return the paths that were exported from it.

    It takes a `Data`, or the source and keywords of `open`, and also `batch_size`. With no
    terminal it prints samples. `scores` is a folder that `batchlens score` wrote.
    """
    from batchlens.tui.launch import has_terminal, launch
    from batchlens.tui.preferences import Preferences
    from batchlens.tui.state.table import TableSettings

    _, request = _resolve(source, options)
    request = replace(request, scores=None if scores is None else os.fspath(scores))
    if not has_terminal():
        Data(open_with_tokenizer(request)).show(idx or None)
        return []
    table = TableSettings.parse(columns, sort, reverse)
    return launch(request, idx, Path(export_dir).expanduser(), Preferences.load(theme), table=table)
