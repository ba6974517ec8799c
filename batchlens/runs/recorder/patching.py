"""Replace a trainer's method for a while."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any


@contextmanager
def wrapped(owner: Any, name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """`wrapper` gets the method before its arguments. A method that is missing is skipped."""
    if (method := getattr(owner, name, None)) is None:
        yield
        return
    was_instance_attribute = name in vars(owner)
    setattr(owner, name, partial(wrapper, method))
    try:
        yield
    finally:
        if was_instance_attribute:
            setattr(owner, name, method)
        else:
            delattr(owner, name)
