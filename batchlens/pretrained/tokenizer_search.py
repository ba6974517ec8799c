"""Finding tokenizers: by name, beside the data, in nearby checkpoints and in the hub cache."""

from __future__ import annotations

import os
import shutil
import tempfile
import time
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from batchlens.core.errors import BatchlensError, reason
from batchlens.core.tokenizer import Tokenizer, is_ctc
from batchlens.files.atomic import write_bytes
from batchlens.files.cache import DiskCache
from batchlens.files.remote.path import Location, RemotePath, connect
from batchlens.files.remote.url import Url, is_url
from batchlens.files.text import read_json_object, read_text
from batchlens.pretrained import hub
from batchlens.pretrained.chat_template import NAMED_TEMPLATES_FOLDER, TEMPLATE_FILES
from batchlens.pretrained.generation import GENERATION_FILE
from batchlens.pretrained.tokenizer_file import (
    CONFIG_FILES,
    VOCABULARY_FILE,
    read_config,
    read_tokenizer,
)

_FILE, _CONFIG = "tokenizer.json", "tokenizer_config.json"
_TOOL_TEMPLATE = f"{NAMED_TEMPLATES_FOLDER}/tool_use.jinja"  # By name, since HTTP cannot list.
_COPIED_FILES = (*CONFIG_FILES, GENERATION_FILE, *TEMPLATE_FILES, _TOOL_TEMPLATE)
_SENTENCEPIECE_FILES = ("spiece.model", "tokenizer.model", "sentencepiece.bpe.model")
_SLOW_TOKENIZER_FILES = (VOCABULARY_FILE, "vocab.txt", *_SENTENCEPIECE_FILES)
_REMEMBERED = DiskCache("tokenizer-choices", version=1)
_CONVERTED = DiskCache("converted-tokenizers", version=1)
_MAX_FILE_BYTES = 256 << 20
_KEPT_COPIES = 16
_COPIES = DiskCache("remote-tokenizers", version=1, suffix="")
_TEMPORARY_COPIES: list[tempfile.TemporaryDirectory[str]] = []

_SEARCH_SECONDS = 2.0


class Candidate(NamedTuple):
    name: str
    origin: str


def load_tokenizer(name: str, download: bool = True) -> Tokenizer:
    """From a file or a folder, else the hub cache, and only then the network."""
    if is_url(name):
        return _from_folder(str(Url.parse(name)), _local_copy(name))
    path = Path(name).expanduser()
    if _is_file(path) and path.name not in (*_SLOW_TOKENIZER_FILES, _CONFIG):
        return read_tokenizer(str(path.absolute()), path, path.parent)
    for folder in (path.parent,) if _is_file(path) else (path, path / "tokenizer"):
        if holds_tokenizer(folder) or _holds_ctc(folder):
            return _from_folder(str(folder.absolute()), folder)
    hint = "Name a folder that holds tokenizer.json, or a hub model."
    if not hub.is_hub_name(name) or (os.path.lexists(path) and not _cached_snapshot(name)):
        cause = "holds no tokenizer" if os.path.lexists(path) else "does not exist"
        raise BatchlensError(f"Tokenizer not found: {name} {cause}.", hint)
    missing = f"Tokenizer not found: {name} is not a folder, is not in the hub cache"
    if _cached_snapshot(name) is None and download:
        if hub.is_offline():
            raise BatchlensError(f"{missing}, and HF_HUB_OFFLINE is set.", hint)
        try:
            hub.fetch("download", name, _FILE)
        except BatchlensError as error:
            raise BatchlensError(f"{missing}, and {reason(error)}.", hint) from error
    if (snapshot := _cached_snapshot(name)) is None:
        raise BatchlensError(f"{missing}.", hint)
    if download and hub.may_have(snapshot, _CONFIG):
        hub.fetch_configs(snapshot)
    return _from_folder(name, snapshot)


def is_available_offline(name: str) -> bool:
    """Whether loading takes neither the network nor transformers."""
    path, folder = Path(name).expanduser(), _cached_snapshot(name)
    folders = [path, folder] if folder else [path]
    return _is_file(path) or any(_is_file(f / _FILE) or _holds_ctc(f) for f in folders)


def is_ready(name: str) -> bool:
    """Whether it loads at once: it is available offline, and no config is to be fetched."""
    snapshot = None if os.path.lexists(name) else _cached_snapshot(name)
    return is_available_offline(name) and not (snapshot and hub.may_have(snapshot, _CONFIG))


def local_name(name: str) -> str:
    """The local path to give transformers in place of a name, so that it stays offline."""
    if is_url(name):
        return str(_local_copy(name))
    path = Path(name).expanduser()
    folders = (path, path / "tokenizer", *hub.snapshots(name))
    found = path if _is_file(path) else next(filter(holds_tokenizer, folders), None)
    return name if found is None else str(found.absolute())


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (Path.is_file raises if permission is denied.)


