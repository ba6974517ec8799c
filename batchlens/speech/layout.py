"""The names in an exported model: those that transformers.js and optimum look for."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

ENCODER = "onnx/encoder_model.onnx"
DECODER = "onnx/decoder_model_merged.onnx"
REPORT = "export_report.json"
RESULTS = "parity.json"


def cache_names(
    prefix: str, layers: int, sides: Sequence[str] = ("decoder", "encoder")
) -> list[str]:
    """In the order that optimum expects: it pairs them by position."""
    parts = [f"{side}.{part}" for side in sides for part in ("key", "value")]
    return [f"{prefix}.{layer}.{part}" for layer in range(layers) for part in parts]


def graph_bytes(folder: Path, graph: str) -> int:
    """With its external data, if it has any."""
    return sum(file.stat().st_size for file in folder.glob(f"{graph}*"))
