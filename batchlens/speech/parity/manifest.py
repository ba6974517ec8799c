"""A list of audio files with their transcripts, as JSON Lines or CSV."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from batchlens.core.errors import BatchlensError, reason
from batchlens.files.csv_records import csv_records
from batchlens.files.text import decode, read_text

AUDIO_COLUMNS = ("audio", "audio_filepath", "audio_path", "file_name", "path")
AUDIO_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".opus")
_COLUMNS = {
    "audio": AUDIO_COLUMNS,
    "text": ("text", "sentence", "transcript", "transcription"),
    "language": ("language",),
}
_CSV_SUFFIXES = (".csv", ".tsv", ".txt")
_FEATURES = re.compile(r'"input_features"\s*:')
_CLIP_IN_CELL = re.compile(rf"\n.*({'|'.join(map(re.escape, AUDIO_SUFFIXES))})\b", re.IGNORECASE)
_TITLE_LINES = 20
_HINT = "A manifest is JSON Lines or CSV with audio, text and maybe language."
_Rows = Iterator[tuple[int, Mapping[Any, Any] | str]]  # A line's fields, or what is wrong with it.


class ManifestEntry(NamedTuple):
    line: int
    audio: str = ""
    text: str = ""
    language: str = ""
    problem: str = ""


def clip_path(folder: Path, name: str) -> Path:
    """Beside the manifest, in the working directory, or in `clips/` as Common Voice keeps them."""
    named = Path(os.path.expanduser(name))  # noqa: PTH111 (Path's raises for an unknown ~user.)
    places = [folder / named, named, folder / name.replace("\\", "/"), folder / "clips" / named]
    return next(filter(os.path.isfile, places), places[0])


def is_manifest(path: Path) -> bool:
    """A JSON file may hold features instead, and is then read like any other source."""
    if path.suffix.lower() not in (".jsonl", ".ndjson", ".json"):
        return path.suffix.lower() in _CSV_SUFFIXES
    with suppress(OSError), path.open("rb") as stream:
        return not _FEATURES.search(decode(stream.read(1 << 20), "replace"))
    return True  # `read_manifest` reports the error.


def read_manifest(path: Path) -> list[ManifestEntry]:
    """A bad line becomes an entry with a `problem`, so that it is reported and not dropped."""
    try:
        text = read_text(path)
        is_json = path.suffix.lower() not in _CSV_SUFFIXES or text.lstrip().startswith("{")
        rows = list(_json_rows(text) if is_json else _csv_rows(text))
    except UnicodeError as error:
        raise BatchlensError(f"{path} is not UTF-8 text.", "Save it as UTF-8.") from error
    except (OSError, ValueError) as error:
        raise BatchlensError(f"Cannot read {path}: {reason(error)}.", _HINT) from error
    entries = [_entry(*row) for row in rows]
    if all(entry.problem for entry in entries):
        why = f": line {entries[0].line} {entries[0].problem}" if entries else ""
        raise BatchlensError(f"{path} lists no clips{why}.", _HINT)
    return entries


def _entry(line: int, row: Mapping[Any, Any] | str) -> ManifestEntry:
    if isinstance(row, str):
        return ManifestEntry(line, problem=row)
    fields = {str(name).strip().lower(): value for name, value in row.items()}
    audio, text, language = (
        next((fields[name] for name in names if name in fields), None)
        for names in _COLUMNS.values()
    )
    audio = audio.get("path") if isinstance(audio, dict) else audio  # As `datasets` writes it.
    language = str(language or "").strip('" ')
    if not isinstance(audio, str) or not audio.strip():
        return ManifestEntry(line, language=language, problem="has no audio path")
    if text is None or isinstance(text, list | dict):
        return ManifestEntry(line, audio, language=language, problem="has no text")
    return ManifestEntry(line, audio.strip('" '), str(text).strip(), language)


def _json_rows(text: str) -> _Rows:
    is_array = text.lstrip().startswith("[")
    lines = map(json.dumps, json.loads(text)) if is_array else text.split("\n")
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                record = json.loads(line)
                yield number, record if isinstance(record, dict) else "is not a JSON object"
        except ValueError:
            yield number, "is not valid JSON"


def _header(text: str) -> tuple[list[str], str, int]:
    """The column names, the delimiter and the line of the first row that names audio and text."""
    for number, line in enumerate(text.split("\n")[:_TITLE_LINES], 1):
        for delimiter in ",;\t|":
            for record in csv_records(line, delimiter, quoted=False):
                names = [name.strip(' "').lower() for name in record.cells or ()]
                if all(set(names) & set(_COLUMNS[column]) for column in ("audio", "text")):
                    return names, delimiter, number
    raise ValueError("it has no header with the columns audio and text")


def _has_quoted_cells(header: str, body: str, delimiter: str) -> bool:
    """With tabs, Common Voice's quotes are part of the text, while pandas and Excel add theirs."""
    doubled = re.search(rf'(^|[{delimiter}])"[^"{delimiter}\n]*""', body, re.MULTILINE)
    return bool(doubled or header.startswith('"')) and all(
        cells and not any(map(_CLIP_IN_CELL.search, cells))
        for cells, _, _ in csv_records(body, delimiter)
    )


def _csv_rows(text: str) -> _Rows:
    names, delimiter, header_line = _header(text)
    header, *lines = text.split("\n")[header_line - 1 :]
    body = "\n".join(lines)
    quoted = delimiter in ",;" or _has_quoted_cells(header, body, delimiter)
    for cells, _, last_line in csv_records(body, delimiter, quoted):
        line = header_line + last_line
        # Two stray quotes make one cell of the clips between them.
        if cells is None or any(map(_CLIP_IN_CELL.search, cells)):
            raise ValueError(f"the quotes do not pair up by line {line}")
        if any(cell.strip() for cell in cells[len(names) :]):
            yield line, f"has a {delimiter!r} outside quotes"
        elif any(cell.strip() for cell in cells):
            yield line, dict(zip(names, cells, strict=False))
