"""The `configs` in the front matter of a dataset's README, which name the files of each split."""

from __future__ import annotations

import glob
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from batchlens.core.coverage import first_names
from batchlens.core.errors import BatchlensError, StoreError, reason
from batchlens.files.remote.path import Location, RemotePath
from batchlens.files.text import decode
from batchlens.loaders.discovery.file_names import CARD, data_files, files_by_split
from batchlens.loaders.discovery.folder import FolderReader
from batchlens.loaders.discovery.several_datasets import several_datasets
from batchlens.loaders.file import data_file
from batchlens.loaders.source import DEFAULT_SPLIT, Source

_MAX_BYTES = 16 << 20
_MAX_REMOTE_CONFIGS = 16  # With more, listing the files of each would take too many requests.
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)(\n---[ \t]*(\n|$)|\Z)", re.DOTALL)
# Up to the next key. The rest can be far longer, and is slow to parse.
_CONFIGS = re.compile(r"^[\"']?configs[\"']? *:.*?(?=^[\w\"']|\Z)", re.DOTALL | re.MULTILINE)


class HubConfig(NamedTuple):
    folder: str
    patterns: dict[str, list[str]] | None
    """Globs by split. Without any, the names of the files tell the splits."""
    is_default: bool


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _config(entry: dict[str, Any]) -> HubConfig:
    files = entry.get("data_files")
    if files and not isinstance(files, dict):
        is_by_split = any(isinstance(each, dict) for each in _listed(files))
        files = (
            {each["split"]: each["path"] for each in files}
            if is_by_split
            else {DEFAULT_SPLIT: files}
        )
    patterns = {
        split: [p.strip() for p in _listed(paths)] for split, paths in (files or {}).items()
    }
    is_default = entry["config_name"] == "default" or entry.get("default", "").lower() in (
        "true",
        "yes",
    )
    return HubConfig(entry.get("data_dir", "").strip(), patterns or None, is_default)


def read_configs(folder: Location) -> dict[str, HubConfig]:
    file = data_file(folder / CARD)
    text = re.sub(r"\r\n?", "\n", decode(file.read(0, _MAX_BYTES), "replace"))
    if not (front := _FRONT_MATTER.match(text)) or not (block := _CONFIGS.search(front[1])):
        return {}
    import yaml

    hint = "Correct it, or name the data files with a glob."
    try:
        # This loader builds only text, lists and dicts, so the config `no` is not False.
        content = yaml.load(front[1] if " &" in front[1] else block[0], yaml.BaseLoader)
        entries = [each for each in _listed(content["configs"]) if not isinstance(each, str)]
        return {entry["config_name"]: _config(entry) for entry in entries}
    except KeyError as error:
        raise BatchlensError(
            f"An entry of `configs` in {file.path} lacks {error}.", hint
        ) from error
    except (AttributeError, RecursionError, TypeError, yaml.YAMLError) as error:
        cause = f"The `configs` of {file.path} cannot be read: {reason(error)}."
        raise BatchlensError(cause, hint) from error


def configs_beside(folder: Location) -> dict[str, HubConfig]:
    """For a path that may be a config. A bad card above it must not keep it from opening."""
    try:
        return read_configs(folder)
    except StoreError:
        raise
    except BatchlensError:
        return {}


def _matches(files: FolderReader, folder: str, pattern: str) -> list[str]:
    parts = PurePosixPath(glob.escape(folder), pattern).parts
    return data_files(files.matches(parts or ["**"]), files.format, lambda _: False)


def _splits(files: FolderReader, config: HubConfig) -> Iterator[tuple[str, list[str]]]:
    """Those that have files here. A download may have taken only some."""
    if config.patterns is None:
        depth = len(PurePosixPath(config.folder).parts)
        inside = {name.split("/", depth)[-1]: name for name in _matches(files, config.folder, "**")}
        for split, names in files_by_split(list(inside)).items():
            yield split, [inside[name] for name in names]
    for split, patterns in (config.patterns or {}).items():
        if names := [name for each in patterns for name in _matches(files, config.folder, each)]:
            yield split, names


def open_config(files: FolderReader, name: str | None) -> Source | None:
    """None if the card has no such config, or none of the files that it names are here."""
    configs = read_configs(files.root) if name is None else configs_beside(files.root)
    splits_of = cache(lambda config: dict(_splits(files, configs[config])))
    chosen = name or next((n for n, c in configs.items() if c.is_default and splits_of(n)), None)
    if chosen is None:
        are_many = isinstance(files.root, RemotePath) and len(configs) > _MAX_REMOTE_CONFIGS
        if len(present := [config for config in configs if are_many or splits_of(config)]) > 1:
            raise several_datasets(files.root, present)
        chosen = next(iter(present), None)
    if chosen is None or chosen not in configs or not (splits := splits_of(chosen)):
        return None
    source = files.open_splits(splits)
    files.track([CARD, *files.read])
    if absent := [split for split in configs[chosen].patterns or () if split not in splits]:
        note = f"{CARD} also lists splits whose files are not here: {first_names(absent)}."
        source = replace(source, notes=(*source.notes, note))
    cause = f"{CARD} does not list it for the config {chosen}"
    if name is None and (others := [config for config in configs if config != chosen]):
        cause += f" (to open another, name it, as in {files.root / others[0]})"
    entries = None if name is None else [name] if (files.root / name).is_dir() else []
    return source.with_left_out(partial(files.left_out, source.format, entries, cause))
