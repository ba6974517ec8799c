"""Small text files that people edit, in whatever encoding their editor chose."""

from __future__ import annotations

import codecs
import json
from typing import Any

from batchlens.files.remote.url import Location


def read_text(path: Location) -> str:
    raw = path.read_bytes()
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return raw.decode("utf-16" if wide else "utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")


def read_json_object(path: Location) -> dict[str, Any]:
    """An optional side file. One that is missing or unreadable says nothing."""
    try:
        content = json.loads(read_text(path))
    except (OSError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}
