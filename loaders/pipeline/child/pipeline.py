"""What the user's code returned, as splits that can be read and collated."""

from __future__ import annotations

import functools
import importlib
import inspect
import io
import json
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from . import clients, model, runtime
from .naming import Arguments, UsageError, find, is_maker
from .values import fresh
from .wire import is_a, packed

_HELD_SAMPLES = 64
_SPLIT_WORDS = ("train", "valid", "val", "dev", "eval", "test")
_TOKEN_ROLES = ("bos", "eos", "pad", "unk", "mask", "sep", "cls")


class Split:
    def __init__(self, name: str, value: Any) -> None:
        self.name = name
        self.loader = value if is_a(value, "torch.utils.data", "DataLoader") else None
        self.dataset = value if self.loader is None else value.dataset
        sampler = getattr(self.loader, "batch_sampler", None)
        self.collator = None if sampler is None else value.collate_fn
        self.batch_size = getattr(sampler, "batch_size", None)
        indexed = hasattr(self.dataset, "__len__") and hasattr(self.dataset, "__getitem__")
        self.is_iterable = not indexed or is_a(self.dataset, "torch.utils.data", "IterableDataset")
        self._iterator: Iterator[Any] | None = None
        self._held: dict[int, Any] = {}
        self._drawn = 0
        self._connected = False

    def describe(self) -> dict[str, Any]:
        def attribute(*names: str) -> Any:
            values = (getattr(self.dataset, name, None) for name in names)
            return next((packed(v) for v in values if isinstance(v, list | tuple)), None)

        return {
            "length": None if self.is_iterable else len(self.dataset),
            "collator": name_of(self.collator),
            "batch_size": self.batch_size if isinstance(self.batch_size, int) else None,
            "horizons": attribute("horizons", "horizons_seconds"),
            "quantiles": attribute("quantiles"),
            "is_arrow": self._is_arrow(),
        }

    def _is_arrow(self) -> bool:
        """It is a dataset of `datasets` that gives its rows as they are stored."""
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

    def _connect(self) -> None:
        """What a DataLoader's worker would do first. That is where connections are opened."""
        if self._connected:
            return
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
        while is_a(inner, "torch.utils.data", "Subset"):
            inner = inner.dataset
        if callable(init_fetcher := getattr(inner, "init_fetcher", None)):
            init_fetcher()
        self._connected = True

    def reaches(self, index: int) -> bool:
        """Read an iterable on to an index. What was read is kept, since it cannot come again."""
        self._connect()
        while self._drawn <= index:
            runtime.seed(self.name, self._drawn)
            if self._iterator is None:
                self._iterator = iter(self.dataset)
            try:
                self._held[self._drawn] = fresh(next(self._iterator))
            except StopIteration:
                return False
            self._drawn += 1
        return True

    def release(self, before: int) -> None:
        self._held = {index: sample for index, sample in self._held.items() if index >= before}

    def sample(self, index: int) -> Any:
        """Recent ones are kept, so that the collator gets the very sample that was shown."""
        if self.is_iterable:
            if not self.reaches(index):
                raise UsageError("The iterable ended earlier than before.", "Reload it.")
        elif index in self._held:
            self._held[index] = self._held.pop(index)
        else:
            self._connect()
            runtime.seed(self.name, index)
            self._held[index] = fresh(self.dataset[index])
            if len(self._held) > _HELD_SAMPLES:
                del self._held[next(iter(self._held))]
        return self._held[index]


class Pipeline:
    """`setup` has the code to run (`source`, `collate`, `event_names`) and its `arguments`."""

    def __init__(self, setup: Mapping[str, Any]) -> None:
        self._setup = setup
        makers: dict[str, Callable[[], Any]] = {
            "clickhouse_client": clients.clickhouse_client,
            "neo4j_driver": clients.neo4j_driver,
        }
        if setup["tokenizer"] is not None:
            makers["tokenizer"] = functools.partial(_load_tokenizer, setup["tokenizer"])
        makers |= {name: functools.partial(fresh, v) for name, v in setup["arguments"].items()}
        self._arguments = Arguments(makers)
        self.splits: dict[str, Split] = {}

    def _made(self, spec: str) -> Any:
        value = find(spec, self._arguments)
        return self._arguments.call(value) if is_maker(value) else value

    def open(self) -> dict[str, Any]:
        runtime.seed("open")
        reply: dict[str, Any] = {}
        if (spec := self._setup["event_names"]) is not None:
            reply["event_names"] = packed(
                _enum_items(find(spec, self._arguments)) or self._made(spec)
            )
        if (spec := self._setup["source"]) is None:
            return reply
        content, tokenizer = self._made(spec), None
        if isinstance(content, tuple) and len(content) == 2 and _is_tokenizer(content[1]):
            content, tokenizer = content
        if content is None:
            raise UsageError(
                f"{spec} returned None, so there is no data.",
                "It should return a dataset, a DataLoader or a mapping of splits.",
            )
        if (named := _splits(content)) is None:
            if not isinstance(content, Mapping | tuple | list) and not hasattr(content, "dtype"):
                raise UsageError(
                    f"{spec} gave a value of type {type(content).__name__}, not samples.",
                    "It should be a dataset, a DataLoader or a mapping of splits.",
                )
            reply["content"] = packed(content)
        self.splits = {name: Split(name, value) for name, value in (named or {}).items()}
        owners = [
            each for split in self.splits.values() for each in (split.collator, split.dataset)
        ]
        known = [tokenizer, *(getattr(owner, "tokenizer", None) for owner in owners)]
        tokenizer = next((each for each in known if each is not None and _is_tokenizer(each)), None)
        if tokenizer is not None and not isinstance(tokenizer, str):
            self._arguments.makers.setdefault("tokenizer", lambda: tokenizer)
        reply["tokenizer"] = _described(tokenizer)
        reply["splits"] = {name: split.describe() for name, split in self.splits.items()}
        return reply

    @functools.cached_property
    def named_collator(self) -> Any:
        """A class is built. So is a function that asks for nothing but what we can supply."""
        runtime.seed("collator")
        spec = self._setup["collate"]
        value = find(spec, self._arguments)
        if inspect.isclass(value) or (is_maker(value) and not self._arguments.missing(value)):
            value = self._arguments.call(value)
        if not callable(value):
            raise UsageError(f"{spec} gave a {type(value).__name__}, which cannot be called.", "")
        return value

    def unused_settings(self) -> list[str]:
        if self._setup["collate"]:
            self.named_collator  # noqa: B018 (It may be the one that takes them.)
        if self._setup["model"]:
            return []  # So may the model, which is built only for a check.
        return [name for name in self._setup["arguments"] if name not in self._arguments.used]

    def model(self, vocab_size: int | None) -> dict[str, Any]:
        runtime.seed("model")
        if vocab_size is not None:
            self._arguments.makers.setdefault("vocab_size", lambda: vocab_size)
        spec = self._setup["model"]
        # Its module is imported first, so that what that builds for others is real.
        value = find(spec, self._arguments)
        return model.describe(
            spec, lambda: self._arguments.call(value) if is_maker(value) else value
        )

    def collate(self, split: str, indices: list[int], samples: list[Any] | None) -> Any:
        collator: Any = (
            self.named_collator if self._setup["collate"] else self.splits[split].collator
        )
        if samples is None:
            samples = [fresh(self.splits[split].sample(index)) for index in indices]
        runtime.seed(split, indices)
        if self._setup["collate"] and is_maker(collator):  # It may ask for more than samples.
            return self._arguments.call(functools.partial(collator, samples))
        return collator(samples)


