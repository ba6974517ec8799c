"""Finding tokenizers: by name, beside the data, in nearby checkpoints and in the hub cache."""

from __future__ import annotations

import os
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from batchlens.core.errors import BatchlensError, reason
from batchlens.core.tokenizer import Tokenizer
from batchlens.files.cache import Shelf
from batchlens.files.remote.path import Location, RemotePath
from batchlens.files.remote.url import Url, is_url
from batchlens.files.text import read_text
from batchlens.pretrained import hub, remote_tokenizer
from batchlens.pretrained.tokenizer_file import read_tokenizer

_FILE = "tokenizer.json"
_OLDER_FILES = (
    "vocab.json",
    "vocab.txt",
    "spiece.model",
    "tokenizer.model",
    "sentencepiece.bpe.model",
)
_CHOICES = Shelf("tokenizer-choices", version=1)
_CONVERTED = Shelf("converted-tokenizers", version=1)

# The search for checkpoints may run on NFS, beside a job that needs the disk.
_SEARCH_DEPTH = 4
_SEARCH_SECONDS = 2.0
_ENTRIES_A_FOLDER = 2000
_SKIPPED = frozenset(
    {"node_modules", "site-packages", "__pycache__", "wandb", "venv", "conda-meta"}
)


@dataclass(frozen=True)
class Candidate:
    name: str
    origin: str


def load_tokenizer(name: str, download: bool = True) -> Tokenizer:
    """From a file or a folder, else the hub cache, and only then the network."""
    if is_url(name):
        return _from_folder(str(Url.parse(name)), remote_tokenizer.local_copy(name))
    path = Path(name).expanduser()
    if os.path.isfile(path) and path.name not in (*_OLDER_FILES, "tokenizer_config.json"):  # noqa: PTH113
        return read_tokenizer(str(path.absolute()), path, path.parent)
    for folder in (path.parent,) if os.path.isfile(path) else (path, path / "tokenizer"):  # noqa: PTH113
        if holds_tokenizer(folder):
            return _from_folder(str(folder.absolute()), folder)
    hint = "Name a folder that holds tokenizer.json, or a hub model."
    if not hub.is_hub_name(name) or (os.path.lexists(path) and not _cached(name)):
        cause = "holds no tokenizer" if os.path.lexists(path) else "does not exist"
        raise BatchlensError(f"Tokenizer not found: {name} {cause}.", hint)
    missing = f"Tokenizer not found: {name} is no folder, is not in the hub cache"
    if _cached(name) is None and download:
        if hub.is_offline():
            raise BatchlensError(f"{missing}, and HF_HUB_OFFLINE is set.", hint)
        try:
            hub.fetch("download", name, _FILE)
        except BatchlensError as error:
            raise BatchlensError(f"{missing}, and {reason(error)}.", hint) from error
    if (snapshot := _cached(name)) is None:
        raise BatchlensError(f"{missing}.", hint)
    return _from_folder(name, snapshot)


def is_at_hand(name: str) -> bool:
    """Whether loading takes neither the network nor transformers."""
    folder = _cached(name) if hub.is_hub_name(name) else None
    path = Path(name).expanduser()
    return any(map(_is_file, [path, path / _FILE, *([folder / _FILE] if folder else [])]))


def local_name(name: str) -> str:
    """What to give transformers, so that it asks no network for what is on this machine."""
    if is_url(name):
        return str(remote_tokenizer.local_copy(name))
    path = Path(name).expanduser()
    folders = (path, path / "tokenizer", *(hub.snapshots(name) if hub.is_hub_name(name) else ()))
    found = path if _is_file(path) else next(filter(holds_tokenizer, folders), None)
    return name if found is None else str(found.absolute())


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (Path.is_file raises in a folder that is not ours.)


def holds_tokenizer(folder: Path) -> bool:
    if _is_file(folder / _FILE):
        return True
    configured = _is_file(folder / "tokenizer_config.json") or _is_file(folder / "config.json")
    return configured and any(_is_file(folder / name) for name in _OLDER_FILES)


def _cached(name: str) -> Path | None:
    return next(filter(holds_tokenizer, hub.snapshots(name)), None)


def _from_folder(name: str, folder: Path) -> Tokenizer:
    if _is_file(folder / _FILE):
        return read_tokenizer(name, folder / _FILE, folder)
    # Added tokens and the configuration decide the result too.
    used = (*_OLDER_FILES, "added_tokens.json", "special_tokens_map.json", "tokenizer_config.json")
    stamps = [(n, (folder / n).stat().st_ctime_ns) for n in used if _is_file(folder / n)]
    key = [str(folder.resolve()), stamps]
    with tempfile.TemporaryDirectory() as scratch:
        converted = Path(scratch, _FILE)
        if isinstance(text := _CONVERTED.get(key), str):
            converted.write_text(text, encoding="utf-8")
        else:
            try:
                hub.fetch("convert", str(folder), str(converted))
            except BatchlensError as error:
                raise BatchlensError(
                    f"{name} has no {_FILE}, and {reason(error)}.",
                    "Save it again with a fast tokenizer's save_pretrained.",
                ) from error
            _CONVERTED.put(key, read_text(converted))
        return read_tokenizer(name, converted, folder)


def tokenizer_beside(folder: Location) -> str | None:
    """A tokenizer in the data's folder or the one above, or in a `tokenizer` folder of either."""
    if isinstance(folder, RemotePath):
        return remote_tokenizer.tokenizer_near(folder)
    folder = folder.absolute()
    folder = folder.resolve() if ".." in folder.parts else folder
    for place in (folder, folder.parent):
        for candidate in (place, place / "tokenizer"):
            if holds_tokenizer(candidate):
                return str(candidate)
    return None


def remembered_tokenizer(source: Path) -> str | None:
    choice = _CHOICES.get(str(source.resolve()))
    return choice if isinstance(choice, str) else None


def remember_tokenizer(source: Path, name: str) -> bool:
    return _CHOICES.put(str(source.resolve()), name)


def candidates(folder: Path | None) -> list[Candidate]:
    """Folders near the data and the working directory, then the models of the hub cache."""
    here = Path.cwd()
    roots = [here] if folder is None else [folder.absolute(), folder.absolute().parent, here]
    nearby = [
        Candidate(str(f.relative_to(here) if f.is_relative_to(here) else f), "nearby")
        for f in _folders_near(roots)
        if holds_tokenizer(f)
    ]
    return nearby + [Candidate(name, "hub cache") for name in hub.cached_models() if _cached(name)]


def _folders_near(roots: list[Path]) -> Iterator[Path]:
    deadline = time.monotonic() + _SEARCH_SECONDS
    queue = deque((root, 0) for root in roots)
    seen = {hub.hub_cache()}
    while queue and time.monotonic() < deadline:
        folder, depth = queue.popleft()
        if folder in seen:
            continue
        seen.add(folder)
        yield folder
        if depth < _SEARCH_DEPTH:
            with suppress(OSError), os.scandir(folder) as entries:
                first = (entry for entry, _ in zip(entries, range(_ENTRIES_A_FOLDER), strict=False))
                names = sorted(e.name for e in first if e.is_dir() and not e.name.startswith("."))
                queue.extend((folder / name, depth + 1) for name in names if name not in _SKIPPED)
