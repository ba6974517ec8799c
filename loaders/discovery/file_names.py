"""What the names of files say: which are data, in what order, and of which split."""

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
_OPENED_FILES = 32  # Of more JSON files, only those that are named like an export are looked into.
_EXPORT = re.compile(r"collator_dump\.json|batch-[A-Za-z][\w-]*-\d[\w-]*\.json")
_SIDE_FILE = re.compile(
    r"(.*config|tokenizer|special_tokens_map|added_tokens|vocab|normalizer|dataset_infos?"
    r"|meta|metadata|manifest|index|stats|info|state|trainer_state)\.(json|pkl)"
    r"|(\w+_)?model(-\d+-of-\d+)?\.(safetensors|bin)|training_args\.bin|.*_(idx|index)\.npy"
    r"|.*\.(jsonl?|tar)\.idx|.*\.(md|txt|lock|log|py|ya?ml|toml|crc|jinja|model)"
    r"|(optimizer|scheduler|scaler|rng_state(_\d+)?)\.pth?|chat_template\.json"
    r"|.*\.(safetensors|bin)\.index\.json"
)


def natural_key(name: str) -> str:
    """`part-2` sorts before `part-10`. One text takes less memory than a list of parts."""
    return _DIGITS.sub(lambda number: f"\0{chr(len(number[1]))}{number[1]}", name)


def is_side_file(name: str) -> bool:
    """A tokenizer, weights, an index, a description or a recorded run: what lies beside data."""
    base = name.rpartition("/")[2].lower()
    if base.startswith(("readme", "license", "licence")) and not format_by_suffix(base):
        return True
    return bool(_SIDE_FILE.fullmatch(base) or OWN_FILE.fullmatch(name))


def without_partners(names: Iterable[str]) -> list[str]:
    """A `.bin` beside its `.idx` is read through that, and is no file of its own."""
    names = list(names)
    stems = {name[:-4] for name in names if name[-4:].lower() == ".idx"}
    return [n for n in names if not (n[:-4] in stems and n[-4:].lower() == ".bin")]


def data_files(
    names: Iterable[str], format: str | None, is_export: Callable[[str], bool]
) -> list[str]:
    """The files of the commonest format."""
    kinds = {n: format_by_suffix(n) for n in without_partners(names) if not is_side_file(n)}
    # `e` writes into the working directory, which may be this folder.
    documents = [name for name, kind in kinds.items() if kind == "json" and len(kinds) > 1]
    if len(documents) > _OPENED_FILES:
        documents = [n for n in documents if _EXPORT.fullmatch(n.rpartition("/")[2])]
    exports = set(filter(is_export, documents))
    if any(kind and name not in exports for name, kind in kinds.items()):
        kinds = {name: kind for name, kind in kinds.items() if name not in exports}
    counts = Counter(kind for kind in kinds.values() if kind)
    best = format if format in counts else None
    # A lone .json or .csv beside other data is usually a description of it.
    weak = ("json", "csv")
    best = best or max(counts, key=lambda k: (counts[k] - (k in weak), k not in weak), default=None)
    same = {best, "json", "jsonl"} if best in ("json", "jsonl") else {best}
    return sorted((name for name, kind in kinds.items() if kind in same), key=natural_key)


def split_name(name: str) -> str:
    """From the hub's shard names, else a word such as `test` in the name or in its folders."""
    if not _SPLIT_WORD.search(name := name.lower()):
        return ""
    *folders, file = name.split("/")
    if (shard := _HUB_SHARD.fullmatch(file)) and _SPLIT_WORD.match(file):
        return shard.group(1)
    words = (_SPLIT_WORD.findall(part) for part in (file, *reversed(folders)))
    return next((found[-1] for found in words if found), "")


def named_after(source: Source, name: str) -> Source:
    """A file's only split takes its name from the file, as `test.jsonl` does."""
    if list(source.splits) != [DEFAULT_SPLIT] or source.format == "export":
        return source
    return replace(source, splits={split_name(name) or DEFAULT_SPLIT: source.splits[DEFAULT_SPLIT]})
