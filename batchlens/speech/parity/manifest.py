"""A list of audio files with their transcripts, as JSON Lines or CSV."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from batchlens.core.errors import BatchlensError, reason
from batchlens.files.text import read_text

_COLUMNS = {
    "audio": ("audio", "audio_filepath", "audio_path", "file_name", "path"),
    "text": ("text", "sentence", "transcript", "transcription"),
    "language": ("language",),
}
_TABLES = (".csv", ".tsv", ".txt")
_FEATURES = re.compile(rb'"input_features"\s*:')
_SWALLOWED = re.compile(r"\n.*\.(wav|flac|mp3|ogg|opus)\b", re.IGNORECASE)
_TITLE_LINES = 20
_HINT = "A manifest is JSON Lines or CSV with audio, text and maybe language."
_Rows = Iterator[tuple[int, Mapping[Any, Any] | str]]  # A line's fields, or what is wrong with it.


@dataclass(frozen=True)
class Entry:
    line: int
    audio: str = ""
    text: str = ""
    language: str = ""
    problem: str = ""


def is_manifest(path: Path) -> bool:
    """A JSON file may hold features instead, and is then read like any other source."""
    if path.suffix.lower() not in (".jsonl", ".ndjson", ".json"):
        return path.suffix.lower() in _TABLES
    with suppress(OSError), path.open("rb") as stream:
        return not _FEATURES.search(stream.read(1 << 20))
    return True  # Reading it says what is wrong.


def read_manifest(path: Path) -> list[Entry]:
    """A bad line becomes an entry with its problem, so that it is not lost without a word."""
    try:
        text = read_text(path)
        is_json = path.suffix.lower() not in _TABLES or text.lstrip().startswith("{")
        rows = list(_records(text) if is_json else _table(text))
    except UnicodeError as error:
        raise BatchlensError(f"{path} is not UTF-8 text.", "Save it as UTF-8.") from error
    except (OSError, ValueError) as error:
        raise BatchlensError(f"Cannot read {path}: {reason(error)}.", _HINT) from error
    entries = [_entry(*row) for row in rows]
    if all(entry.problem for entry in entries):
        why = f": line {entries[0].line} {entries[0].problem}" if entries else ""
        raise BatchlensError(f"{path} lists no clips{why}.", _HINT)
    return entries


def _entry(line: int, row: Mapping[Any, Any] | str) -> Entry:
    if isinstance(row, str):
        return Entry(line, problem=row)
    fields = {str(name).strip().lower(): value for name, value in row.items()}
    audio, text, language = (
        next((fields[name] for name in names if name in fields), None)
        for names in _COLUMNS.values()
    )
    audio = audio.get("path") if isinstance(audio, dict) else audio  # As `datasets` writes it.
    language = str(language or "").strip('" ')
    if not isinstance(audio, str) or not audio.strip():
        return Entry(line, language=language, problem="names no audio")
    if text is None or isinstance(text, list | dict):
        return Entry(line, audio, language=language, problem="has no text")
    return Entry(line, audio.strip('" '), str(text).strip(), language)


def _records(text: str) -> _Rows:
    whole = text.lstrip().startswith("[")
    lines = map(json.dumps, json.loads(text)) if whole else text.split("\n")
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                record = json.loads(line)
                yield number, record if isinstance(record, dict) else "is no JSON object"
        except ValueError:
            yield number, "is not valid JSON"


def _header(text: str) -> tuple[list[str], str, int]:
    """Its names, the separator under which it has the two that we need, and its line."""
    for number, line in enumerate(text.split("\n")[:_TITLE_LINES], 1):
        for separator in ",;\t|":
            names = [name.strip(' "').lower() for name in line.split(separator)]
            if all(set(names) & set(_COLUMNS[column]) for column in ("audio", "text")):
                return names, separator, number
    raise ValueError("it has no header with the columns audio and text")


def _table(text: str) -> _Rows:
    names, separator, first = _header(text)
    lines = io.StringIO(text).readlines()[first:]
    # Strict, because a quote that never closes would swallow the clips below it.
    # With tabs, as in Common Voice, a quote is only part of the text.
    quoting: Any = csv.QUOTE_NONE if separator in "\t|" else csv.QUOTE_MINIMAL
    reader = csv.reader(
        lines, delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True
    )
    try:
        for cells in reader:
            if any(map(_SWALLOWED.search, cells)):
                raise csv.Error
            if any(cell.strip() for cell in cells[len(names) :]):
                yield first + reader.line_num, f"has a {separator!r} outside quotes"
            elif any(cell.strip() for cell in cells):
                yield first + reader.line_num, dict(zip(names, cells, strict=False))
    except csv.Error as error:
        raise ValueError(f"the quotes do not pair up by line {first + reader.line_num}") from error
