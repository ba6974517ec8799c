"""A project's top-level names: where each is defined, and its parameters."""

from __future__ import annotations

import keyword
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple


class Parameter(NamedTuple):
    name: str
    annotation: str
    required: bool
    literal: str | None  # The default as source, if it needs no imports.
    positional_only: bool


class Symbol(NamedTuple):
    """A top-level name, importable from `module` once `root` is on the path."""

    name: str
    path: Path
    root: Path
    parameters: tuple[Parameter, ...]
    takes_samples: bool  # True for a collate function, false for a factory of one.

    @property
    def module(self) -> str:
        return ".".join(module_path(self.path).relative_to(self.root).parts)

    def __str__(self) -> str:
        return f"{self.path.as_posix()}:{self.name}"


class ProjectSymbols(NamedTuple):
    """Datasets and collators come likeliest first."""

    datasets: tuple[Symbol, ...]
    collators: tuple[Symbol, ...]
    classes: tuple[Symbol, ...]
    constants: tuple[Symbol, ...]
    event_names: Symbol | None
    uses_torch: bool


def name_words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-zA-Z])2(?=[a-zA-Z])", "_to_", name)
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", spaced)]


def is_identifier(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name)


def module_path(path: Path) -> Path:
    is_package = path.name == "__init__.py" and is_identifier(path.parent.name)
    return path.parent if is_package else path.with_suffix("")


def nearest_first(symbols: Iterable[Symbol], to: Symbol | None) -> list[Symbol]:
    """Symbols that share words and folders with `to` come first. Ties keep their order."""
    if to is None:
        return list(symbols)

    def nearness(symbol: Symbol) -> int:
        shared = set(name_words(symbol.name)) & set(name_words(to.name)) - {"data", "dataset"}
        return 2 * len(shared) + shared_depth(symbol.path, to.path)

    return sorted(symbols, key=nearness, reverse=True)


def shared_depth(one: Path, other: Path) -> int:
    return len({one, *one.parents} & {other, *other.parents})
