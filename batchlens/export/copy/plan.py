"""Which files a copy has, and where it may be written."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from batchlens.core.errors import BatchlensError
from batchlens.export.copy.shards import INSTEAD, is_copyable
from batchlens.export.copy.side_files import side_files
from batchlens.export.copy.text import codec_named
from batchlens.export.target import require_replaceable
from batchlens.export.write import writing
from batchlens.files.remote.path import Location
from batchlens.loaders.dataset import Dataset
from batchlens.loaders.discovery.source_files import source_files
from batchlens.loaders.formats.registry import format_by_suffix
from batchlens.loaders.request import Request
from batchlens.loaders.splits import ConcatSplit

_FORMATS = ("jsonl", "json", "csv", "parquet", "arrow", "datasets")


class CopyPlan(NamedTuple):
    root: Location
    data: list[str]
    """The files of every split. All names are relative to `root`."""
    side: list[str]
    not_copied: list[str]
    is_folder: bool


def require_files(request: Request) -> None:
    """It needs only the request, so that no code is run for a source that would be refused."""
    if request.is_table:
        raise BatchlensError(f"{request.name} is a table, and batchlens writes to none.", INSTEAD)
    if request.path is None and request.url is None:
        raise BatchlensError(
            f"The samples of {request.name} come from code, so there is no file to copy.",
            "Name the file that your code reads. Its indices may differ from those of your code.",
        )


def plan_copy(dataset: Dataset) -> CopyPlan:
    """Raises if rows cannot be taken out of this source."""
    require_files(request := dataset.request)
    source, split = dataset.source, dataset.split
    if source.format not in _FORMATS:
        raise BatchlensError(
            f"{request.name} is {source.format}. Rows can be dropped from JSON Lines, JSON arrays, "
            "CSV, Parquet, Arrow and `datasets` folders.",
            INSTEAD,
        )
    if split.files is None or not (isinstance(split, ConcatSplit) or is_copyable(split)):
        raise BatchlensError(f"{request.name} does not hold one record after another.", INSTEAD)
    root = dataset.folder or split.files.folder
    data = []
    for name, each in source.splits.items():
        if each.files is None:
            hint = "Open the split that you want by itself."
            raise BatchlensError(f"The split {name} of {request.name} cannot be copied.", hint)
        root = each.files.folder if isinstance(each, ConcatSplit) else root
        data += each.files.paths
    if len(data) == 1 and source.format != "datasets" and not _names_folder(request):
        return CopyPlan(data[0].parent, [data[0].name], [], [], is_folder=False)
    if (named := request.path) and all(Path(str(path)).is_relative_to(named) for path in data):
        root = named  # The files of a config are named from the card's folder, above this one.
    names = list(dict.fromkeys(name_under(root, path) for path in data))
    others = sorted(_names_under(root, source_files(request)).difference(names))
    is_whole = not request.selected_paths and not glob.has_magic(request.name)
    side = side_files(root, names, others, source.format == "datasets", is_whole)
    return CopyPlan(root, names, side, [name for name in others if name not in side], True)


def _names_folder(request: Request) -> bool:
    return request.path is not None and request.path.is_dir()


def name_under(root: Location, path: Location) -> str:
    """A `state.json` may name any path, and none must lead out of the copy."""
    name = os.path.relpath(str(path), str(root))
    if ".." in PurePosixPath(name).parts:
        raise BatchlensError(f"{path} is outside {root}, so the folder cannot be copied.")
    return name


def _names_under(root: Location, files: Iterable[Path]) -> set[str]:
    return {
        name for file in files if not (name := os.path.relpath(file, str(root))).startswith(".")
    }


def plan_for(dataset: Dataset, out: Path, force: bool) -> CopyPlan:
    """The plan of a copy at `out`. Raises if that must not be written."""
    plan = plan_copy(dataset)
    names_file = format_by_suffix(out.name) is not None and not out.is_dir()
    if plan.is_folder and names_file:
        if len(plan.data) > 1 or dataset.source.format == "datasets":
            folder = out.with_name(out.name.partition(".")[0] or "clean")
            raise BatchlensError(
                f"{dataset.request.name} is a folder of {dataset.source.format}, and stays one.",
                f"Name a folder, as in --out {folder}.",
            )
        plan = plan._replace(side=[], not_copied=plan.side + plan.not_copied, is_folder=False)
    with writing(out):
        _require_outside(dataset, out)
        if plan.is_folder:
            _require_folder(dataset, plan, out, force)
        else:
            _require_same_format(dataset, PurePosixPath(plan.data[0]).name, out)
            require_replaceable(dataset, out, force)
    return plan


def _require_outside(dataset: Dataset, out: Path) -> None:
    request = dataset.request
    if request.path is None or not request.path.is_dir():
        return
    for name in request.selected_paths or [""]:
        if (folder := request.path / name).is_dir() and _is_inside(out, folder):
            raise BatchlensError(
                f"{out} would be part of the data being read.", f"Name a place outside {folder}."
            )


def _is_inside(path: Path, folder: Path) -> bool:
    return path.resolve().is_relative_to(folder.resolve())


def _require_same_format(dataset: Dataset, name: str, out: Path) -> None:
    format = dataset.source.format
    example = f"as in --out {cleaned_name(name)}"
    if out.is_dir() or str(out) == "-":
        raise BatchlensError(f"The copy of {name} is a file.", f"Name one, {example}.")
    is_other = format_by_suffix(out.name) not in (None, format, format_by_suffix(name))
    if is_other or (format in ("parquet", "arrow") and codec_named(out.name)):
        raise BatchlensError(
            f"{name} is {format}, and its copy stays so.", f"Keep the suffix, {example}."
        )


def suggested_path(dataset: Dataset, folder: Path) -> Path:
    """A free name in `folder` or, if that is inside the source, beside the source."""
    plan = plan_copy(dataset)
    source = plan.root.absolute()
    if plan.is_folder and isinstance(source, Path) and _is_inside(folder, source):
        folder = source.resolve().parent
    name = (source.resolve() if isinstance(source, Path) else source).name
    names = (cleaned_name(name if plan.is_folder else plan.data[0], n) for n in count(1))
    return next(folder / each for each in names if not os.path.lexists(folder / each))


def cleaned_name(name: str, number: int = 1) -> str:
    """`chats-clean.jsonl.gz` for `chats.jsonl.gz`."""
    suffixes = PurePosixPath(name).suffixes if format_by_suffix(name) else []
    suffix = "".join(suffixes[-2 if codec_named(name) else -1 :])
    return f"{name.removesuffix(suffix)}-clean{f'-{number}' if number > 1 else ''}{suffix}"


def _require_folder(dataset: Dataset, plan: CopyPlan, out: Path, force: bool) -> None:
    """`force` replaces an earlier copy, and never deletes a file that the new one lacks."""
    if str(out) == "-" or (out.exists() and not out.is_dir()):
        raise BatchlensError(f"{out} is not a folder, and the copy is one.", "Name a new folder.")
    if not (held := [file for file in out.rglob("*") if file.is_symlink() or not file.is_dir()]):
        return
    if not _identities(held).isdisjoint(_identities(source_files(dataset.request))):
        raise BatchlensError(f"{out} holds data that is being read.", "Name another folder.")
    wanted = {*plan.data, *plan.side}
    if foreign := sorted({str(file.relative_to(out)) for file in held} - wanted):
        raise BatchlensError(
            f"{out} holds {foreign[0]}, which the copy would not have.",
            "Name another folder, or remove this one.",
        )
    if not force:
        raise BatchlensError(f"{out} exists.", "Name another folder, or replace it with --force.")


def _identities(files: Iterable[Path]) -> set[tuple[int, int]]:
    found = set()
    for file in files:
        with suppress(OSError):  # A link may be broken.
            found.add(((status := file.stat()).st_dev, status.st_ino))
    return found
