"""The worker's side: it opens the split by itself, and reads it as the driver would."""

from __future__ import annotations

import hashlib
import os
import pickle
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any
from uuid import UUID, uuid4

from batchlens.checks.registry import rules
from batchlens.checks.rules.duplicates import HASHES
from batchlens.checks.tally import Hashes, Tally
from batchlens.core.conventions.convention import Convention
from batchlens.core.errors import BatchlensError, reason
from batchlens.loaders.dataset import Dataset
from batchlens.loaders.discovery.local import folder_of
from batchlens.loaders.opening import open_dataset
from batchlens.loaders.request import Request
from batchlens.loaders.splits import Shards
from batchlens.scan.block_scan import STORED
from batchlens.scan.executors.ray.duplicates import PaddedHashes
from batchlens.scan.walk import Results, Walk, WalkStep


@cache
def _code_digest() -> str:
    """Two checkouts may differ and have one version number, so the code itself is compared."""
    digest, package = hashlib.sha256(ascii(sorted(rules())).encode()), Path(__file__).parents[3]
    for folder in ("checks", "core", "loaders"):
        for file in sorted((package / folder).rglob("*.py")):
            digest.update(file.read_bytes())
    return digest.hexdigest()


@dataclass(frozen=True, eq=False)
class SplitJob:
    """What the driver sends once for each split."""

    request: Request
    folder: Path | None
    """The working directory for a relative path. The path stays relative: findings quote it."""
    convention: Convention
    block_rows: int
    function: Callable[[WalkStep], Any]
    code_digest: str
    shard_rows: Sequence[int] | None = None
    """With these, a worker finds its samples without counting the shards before them."""
    nonce: UUID = field(default_factory=uuid4)
    """Keeps a worker from reusing what it opened for an earlier scan, which may have changed."""

    @classmethod
    def of(cls, walk: Walk, function: Callable[[WalkStep], Any]) -> SplitJob:
        """The request loses its tokenizer, model and event names: `function` carries its own."""
        dataset = walk.dataset
        request, path = dataset.request, dataset.request.path
        request = replace(
            request,
            source=os.path.expanduser(request.source),  # noqa: PTH111 (A URL is no Path.)
            split=dataset.split_name,
            tokenizer=None,
            model=None,
            events=request.events._replace(names=None),
        )
        is_relative = path is not None and not path.is_absolute() and folder_of(path).exists()
        folder = Path.cwd() if is_relative else None
        return cls(request, folder, dataset.convention, walk.rows, function, _code_digest())

    @cached_property
    def dataset(self) -> Dataset:
        if self.code_digest != _code_digest():
            raise _error(
                "has another version of batchlens, or other rules",
                "Install the same version and the same rules on every machine.",
            )
        try:
            dataset = open_dataset(self.request, None, empty=True)
            dataset.assume(self.convention)
            if self.shard_rows is not None:
                Shards(dataset.split).assume(self.shard_rows)
        except BatchlensError as error:
            raise _cannot_read(reason(error)) from error
        return dataset

    def results(self, start: int, stop: int) -> Results[Any]:
        if not self.dataset.split.reaches(stop - 1):
            raise _cannot_read(f"{self.request.split} ends before sample {stop - 1}")
        return Walk(self.dataset, start, stop, self.block_rows).map(self.function)


def _error(problem: str, hint: str) -> BatchlensError:
    return BatchlensError(f"The Ray worker on {socket.gethostname()} {problem}.", hint)


def _cannot_read(why: str) -> BatchlensError:
    hint = "Every machine must see the same data at the same path."
    return _error(f"cannot read the data: {why}", hint)


_load_job = lru_cache(1)(pickle.loads)  # It keeps the split open for the tasks that follow.


@contextmanager
def _opened(pickled: bytes) -> Iterator[SplitJob]:
    job, before = _load_job(pickled), Path.cwd()
    try:
        os.chdir(job.folder or before)
    except OSError as error:
        raise _cannot_read(f"{job.folder}: {reason(error)}") from error
    try:
        yield job
    finally:
        os.chdir(before)


def count_rows(pickled: bytes, shard_numbers: range) -> list[int]:
    with _opened(pickled) as job:
        return list(map(Shards(job.dataset.split).rows, shard_numbers))


def map_range(pickled: bytes, start: int, stop: int) -> list[tuple[int, Any]]:
    with _opened(pickled) as job:
        return list(job.results(start, stop))


def tally_range(pickled: bytes, start: int, stop: int) -> tuple[int, Tally, PaddedHashes]:
    """The hashes are a result of their own, so that they can stay in the cluster."""
    with _opened(pickled) as job:
        tally = Tally.merged(tallies[STORED] for _, tallies in job.results(start, stop))
    hashes = tally.pop(HASHES, Hashes([]))
    return stop, tally, PaddedHashes.of(hashes)


def merge(*tallies: Tally) -> Tally:
    return Tally.merged(tallies)
