"""The one place where CSV text is split into records and cells, by the `csv` module."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from batchlens.files.text import BOM


class CsvRecord(NamedTuple):
    cells: list[str] | None
    """None if its quotes do not pair up. Reading then goes on after `first_line`."""
    first_line: int
    last_line: int
    """The last one that the parser looked at. Lines count from 1."""


def csv_records(text: str, delimiter: str, quoted: bool = True) -> Iterator[CsvRecord]:
    """Lines of only spaces and delimiters are skipped. Unless `quoted`, a quote is plain text."""
    if len(text) > csv.field_size_limit():  # The limit is the whole process's, so never lower it.
        csv.field_size_limit(len(text))
    lines = io.StringIO(_unpadded(text, delimiter) if quoted else text, newline="").readlines()
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    blank, done = f" \r\n{delimiter}", 0
    while done < len(lines):
        start = done
        rest = map(lines.__getitem__, range(start, len(lines)))
        reader = csv.reader(rest, delimiter=delimiter, quoting=quoting, strict=True)
        try:
            while done < len(lines):
                line = lines[done] = lines[done].removeprefix(BOM)
                cells = next(reader)
                if line.lstrip(blank):
                    yield CsvRecord(cells, done + 1, start + reader.line_num)
                done = start + reader.line_num
        except csv.Error:  # Start again on the next line, or this quote would swallow those below.
            done += 1
            yield CsvRecord(None, done, start + reader.line_num)


def _unpadded(text: str, delimiter: str) -> str:
    """Drop the spaces around quoted cells. `skipinitialspace` would also trim unquoted text."""
    ends = rf"{re.escape(delimiter)}\r\n"
    # Most files have none, and a search that starts at a quote is much faster.
    if not re.search(rf'"(?: +(?![^{ends}])|(?<=(?<![^ {ends}{BOM}]) "))', text):
        return text
    cell_start = rf"(?:(?<![^{ends}])|(?<=(?<![^\r\n]){BOM}))"
    quoted_cell = rf'("[^"]*(?:""[^"]*)*") *(?![^{ends}])'
    return re.sub(rf'{cell_start} *(?=")(?:{quoted_cell})?', r"\1", text)
