"""A scan's state in the cache, so that a second scan is instant and a stopped one resumes."""

from __future__ import annotations

import hashlib
import pickle
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

from batchlens.checks.registry import rules
from batchlens.files.cache import DiskCache
from batchlens.loaders.dataset import Dataset
from batchlens.loaders.discovery.source_files import files_below, source_files
from batchlens.plugins import plugins

_SCANS = DiskCache("scans", version=1, max_bytes=1 << 30, suffix=".pickle")
_LIBRARIES = ("numpy", "orjson", "pyarrow", "tokenizers", "xxhash")
_QUICK_FILES = 2000
_QUICK_BYTES = 32 << 20
_OWN_MODULES = (
    "batchlens.core.distributions",
    "batchlens.checks.tally",
    "batchlens.checks.excerpt",
    "batchlens.scan.split_scan",
)
_LIBRARY_NAMES = {"Counter", "dtype", "ndarray", "_reconstruct", "_frombuffer", "scalar"}


class _CacheUnpickler(pickle.Unpickler):
    """A cache folder may be shared, so an entry may build our own classes and nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        if module in _OWN_MODULES and name.isalpha():
            kind = super().find_class(module, name)
            if isinstance(kind, type) and kind.__module__ == module:
                return kind
        elif module.partition(".")[0] in ("collections", "numpy") and name in _LIBRARY_NAMES:
            return super().find_class(module, name)
        raise pickle.UnpicklingError(f"{module}.{name}")


def _stamp(files: Iterator[Path], max_files: int | None = None) -> str | None:
    """A digest of names, sizes and times. None if there are too many files, or `stat` fails."""
    digest = hashlib.sha256()
    try:
        for file in islice(files, max_files):
            status = file.stat()
            facts = file, status.st_size, status.st_mtime_ns, status.st_ctime_ns
            digest.update(ascii(facts).encode())
        return None if next(files, None) else digest.hexdigest()
    except OSError:
        return None


def data_stamp(dataset: Dataset, only_if_quick: bool) -> object | None:
    if dataset.source.remote is not None:
        return dataset.source.remote.stamp(only_if_quick)
    if dataset.request.path is None or dataset.source.changing:
        return None
    return _stamp(source_files(dataset.request), _QUICK_FILES if only_if_quick else None)


def _code_files() -> Iterator[Path]:
    """A version number would not tell two commits apart, or two edits of a plug-in's rules."""
    modules = [type(rule).__module__ for rule in rules().values()]
    modules += [module for _, module in plugins("batchlens.formats")]
    for package in sorted({module.partition(".")[0] for module in modules}):
        if (spec := find_spec(package)) is not None:
            for path in spec.submodule_search_locations or [spec.origin or ""]:
                yield from files_below(Path(path))
    for library in _LIBRARIES:  # Installing another version rewrites its `__init__.py`.
        if (spec := find_spec(library)) is not None and spec.origin:
            yield Path(spec.origin)


def key_for(dataset: Dataset, settings: object, only_if_quick: bool) -> object | None:
    """None if the data cannot be shown to be unchanged: code, a live object, or too many files."""
    request, tokenizer = dataset.request, dataset.tokenizer
    data = data_stamp(dataset, only_if_quick)
    if data is None or (code := _stamp(_code_files())) is None:
        return None
    reading = request.format, request.stage, request.overrides, request.events, dataset.event_names
    arguments, fingerprint = request.code.arguments, tokenizer and tokenizer.fingerprint
    rows = request.window, request.part
    return [code, data, ascii((settings, fingerprint, reading, rows, arguments))]


def load(key: object, only_if_quick: bool) -> dict[str, Any]:
    try:
        if only_if_quick and _SCANS.path(key).stat().st_size > _QUICK_BYTES:
            return {}
        with _SCANS.path(key).open("rb") as stream:
            return dict(_CacheUnpickler(stream).load())
    except Exception:  # A damaged entry can fail in any way, and only costs the time to scan again.
        return {}


def save(key: object, state: object) -> None:
    _SCANS.write(key, lambda stream: pickle.dump(state, stream, protocol=4))
