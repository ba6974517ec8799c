"""What a worker is sent, so that it opens a split by itself and reads it as the driver would."""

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
from batchlens.core.block import Stretch
from batchlens.core.conventions.convention import Convention
from batchlens.core.errors import BatchlensError, reason
from batchlens.loaders.dataset import Dataset
from batchlens.loaders.discovery.local import folder_of
from batchlens.loaders.opening import open_dataset
from batchlens.loaders.request import Request
from batchlens.loaders.shards import Shards
from batchlens.scan.walk import Walk

_SAME_DATA = "Every machine must see the same data at the same path."


def require_openable(dataset: Dataset) -> None:
    request = dataset.request
    obstacles = {
        "a source that is your own code": request.is_code,
        "a database table": request.is_table,
        "an object in this process": not isinstance(request.source, str | os.PathLike),
        "a collator": request.code.collate,
        "a recorded run, which may change": dataset.source.changing,
    }
    if obstacle := next((name for name, holds in obstacles.items() if holds), None):
        raise BatchlensError(
            f"--engine ray cannot scan with {obstacle}.",
            "Its workers open stored data by themselves. Name the files, or use --engine local.",
        )


@cache
def _edition() -> str:
    """Of the code that a scan runs. Two checkouts may differ and have one version number."""
    digest, package = hashlib.sha256(ascii(sorted(rules())).encode()), Path(__file__).parents[3]
    for folder in ("checks", "core", "loaders"):
        for file in sorted((package / folder).rglob("*.py")):
            digest.update(file.read_bytes())
    return digest.hexdigest()


@dataclass(frozen=True, eq=False)
class Shipment:
    request: Request
    folder: Path | None
    """What a relative path starts from. It stays relative, since findings quote it."""
    split: str
    convention: Convention
    block_rows: int
    shard_rows: Sequence[int] | None = None
    """With these, a worker finds its samples without counting the shards before them."""
    look: Callable[[Stretch], Any] | None = None
    edition: str = field(default_factory=lambda: _edition())
    scan: UUID = field(default_factory=uuid4)
    """What a worker opened for an earlier scan may have changed since."""

    @classmethod
    def of(cls, dataset: Dataset, block_rows: int) -> Shipment:
        """The tokenizer, the model and the event names are left out: `look` brings its own."""
        request, path = dataset.request, dataset.request.path
        bare = replace(
            request,
            source=os.path.expanduser(request.source),  # noqa: PTH111 (A URL is no Path.)
            split=dataset.split_name,
            tokenizer=None,
            model=None,
            events=replace(request.events, names=None),
        )
        is_relative = path is not None and not path.is_absolute() and folder_of(path).exists()
        folder = Path.cwd() if is_relative else None
        return cls(bare, folder, dataset.split_name, dataset.convention, block_rows)

    @cached_property
    def dataset(self) -> Dataset:
        if self.edition != _edition():
            raise BatchlensError(
                f"{_worker()} has another version of batchlens, or other rules.",
                "Install the same version and the same rules on every machine.",
            )
        try:
            dataset = open_dataset(self.request, None, empty=True)
            if self.shard_rows is not None:
                Shards(dataset.split).assume(self.shard_rows)
        except BatchlensError as error:
            raise _unseen(reason(error)) from error
        vars(dataset)["convention"] = self.convention  # Or it would be detected again.
        return dataset

    def looks(self, start: int, stop: int) -> Iterator[Any]:
        assert self.look is not None
        split = self.dataset.split
        if not split.reaches(stop - 1):
            raise _unseen(f"{self.split} ends before sample {stop - 1}")
        for step in Walk(self.dataset, start, stop, self.block_rows):
            yield self.look(step.stored)
            split.release(step.stored.stop)


def _worker() -> str:
    return f"The Ray worker on {socket.gethostname()}"


def _unseen(why: str) -> BatchlensError:
    return BatchlensError(f"{_worker()} cannot read the data: {why}.", _SAME_DATA)


_loaded = lru_cache(1)(pickle.loads)


@contextmanager
def received(pickled: bytes) -> Iterator[Shipment]:
    """On a worker. The split stays open for the tasks that follow."""
    shipment, before = _loaded(pickled), Path.cwd()
    try:
        os.chdir(shipment.folder or before)
    except OSError as error:
        raise _unseen(f"{shipment.folder}: {reason(error)}") from error
    try:
        yield shipment
    finally:
        os.chdir(before)
