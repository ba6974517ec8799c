"""The user's dataset or DataLoader, read by index."""

from __future__ import annotations

import copy
import dataclasses
import importlib
import io
import sys
from collections import OrderedDict
from collections.abc import Iterator, MutableMapping
from typing import Any

from . import runtime
from .naming import UsageError
from .wire import is_instance, to_wire

_IMMUTABLE = frozenset({str, int, float, bool, bytes, type(None)})


class UserDataset:
    """Recent samples are cached, so that the collator gets the very sample that was shown."""

    def __init__(self, value: Any, is_loader: bool, cache_size: int) -> None:
        self.loader = value if is_loader else None
        self.dataset = value.dataset if is_loader else value
        sampler = getattr(self.loader, "batch_sampler", None)
        self.collator: Any = None if sampler is None else value.collate_fn
        sampler = getattr(sampler, "batch_sampler", sampler)  # accelerate wraps it.
        self.batch_size = getattr(sampler, "batch_size", None)
        indexed = hasattr(self.dataset, "__len__") and hasattr(self.dataset, "__getitem__")
        streams = is_instance(self.dataset, "torch.utils.data", "IterableDataset")
        self.is_iterable = streams or not indexed
        self._iterator: Iterator[Any] | None = None
        self._drawn = 0
        self._cache: OrderedDict[int, Any] = OrderedDict()
        self._cache_size = cache_size

    @property
    def own_collator(self) -> Any:
        """Without the wrapper in which a Trainer removes unused columns."""
        is_wrapped = type(self.collator).__name__ == "RemoveColumnsCollator"
        return self.collator.data_collator if is_wrapped else self.collator

    def _before_read(self, index: int) -> None:
        """A hook for `ChildDataset`."""

    def reaches(self, index: int) -> bool:
        """Advance an iterable to an index. Its samples cannot come again, so all are kept."""
        while self._drawn <= index:
            self._before_read(self._drawn)
            if self._iterator is None:
                self._iterator = iter(self.dataset)
            try:
                self._cache[self._drawn] = copy_sample(next(self._iterator))
            except StopIteration:
                return False
            self._drawn += 1
        return True

    def release(self, before: int) -> None:
        self._cache = OrderedDict(item for item in self._cache.items() if item[0] >= before)

    def sample(self, index: int) -> Any:
        if self.is_iterable:
            if not self.reaches(index):
                raise UsageError("The iterable ended earlier than before.", "Reload it.")
            if index not in self._cache:
                raise UsageError("An iterable cannot be read twice.", "")
        elif index in self._cache:
            self._cache.move_to_end(index)
        else:
            self._before_read(index)
            self._cache[index] = copy_sample(self.dataset[index])
            if len(self._cache) > self._cache_size:
                self._cache.popitem(last=False)
        return self._cache[index]


class ChildDataset(UserDataset):
    """In the child process, each read is seeded and the dataset is set up as in a worker."""

    def __init__(self, name: str, value: Any) -> None:
        super().__init__(value, is_instance(value, "torch.utils.data", "DataLoader"), cache_size=64)
        self._name = name
        self._initialised = False

    def _before_read(self, index: int) -> None:
        if not self._initialised:
            self._init_worker()
            self._initialised = True
        runtime.seed(self._name, index)

    def _init_worker(self) -> None:
        """Do what a DataLoader's worker does first. That is where datasets open connections."""
        if (start := getattr(self.loader, "worker_init_fn", None)) is not None:
            worker: Any = importlib.import_module("torch.utils.data._utils.worker")
            worker._worker_info = worker.WorkerInfo(
                id=0, num_workers=1, seed=0, dataset=self.dataset
            )
            try:
                start(0)
            finally:  # Left set, it would make the default collator use shared memory.
                worker._worker_info = None
        inner = self.dataset
        while is_instance(inner, "torch.utils.data", "Subset"):
            inner = inner.dataset
        if callable(init_fetcher := getattr(inner, "init_fetcher", None)):
            init_fetcher()

    def describe(self) -> dict[str, Any]:
        def attribute(*names: str) -> Any:
            values = (getattr(self.dataset, name, None) for name in names)
            return next((to_wire(v) for v in values if isinstance(v, list | tuple)), None)

        return {
            "length": None if self.is_iterable else len(self.dataset),
            "collator": collator_name(self.own_collator),
            "batch_size": self.batch_size if isinstance(self.batch_size, int) else None,
            "horizons": attribute("horizons", "horizons_seconds"),
            "quantiles": attribute("quantiles"),
            "is_arrow": self._is_arrow(),
            "class_names": class_names_of(self.dataset),
        }

    def _is_arrow(self) -> bool:
        """Whether it is a `datasets.Dataset` that returns its rows as they are stored."""
        if type(self.dataset) is not getattr(sys.modules.get("datasets"), "Dataset", None):
            return False
        format = self.dataset.format
        return format["type"] is None and set(format["columns"]) == set(self.dataset.column_names)

    def arrow_row(self, index: int) -> bytes:
        """As an Arrow stream, whose schema has the dataset's features."""
        row = self.dataset.with_format("arrow")[index]
        row = row.replace_schema_metadata(self.dataset.features.arrow_schema.metadata)
        with sys.modules["pyarrow"].ipc.new_stream(stream := io.BytesIO(), row.schema) as writer:
            writer.write_table(row)
        return stream.getvalue()


def collator_name(collator: Any) -> str | None:
    collator = getattr(collator, "func", collator)
    return None if collator is None else getattr(collator, "__name__", type(collator).__name__)


def copy_sample(value: Any) -> Any:
    """Like `deepcopy` but faster, and a view of a large tensor does not copy the whole tensor."""
    kind = type(value)
    if kind in _IMMUTABLE:
        return value
    if kind is dict or kind is list:
        if _IMMUTABLE.issuperset(map(type, value.values() if kind is dict else value)):
            return value.copy()
        if kind is dict:
            return {key: copy_sample(part) for key, part in value.items()}
        return list(map(copy_sample, value))
    if isinstance(value, tuple):
        parts = map(copy_sample, value)
        return kind(*parts) if hasattr(value, "_fields") else kind(parts)
    if is_instance(value, "torch", "Tensor"):
        return value.detach().clone()
    if isinstance(value, MutableMapping):
        mapping = copy.copy(value)
        mapping.update({key: copy_sample(part) for key, part in value.items()})
        return mapping
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        record = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(record, field.name, copy_sample(getattr(value, field.name)))
        return record
    try:
        return copy.deepcopy(value)
    except (TypeError, copy.Error):  # It holds a file or a lock.
        return value


def class_names_of(dataset: Any) -> dict[str, list[str]]:
    """Those of the `ClassLabel` columns of a dataset from `datasets`."""
    kinds = ("Dataset", "IterableDataset")
    if not any(is_instance(dataset, "datasets", kind) for kind in kinds):
        return {}
    inner = {n: getattr(f, "feature", f) for n, f in (dataset.features or {}).items()}
    return {n: list(map(str, f.names)) for n, f in inner.items() if hasattr(f, "int2str")}
