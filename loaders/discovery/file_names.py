"""What file names tell: which files are data, their order, and their split."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace

from batchlens.loaders.formats.registry import format_by_suffix
from batchlens.loaders.source import DEFAULT_SPLIT, SPLIT_WORDS, Source
from batchlens.runs.format.folder import OWN_FILE

_SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(SPLIT_WORDS)})(?![a-z])")
_DIGITS = re.compile(r"0*([0-9]+)")
_HUB_SHARD = re.compile(r"(.+?)-\d{5}-of-\d{5}.*")
_MAX_OPENED_FILES = 32  # With more JSON files, only those named like an export are opened.
_EXPORT_NAME = re.compile(r"collator_dump\.json|batch-[A-Za-z][\w-]*-\d[\w-]*\.json")
_SIDE_FILE = re.compile(
    r"(.*config|tokenizer|special_tokens_map|added_tokens|vocab|normalizer|dataset_infos?"
    r"|meta|metadata|manifest|index|stats|info|state|trainer_state)\.(json|pkl)"
    r"|(\w+_)?model(-\d+-of-\d+)?\.(safetensors|bin)|training_args\.bin|.*_(idx|index)\.npy"
    r"|.*\.(jsonl?|tar)\.idx|.*\.(md|txt|lock|log|py|ya?ml|toml|crc|jinja|model)"
    r"|(optimizer|scheduler|scaler|rng_state(_\d+)?)\.pth?|chat_template\.json"
    r"|.*\.(safetensors|bin)\.index\.json"
)


def natural_key(name: str) -> str:
    """`part-2` sorts before `part-10`. A string key takes less memory than a list of parts."""
    return _DIGITS.sub(lambda number: f"\0{chr(len(number[1]))}{number[1]}", name)


def is_side_file(name: str) -> bool:
    """Whether it is a tokenizer, weights, an index, metadata or part of a recorded run."""
    base = name.rpartition("/")[2].lower()
    if base.startswith(("readme", "license", "licence")) and not format_by_suffix(base):
        return True
    return bool(_SIDE_FILE.fullmatch(base) or OWN_FILE.fullmatch(name))


def without_paired_bins(names: Iterable[str]) -> list[str]:
    """Drop each `.bin` that has an `.idx`, since opening the index reads both."""
    names = list(names)
    stems = {name[:-4] for name in names if name[-4:].lower() == ".idx"}
    return [n for n in names if not (n[:-4] in stems and n[-4:].lower() == ".bin")]


def data_files(
    names: Iterable[str], format: str | None, is_export: Callable[[str], bool]
) -> list[str]:
    """The files of the commonest format."""
    formats = {n: format_by_suffix(n) for n in without_paired_bins(names) if not is_side_file(n)}
    # Skip batchlens's exports: the app writes them to the working directory, which may be this one.
    documents = [name for name, kind in formats.items() if kind == "json" and len(formats) > 1]
    if len(documents) > _MAX_OPENED_FILES:
        documents = [n for n in documents if _EXPORT_NAME.fullmatch(n.rpartition("/")[2])]
    exports = set(filter(is_export, documents))
    if any(kind and name not in exports for name, kind in formats.items()):
        formats = {name: kind for name, kind in formats.items() if name not in exports}
    counts = Counter(kind for kind in formats.values() if kind)
    # A lone .json or .csv beside other data is usually a description of it, so it counts for less.
    votes = {name: n - 1.5 if name in ("json", "csv") else n for name, n in counts.items()}
    best = format if format in counts else max(votes, key=votes.__getitem__, default=None)
    same = {best, "json", "jsonl"} if best in ("json", "jsonl") else {best}
    return sorted((name for name, kind in formats.items() if kind in same), key=natural_key)


def split_name(name: str) -> str:
    """From the hub's shard names, else a word such as `test` in the name or in its folders."""
    if not _SPLIT_WORD.search(name := name.lower()):
        return ""
    *folders, file = name.split("/")
    if (shard := _HUB_SHARD.fullmatch(file)) and _SPLIT_WORD.match(file):
        return shard.group(1)
    words = (_SPLIT_WORD.findall(part) for part in (file, *reversed(folders)))
    return next((found[-1] for found in words if found), "")


def name_split_after(source: Source, name: str) -> Source:
    """A file's only split takes its name from the file, as `test.jsonl` does."""
    if list(source.splits) != [DEFAULT_SPLIT] or source.format == "export":
        return source
    return replace(source, splits={split_name(name) or DEFAULT_SPLIT: source.splits[DEFAULT_SPLIT]})
