"""What file names tell: which files are data, their order, and their split."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from batchlens.loaders.formats.registry import SHARD_INDEX, format_by_suffix, olmo_pair
from batchlens.loaders.source import DEFAULT_SPLIT, SPLIT_WORDS, Source
from batchlens.runs.format.folder import OWN_FILE

CARD = "README.md"
_WORDS = "|".join((*SPLIT_WORDS, "testing", "evaluation"))
SPLIT_WORD = re.compile(rf"(?<![a-z])({_WORDS})(?![a-z])")
_DIGITS = re.compile(r"0*([0-9]+)")
_HUB_SHARD = re.compile(r"(.+?)-\d{5}-of-\d{5}.*")
_PLAIN_SHARDS = ("data", "part", "shard", "chunk")
_MAX_OPENED_FILES = 32  # With more JSON files, only those named like an export are opened.
_EXPORT_NAME = re.compile(r"collator_dump\.json|batch-[A-Za-z][\w-]*-\d[\w-]*\.json")
_SIDE_FILE = re.compile(
    r"(.*config|tokenizer|special_tokens_map|added_tokens|vocab|normalizer|dataset_infos?"
    r"|meta|metadata|manifest|index|stats|info|state|trainer_state)\.(json|pkl)"
    r"|(\w+_)?model(-\d+-of-\d+)?\.(safetensors|bin)|training_args\.bin|.*_(idx|index)\.npy"
    r"|.*\.(jsonl?|tar)\.idx|.*\.(md|txt|lock|log|py|ya?ml|toml|crc|jinja|model)"
    r"|(optimizer|scheduler|scaler|rng_state(_\d+)?)\.pth?|chat_template\.json"
    r"|.*\.(safetensors|bin)\.index\.json|zarr\.json|(tf_)?model\.h5|.*\.weights\.h5"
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


def companions(name: str) -> list[str]:
    """The files that are read with this one, or in its place, if they exist."""
    stem, _, suffix = name.rpartition(".")
    same_case = str.upper if suffix.isupper() else str
    match suffix.lower():
        case "idx":
            return [stem + same_case(".bin")]
        case "ds":
            return [name + same_case(f".{end}") for end in ("index", "metadata", "loss")]
        case "mds":
            return [f"{name}.{codec}" for codec in ("zstd", "gz", "bz2", "br", "snappy")]
        case "npy":
            folder, slash, base = name.rpartition("/")
            if (pair := olmo_pair(base)) and base == pair[0]:
                return [folder + slash + pair[1], f"{stem}.csv.gz"]
    return []


def without_companions(names: Iterable[str]) -> list[str]:
    names = list(names)
    owners = (name for name in names if name[-3:].lower() in ("idx", ".ds", "mds", "npy"))
    read_with_another = {other for name in owners for other in companions(name)}
    return [name for name in names if name not in read_with_another]


def is_shard_index(name: str) -> bool:
    return name == SHARD_INDEX or name.endswith(f"/{SHARD_INDEX}")


def data_files(
    names: Iterable[str], format: str | None, is_export: Callable[[str], bool]
) -> list[str]:
    """The files of the commonest format."""
    formats = {n: format_by_suffix(n) for n in without_companions(names) if not is_side_file(n)}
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


def _last_split_word(parts: Iterable[str]) -> str:
    """In the first of these that has one."""
    return next((found[-1] for part in parts if (found := SPLIT_WORD.findall(part.lower()))), "")


def is_for_training(split: str) -> bool:
    """Such as `train` or `train_sft`."""
    return _last_split_word([split]) in ("train", "training")


def is_for_evaluation(split: str) -> bool:
    return bool(_last_split_word([split])) and not is_for_training(split)


def hub_split(name: str) -> str:
    """The NAME of `NAME-00000-of-00004`, unless that is only a word such as `part`."""
    if "-of-" not in name or not (shard := _HUB_SHARD.fullmatch(name.rpartition("/")[2])):
        return ""
    return shard[1] if name.startswith(f"data/{shard[1]}-") or shard[1] not in _PLAIN_SHARDS else ""


def split_name(name: str) -> str:
    """From the hub's shard names, else a word such as `test` in the name or in its folders."""
    shard = hub_split(name)
    if not SPLIT_WORD.search(name.lower()):
        return shard
    # The hub allows no hyphen in a split's name, so `wiki-train` is the `train` of `wiki`.
    has_word = SPLIT_WORD.search if "-" not in shard else SPLIT_WORD.match
    return shard if has_word(shard.lower()) else _last_split_word(reversed(name.split("/")))


def files_by_split(names: Sequence[str]) -> dict[str, list[str]]:
    """If the folders name several splits, they decide: `train/test_cases.jsonl` is in `train`."""
    folders = {name[: name.rfind("/") + 1] for name in names}
    by_folder = {folder: _last_split_word(reversed(folder.split("/"))) for folder in folders}
    if len(set(by_folder.values()) - {""}) < 2:
        by_folder = {}
    groups: dict[str, list[str]] = {}
    for name in names:
        folder = by_folder and not hub_split(name) and by_folder[name[: name.rfind("/") + 1]]
        groups.setdefault(folder or split_name(name), []).append(name)
    if "" in groups:
        rest = DEFAULT_SPLIT if len(groups) == 1 else "other"
        groups.setdefault(rest, []).extend(groups.pop(""))
    return groups


def with_split_name(source: Source, name: str) -> Source:
    """A file's only split takes its name from its path, as that of `test.jsonl` does."""
    if list(source.splits) != [DEFAULT_SPLIT] or source.format == "export":
        return source
    return replace(source, splits={name or DEFAULT_SPLIT: source.splits[DEFAULT_SPLIT]})
