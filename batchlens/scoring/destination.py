"""Which folder a run writes to, and whether it resumes there."""

from __future__ import annotations

import os
from pathlib import Path

from batchlens.core.errors import BatchlensError
from batchlens.files.cache import DiskCache
from batchlens.loaders.dataset import Dataset
from batchlens.scoring.folder import MANIFEST, Manifest, ScoreFolder
from batchlens.scoring.model import GUESSES, ScoringModel
from batchlens.scoring.rows import collator_of

_DEFAULT_FOLDERS = DiskCache("scores", version=1, suffix="")
_DIFFERENCES = ("another source", "another split", "another collator", "another --max-seq-len")


def destination(dataset: Dataset, model: str, out: str | None) -> ScoreFolder:
    """Without `out`, a folder in the cache for this data and this model."""
    if out is None:
        place = os.path.realpath(model) if os.path.lexists(model) else model
        return ScoreFolder(_DEFAULT_FOLDERS.path([str(Path.cwd()), place, *_subject(dataset)]))
    folder, source = ScoreFolder(Path(out).expanduser()), dataset.request.path
    is_folder = source and source.is_dir() and not dataset.request.selected_paths
    if source and is_folder and folder.path.resolve().is_relative_to(source.resolve()):
        raise BatchlensError(
            f"{out} is inside the source, where the scores would be taken for data.",
            "Name a folder beside it.",
        )
    if not folder.is_unused:
        if not (folder.path / MANIFEST).is_file():
            raise BatchlensError(f"{out} exists, and holds no scores.", "Name a new folder.")
        folder.manifest()
    return folder


def prepare(folder: ScoreFolder, dataset: Dataset, model: ScoringModel, replace: bool) -> Manifest:
    """Resume if the folder has scores of this data under these weights. Else start it anew."""
    subject = _subject(dataset)
    is_used = not folder.is_unused  # Asked now, since another run may start while the model loads.
    if (folder.path / MANIFEST).exists():
        stored = folder.manifest()
        others = [text for text, a, b in zip(_DIFFERENCES, stored, subject, strict=False) if a != b]
        if stored.fingerprint != model.fingerprint:
            others.append(f"other weights ({stored.model})")
        if not others:
            return stored
        if not replace:
            raise BatchlensError(
                f"{folder.path} holds scores that were made with {others[0]}.",
                "Name another folder, or replace them with --force.",
            )
    facts = model.facts  # If the model cannot be loaded, nothing is deleted.
    if is_used:
        folder.clear()
    folder.start(manifest := Manifest(*subject, model.name, model.fingerprint, *facts, GUESSES))
    return manifest


def _subject(dataset: Dataset) -> tuple[str, str, str | None, int | None]:
    request = dataset.request
    source = request.name
    if request.path is not None:
        source = " ".join([os.path.realpath(request.path), *request.selected_paths])
    return source, dataset.split_name, collator_of(dataset), dataset.max_length
