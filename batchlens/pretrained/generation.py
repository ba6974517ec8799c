"""The tokens on which a model stops generating."""

from __future__ import annotations

from pathlib import Path

from batchlens.core.tokenizer import token_ids
from batchlens.files.text import read_json_object
from batchlens.pretrained import hub

GENERATION_FILE = "generation_config.json"


def generation_stops(folder: Path) -> tuple[int, ...]:
    return token_ids(read_json_object(folder / GENERATION_FILE).get("eos_token_id"))


def generation_stops_of(name: str) -> tuple[int, ...]:
    """For a live tokenizer, by the folder or hub model that it came from. Nothing is downloaded."""
    folders = [Path(name).expanduser(), *hub.snapshots(name)] if name else []
    return next(filter(None, map(generation_stops, folders)), ())
