"""A scan's state in the cache, so that a second look is instant and a stopped one goes on."""

from __future__ import annotations

import hashlib
import pickle
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

from batchlens.checks.registry import rules
from batchlens.files.cache import Shelf
from batchlens.loaders.dataset import Dataset
from batchlens.loaders.discovery.source_files import files_below, source_files
from batchlens.plugins import plugins

_SCANS = Shelf("scans", version=1, most_bytes=1 << 30, suffix=".pickle")
_LIBRARIES = ("numpy", "orjson", "pyarrow", "tokenizers", "xxhash")
_UNASKED_FILES = 2000
_UNASKED_BYTES = 32 << 20
_OURS = ("batchlens.checks.tally", "batchlens.checks.excerpt", "batchlens.scan.split_scan")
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


def _stamp(files: Iterator[Path], most: int | None = None) -> str | None:
    """None if there are more than `most`, or if one cannot be looked at."""
    digest = hashlib.sha256()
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
    if dataset.request.path is None or dataset.source.changing:
        return None
    return _stamp(source_files(dataset.request), _UNASKED_FILES if unasked else None)


def _code_files() -> Iterator[Path]:
    """A version would not tell two commits apart, or two states of somebody's own rules."""
    modules = [type(rule).__module__ for rule in rules().values()]
    modules += [module for _, module in plugins("batchlens.formats")]
    for package in sorted({module.partition(".")[0] for module in modules}):
        if (spec := find_spec(package)) is not None:
            for path in spec.submodule_search_locations or [spec.origin or ""]:
                yield from files_below(Path(path))
    for library in _LIBRARIES:  # Installing another version rewrites its first file.
        if (spec := find_spec(library)) is not None and spec.origin:
            yield Path(spec.origin)


def key_for(dataset: Dataset, settings: object, unasked: bool) -> object | None:
    """None for what cannot be known to be unchanged: code, a live object, too many files."""
    request, tokenizer = dataset.request, dataset.tokenizer
    if (data := _data_stamp(dataset, unasked)) is None or (code := _stamp(_code_files())) is None:
        return None
    reading = request.format, request.stage, request.overrides, request.events, dataset.event_names
    told = (
        settings,
        tokenizer and tokenizer.fingerprint,
        reading,
        request.window,
        request.code.arguments,
    )
    return [code, data, ascii(told)]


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
