"""`batchlens.tap` and `batchlens.lightning_callback`."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from typing import Any, TypeVar, overload

from batchlens.core.errors import BatchlensError
from batchlens.runs.recorder import lightning, unused
from batchlens.runs.recorder.loader import Tap, tapped
from batchlens.runs.recorder.recorder import Recorder
from batchlens.runs.recorder.settings import KEEP, MAX_BYTES, Settings
from batchlens.runs.recorder.trainer import TrainerTap

T = TypeVar("T")


@overload
def tap(
    source: Iterable[T], folder: str | os.PathLike[str], keep: int = ..., **options: Any
) -> Tap[T]: ...
@overload
def tap(source: T, folder: str | os.PathLike[str], keep: int = ..., **options: Any) -> T: ...


def tap(  # type: ignore[misc]
    source: Any,
    folder: str | os.PathLike[str],
    keep: int = KEEP,
    *,
    tokenizer: Any = None,
    event_names: Any = None,
    max_bytes: int = MAX_BYTES,
    rank: int | None = None,
) -> Any:
    """Record a training job in `folder`, for `batchlens attach`.

    A loader comes back wrapped: it yields the same batches, and has `log(loss=...)`. Only the
    wrapper records. A Trainer of transformers, TRL or Lightning comes back itself, and logs on its
    own.

    The batches of the last `keep` steps stay on disk, with those at and just before a spike, in at
    most `max_bytes` a rank. `tokenizer` is a live one or a name, and `event_names` a mapping.
    """
    is_trainer = _is_a(source, "transformers.trainer")
    if is_trainer and tokenizer is None:
        own = getattr(source, "processing_class", None) or vars(source).get("tokenizer")
        tokenizer = own if hasattr(own, "decode") else None  # It may be an image processor.
    settings = Settings.of(
        folder, keep, tokenizer=tokenizer, event_names=event_names, max_bytes=max_bytes, rank=rank
    )
    if is_trainer:
        TrainerTap(source, Recorder(settings))
    elif any(_is_a(source, package) for package in lightning.PACKAGES):
        others = [c for c in source.callbacks if not isinstance(c, lightning.LightningTap)]
        source.callbacks = [lightning.callback(Recorder(settings)), *others]
    elif hasattr(source, "__iter__") or hasattr(source, "__getitem__"):
        if isinstance(source, Tap):
            unused.excuse(source._batchlens)
            source = source.__wrapped__
        return tapped(source, unused.expect_use(Recorder(settings)))
    else:
        raise BatchlensError(
            f"A {type(source).__name__} cannot be tapped.", "Pass a loader or a Trainer."
        )
    return source


def lightning_callback(folder: str | os.PathLike[str], keep: int = KEEP, **options: Any) -> Any:
    """For `Trainer(callbacks=[...])`. It takes the keywords of `tap`."""
    return lightning.callback(Recorder(Settings.of(folder, keep, **options)))


def _is_a(source: Any, module: str) -> bool:
    return isinstance(source, getattr(sys.modules.get(module), "Trainer", ()))
