"""The one place where bytes become text.

`json.detect_encoding` names the codec: that of a byte order mark, else UTF-16 or UTF-32 if the
first bytes have their zeros, else UTF-8.
"""

from __future__ import annotations

import codecs
import json
from typing import Any

from batchlens.files.remote.path import Location

BOM = "\ufeff"
"""Files that were joined with `cat` have one at the start of each part."""


def decode(raw: bytes, errors: str = "strict") -> str:
    return raw.decode(json.detect_encoding(raw), errors)


def is_utf8(head: bytes) -> bool:
    """Whether a reader that keeps byte offsets can take the file as it is."""
    return json.detect_encoding(head).startswith("utf-8")


def incremental_decoder(head: bytes, errors: str) -> codecs.IncrementalDecoder:
    """For a file that starts with `head` and is too large to decode at once."""
    return codecs.getincrementaldecoder(json.detect_encoding(head))(errors)


def without_bom(utf8: bytes) -> bytes:
    return utf8.removeprefix(codecs.BOM_UTF8)


def to_utf8(raw: bytes) -> bytes:
    """For a parser that takes bytes. Most files are that already, and are not copied."""
    return without_bom(raw) if is_utf8(raw) else decode(raw).encode()


def read_text(path: Location) -> str:
    return decode(path.read_bytes()).replace("\r\n", "\n").replace("\r", "\n")


def read_json_object(path: Location) -> dict[str, Any]:
    """For an optional file: empty if it is missing or unreadable."""
    try:
        content = json.loads(read_text(path))
    except (OSError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}
