"""Every setting, with its type, its default and its parser.

A field `seq_len` is the flag `--seq-len`, the variable `BATCHLENS_SEQ_LEN` and the key `seq-len` of
`batchlens.toml`. To add one, add a field here and call `add_setting` in the command that takes it.
"""

# ruff: noqa: RUF009 (The calls in `Settings` return `dataclasses.field`.)
from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from batchlens.core.indices import IndexRange, parse_indices
from batchlens.settings.databases import DatabaseSettings
from batchlens.settings.files import toml_value

# Left as text, "False" would be true.
_PYTHON_CONSTANTS = {"True": True, "False": False, "None": None}


class ValueType(NamedTuple):
    shape: Literal["single", "switch", "list", "table"]
    parse: Callable[[Any], Any]
    """Takes the text of a flag or variable, or a TOML value. Raises ValueError with the reason."""


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ValueError(f"{text!r} is not a whole number above 0")
    return int(text)


def _integer(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a whole number") from None


def _number(text: str) -> float:
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a number") from None


def _boolean(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{value!r} is not true or false")
    return value


def _text(value: object) -> str:
    if isinstance(value, list | dict):
        raise ValueError(f"{value!r} is not a single value")
    return str(value)


def _texts(value: object) -> list[str]:
    return list(map(_text, value if isinstance(value, list) else [value]))


def _pairs(value: object) -> dict[str, str]:
    """From a TOML table, or from `NAME=VALUE` texts."""
    if isinstance(value, dict):
        return {name: " ".join(_texts(part)) for name, part in value.items()}
    pairs = {}
    for text in _texts(value):
        name, equals, part = text.partition("=")
        if not name or not equals:
            raise ValueError(f"{text!r} is not of the form NAME=VALUE")
        pairs[name] = part
    return pairs


def _code_arguments(value: object) -> dict[str, Any]:
    """The values of a TOML table keep their types. Typed ones are read as TOML."""
    if not isinstance(value, dict):
        value = {n: _PYTHON_CONSTANTS.get(v, toml_value(v)) for n, v in _pairs(value).items()}
    return {name.replace("-", "_"): part for name, part in value.items()}


def _setting(default: Callable[[], Any], value_type: ValueType) -> Any:
    return dataclasses.field(default_factory=default, metadata={"type": value_type})


def _single(parse: Callable[[str], Any] = str) -> Any:
    return _setting(lambda: None, ValueType("single", lambda value: parse(_text(value))))


def _switch() -> Any:
    return _setting(bool, ValueType("switch", _boolean))


def _list(parse: Callable[[str], Any] = str) -> Any:
    return _setting(tuple, ValueType("list", lambda value: tuple(map(parse, _texts(value)))))


def _names() -> Any:
    """One word with commas in it, so that the flag cannot swallow the source. Or a TOML list."""
    return _setting(tuple, ValueType("single", lambda value: tuple(_texts(value))))


def _indices() -> Any:
    return _setting(tuple, ValueType("list", lambda value: tuple(parse_indices(_texts(value)))))


def _table(parse: Callable[[Any], dict[str, Any]] = _pairs) -> Any:
    return _setting(dict, ValueType("table", parse))


@dataclass(frozen=True, eq=False, repr=False)  # Generating those two would slow start-up.
class Settings:
    """What the user asked for. A field typed `Any` may hold a live object, given from Python."""

    # What to read.
    source: Sequence[str] = _list()
    format: str | None = _single()
    seq_len: int | None = _single(positive)
    dtype: str | None = _single()
    step: int | None = _single(_integer)
    rank: int | None = _single(_integer)
    attempt: int | None = _single(positive)

    # How to read it.
    idx: Sequence[IndexRange] = _indices()
    batch_size: int | None = _single(positive)
    stage: Literal["sample", "batch"] | None = _single()
    split: str | None = _single()
    tokenizer: Any = _single()
    model: Any = _single()
    field: Mapping[str, str] = _table()
    convention: str | None = _single()
    mask_on: str | None = _single()
    ignore_index: int | None = _single(_integer)
    skip_special: bool = _switch()

    # The user's code.
    script: str | None = _single()
    collate: Any = _single()
    cache_dir: str | None = _single()
    max_seq_len: int | None = _single(positive)
    set: Mapping[str, Any] = _table(_code_arguments)
    python: str | None = _single()

    # Events and databases.
    cutoff: Any = _single()
    event_names: Any = _single()
    horizons: Sequence[float] = _list(_number)
    quantiles: Sequence[float] = _list(_number)
    pointer: Mapping[str, str] = _table()
    context: bool = _switch()
    no_context: bool = _switch()

    # Exports.
    out: str | None = _single()
    all: bool = _switch()
    omit: Sequence[str] = _list()
    copy: Mapping[str, str] = _table()

    # Scans.
    select: Sequence[str] = _list()
    ignore: Sequence[str] = _list()
    limit: int | None = _single(positive)
    workers: int | None = _single(positive)
    engine: str | None = _single()
    no_cache: bool = _switch()
    verbose: bool = _switch()

    # `find`.
    text: str | None = _single()
    regex: str | None = _single()
    ids: Sequence[str] = _list()
    event: str | None = _single()
    where: str | None = _single()
    ignore_case: bool = _switch()
    sort: str | None = _single()
    reverse: bool = _switch()

    # Scoring.
    device: str | None = _single()
    by: Sequence[str] = _list()
    scores: str | None = _single()

    # The app.
    columns: Sequence[str] = _names()
    watch: bool = _switch()
    scan: bool = _switch()
    export_dir: str | None = _single()
    theme: str | None = _single()
    keys: Mapping[str, str] = _table()

    # Every command.
    config: str | None = _single()
    json: bool = _switch()
    debug: bool = _switch()

    # These have no flag.
    databases: DatabaseSettings = dataclasses.field(default_factory=DatabaseSettings)
    title: str | None = None
    """Shown in place of the source's name."""

    def merged(self, layer: Mapping[str, Any]) -> Settings:
        """With the values of `layer` on top. None means not given, and tables merge by entry."""
        changes = {name: value for name, value in layer.items() if value is not None}
        for name in changes.keys() & VALUE_TYPES.keys():
            if VALUE_TYPES[name].shape == "table":
                changes[name] = {**getattr(self, name), **changes[name]}
        return dataclasses.replace(self, **changes)


VALUE_TYPES: dict[str, ValueType] = {
    field.name: field.metadata["type"] for field in dataclasses.fields(Settings) if field.metadata
}
