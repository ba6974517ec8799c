"""Where an export goes, so that it costs neither a good model nor a file of the user's."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from batchlens.core.errors import BatchlensError
from batchlens.files.text import read_json_object
from batchlens.speech.layout import DECODER, ENCODER, REPORT, RESULTS

_OF_THE_OLD_MODEL = (RESULTS, f"{ENCODER}_data", f"{DECODER}_data")
# Which of these a tokenizer writes depends on the version of transformers. It loads all it finds.
_OF_THE_OLD_TOKENIZER = (
    *("added_tokens.json", "special_tokens_map.json", "normalizer.json"),
    *("tokenizer.json", "vocab.json", "merges.txt"),
)


def _is_exported(folder: Path) -> bool:
    return bool(read_json_object(folder / REPORT).get("export"))


def require_replaceable(folder: Path, force: bool) -> None:
    if folder.is_dir() and not _is_exported(folder) and any(folder.iterdir()) and not force:
        raise BatchlensError(
            f"{folder} exists, and is not a model that batchlens exported.",
            "Pass another --out, or write over its model with --force.",
        )


def destination(folder: Path, status: str) -> Path:
    """Beside `folder` if this model did not pass, and would replace another."""
    is_risky = status in ("failed", "incomplete") and (folder / ENCODER).exists()
    return folder.with_name(f"{folder.name}.failed") if is_risky else folder


def keep_other_files(old: Path, draft: Path) -> None:
    """Carry over what the user has put beside the model, such as a model card."""
    stale = _OF_THE_OLD_MODEL + (_OF_THE_OLD_TOKENIZER if _is_exported(old) else ())
    for parent, folders, files in os.walk(old):
        for path in (Path(parent, name) for name in (*folders, *files)):
            new = draft / (name := path.relative_to(old).as_posix())
            if os.path.lexists(new) or name in stale:
                continue
            if path.is_dir() and not path.is_symlink():
                new.mkdir()
            else:
                shutil.copy2(path, new, follow_symlinks=False)
