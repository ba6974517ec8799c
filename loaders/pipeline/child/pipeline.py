"""Run the user's code, and sort what it returns into splits, a collator and a tokenizer."""

from __future__ import annotations

import functools
import importlib
import inspect
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from . import clients, model, runtime
from .dataset import ChildDataset, copy_sample
from .dry_run import script
from .dry_run.guard import DryRun
from .event_names import find_event_names
from .naming import ArgumentInjector, UsageError, is_factory, resolve
from .trainers import TrainingData, data_of, is_trainer
from .wire import to_wire

_SPLIT_WORDS = ("train", "valid", "val", "dev", "eval", "test")
_CTC_SETTINGS = ("word_delimiter_token", "do_lower_case")


class Pipeline:
    """Each public method answers a request. `setup` names the code, and has its `arguments`."""

    def __init__(self, setup: Mapping[str, Any], dry_run: DryRun) -> None:
        self._setup, self._dry_run = setup, dry_run
        self._event_names: dict[str, Any] = {}
        factories: dict[str, Callable[[], Any]] = {
            "clickhouse_client": clients.clickhouse_client,
            "neo4j_driver": clients.neo4j_driver,
        }
        if setup["tokenizer"] is not None:
            factories["tokenizer"] = functools.partial(load_tokenizer, setup["tokenizer"])
        for name, value in setup["arguments"].items():
            factories[name] = functools.partial(copy_sample, value)
        self._arguments = ArgumentInjector(factories)
        self.splits: dict[str, ChildDataset] = {}

    def _build(self, value: Any) -> Any:
        return self._arguments.call(value) if is_factory(value) else value

    def open(self) -> dict[str, Any]:
        runtime.seed("open")
        self._dry_run.dropped.filters.clear()
        if (spec := self._setup["event_names"]) is not None:
            value = resolve(spec, self._arguments)
            enum = {name: each.value for name, each in getattr(value, "__members__", {}).items()}
            self._event_names = {"event_names": to_wire(enum or self._build(value))}
        if self._setup["script"] is not None:
            script.run(self._setup["script"], self._dry_run)
        if (spec := self._setup["source"]) is None:
            return self._event_names
        self._dry_run.guard_trainers()
        content, tokenizer = self._build(resolve(spec, self._arguments)), None
        if isinstance(content, tuple) and len(content) == 2 and _is_tokenizer(content[1]):
            content, tokenizer = content
        if is_trainer(content):
            data = data_of(content)
            return self.adopt(data if tokenizer is None else data._replace(tokenizer=tokenizer))
        if content is None:
            raise UsageError(
                f"{spec} returned None, so there is no data.",
                "It should return a trainer, a dataset, a DataLoader or a mapping of splits.",
            )
        if (named := _splits(content)) is not None:
            return self.adopt(TrainingData(named, tokenizer))
        if not isinstance(content, Mapping | tuple | list) and not hasattr(content, "dtype"):
            raise UsageError(
                f"{spec} gave a value of type {type(content).__name__}, not samples.",
                "It should be a trainer, a dataset, a DataLoader or a mapping of splits.",
            )
        return self.adopt(TrainingData({}, tokenizer)) | {"content": to_wire(content)}

    def adopt(self, data: TrainingData) -> dict[str, Any]:
        """Serve these splits from now on. Returns the reply to `open`."""
        self.splits = {name: ChildDataset(name, value) for name, value in data.splits.items()}
        owners = [o for split in self.splits.values() for o in (split.own_collator, split.dataset)]
        known = [data.tokenizer, *(getattr(owner, "tokenizer", None) for owner in owners)]
        tokenizer = next((each for each in known if each is not None and _is_tokenizer(each)), None)
        if tokenizer is not None and not isinstance(tokenizer, str):
            self._arguments.factories.setdefault("tokenizer", lambda: tokenizer)
        return self._event_names | {
            "tokenizer": _describe_tokenizer(tokenizer),
            "splits": {name: split.describe() for name, split in self.splits.items()},
            "model": model.trained_model(data),
            "max_length": data.max_length,
            "dropped": self._dry_run.dropped.filters,
            "found_event_names": self._setup["script"] and find_event_names(owners),
        }

    @functools.cached_property
    def _named_collator(self) -> Any:
        """A class is instantiated. A function is a factory if we can supply all its arguments."""
        runtime.seed("collator")
        spec = self._setup["collate"]
        value = resolve(spec, self._arguments)
        if inspect.isclass(value) or (is_factory(value) and not self._arguments.missing(value)):
            value = self._arguments.call(value)
        if not callable(value):
            raise UsageError(f"{spec} gave a {type(value).__name__}, which cannot be called.", "")
        return value

    def unused(self) -> list[str]:
        """The arguments that no function has asked for."""
        if self._setup["collate"]:
            self._named_collator  # noqa: B018 (Building it may use some of them.)
        if self._setup["model"]:
            return []  # The model may use any of them, and is built only by `check`.
        return [name for name in self._setup["arguments"] if name not in self._arguments.used]

    def model(self, size: int | None, base_size: int | None) -> dict[str, Any]:
        runtime.seed("model")
        return model.describe(self._setup["model"], self._arguments, size, base_size)

    def collate(self, split: str, indices: list[int], samples: list[Any] | None) -> Any:
        is_named = self._setup["collate"]
        collator: Any = self._named_collator if is_named else self.splits[split].collator
        if samples is None:
            samples = [copy_sample(self.splits[split].sample(index)) for index in indices]
        runtime.seed(split, indices)
        if is_named and is_factory(collator):  # It may ask for more than samples.
            return to_wire(self._arguments.call(functools.partial(collator, samples)))
        return to_wire(collator(samples))

    def dataset(self, split: str, method: str, index: int) -> Any:
        """Calls `sample`, `reaches`, `arrow_row` or `release` of a split's `ChildDataset`."""
        return to_wire(getattr(self.splits[split], method)(index))


