"""Fill the arguments that set a model's vocabulary size, and record where each value came from."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .naming import ArgumentInjector

_SIZE = re.compile(
    # Not any prefix: `type_vocab_size` counts something else.
    r"((src|source|tgt|trg|target|in(put)?|out(put)?|(en|de)c(oder)?|text|token|padded)_)?"
    r"(vocab(ulary)?_?(size|len|length|dim)|(n|num|len)_?(vocabs?|tokens?|embeddings))"
)
_CONFIG = re.compile(r"(\w+_)?(config|cfg|conf|args|hparams|params)")


class VocabularyInjector(ArgumentInjector):
    """The user's values come first, then the code's own defaults, and `size` last.

    With `over_defaults`, `size` comes before the defaults.
    """

    def __init__(self, given: ArgumentInjector, size: int | None, over_defaults: bool) -> None:
        super().__init__(given.factories)
        self._size, self._over_defaults = size, over_defaults
        self.origins: dict[str, tuple[int | None, str]] = {}
        """By argument, its value and whether that was `set`, a `default` or `supplied`."""

    def call(self, function: Callable[..., Any]) -> Any:
        factories = dict(self.factories)
        for parameter in _open_parameters(function):
            name = parameter.name
            if _SIZE.fullmatch(name) and (size := self._size_for(parameter)) is not None:
                factories[name] = functools.partial(int, size)
            elif _CONFIG.fullmatch(name) and name not in factories:
                if parameter.default is parameter.empty and _takes_size(parameter.annotation):
                    factories[name] = functools.partial(self.call, parameter.annotation)
                elif inspect.isclass(function) and parameter.default is not parameter.empty:
                    self.origins[name] = None, "default"
        return ArgumentInjector(factories).call(function)

    def _size_for(self, parameter: inspect.Parameter) -> int | None:
        """None if it needs no value from here."""
        name, default = parameter.name, parameter.default
        if name in self.factories:
            if type(given := self.factories[name]()) is int:
                self.origins[name] = given, "set"
            return None
        # A default such as -1 is a placeholder. None may be one too, which only a call tells.
        is_usable = default is None or (type(default) is int and default > 0)
        if is_usable and not self._over_defaults:
            self.origins[name] = default, "default"
            return None
        if self._size is not None:
            self.origins[name] = self._size, "supplied"
        return self._size


def _open_parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Without those that the user's own `partial` has filled."""
    parameters: Any = {}
    with suppress(Exception):  # An annotation may name something that is never imported.
        parameters = inspect.signature(function).parameters
        parameters = inspect.signature(function, eval_str=True).parameters
    filled = function.keywords if isinstance(function, functools.partial) else {}
    return [parameter for name, parameter in parameters.items() if name not in filled]


def _takes_size(kind: Any) -> bool:
    return inspect.isclass(kind) and any(_SIZE.fullmatch(p.name) for p in _open_parameters(kind))
