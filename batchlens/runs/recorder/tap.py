"""`batchlens.tap`, `batchlens.lightning_callback`, and the wrapper that records a loader."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast, overload
from weakref import WeakSet

from batchlens.core.errors import BatchlensError
from batchlens.runs.losses import SAMPLE_LOSS, TOKEN_LOSS
from batchlens.runs.recorder import lightning
from batchlens.runs.recorder.recorder import Recorder
from batchlens.runs.recorder.settings import KEEP, MAX_BYTES, TapSettings, warn
from batchlens.runs.recorder.transformers_trainer import TrainerTap

T = TypeVar("T")

# A wrapper that is thrown away would silently record nothing, so it warns, once for each folder.
_unused: WeakSet[Recorder] = WeakSet()
_warned_folders: set[Path] = set()
# After a fork, neither process knows whether the other uses the tap.
os.register_at_fork(before=_unused.clear)


class Tap(Generic[T]):
    """Records what a loader yields. Every other attribute is the loader's own."""

    __wrapped__: Any
    _batchlens: Recorder

    def __init__(self, loader: Iterable[T], recorder: Recorder) -> None:
        vars(self).update(__wrapped__=loader, _batchlens=recorder)

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # `is_finalizing` is a default argument because globals may be gone at interpreter exit.
        if is_finalizing():
            return
        with suppress(Exception):
            recorder, folder = self._batchlens, self._batchlens.settings.folder
            if recorder in _unused and not recorder.started and folder not in _warned_folders:
                _warned_folders.add(folder)
                warn(
                    f"The tap for {folder} was dropped unused, and recorded nothing. "
                    "Loop over what it returns: loader = batchlens.tap(loader, ...)."
                )

    def log(
        self,
        loss: Any = None,
        *,
        step: Any = None,
        sample_loss: Any = None,
        token_loss: Any = None,
        rollouts: Any = None,
        **metrics: Any,
    ) -> None:
        """Numbers or tensors for the batch that was yielded last. Tensors need no `.item()`.

        `sample_loss` has a value for each row, and `token_loss` one for each token. With `step`,
        the batches since the last logged step belong to that one.

        In RL, `reward`, `group` and the like have a value for each row, and become its fields. If
        the loader yields only prompts, give the batch that the loss gets as `rollouts`.
        """
        if isinstance(rollouts, Mapping):
            self._batchlens.rollouts(rollouts)
        elif rollouts is not None:
            metrics["rollouts"] = rollouts  # A count of them, to plot.
        given = {"step": step, "loss": loss, SAMPLE_LOSS: sample_loss, TOKEN_LOSS: token_loss}
        self._batchlens.log({name: v for name, v in given.items() if v is not None} | metrics)

    def flush(self) -> None:
        """Wait until all that was recorded is on disk."""
        self._batchlens.flush()

    def close(self) -> None:
        """Mark the run as finished, as the end of the process does, and close the loader."""
        _unused.discard(self._batchlens)
        self._batchlens.close()
        if callable(close := getattr(self.__wrapped__, "close", None)):
            close()

    def __enter__(self) -> Tap[T]:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        _unused.discard(self._batchlens)
        self._batchlens.close(error)

    def __iter__(self) -> Iterator[T]:
        _unused.discard(self._batchlens)
        # Not a generator, which would delay starting a DataLoader's workers and drawing its seed.
        batches = iter(self.__wrapped__)
        if batches is self.__wrapped__:
            return cast("Iterator[T]", self)
        self._batchlens.begin_epoch()
        return cast("Iterator[T]", tapped(batches, self._batchlens))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.__wrapped__, name, value)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        _unused.discard(self._batchlens)
        return tapped, (self.__wrapped__, self._batchlens)

    def __repr__(self) -> str:
        return f"<batchlens.tap of {self.__wrapped__!r}>"

    if TYPE_CHECKING:

        def __len__(self) -> int: ...

    else:

        @property
        def __class__(self):
            """accelerate and Lightning shard a loader only if `isinstance` says DataLoader."""
            return self.__wrapped__.__class__


def _next(self: Tap[T]) -> T:
    batch: T = next(self.__wrapped__)
    self._batchlens.batch(batch)
    return batch


# Libraries look for these on the class, so a tap has only those that its loader has.
_OPTIONAL = {
    "__len__": lambda self: len(self.__wrapped__),
    "__getitem__": lambda self, key: self.__wrapped__[key],
    "__next__": _next,
}


@cache
def _tap_class(methods: tuple[str, ...]) -> type[Tap[Any]]:
    return type("Tap", (Tap,), {name: _OPTIONAL[name] for name in methods})


def tapped(loader: Iterable[T], recorder: Recorder) -> Tap[T]:
    return _tap_class(tuple(n for n in _OPTIONAL if hasattr(type(loader), n)))(loader, recorder)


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
    most `max_bytes` per rank. `tokenizer` is a live one or a name, and `event_names` a mapping.
    """
    is_trainer = _is_trainer(source, "transformers.trainer")
    if is_trainer and tokenizer is None:
        own = getattr(source, "processing_class", None) or vars(source).get("tokenizer")
        tokenizer = own if hasattr(own, "decode") else None  # It may be an image processor.
    settings = TapSettings.of(
        folder,
        keep,
        tokenizer=tokenizer,
        model=source.model if is_trainer else None,
        event_names=event_names,
        max_bytes=max_bytes,
        rank=rank,
    )
    if is_trainer:
        TrainerTap(source, Recorder(settings))
    elif any(_is_trainer(source, package) for package in lightning.PACKAGES):
        others = [c for c in source.callbacks if not isinstance(c, lightning.LightningTap)]
        source.callbacks = [lightning.callback(Recorder(settings)), *others]
    elif hasattr(source, "__iter__") or hasattr(source, "__getitem__"):
        if isinstance(source, Tap):
            _unused.discard(source._batchlens)
            source = source.__wrapped__
        _unused.add(recorder := Recorder(settings))
        return tapped(source, recorder)
    else:
        raise BatchlensError(
            f"A {type(source).__name__} cannot be tapped.", "Pass a loader or a Trainer."
        )
    return source


def lightning_callback(folder: str | os.PathLike[str], keep: int = KEEP, **options: Any) -> Any:
    """For `Trainer(callbacks=[...])`. It takes the keywords of `tap`."""
    return lightning.callback(Recorder(TapSettings.of(folder, keep, **options)))


def _is_trainer(source: Any, module: str) -> bool:
    return isinstance(source, getattr(sys.modules.get(module), "Trainer", ()))
