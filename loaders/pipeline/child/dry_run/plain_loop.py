"""Find the loaders, tokenizer and model of a loop without a trainer, among its variables."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from typing import Any

from .. import runtime
from ..trainers import LIGHTNING, TrainingData, only_tokenizer, sampled_rows
from ..wire import is_instance

Variables = list[tuple[str, Any]]

_SPLIT_WORD = re.compile(r"(?<![a-z])(train|validation|valid|val|eval|dev|test)", re.IGNORECASE)
_TRAINER_CLASSES = (
    ("transformers.trainer", "Trainer"),
    *((package, name) for package in LIGHTNING for name in ("Trainer", "LightningModule")),
)
_MAX_MEMBERS = 200


def user_variables() -> Variables:
    """Those of the user's frames, innermost first, each followed by its attributes or items."""
    found: Variables = []
    for frame in runtime.user_frames():
        for name, value in (*frame.f_locals.items(), *frame.f_globals.items()):
            if not name.startswith("__"):
                found += [(name, value), *_members(name, value)]
    return found


def _members(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    kind = type(value)
    module = sys.modules.get(kind.__module__)
    if kind not in (dict, list, tuple):
        is_own = runtime.is_user_code(getattr(module, "__file__", None) or "<frozen>")
        value = getattr(value, "__dict__", ()) if is_own else ()
    if len(value) <= _MAX_MEMBERS:
        items = value.items() if isinstance(value, dict) else enumerate(value)
        yield from ((f"{name}.{key}", member) for key, member in items)


def expects_trainer(variables: Variables) -> bool:
    """Then a pass over a loader is a look at the data, and training is still to come."""
    bases = tuple(getattr(sys.modules[m], n) for m, n in _TRAINER_CLASSES if m in sys.modules)
    return any(isinstance(value, type) and issubclass(value, bases) for _, value in variables)


def data_around(iterated: Any, variables: Variables) -> TrainingData:
    """A loader is a split if its variable names one, as `val_loader` does, or if it is iterated."""
    splits: dict[str, Any] = {}
    for name, value in variables:
        loader = _unwrapped(value)
        words = _SPLIT_WORD.findall(name.replace("trainer", ""))
        if loader is not None and words and all(loader is not each for each in splits.values()):
            word, own = words[-1].lower(), name.rpartition(".")[2]
            splits.setdefault(own if word in splits else word, loader)
    if all(iterated is not each for each in splits.values()):
        splits = {"other" if "train" in splits else "train": iterated, **splits}
    values = [value for _, value in variables]
    sampled = {name: sampled_rows(loader) for name, loader in splits.items()}
    return TrainingData(sampled, only_tokenizer(values), _trained_model(values))


def _unwrapped(value: Any) -> Any:
    """The DataLoader itself, also from inside a tap or accelerate's wrapper."""
    if not is_instance(value, "torch.utils.data", "DataLoader"):
        return None
    inner = vars(value).get("__wrapped__", vars(value).get("base_dataloader"))
    return value if inner is None else _unwrapped(inner)


def _trained_model(values: list[Any]) -> Any:
    """The largest module, among those that an optimizer trains if there are any."""
    optimizers = (each for each in values if is_instance(each, "torch.optim", "Optimizer"))
    trained = {id(p) for each in optimizers for group in each.param_groups for p in group["params"]}

    def rank(module: Any) -> tuple[bool, int]:
        parameters = list(module.parameters())
        return any(id(p) in trained for p in parameters), sum(p.numel() for p in parameters)

    modules = {id(each): each for each in values if is_instance(each, "torch.nn", "Module")}
    return max(modules.values(), key=rank, default=None)
