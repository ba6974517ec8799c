"""The settings of a model's image processor or feature extractor."""

from __future__ import annotations

from pathlib import Path

from batchlens.core.model_inputs import Processor, processor_of
from batchlens.files.text import read_json_object
from batchlens.pretrained import hub

PROCESSOR_FILE = "preprocessor_config.json"


def read_processor(folder: Path) -> Processor | None:
    """A processor of several parts keeps their settings inside its own file."""
    whole = read_json_object(folder / "processor_config.json")
    parts = map(whole.get, ("image_processor", "feature_extractor"))
    for settings in (*parts, read_json_object(folder / PROCESSOR_FILE)):
        if isinstance(settings, dict) and settings:
            return processor_of(settings)
    return None


def processor_named(name: str) -> Processor | None:
    """For a live model, by the folder or hub model that it came from. Nothing is downloaded."""
    folders = [Path(name).expanduser(), *hub.snapshots(name)] if name else []
    return next(filter(None, map(read_processor, folders)), None)
