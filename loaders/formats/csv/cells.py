"""What the text of a cell stands for. Its column decides, so that the text `42` stays text."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from batchlens.core.conventions.roles import NAMES, TOKEN_ROLES
from batchlens.core.errors import BatchlensError
from batchlens.files import strict_json

_INTEGER = re.compile(r"[-+]?(0|[1-9]\d*)", re.ASCII)
_FLOAT = re.compile(r"[-+]?(((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.I)
_GROUPED = re.compile(r"-?\d[\d.]*([,\xa0\u202f][\d.]+)+")
_POINTED = re.compile(r"-?[1-9]\d{0,2}(\.\d{3})+")
_FLAGS = {"true": True, "false": False}
_NULLS = ("", "null", "none", "na", "n/a", "#n/a", "\\n")
_WRAPPED = re.compile(r"(?:array|tensor)\((\[.*\])(?:,\s*\w+=[\w.:']+)*\)", re.DOTALL)
_BARE_IDS = re.compile(r"-?\d+([ ,]+-?\d+)*")
_PRINTED = re.compile(r"\[[][\d\s.,+eE-]*\]|\[([][\s,]|True|False)*\]")
_ID_NAMES = {name for role in TOKEN_ROLES for name in NAMES[role]} | {"labels", "attention_mask"}
_MAX_LITERAL_CHARACTERS = 1 << 20


def scalar(text: str) -> Any:
    word = text.strip().lower()
    if _INTEGER.fullmatch(word) and len(word) < 100:
        return int(word)
    if _FLOAT.fullmatch(word):
        return float(word)
    return None if word in _NULLS else _FLAGS.get(word, text)


def _nested(cell: str) -> Any:
    """JSON, or what Python, NumPy or torch print. Anything else stays as it is."""
    if (text := cell.strip()).lower() in _NULLS:
        return None
    text = wrapped.group(1) if (wrapped := _WRAPPED.fullmatch(text)) else text
    text = f"[{text}]" if _BARE_IDS.fullmatch(text) else text
    if not text.startswith(("[", "{", "(")):
        return cell
    with suppress(ValueError):
        return strict_json.parse(text.encode())
    if _PRINTED.fullmatch(text):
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
                return ast.literal_eval(text)
    return cell


def _is_nested(cell: str) -> bool:
    try:
        return not _BARE_IDS.fullmatch(cell.strip()) and not isinstance(_nested(cell), str)
    except BatchlensError:
        return True


def is_ambiguous(cells: Sequence[str], semicolons: bool) -> bool:
    """Numbers such as `1,200` or, from a spreadsheet that writes a decimal comma, `1.200`."""
    filled = [cell.strip() for cell in cells if not _INTEGER.fullmatch(cell.strip() or "0")]
    grouped = (_GROUPED.fullmatch(c) or (semicolons and _POINTED.fullmatch(c)) for c in filled)
    return bool(filled) and all(grouped)


def reader_for(name: str, cells: Sequence[str]) -> Callable[[str], Any]:
    """From a column's first cells. A few broken lists do not change how the rest are read."""
    filled = [cell for cell in cells if cell.strip().lower() not in _NULLS]
    bare = sum(not _INTEGER.fullmatch(c.strip()) for c in filled if _BARE_IDS.fullmatch(c.strip()))
    if 2 * (sum(map(_is_nested, filled)) + bare * (name.lower() in _ID_NAMES)) > len(filled):
        return _nested
    return str if holds_text(cells) else scalar


def stray_text(cells: Sequence[str]) -> str | None:
    """The first cell of text among cells that are mostly numbers."""
    values = [value for value in map(scalar, cells) if value is not None]
    texts = [value for value in values if isinstance(value, str)]
    return texts[0] if 0 < 2 * len(texts) < len(values) else None


def holds_text(cells: Iterable[str]) -> bool:
    """One cell of text makes a column text, in which `3.50` is not the number 3.5."""
    return any(isinstance(scalar(cell), str) for cell in set(cells))
