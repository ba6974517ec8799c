"""A tokenizer in a remote store. Its few files are copied, since its readers want a folder."""

from __future__ import annotations

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from batchlens.core.errors import BatchlensError
from batchlens.files.atomic import replacing
from batchlens.files.cache import Shelf
from batchlens.files.remote.path import RemotePath, connect
from batchlens.files.remote.url import Url

_FILE = "tokenizer.json"
_CONFIGS = ("config.json", "special_tokens_map.json", "tokenizer_config.json")
_MAX_FILE_BYTES = 256 << 20
_KEPT_COPIES = 16
_COPIES = Shelf("remote-tokenizers", version=1, suffix="")
_SCRATCH: list[tempfile.TemporaryDirectory[str]] = []


def _folder_with_tokenizer(*folders: RemotePath) -> RemotePath | None:
    places = (place for folder in folders for place in (folder, folder / "tokenizer"))
    return next((place for place in dict.fromkeys(places) if (place / _FILE).is_file()), None)


def tokenizer_near(folder: RemotePath) -> str | None:
    """As `tokenizer_beside`. The address that it gives may hold secrets."""
    return place.address if (place := _folder_with_tokenizer(folder, folder.parent)) else None


def local_copy(address: str) -> Path:
    """The folder of the copy. The address names a `tokenizer.json`, or a folder with one."""
    url = connect(Url.parse(address))
    if url.suffix == ".json" and url.store.info(url) is not None:
        files = {_FILE: url}
    elif (folder := _folder_with_tokenizer(url)) is not None:
        files = {_FILE: folder / _FILE}
    else:
        raise BatchlensError(
            f"Tokenizer not found: {url} holds no {_FILE} that may be read.", "Check the address."
        )
    files |= {name: file for name in _CONFIGS if (file := files[_FILE].parent / name).is_file()}
    infos = {name: file.stat() for name, file in files.items()}
    if any(info.st_size > _MAX_FILE_BYTES for info in infos.values()):
        raise BatchlensError(f"{url} is too large for a tokenizer.", "Check the address.")
    copy = _COPIES.path([str(url), infos])
    if all(info.version and (copy / name).is_file() for name, info in infos.items()):
        return copy
    contents = {name: file.read_bytes() for name, file in files.items()}
    try:
        _write(copy, contents)
    except OSError:
        _SCRATCH.append(tempfile.TemporaryDirectory())
        return _write(Path(_SCRATCH[-1].name), contents)
    with suppress(OSError):
        for old in _COPIES.entries()[_KEPT_COPIES:]:
            shutil.rmtree(old)
    return copy


def _write(folder: Path, contents: dict[str, bytes]) -> Path:
    for name, content in contents.items():
        with replacing(folder / name) as stream:
            stream.write(content)
    return folder
