"""A scan's state in the cache, so that a second look is instant and a stopped one goes on."""

from __future__ import annotations

import glob
import hashlib
import inspect
import os
import pickle
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from batchlens.checks.registry import rules
from batchlens.core.tokenizer import Tokenizer
from batchlens.loaders.dataset import Dataset
from batchlens.storage.cache import Shelf

_SCANS = Shelf("scans", version=1, most_bytes=1 << 30, suffix=".pickle")
_DEPTH = 6
_PAIR = (".bin", ".idx")
_UNASKED_FILES = 2000
_UNASKED_BYTES = 32 << 20
_OURS = ("batchlens.checks.tally", "batchlens.checks.excerpt", "batchlens.checks.split_scan")
_THEIRS = {"Counter", "dtype", "ndarray", "_reconstruct", "_frombuffer", "scalar"}


class _Unpickler(pickle.Unpickler):
    """A cache folder may be shared, so it gets to build our own values and nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        if module in _OURS and name.isalpha():
            if (
                isinstance(kind := super().find_class(module, name), type)
                and kind.__module__ == module
            ):
                return kind
        elif module.partition(".")[0] in ("collections", "numpy") and name in _THEIRS:
            return super().find_class(module, name)
        raise pickle.UnpicklingError(f"{module}.{name}")


def _files(path: Path, depth: int = _DEPTH) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    elif depth:
        for name in sorted(os.listdir(path)):  # noqa: PTH208 (Paths take three times the memory.)
            if not name.startswith(".") and name != "__pycache__":
                yield from _files(path / name, depth - 1)


def _stamp(paths: list[Path], most: int | None) -> str | None:
    digest = hashlib.sha256()
    files = (file for path in paths for file in _files(path))
    try:
        for file in islice(files, most):
            status = file.stat()
            digest.update(
                ascii((file, status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode()
            )
        return None if next(files, None) else digest.hexdigest()
    except OSError:
        return None


def _data_stamp(dataset: Dataset, unasked: bool) -> object | None:
    if dataset.source.remote is not None:
        return dataset.source.remote.stamp(unasked)
    if (path := dataset.request.path) is None or dataset.source.changing:
        return None
    if path.exists():
        paths = [path.absolute() / name for name in dataset.request.only or [""]]
    else:
        paths = [Path(name).absolute() for name in sorted(glob.glob(str(path), recursive=True))]  # noqa: PTH207
    suffixes = (*_PAIR, *map(str.upper, _PAIR))
    pairs = (p.with_suffix(s) for p in paths if p.suffix in suffixes for s in suffixes)
    paths += [half for half in pairs if half.exists()]
    return _stamp(paths, _UNASKED_FILES if unasked else None) if paths else None


def key_for(dataset: Dataset, settings: object, unasked: bool) -> object | None:
    """None for what cannot be known to be unchanged: code, a live object, too many files."""
    request, tokenizer = dataset.request, dataset.tokenizer
    if (data := _data_stamp(dataset, unasked)) is None:
        return None
    reading = request.format, request.stage, request.overrides, request.events, dataset.event_names
    told = (
        settings,
        tokenizer and _identity(tokenizer),
        reading,
        request.window,
        request.code.arguments,
    )
    # A version would not tell two commits apart, or two states of somebody's own rules.
    code = [Path(__file__).parent.with_name(name) for name in ("checks", "core", "loaders")]
    code += {Path(inspect.getfile(type(rule))): None for rule in rules().values()}
    return [_stamp(code, None), data, ascii(told)]


def _identity(tokenizer: Tokenizer) -> object:
    specials, some = tokenizer.specials, map(tokenizer.piece, range(0, tokenizer.size, 97))
    jobs = specials.pad, specials.bos, specials.unk, sorted(specials.stops), sorted(specials.ids)
    return tokenizer.size, tokenizer.encoder_decoder, sorted(specials.added.items()), jobs, [*some]


def recall(key: object, unasked: bool) -> Any:
    try:
        if unasked and _SCANS.path(key).stat().st_size > _UNASKED_BYTES:
            return None
        with _SCANS.path(key).open("rb") as stream:
            return dict(_Unpickler(stream).load())
    except Exception:  # A damaged entry can fail in any way, and only costs the time to scan again.
        return None


def remember(key: object, state: object) -> None:
    _SCANS.write(key, lambda stream: pickle.dump(state, stream, protocol=4))
