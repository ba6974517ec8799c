"""The folder of an exported model, with the names that transformers.js and optimum look for.

Exporting again never replaces a model with one that failed parity, and keeps the user's files.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from batchlens.core.errors import BatchlensError
from batchlens.files.text import read_json_object

ENCODER = "onnx/encoder_model.onnx"
DECODER = "onnx/decoder_model_merged.onnx"
REPORT = "export_report.json"
RESULTS = "parity.json"
_STALE_MODEL_FILES = (RESULTS, f"{ENCODER}_data", f"{DECODER}_data")
# Which of these a tokenizer writes depends on the version of transformers. It loads all it finds.
_STALE_TOKENIZER_FILES = (
    *("added_tokens.json", "special_tokens_map.json", "normalizer.json"),
    *("tokenizer.json", "vocab.json", "merges.txt"),
)


def cache_names(
    prefix: str, layers: int, sides: Sequence[str] = ("decoder", "encoder")
) -> list[str]:
    """In the order that optimum expects: it pairs them by position."""
    parts = [f"{side}.{part}" for side in sides for part in ("key", "value")]
    return [f"{prefix}.{layer}.{part}" for layer in range(layers) for part in parts]


def graph_bytes(folder: Path, graph: str) -> int:
    """With its external data, if it has any."""
    return sum(file.stat().st_size for file in folder.glob(f"{graph}*"))


def _is_exported(folder: Path) -> bool:
    return bool(read_json_object(folder / REPORT).get("export"))


def require_replaceable(folder: Path, force: bool) -> None:
    if folder.is_dir() and not _is_exported(folder) and any(folder.iterdir()) and not force:
        raise BatchlensError(
            f"{folder} exists, and is not a model that batchlens exported.",
            "Pass another --out, or write over its model with --force.",
        )


def destination(folder: Path, status: str) -> Path:
    """`folder`, or `<folder>.failed` if this model did not pass and would replace another."""
    is_risky = status in ("failed", "incomplete") and (folder / ENCODER).exists()
    return folder.with_name(f"{folder.name}.failed") if is_risky else folder


def keep_other_files(old: Path, draft: Path) -> None:
    """Carry over what the user has put beside the model, such as a model card."""
    stale = _STALE_MODEL_FILES + (_STALE_TOKENIZER_FILES if _is_exported(old) else ())
    for parent, folders, files in os.walk(old):
        for path in (Path(parent, name) for name in (*folders, *files)):
            new = draft / (name := path.relative_to(old).as_posix())
            if os.path.lexists(new) or name in stale:
                continue
            if path.is_dir() and not path.is_symlink():
                new.mkdir()
            else:
                shutil.copy2(path, new, follow_symlinks=False)
