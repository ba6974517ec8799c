"""What a folder's source skips: files that may hold data, missing shards and partition keys."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from batchlens.core.conventions.convention import Role
from batchlens.core.conventions.roles import TEXT_FIELDS, usual_role
from batchlens.core.coverage import LeftOut, first_names
from batchlens.core.errors import BatchlensError, StoreError
from batchlens.files.remote.path import Location
from batchlens.loaders.discovery.file_names import (
    is_side_file,
    natural_key,
    split_name,
    without_companions,
)
from batchlens.loaders.file import data_file
from batchlens.loaders.formats.registry import format_by_suffix, olmo_pair
from batchlens.loaders.formats.safetensors import read_safetensors
from batchlens.loaders.formats.sniffing import open_file
from batchlens.loaders.samples.record import is_sentence
from batchlens.loaders.samples.shapes import is_sample_field
from batchlens.loaders.source import SPLIT_WORDS, Source

_MAX_OPENED_FILES = 64
_NOT_DATA = re.compile(
    # Media that samples point to, documentation and scripts.
    r".*\.(jpe?g|png|gif|webp|bmp|tiff?|svg|wav|flac|mp3|ogg|opus|m4a|mp4|webm|mkv|avi|pdf|html?"
    r"|rst|cff|bib|ipynb|sh|pyc|cfg|ini|md5|sha\d*|metadata|tiktoken|spm|out|err)"
    r"|.*\.(dvc|sbatch|slurm|js|r|env|diff|patch)|thumbs\.db"
    # Markers that jobs leave, and the files that `datasets` keeps for each `map`.
    r"|_?(success|done|complete|completed|finished|ready|ok|version|notice|copying|makefile)"
    r"|.*\.(done|ok|ready|success|complete)|_(common_)?metadata|_(started|committed)_.*"
    r"|cache-\w+\.arrow|dataset_dict\.json|events\.out\.tfevents\..*"
)
# A data file can have these names too, so they are opened to tell.
_AMBIGUOUS_NAME = re.compile(
    r"(.+_config|meta|metadata|manifest|index|stats|info)\.json|\w+_model\.safetensors"
)
_ARCHIVE = re.compile(r".*\.(xz|bz2|lz4|lzma|zip|7z|rar)", re.IGNORECASE)
_PARTITION_KEY = re.compile(r"(?:^|/)(\w+)=[^/]*(?=/)")
_PARTITION_ROLES = (Role.LABELS, Role.ENTITY, Role.CUTOFF)
_SHARD = re.compile(r"(.*?)(\d+)([-_.]of[-_.])(\d{1,9})(?!\d)")


def first_record(source: Source) -> Mapping[Any, Any]:
    split = next(iter(source.splits.values()), None)
    if split is None or not split.reaches(0):
        return {}
    original = split.original(0)  # As a sample, a checkpoint would be read whole.
    return original if isinstance(original, dict) else split.sample(0).everything


def holds_samples(source: Source) -> bool:
    """Whether it has tokens, text or events, going by its first record."""
    fields = first_record(source)
    named = (v for name, v in fields.items() if is_sample_field(name) or name in TEXT_FIELDS)
    return not all(map(_is_number, named))


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) or (isinstance(value, np.ndarray) and not value.ndim)


def unread_files(
    root: Location, names: Iterable[str], read: Collection[str], why: Callable[[str], str]
) -> Iterator[LeftOut]:
    """`why` gives the reason for a file whose name alone does not explain why it was skipped."""
    others = [name for name in without_companions(names) if name not in read]
    stems = {_stem(name) for name in read} if others else set()
    candidates = sorted((name for name in others if _may_be_data(name, stems)), key=natural_key)
    not_data = {name for name in candidates[:_MAX_OPENED_FILES] if holds_no_data(root / name)}
    groups: dict[tuple[str, str], list[str]] = {}
    for name in candidates:
        if name not in not_data:
            groups.setdefault((_why_by_name(name) or why(name), split_name(name)), []).append(name)
    for (cause, split), files in groups.items():
        hint = f"Check {'each' if files[1:] else 'it'} by its own path, or move it away."
        if not format_by_suffix(files[0]):
            hint = "If that is data, unpack or convert it, or open it with --format."
        yield LeftOut("file", first_names(files), cause, len(files), split, hint)


def _stem(name: str) -> str:
    return name.rpartition("/")[2].partition(".")[0]


def _may_be_data(name: str, read_stems: Collection[str]) -> bool:
    """Any file that is not known to be something else may be data."""
    base = name.rpartition("/")[2].lower()
    if re.fullmatch(r"[A-Z][A-Za-z_-]+|[A-Z]+\d*SUMS", name.rpartition("/")[2]):
        return bool(split_name(base))  # AUTHORS, Dockerfile and their like.
    if base.endswith(".txt"):  # Mostly notes, or the text that a file of its name was made from.
        is_shard = bool(_SHARD.match(base)) or base[:-4].rstrip("0123456789-_") in SPLIT_WORDS
        return is_shard and _stem(name) not in read_stems
    if is_side_file(name) or is_side_file(base.lstrip("_")):
        return _AMBIGUOUS_NAME.fullmatch(base) is not None
    return not _NOT_DATA.fullmatch(base)


def holds_no_data(path: Location) -> bool:
    """An empty file, weights, an export, or JSON that describes the data."""
    try:
        if not path.stat().st_size:
            return True
        if path.suffix.lower() == ".safetensors" and is_side_file(path.name):
            return not _holds_token_ids(path)
        if path.suffix.lower() != ".json":
            return False
        source = open_file(path)
        several = any(split.reaches(1) for split in source.splits.values())
        if _is_label_list(source):
            return True
        if is_side_file(path.name):
            return not (several and holds_samples(source))
        return source.format in ("export", "parity") or not (several or holds_samples(source))
    except StoreError:
        raise
    except (BatchlensError, OSError):
        return is_side_file(path.name)


def _holds_token_ids(path: Location) -> bool:
    """Going by the header alone, since weights are large."""
    file = data_file(path)
    with suppress(AttributeError, KeyError, TypeError, ValueError):  # A damaged header.
        return any(map(is_sample_field, read_safetensors(file.read, file.size)))
    return False


def _is_label_list(source: Source) -> bool:
    """Such as `["negative", "positive"]`."""
    split = next(iter(source.splits.values()))
    if not split.reaches(0) or (sample := split.sample(0)).form != "value":
        return False
    return isinstance(text := sample.get("text"), str) and not is_sentence(text)


def _why_by_name(name: str) -> str | None:
    from batchlens.loaders.formats.unsupported import unsupported_by_name

    if any(part.startswith("_") for part in name.split("/")):
        return "names that start with _ are skipped"
    if (kind := unsupported_by_name(name)) and not format_by_suffix(name):
        return f"{kind.what} is not read"
    if _ARCHIVE.fullmatch(name):
        return "of compressed files, only gzip and zstd are read"
    return None if format_by_suffix(name) else "the suffix is not that of a known format"


def missing_shards(read: Iterable[str], present: Iterable[str]) -> Iterator[LeftOut]:
    """From names such as `train-00002-of-00004`. Shards that a glob excludes are not missing."""
    found = _shard_numbers(present)
    for (prefix, of, total), numbers in _shard_numbers(read).items():
        count = int(total) - len(numbers)
        if count <= 0 or found.get((prefix, of, total), numbers) != numbers:
            continue
        first = 1 if int(total) in numbers else 0
        missing = (n for n in range(first, first + int(total)) if n not in numbers)
        names = [f"{prefix}{n:0{len(total)}}{of}{total}" for n in islice(missing, min(count, 8))]
        why = f"of {int(total):,} shards, {count:,} {'is' if count == 1 else 'are'} missing"
        hint = "Download or write the data again."
        yield LeftOut("file", first_names(names, count), why, count, split_name(names[0]), hint)


def missing_masks(read: Iterable[str], present: Collection[str]) -> Iterator[LeftOut]:
    """OLMo's parts that lack a loss mask, while others have one."""
    paths = (name.rpartition("/") for name in read if name.endswith(".npy"))
    masks = {folder + slash + pair[1] for folder, slash, base in paths if (pair := olmo_pair(base))}
    if 0 < len(missing := sorted(masks.difference(present))) < len(masks):
        why = "it is missing, so no token of its part is shown as masked"
        yield LeftOut("file", first_names(missing), why, len(missing), hint="Write the data again.")


def _shard_numbers(names: Iterable[str]) -> dict[tuple[str, ...], set[int]]:
    shards: dict[tuple[str, ...], set[int]] = {}
    for name in names:
        if "of" in name and (shard := _SHARD.match(name)) and not is_side_file(name):
            shards.setdefault(shard.group(1, 3, 4), set()).add(int(shard[2]))
    return shards


def unread_partition_keys(root: Location, read: Iterable[str]) -> Iterator[LeftOut]:
    """Columns that only folder names such as `label=1/` hold, if the rules would use them."""
    partitioned = sorted(name for name in read if "=" in name)
    files = {key: name for name in partitioned for key in _PARTITION_KEY.findall(name)}
    for key, name in files.items():
        if usual_role(key) in _PARTITION_ROLES and not _has_column(root / name, key):
            why = f"it is only in folder names ({key}=…), which are not read as fields"
            yield LeftOut("key", key, why, 1, hint="Write it into the files, as a column.")


def _has_column(path: Location, name: str) -> bool:
    with suppress(BatchlensError):
        return name in first_record(open_file(path))
    return False
