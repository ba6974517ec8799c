"""From a request to a dataset: the source, the user's code, the event names and the split."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from batchlens.core.errors import BatchlensError, reason
from batchlens.core.values import normalise
from batchlens.files.text import read_text
from batchlens.loaders.dataset import Dataset
from batchlens.loaders.discovery.local import open_path
from batchlens.loaders.formats.registry import FORMATS, RUN
from batchlens.loaders.pipeline.code import is_code
from batchlens.loaders.request import Request, RunPart
from batchlens.loaders.source import DEFAULT_SPLIT, Source, Stage
from batchlens.pretrained import tokenizer_search
from batchlens.runs.format.folder import RunFolder

if TYPE_CHECKING:
    from batchlens.loaders.pipeline.process import Process

_TOKEN_STREAMS = [name for name, format in FORMATS.items() if format.windowed]


def process_for(request: Request) -> Process | None:
    """A process for the user's code, not yet started. Without any, it is not even imported."""
    if not request.runs_code:
        return None
    from batchlens.loaders.pipeline.process import Process

    return Process(request.code.python)


def open_dataset(request: Request, process: Process | None, empty: bool = False) -> Dataset:
    """Without the tokenizer, which may need the network. `empty` allows a split of no samples."""
    # What a collator is given are samples, however they were stored.
    stage = "sample" if request.code.collate else request.stage
    source = _step_logs(request) or _recorded_run(request) or _open_source(request, stage)
    if (request.seq_len or request.dtype) and source.format not in _TOKEN_STREAMS:
        source = _with_note(source, "--seq-len and --dtype are only for a flat token stream.")
    if source.format == "datatrove" and request.tokenizer is None:
        source = _with_tokenizer_note(source)
    if request.cutoff is not None and not request.is_table:
        source = _with_note(source, "--cutoff is only for a clickhouse: table.")
    if request.code.is_live:
        from batchlens.loaders.pipeline.in_process import with_tokenizer_of

        source = with_tokenizer_of(source, request.code.collate)
    if process is not None:
        tokenizer = Dataset(request, source, DEFAULT_SPLIT, process=process).wanted_tokenizer()
        process.configure(_child_setup(request, tokenizer))
        if request.is_code:
            from batchlens.loaders.pipeline.splits import open_code

            source = open_code(process, stage)
    names = _event_names(request.events.names or source.event_names, process)
    split_name = _choose_split(request, source, empty)
    return Dataset(request, source, split_name, process=process, event_names=names)


def _open_source(request: Request, stage: Stage | None) -> Source:
    if request.is_code:
        return Source("pipeline", {})  # A stand-in until the process is configured.
    if request.is_table:
        from batchlens.loaders.database.source import open_request

        return open_request(request)
    if request.url:
        from batchlens.loaders.discovery.remote import open_url

        return open_url(request.url, request.format, stage, request.window, request.split)
    if request.path is None:
        from batchlens.loaders.pipeline import in_process
        from batchlens.loaders.pipeline.child.trainers import is_trainer

        if is_trainer(request.source):
            return in_process.open_trainer(request.source)
        if request.code.is_live or in_process.holds_loader(request.source):
            return in_process.open_live(request.source, stage)
        return in_process.open_object(request.source, stage)
    folder = None if request.selected_paths else request.path
    source = open_path(
        request.path, request.format, stage, request.selected_paths, request.window, request.split
    )
    if folder is not None and RunFolder(folder).exists:
        note = f"{folder} also holds a recorded run, which `attach` and --format run open."
        return _with_note(source, note)
    return source


def _with_note(source: Source, note: str) -> Source:
    return replace(source, notes=(*source.notes, note))


def _with_tokenizer_note(source: Source) -> Source:
    """A name that is found in data starts no download, so the user is told of it."""
    if not isinstance(name := source.tokenizer, str) or tokenizer_search.is_available_offline(name):
        return source
    return _with_note(
        source, f"Its tokenizer is {name}, which is not on this machine (--tokenizer)."
    )


def _step_logs(request: Request) -> Source | None:
    if request.path is None or not os.path.isdir(request.path):  # noqa: PTH112 (Path may raise.)
        return None
    from batchlens.loaders.run.finding import step_logs_of

    logs = step_logs_of(request)
    return None if logs is None else logs.source(request)


def _recorded_run(request: Request) -> Source | None:
    is_named = request.part != RunPart() or request.format == RUN
    folder = None if request.selected_paths or request.format else request.path
    if not is_named and not (folder and RunFolder(folder).exists):
        return None
    from batchlens.loaders.run.source import data_in_run, open_run

    if is_named or folder is None or (data := data_in_run(folder)) is None:
        return open_run(request)
    return None if data.came_first else open_run(request).with_left_out(lambda: [data.left_out])


def open_with_tokenizer(
    request: Request, process: Process | None = None, empty: bool = False
) -> Dataset:
    dataset = open_dataset(request, process or process_for(request), empty)
    return dataset.with_tokenizer(dataset.wanted_tokenizer())


def _child_setup(request: Request, tokenizer: Any) -> dict[str, Any]:
    if not isinstance(tokenizer, str):
        tokenizer = getattr(tokenizer, "name", None) or getattr(tokenizer, "name_or_path", None)
    return {
        "source": request.source if is_code(request.source) else None,
        "script": request.script and request.script._asdict(),
        "collate": None if request.code.is_live else request.code.collate,
        "event_names": request.events.names if is_code(request.events.names) else None,
        "model": request.model if is_code(request.model) else None,
        "arguments": dict(request.code.arguments),
        "tokenizer": tokenizer_search.local_name(tokenizer) if tokenizer else None,
    }


def _choose_split(request: Request, source: Source, empty: bool) -> str:
    """Splits are tried in turn, since an empty `train` should not hide the others."""
    names = sorted(source.splits, key=lambda name: name != DEFAULT_SPLIT)
    if names and request.split is not None and request.split not in names:
        raise BatchlensError(
            f"{request.name} has no split {request.split!r}.",
            f"Its splits are {', '.join(source.splits)}.",
        )
    wanted = [name for name in names if request.split in (None, name)]
    if (name := next((name for name in wanted if source.splits[name].reaches(0)), None)) is None:
        if empty and wanted:
            return wanted[0]
        subject = f"The split {request.split!r} of " if len(wanted) < len(names) else ""
        raise BatchlensError(
            f"{subject}{request.name} is empty: it holds no samples.",
            "Check the step that made it; a filter may have dropped every row."
            if request.cutoff is None
            else "Check the cutoff: every row may be after it.",
        )
    return name


def _event_names(named: Any, process: Process | None) -> dict[int, str]:
    """Accepts a mapping of ids to names, one of names to ids, or a list of names."""
    if named is None:
        return {}
    content = named
    if process is not None and is_code(named):
        content = process.opened()["event_names"]
    elif isinstance(named, str):
        try:
            content = json.loads(read_text(Path(named).expanduser()))
        except (OSError, ValueError) as error:
            raise BatchlensError(
                f"Cannot read the event names in {named}: {reason(error)}.",
                "--event-names takes a JSON file, or module:name.",
            ) from error
    try:
        pairs = content.items() if isinstance(content, Mapping) else enumerate(content)
        return dict(
            (int(key), value) if isinstance(value, str) else (int(normalise(value)), str(key))
            for key, value in pairs
        )
    except (TypeError, ValueError):
        raise BatchlensError(
            f"{named} does not hold event names.", "It should map ids to names, or names to ids."
        ) from None
