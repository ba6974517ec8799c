"""What the names of files say: which are data, in what order, and of which split."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from batchlens.core.printable import counted
from batchlens.loaders.formats import format_by_suffix
from batchlens.loaders.source import DEFAULT_SPLIT, SPLIT_WORDS, Source

_SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(SPLIT_WORDS)})(?![a-z])")
_DIGITS = re.compile(r"0*([0-9]+)")
_HUB_SHARD = re.compile(r"(.+?)-\d{5}-of-\d{5}.*")
_EXPORT = re.compile(r"collator_dump\.json|batch-[A-Za-z][\w-]*-\d[\w-]*\.json")
_SIDE_FILE = re.compile(
    r"(.*config|tokenizer|special_tokens_map|added_tokens|vocab|normalizer|dataset_infos?"
    r"|meta|metadata|manifest|index|stats|info|state|trainer_state)\.(json|pkl)"
    r"|(\w+_)?model(-\d+-of-\d+)?\.(safetensors|bin)|training_args\.bin|.*_(idx|index)\.npy"
    r"|.*\.(jsonl?|tar)\.idx|readme.*|license.*|.*\.(md|txt|lock|log|py|ya?ml|toml|crc|jinja|model)"
)


def natural_key(name: str) -> str:
    """`part-2` sorts before `part-10`. One text takes less memory than a list of parts."""
    return _DIGITS.sub(lambda number: f"\0{chr(len(number[1]))}{number[1]}", name)


def is_side_file(name: str) -> bool:
    """A tokenizer, weights, an index or a description: what lies beside data."""
    return _SIDE_FILE.fullmatch(name.rpartition("/")[2].lower()) is not None


def without_partners(names: Iterable[str]) -> list[str]:
    """A `.bin` beside its `.idx` is read through that, and is no file of its own."""
    names = list(names)
    stems = {name[:-4] for name in names if name[-4:].lower() == ".idx"}
    return [n for n in names if not (n[:-4] in stems and n[-4:].lower() == ".bin")]


def data_files(names: Iterable[str], format: str | None) -> tuple[list[str], tuple[str, ...]]:
    """The files of the commonest format, and a note on the other data files."""
    kinds = {n: format_by_suffix(n) for n in without_partners(names) if not is_side_file(n)}
    # `e` writes into the working directory, which may be this folder.
    if 0 < sum(1 for _ in filter(_EXPORT.fullmatch, kinds)) < len(kinds):
        kinds = {n: k for n, k in kinds.items() if not _EXPORT.fullmatch(n)}
    counts = Counter(kind for kind in kinds.values() if kind)
    best = format if format in counts else None
    # A lone .json or .csv beside other data is usually a description of it.
    weak = ("json", "csv")
    best = best or max(counts, key=lambda k: (counts[k] - (k in weak), k not in weak), default=None)
    same = {best, "json", "jsonl"} if best in ("json", "jsonl") else {best}
    chosen = sorted((name for name, kind in kinds.items() if kind in same), key=natural_key)
    others = sorted(name for name, kind in kinds.items() if kind not in same)
    note = f"Not read, being of another kind: {counted(len(others), 'file')}, such as "
    return chosen, (f"{note}{others[0]}.",) if others else ()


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
