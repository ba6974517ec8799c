"""What a trainer of transformers, TRL or Lightning would train on."""

from __future__ import annotations

import copy
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from .naming import UsageError
from .wire import is_instance

LIGHTNING = ("lightning.pytorch", "pytorch_lightning")


class TrainingData(NamedTuple):
    splits: dict[str, Any]
    """Loaders, or datasets whose rows are not collated."""
    tokenizer: Any = None
    model: Any = None
    max_length: int | None = None
    added_stop: int | None = None
    """The tokenizer's EOS, if `train` adds it to the model's generation config."""


def is_lightning(value: Any, name: str) -> bool:
    return any(is_instance(value, package, name) for package in LIGHTNING)


def is_trainer(value: Any) -> bool:
    """A `LightningDataModule` counts: Lightning's trainer has no data before `fit`."""
    names = ("Trainer", "LightningDataModule")
    is_transformers = is_instance(value, "transformers.trainer", "Trainer")
    return is_transformers or any(is_lightning(value, name) for name in names)


def data_of(trainer: Any) -> TrainingData:
    """The trainer is left as it was, so a live one can still train."""
    if is_instance(trainer, "transformers.trainer", "Trainer"):
        return _transformers_data(trainer)
    if is_lightning(trainer, "LightningDataModule"):
        return _data_module_data(trainer)
    if trainer.lightning_module is None:
        raise UsageError(
            "A Lightning Trainer has no data until `fit` is called.",
            "Give the LightningDataModule or the DataLoader instead, or use --script.",
        )
    return lightning_data(trainer)


def _transformers_data(original: Any) -> TrainingData:
    # `prepare` would shard the loader among the ranks, and add it to every later checkpoint.
    trainer = copy.copy(original)
    trainer.accelerator = copy.copy(original.accelerator)
    trainer.accelerator.prepare = trainer.accelerator.prepare_data_loader = lambda each, **_: each
    vars(trainer).pop("_eval_dataloaders", None)
    splits = {}
    if trainer.train_dataset is not None or trainer.eval_dataset is None:
        splits["train"] = trainer.get_train_dataloader()
    if isinstance(trainer.eval_dataset, Mapping):
        for name, dataset in trainer.eval_dataset.items():
            splits[f"eval_{name}"] = trainer.get_eval_dataloader(dataset)
    elif trainer.eval_dataset is not None:
        splits["eval"] = trainer.get_eval_dataloader()
    if getattr(trainer.data_collator, "__name__", None) == "identity":  # It generates from rows.
        splits = {name: loader.dataset for name, loader in splits.items()}
    tokenizer = getattr(trainer, "processing_class", None) or vars(trainer).get("tokenizer")
    owners, names = (trainer.args, trainer.data_collator), ("max_length", "max_seq_length")
    limits = (getattr(owner, name, None) for owner in owners for name in names)
    aligns = hasattr(sys.modules["transformers.trainer"], "align_special_tokens")
    return TrainingData(
        splits,
        tokenizer if hasattr(tokenizer, "decode") else None,  # It may be an image processor.
        trainer.model,
        next((limit for limit in limits if isinstance(limit, int)), None),
        getattr(getattr(tokenizer, "tokenizer", tokenizer), "eos_token_id", None)
        if aligns
        else None,
    )


def lightning_data(trainer: Any) -> TrainingData:
    """After the `setup` hooks have run."""
    splits: dict[str, Any] = {}
    loops = {"train": trainer.fit_loop, "val": trainer.fit_loop.epoch_loop.val_loop}
    for name, loop in loops.items():
        if loop._data_source.is_defined() and (name == "train" or trainer.limit_val_batches):
            splits.update(_flattened(name, loop._data_source.dataloader()))
    owners = (trainer.datamodule, trainer.lightning_module)
    held = (value for owner in owners if owner is not None for value in vars(owner).values())
    return TrainingData(splits, only_tokenizer(held), trainer.lightning_module)


def _data_module_data(module: Any) -> TrainingData:
    try:
        train = module.train_dataloader()
    except Exception:  # It has not been set up. Doing that twice could change its splits.
        module.prepare_data()
        module.setup("fit")
        train = module.train_dataloader()
    splits = dict(_flattened("train", train))
    if not type(module).val_dataloader.__module__.startswith(LIGHTNING):
        splits.update(_flattened("val", module.val_dataloader()))
    return TrainingData(splits, only_tokenizer(vars(module).values()))


def _flattened(name: str, loaders: Any) -> Iterator[tuple[str, Any]]:
    """Lightning takes lists and dicts of loaders, and a `CombinedLoader` of them."""
    loaders = getattr(loaders, "iterables", loaders)
    if isinstance(loaders, list | tuple):
        loaders = dict(enumerate(loaders))
    if isinstance(loaders, Mapping):
        for key, each in loaders.items():
            yield from _flattened(name if len(loaders) == 1 else f"{name}_{key}", each)
    elif loaders is not None:
        yield name, sampled_rows(loaders)


def sampled_rows(loader: Any) -> Any:
    """Splits may share one dataset, and differ only in the indices of their samplers."""
    sampler: Any = getattr(getattr(loader, "batch_sampler", None), "sampler", None)
    if not is_instance(sampler, "torch.utils.data", "SubsetRandomSampler"):
        return loader
    data = sys.modules["torch.utils.data"]
    return data.DataLoader(
        data.Subset(loader.dataset, sorted(map(int, sampler.indices))),
        loader.batch_sampler.batch_size,
        collate_fn=loader.collate_fn,
        worker_init_fn=loader.worker_init_fn,
    )


def only_tokenizer(values: Iterable[Any]) -> Any:
    """None if there are several, since the wrong one would decode to wrong text."""
    found = {}
    for value in values:
        if is_instance(value, "transformers.processing_utils", "ProcessorMixin"):
            value = getattr(value, "tokenizer", None)
        if is_instance(value, "transformers.tokenization_utils_base", "PreTrainedTokenizerBase"):
            found[value.name_or_path, len(value)] = value
        elif is_instance(value, "tokenizers", "Tokenizer"):
            found[id(value), 0] = value
    return next(iter(found.values())) if len(found) == 1 else None