def _is_tokenizer(value: Any) -> bool:
    is_object = hasattr(value, "decode") and type(value) is not bytes
    return value is None or isinstance(value, str) or is_object


def _is_dataset(value: Any) -> bool:
    if isinstance(value, str | bytes | Mapping) or hasattr(value, "dtype"):
        return False
    if isinstance(value, list | tuple):
        return not value or not isinstance(value[0], int | float)
    return hasattr(value, "__iter__") or hasattr(value, "__getitem__")


def _splits(content: Any) -> dict[str, Any] | None:
    """The datasets by split name. None if `content` is itself a batch or a dict of columns."""
    if not isinstance(content, Mapping):
        is_columns = isinstance(content, tuple) and all(hasattr(part, "dtype") for part in content)
        return {"train": content} if _is_dataset(content) and not is_columns else None
    given = {str(name): value for name, value in content.items() if value is not None}
    named = {name: value for name, value in given.items() if _is_dataset(value)}
    if any(name.lower().startswith(_SPLIT_WORDS) for name in named):
        return named
    firsts = (value[0] for value in named.values() if isinstance(value, list) and value)
    has_columns = any(isinstance(first, list | str) for first in firsts)
    return named if len(named) == len(given) and not has_columns else None


def load_tokenizer(name: str) -> Any:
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


def _describe_tokenizer(given: Any) -> Any:
    """Its `tokenizer.json` or CTC vocabulary, and its configuration. Else only its name."""
    tokenizer = getattr(given, "tokenizer", given)
    backend, kind = getattr(tokenizer, "backend_tokenizer", tokenizer), type(tokenizer).__name__
    name = tokenizer if isinstance(tokenizer, str) else getattr(tokenizer, "name_or_path", None)
    config = {**getattr(tokenizer, "special_tokens_map", {}), "tokenizer_class": kind}
    if "CTC" in kind:
        text = json.dumps(tokenizer.get_vocab())
        config |= {key: getattr(tokenizer, key, None) for key in _CTC_SETTINGS}
    elif hasattr(backend, "to_str"):
        text = backend.to_str()
    else:
        return name
    templates = (getattr(owner, "chat_template", None) for owner in (given, tokenizer))
    config["chat_template"] = next(filter(None, templates), None)
    return {"name": str(name or kind), "text": text, "config": to_wire(config)}
