"""A loader that records what it yields, and otherwise is the loader."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from batchlens.runs.losses import SAMPLE_LOSS, TOKEN_LOSS
from batchlens.runs.recorder import unused
from batchlens.runs.recorder.recorder import Recorder

T = TypeVar("T")


class Tap(Generic[T]):
    __wrapped__: Any
    _batchlens: Recorder

    def __init__(self, loader: Iterable[T], recorder: Recorder) -> None:
        vars(self).update(__wrapped__=loader, _batchlens=recorder)

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # It is bound early, since every module's names may be gone when the interpreter ends.
        if not is_finalizing():
            unused.dropped(self._batchlens)

    def log(
        self,
        loss: Any = None,
        *,
        step: Any = None,
        sample_loss: Any = None,
        token_loss: Any = None,
        **metrics: Any,
    ) -> None:
        """Numbers or tensors for the batch that was yielded last. Tensors need no `.item()`.

        `sample_loss` has a value for each row, and `token_loss` one for each token. With `step`,
        the batches since the last logged step belong to that one.
        """
        given = {"step": step, "loss": loss, SAMPLE_LOSS: sample_loss, TOKEN_LOSS: token_loss}
        self._batchlens.log({name: v for name, v in given.items() if v is not None} | metrics)

    def flush(self) -> None:
        """Wait until all that was recorded is on disk."""
        self._batchlens.flush()

    def close(self) -> None:
        """Mark the run as finished, as the end of the process does, and close the loader."""
        unused.excuse(self._batchlens)
        self._batchlens.close()
        if callable(close := getattr(self.__wrapped__, "close", None)):
            close()

    def __enter__(self) -> Tap[T]:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        unused.excuse(self._batchlens)
        self._batchlens.close(error)

    def __iter__(self) -> Iterator[T]:
        unused.excuse(self._batchlens)
        # No generator: `iter` starts a DataLoader's workers and draws its seed, and does so now.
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
        unused.excuse(self._batchlens)
        return tapped, (self.__wrapped__, self._batchlens)

    def __repr__(self) -> str:
        return f"<batchlens.tap of {self.__wrapped__!r}>"

    if TYPE_CHECKING:

        def __len__(self) -> int: ...

    else:

        @property
        def __class__(self):
            """accelerate and Lightning leave unsharded what `isinstance` calls no DataLoader."""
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
