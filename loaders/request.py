"""What the user asked to open."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from batchlens.core.conventions.convention import Overrides
from batchlens.files.remote.url import Url, is_url
from batchlens.loaders.formats.registry import TokenWindow
from batchlens.loaders.pipeline.code import Code, Script, is_code, is_table
from batchlens.loaders.source import Stage
from batchlens.settings.databases import DatabaseSettings
from batchlens.settings.schema import Settings


class EventSettings(NamedTuple):
    names: str | Mapping[Any, Any] | None = None
    """A JSON file, code, or the mapping itself."""
    horizons: Sequence[float] = ()
    quantiles: Sequence[float] = ()
    pointers: Mapping[str, str] = {}
    """The table that a field points into, for fields whose name does not show it."""


class ExportSettings(NamedTuple):
    omit: Sequence[str] = ()
    """Patterns of dotted paths."""
    copy: Mapping[str, str] = {}
    """From a new path to the old one."""


class RunPart(NamedTuple):
    """Which batches of a recorded run to read. None means any."""

    step: int | None = None
    rank: int | None = None
    attempt: int | None = None

    def covers(self, **moment: int) -> bool:
        return all(getattr(self, name) in (None, value) for name, value in moment.items())


@dataclass(frozen=True, eq=False, repr=False)
class Request:
    source: Any
    """A path, a glob, a URL, `module:name`, `clickhouse:DB.TABLE`, a `Script` or a live object."""
    split: str | None = None
    tokenizer: Any = None
    """A name, a path, or a live tokenizer."""
    model: Any = None
    """A hub name, a folder, code, or a live `nn.Module`."""
    device: str = "cpu"
    """Where the model runs when it scores."""
    scores: str | None = None
    """The folder that `score` wrote."""
    format: str | None = None
    stage: Stage | None = None
    seq_len: int | None = None
    dtype: str | None = None
    overrides: Overrides = field(default_factory=Overrides)
    batch_size: int | None = None
    skip_special: bool = False
    title: str | None = None
    selected_paths: tuple[str, ...] = ()
    """Read only these entries of the folder `source`, as when the shell expanded a glob."""
    code: Code = field(default_factory=Code)
    events: EventSettings = field(default_factory=EventSettings)
    export: ExportSettings = field(default_factory=ExportSettings)
    databases: DatabaseSettings = field(default_factory=DatabaseSettings)
    cutoff: Any = None
    """For a table: ISO 8601, an epoch or a datetime."""
    part: RunPart = field(default_factory=RunPart)
    wanted_indices: Sequence[int] = range(3)
    """The samples to be shown. Code is asked for no others, unless values decide its convention."""

    @classmethod
    def from_settings(
        cls, settings: Settings, source: Any, selected_paths: tuple[str, ...] = ()
    ) -> Request:
        named = {"cache_dir": settings.cache_dir, "max_seq_len": settings.max_seq_len}
        arguments = {**settings.set, **{name: v for name, v in named.items() if v is not None}}
        python = settings.python or (source.python if isinstance(source, Script) else None)
        return cls(
            source,
            selected_paths=selected_paths,
            split=settings.split,
            tokenizer=settings.tokenizer,
            model=settings.model,
            device=settings.device or "cpu",
            scores=settings.scores,
            format=settings.format,
            stage=settings.stage,
            seq_len=settings.seq_len,
            dtype=settings.dtype,
            overrides=Overrides.parse(
                settings.field, settings.convention, settings.ignore_index, settings.mask_on
            ),
            batch_size=settings.batch_size,
            skip_special=settings.skip_special,
            title=settings.title,
            code=Code(settings.collate, python, arguments, settings.watch),
            events=EventSettings(
                settings.event_names, settings.horizons, settings.quantiles, settings.pointer
            ),
            export=ExportSettings(settings.omit, settings.copy),
            databases=settings.databases,
            cutoff=settings.cutoff,
            part=RunPart(settings.step, settings.rank, settings.attempt),
        )

    @property
    def script(self) -> Script | None:
        return self.source if isinstance(self.source, Script) else None

    @cached_property
    def is_code(self) -> bool:
        return self.script is not None or is_code(self.source)

    @cached_property
    def is_table(self) -> bool:
        return is_table(self.source)

    @cached_property
    def url(self) -> Url | None:
        return Url.parse(self.source) if is_url(self.source) else None

    @property
    def window(self) -> TokenWindow:
        return TokenWindow(self.seq_len, self.dtype)

    @property
    def max_seq_len(self) -> int | None:
        return limit if isinstance(limit := self.code.arguments.get("max_seq_len"), int) else None

    @property
    def runs_code(self) -> bool:
        return self.is_code or any(map(is_code, (self.code.collate, self.events.names, self.model)))

    @property
    def cache_key(self) -> Path | None:
        """The key under which the chosen tokenizer is remembered. None for a live object."""
        if self.url:
            return Path("/", str(self.url))
        if not isinstance(self.source, str | os.PathLike):
            return None
        text = os.fspath(self.source).removeprefix("file://")
        return Path(os.path.expanduser(text))  # noqa: PTH111 (Path's raises for an unknown ~user.)

    @property
    def path(self) -> Path | None:
        return None if self.is_code or self.is_table or self.url else self.cache_key

    @property
    def name(self) -> str:
        if self.url:
            return str(self.url)
        if self.script:
            return self.script.name  # Its arguments may hold a secret.
        if self.selected_paths:
            first, *rest = self.selected_paths
            return f"{self.source}/{{{first} and {len(rest):,} more}}"
        if self.cache_key is None:
            return f"<{type(self.source).__name__}>"
        return str(os.fspath(self.source))