def name_of(collator: Any) -> str | None:
    collator = getattr(collator, "func", collator)
    return None if collator is None else getattr(collator, "__name__", type(collator).__name__)


def _enum_items(value: Any) -> dict[str, Any]:
    return {name: member.value for name, member in getattr(value, "__members__", {}).items()}


def _is_tokenizer(value: Any) -> bool:
    return (
        value is None
        or isinstance(value, str)
        or (hasattr(value, "decode") and type(value) is not bytes)
    )


def _is_dataset(value: Any) -> bool:
    if isinstance(value, str | bytes | Mapping) or hasattr(value, "dtype"):
        return False
    if isinstance(value, list | tuple):
        return not value or not isinstance(value[0], int | float)
    return hasattr(value, "__iter__") or hasattr(value, "__getitem__")


def _splits(content: Any) -> dict[str, Any] | None:
    """None for what is itself a batch or a dict of columns."""
    if not isinstance(content, Mapping):
        is_columns = isinstance(content, tuple) and all(hasattr(part, "dtype") for part in content)
        return {"train": content} if _is_dataset(content) and not is_columns else None
    given = {str(name): value for name, value in content.items() if value is not None}
    named = {name: value for name, value in given.items() if _is_dataset(value)}
    if any(name.lower().startswith(_SPLIT_WORDS) for name in named):
        return named
    columns = [
        v for v in named.values() if isinstance(v, list) and v and isinstance(v[0], list | str)
    ]
    return named if len(named) == len(given) and not columns else None


def _load_tokenizer(name: str) -> Any:
    try:
        transformers = importlib.import_module("transformers")
    except ImportError:
        file = Path(name) if name.endswith(".json") else Path(name, "tokenizer.json")
        return importlib.import_module("tokenizers").Tokenizer.from_file(str(file))
    if not Path(name).is_file():
        return _pretrained(transformers, name)
    if Path(name).with_name("tokenizer_config.json").is_file() and name.endswith("tokenizer.json"):
        return _pretrained(transformers, str(Path(name).parent))
    return transformers.PreTrainedTokenizerFast(tokenizer_file=name)


def _pretrained(transformers: Any, name: str) -> Any:
    """transformers 4 needs two things translated in a folder that transformers 5 saved."""
    file, config, options = Path(name, "tokenizer_config.json"), {}, {}
    if transformers.__version__.startswith("4.") and file.is_file():
        config = json.loads(file.read_bytes())
    if isinstance(extra := config.get("extra_special_tokens"), list):
        options = {"extra_special_tokens": {}, "additional_special_tokens": extra}
    generic = config.get("tokenizer_class") == "TokenizersBackend"
    kind = transformers.PreTrainedTokenizerFast if generic else transformers.AutoTokenizer
    return kind.from_pretrained(name, **options)


def _described(tokenizer: Any) -> Any:
    """Its `tokenizer.json` and special tokens or, if it has no such form, only its name."""
    tokenizer = getattr(tokenizer, "tokenizer", tokenizer)
    backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
    name = tokenizer if isinstance(tokenizer, str) else getattr(tokenizer, "name_or_path", None)
    if not hasattr(backend, "to_str"):
        return name
    tokens = {f"{role}_token": getattr(tokenizer, f"{role}_token", None) for role in _TOKEN_ROLES}
    config = {**packed(tokens), "tokenizer_class": type(tokenizer).__name__}
    return {
        "name": str(name or type(tokenizer).__name__),
        "json": backend.to_str(),
        "config": config,
    }