def holds_tokenizer(folder: Path) -> bool:
    if _is_file(folder / _FILE):
        return True
    configured = _is_file(folder / _CONFIG) or _is_file(folder / "config.json")
    return configured and any(_is_file(folder / name) for name in _SLOW_TOKENIZER_FILES)


def _holds_ctc(folder: Path) -> bool:
    if not _is_file(folder / VOCABULARY_FILE) or _is_file(folder / "merges.txt"):
        return False
    if "tokenizer_class" in (config := read_config(folder)):
        return is_ctc(config)
    return is_ctc(config) or "|" in read_json_object(folder / VOCABULARY_FILE)


def _cached_snapshot(name: str) -> Path | None:
    return next(filter(holds_tokenizer, hub.snapshots(name)), None)


def _from_folder(name: str, folder: Path) -> Tokenizer:
    if _is_file(folder / _FILE):
        return read_tokenizer(name, folder / _FILE, folder)
    if _holds_ctc(folder):
        return read_tokenizer(name, folder / VOCABULARY_FILE, folder)
    # A slow tokenizer is converted once. Added tokens and the config are part of the cache key.
    used = (*_SLOW_TOKENIZER_FILES, "added_tokens.json", *CONFIG_FILES)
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
        remote = _remote_folder(folder, folder.parent)
        return remote.address if remote else None  # It may hold secrets.
    folder = folder.absolute()
    folder = folder.resolve() if ".." in folder.parts else folder
    places = (folder, folder / "tokenizer", folder.parent, folder.parent / "tokenizer")
    return next(map(str, filter(holds_tokenizer, places)), None)


def remembered_tokenizer(source: Path) -> str | None:
    choice = _REMEMBERED.get(str(source.resolve()))
    return choice if isinstance(choice, str) else None


def remember_tokenizer(source: Path, name: str) -> bool:
    return _REMEMBERED.put(str(source.resolve()), name)


def candidates(folder: Path | None) -> list[Candidate]:
    """Folders near the data and the working directory, then the models of the hub cache."""
    from batchlens.files.nearby import nearby_folders

    here = Path.cwd()
    roots = [here] if folder is None else [folder.absolute(), folder.absolute().parent, here]
    hub_cache, deadline = hub.hub_cache(), time.monotonic() + _SEARCH_SECONDS
    folders = nearby_folders(roots, is_leaf=lambda place: place == hub_cache)
    nearby = [
        Candidate(str(f.relative_to(here) if f.is_relative_to(here) else f), "nearby")
        for f in takewhile(lambda _: time.monotonic() < deadline, folders)
        if holds_tokenizer(f)
    ]
    cached = filter(_cached_snapshot, hub.cached_models())
    return nearby + [Candidate(name, "hub cache") for name in cached]


def _remote_folder(*folders: RemotePath) -> RemotePath | None:
    places = (place for folder in folders for place in (folder, folder / "tokenizer"))
    return next((place for place in dict.fromkeys(places) if (place / _FILE).is_file()), None)


def _local_copy(address: str) -> Path:
    """Copy a remote `tokenizer.json` and its configs to the cache. Returns the copy's folder."""
    url = connect(Url.parse(address))
    if url.suffix == ".json" and url.store.info(url) is not None:
        files = {_FILE: url}
    elif (folder := _remote_folder(url)) is not None:
        files = {_FILE: folder / _FILE}
    else:
        raise BatchlensError(
            f"Tokenizer not found: {url} holds no {_FILE} that may be read.", "Check the address."
        )
    files |= {
        name: file for name in _COPIED_FILES if (file := files[_FILE].parent / name).is_file()
    }
    infos = {name: file.stat() for name, file in files.items()}
    if any(info.st_size > _MAX_FILE_BYTES for info in infos.values()):
        raise BatchlensError(f"{url} is too large for a tokenizer.", "Check the address.")
    copy = _COPIES.path([str(url), infos])
    if all(info.version and (copy / name).is_file() for name, info in infos.items()):
        return copy
    contents = {name: file.read_bytes() for name, file in files.items()}
    try:
        _write(copy, contents)
    except OSError:  # The cache is not writable.
        _TEMPORARY_COPIES.append(tempfile.TemporaryDirectory())
        return _write(Path(_TEMPORARY_COPIES[-1].name), contents)
    with suppress(OSError):
        for old in _COPIES.entries()[_KEPT_COPIES:]:
            shutil.rmtree(old)
    return copy


def _write(folder: Path, contents: dict[str, bytes]) -> Path:
    for name, content in contents.items():
        write_bytes(folder / name, content)
    return folder
