"""The type of a CSV column, which decides how its cells are parsed: `42` may be text."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, Literal

from batchlens.core.conventions.roles import ROLE_NAMES, TOKEN_ROLES
from batchlens.core.errors import BatchlensError
from batchlens.core.printable import shortened
from batchlens.files import strict_json

_INTEGER = re.compile(r"[-+]?(0|[1-9]\d*)", re.ASCII)
_FLOAT = re.compile(r"[-+]?(((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[-+]?\d+)?|nan|inf(inity)?)")
_GROUPED = r"-?\d[\d.]*([,\xa0\u202f][\d.]+)+"
_DOT_GROUPED = r"-?[1-9]\d{0,2}(\.\d{3})+"
_BOOLEANS = {"true": True, "false": False}
_NULLS = ("", "null", "none", "na", "n/a", "#n/a", "\\n")
_WRAPPED = re.compile(r"(?:array|tensor)\((\[.*\])(?:,\s*\w+=[\w.:']+)*\)", re.DOTALL)
_OPENERS = ("[", "{", "(", "array(", "tensor(")
_BARE_IDS = re.compile(r"-?\d+([ ,]+-?\d+)*")
_NUMPY_PRINTED = r"\[[][\d\s.,+eE-]*\]|\[([][\s,]|True|False)*\]"
_ID_NAMES = {"labels", "attention_mask"}.union(*(ROLE_NAMES[role] for role in TOKEN_ROLES))
_MAX_LITERAL_CHARACTERS = 1 << 20


def _scalar(text: str) -> Any:
    word = text.strip().lower()
    if _INTEGER.fullmatch(word) and len(word) < 100:
        return int(word)
    if _FLOAT.fullmatch(word):
        return float(word)
    return None if word in _NULLS else _BOOLEANS.get(word, text)


def _nested(cell: str, bare_ids: bool = False) -> Any:
    """JSON, or what Python, NumPy or torch print. Anything else stays text."""
    if (text := cell.strip()).lower() in _NULLS:
        return None
    text = wrapped.group(1) if (wrapped := _WRAPPED.fullmatch(text)) else text
    text = f"[{text}]" if bare_ids and _BARE_IDS.fullmatch(text) else text
    if not text.startswith(("[", "{", "(")):
        return cell
    with suppress(ValueError):
        return strict_json.parse(text.encode())
    if re.fullmatch(_NUMPY_PRINTED, text):
        if "..." in text:
            raise BatchlensError(
                "A list was shortened to ... when it was written, so its values are lost.",
                "Write lists and not arrays, or use Parquet.",
            )
        text = re.sub(r"(?<=[\w.\]])\s+(?=[-\w.\[])", ",", text)
        with suppress(ValueError):
            return strict_json.parse(text.encode())
    with suppress(MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
        if len(text) <= _MAX_LITERAL_CHARACTERS:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # About odd escapes.
                if isinstance(value := ast.literal_eval(text), list | tuple | dict | set):
                    return value
    return cell


def _is_nested(cell: str) -> bool:
    try:
        return not isinstance(_nested(cell), str)
    except BatchlensError:
        return True


def _ambiguous_number(cells: Sequence[str], delimiter: str) -> str | None:
    """One such as `1,200`, if all are. Where `;` suggests a decimal comma, `1.200` is one too."""
    others = [cell.strip() for cell in cells if not _INTEGER.fullmatch(cell.strip() or "0")]
    pattern = f"{_GROUPED}|{_DOT_GROUPED}" if delimiter == ";" else _GROUPED
    return others[0] if others and all(re.fullmatch(pattern, cell) for cell in others) else None


def _holds_lists(name: str, cells: Sequence[str]) -> bool:
    """By majority, so that a few broken lists do not change how the rest are read."""
    filled = [cell.strip() for cell in cells if cell.strip().lower() not in _NULLS]
    lists = sum(map(_is_nested, filled))
    if name.lower() in _ID_NAMES:
        lists += sum(not _INTEGER.fullmatch(cell) for cell in filled if _BARE_IDS.fullmatch(cell))
    return 2 * lists > len(filled)


class ColumnType:
    """Guessed from a column's first cells. Later cells can still turn it into text."""

    def __init__(self, name: str, cells: Sequence[str], delimiter: str) -> None:
        self.kind: Literal["scalar", "nested", "text"] = "scalar"
        self.why_text = ""
        """Set if it is text although it looks like numbers."""
        self._may_hold_ids = name.lower() in _ID_NAMES or not name
        self._nested_lead = 0  # The nested cells so far, minus the others.
        values = [value for value in map(_scalar, cells) if value is not None]
        texts = [value for value in values if isinstance(value, str)]
        if _holds_lists(name, cells):
            self.kind = "nested"
        elif number := _ambiguous_number(cells, delimiter):
            self.kind, self.why_text = "text", f"{number} is an ambiguous number"
        elif texts:
            self.kind = "text"
            if 2 * len(texts) < len(values):
                self.why_text = f"{shortened(texts[0], 40)!r} is not a number like its other cells"

    @property
    def may_change(self) -> bool:
        return self.kind == "scalar" or (self.kind == "nested" and not self._may_hold_ids)

    def update(self, cells: Iterable[str]) -> None:
        """One text cell makes a column of numbers text. A column of lists takes a majority."""
        if self.kind == "scalar":
            if any(isinstance(_scalar(cell), str) for cell in set(cells)):
                self.kind = "text"
        elif self.may_change:
            filled = (cell for cell in map(str.strip, cells) if cell[:8].lower() not in _NULLS)
            self._nested_lead += sum(1 if cell.startswith(_OPENERS) else -1 for cell in filled)
            if self._nested_lead < 0:
                self.kind = "text"

    def parse(self, cell: str) -> Any:
        if self.kind == "nested":
            return _nested(cell, self._may_hold_ids)
        return _scalar(cell) if self.kind == "scalar" else cell
