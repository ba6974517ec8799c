"""Write a source again without some rows of one split. It appears whole, or not at all."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from batchlens.core.coverage import first_names
from batchlens.core.errors import BatchlensError
from batchlens.core.printable import counted
from batchlens.core.values import Array
from batchlens.export.copy import side_files
from batchlens.export.copy.plan import CopyPlan, name_under, plan_for
from batchlens.export.copy.shards import copy_bytes, copy_shard, shards_of
from batchlens.export.write import writing
from batchlens.files.atomic import draft_folder, put_folder, replacing
from batchlens.loaders.dataset import Dataset
from batchlens.loaders.discovery.file_names import CARD
from batchlens.loaders.discovery.saved_dataset import STATE_FILE
from batchlens.loaders.file import data_file


class Dropped(NamedTuple):
    dropped: int
    kept: int
    """Of the same split. The other splits are copied as they are."""
    not_copied: list[str]
    """The files of the source's folder that are neither its data nor a description of it."""

    @property
    def warning(self) -> str:
        names = self.not_copied
        return f"Did not copy {counted(len(names), 'file')}: {first_names(names)}." if names else ""


def write_without(
    dataset: Dataset, indices: Collection[int], out: Path, force: bool = False
) -> Dropped:
    plan, split = plan_for(dataset, out, force), dataset.split
    keep = np.ones(split.count(), np.bool_)
    if outside := [index for index in indices if not 0 <= index < split.known]:
        raise split.out_of_range(outside[0])
    keep[list(indices)] = False
    if not keep.any():
        raise BatchlensError(
            f"That would drop every sample of {dataset.split_name}, so nothing was written.",
            "Name the samples to drop, not those to keep.",
        )
    with writing(out):
        if plan.is_folder:
            with draft_folder(out) as draft:
                _fill(draft, dataset, plan, keep)
                plan_for(dataset, out, force)  # Another job may have written it meanwhile.
                put_folder(draft, out)
        else:
            with replacing(out) as stream:
                copy_shard(shards_of(split, keep)[0], stream, out.name)
                plan_for(dataset, out, force)
    kept = int(keep.sum())
    return Dropped(len(keep) - kept, kept, plan.not_copied)


def _fill(folder: Path, dataset: Dataset, plan: CopyPlan, keep: Array) -> None:
    shards = {name_under(plan.root, each.path): each for each in shards_of(dataset.split, keep)}
    _require_unshared(dataset, {each.path for each in shards.values() if not each.keep.all()})
    omitted = {name for name, shard in shards.items() if shard.is_omitted}
    states = {str(PurePosixPath(name).with_name(STATE_FILE)) for name in shards}
    for name in dict.fromkeys((*plan.data, *plan.side)):
        if name in omitted:
            continue
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as stream:
            if name in shards:
                copy_shard(shards[name], stream, path.name)
            elif name in states and not keep.all():
                gone = {PurePosixPath(each).name for each in omitted}
                stream.write(side_files.new_state(plan.root / name, keep, gone))
            elif name == CARD:
                card, kept = (plan.root / name).read_bytes(), int(keep.sum())
                stream.write(side_files.new_card(card, dataset.split_name, len(keep), kept))
            else:
                copy_bytes(data_file(plan.root / name), stream)


def _require_unshared(dataset: Dataset, changed: Collection[object]) -> None:
    """A card may list one file twice. Its rows would then go from both places."""
    seen = set()
    for split in dataset.source.splits.values():
        for path in split.files.paths if split.files else ():
            if path in seen and path in changed:
                raise BatchlensError(
                    f"{dataset.request.name} lists {path} more than once.", "Name that file itself."
                )
            seen.add(path)
