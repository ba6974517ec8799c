"""Atomic writes: a file or a folder appears complete or not at all."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import IO, BinaryIO

DRAFTS = ".batchlens-*.tmp"


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write beside `path`, and move the result over it only once it is complete."""
    if path.exists() and not path.is_file():  # A pipe or a device must not be replaced.
        with path.open("wb") as stream:
            yield stream
        return
    path = path.resolve()
    with _draft(path) as (draft, stream):
        yield stream
        stream.close()
        with suppress(FileNotFoundError):
            shutil.copymode(path, draft)
        draft.replace(path)


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as stream:
        stream.write(content)


def write_new(path: Path, content: bytes | Callable[[BinaryIO], None]) -> Path:
    """Write to `path`, or to `name-2.ext` and so on if that is taken. Returns the path used."""
    with _draft(path) as (draft, stream):
        if callable(content):
            content(stream)
        else:
            stream.write(content)
        stream.close()
        for number in count(1):
            target = path if number == 1 else path.with_stem(f"{path.stem}-{number}")
            if _link_if_free(draft, target):
                break
    return target


def scratch_file(stream: BinaryIO) -> IO[bytes]:
    """A temporary file, on the disk of the draft that is being written: /tmp may be memory."""
    from tempfile import TemporaryFile

    name = Path(str(getattr(stream, "name", "")))
    return TemporaryFile(dir=name.parent if name.match(DRAFTS) else None)


@contextmanager
def draft_folder(beside: Path) -> Iterator[Path]:
    """An empty folder to fill, which is removed at the end unless `put_folder` has moved it."""
    scratch = _temporary_path(beside.resolve())
    try:
        (draft := scratch / "new").mkdir(parents=True)
        yield draft
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def put_folder(draft: Path, path: Path) -> None:
    """Move a `draft_folder` to `path`. The old folder is deleted when the `with` block ends."""
    path, previous = path.resolve(), draft.with_name("previous")
    try:
        if path.is_dir():
            path.rename(previous)
        draft.rename(path)
    finally:
        if previous.exists() and not path.exists():  # It was stopped between the two moves.
            previous.rename(path)


def _temporary_path(path: Path) -> Path:
    return path.with_name(DRAFTS.replace("*", os.urandom(6).hex()))


def _link_if_free(draft: Path, target: Path) -> bool:
    try:
        os.link(draft, target)
    except FileExistsError:
        return False
    except OSError:  # Object stores and FAT have no hard links.
        if os.path.lexists(target):
            return False
        draft.replace(target)
    return True


@contextmanager
def _draft(path: Path) -> Iterator[tuple[Path, BinaryIO]]:
    with suppress(FileExistsError):  # If it is a file, `open` gives a clearer error.
        path.parent.mkdir(parents=True, exist_ok=True)
    draft = _temporary_path(path)
    try:
        with draft.open("xb") as stream:
            yield draft, stream
    finally:
        with suppress(FileNotFoundError, NotADirectoryError):
            draft.unlink()
