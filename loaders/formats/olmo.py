"""SFT data for OLMo, as open-instruct writes it: a stream of ids, and its loss mask beside it.

Despite their suffix, neither file has a header. A `.csv.gz` may list the documents.
"""

from __future__ import annotations

import io
from dataclasses import replace
from typing import Any

import numpy as np

from batchlens.core.errors import BatchlensError, reason
from batchlens.core.values import Array
from batchlens.files.text import decode
from batchlens.loaders.file import DataFile
from batchlens.loaders.formats.compressed import decompressed
from batchlens.loaders.formats.file_array import FileArray, only_int_vector
from batchlens.loaders.formats.npy import read_npy
from batchlens.loaders.formats.raw_tokens import infer_dtype
from batchlens.loaders.formats.registry import TokenWindow, olmo_pair
from batchlens.loaders.formats.token_stream import (
    FIELD,
    DocumentSplit,
    integer_dtype,
    raw_ids,
    require_same_count,
    stream_source,
)
from batchlens.loaders.source import Source, Stage
from batchlens.loaders.structure import source_of

_MASK = "labels_mask"


def _saved_array(file: DataFile) -> Any:
    """The array, if `numpy.save` wrote the file after all."""
    file.refuse_pointer()
    has_header = file.read(0, 6) == np.lib.format.MAGIC_PREFIX
    return read_npy(file.read, file.size) if has_header else None


def _mask(file: DataFile) -> Any:
    if (saved := _saved_array(file)) is not None:
        return saved
    if file.read(0, 1 << 15).strip(b"\0\1"):
        raise file.damaged("it holds other bytes than the 0 and 1 of a mask")
    return FileArray(file.read, 0, np.dtype(bool), (file.size,))


def _dtype(file: DataFile, tokens: int) -> str:
    """The sizes tell it. The values must agree, or a file that was cut in half would pass."""
    inferred, width = infer_dtype(file), file.size / max(tokens, 1)
    return f"<u{width:.0f}" if width in (1, np.dtype(inferred).itemsize) else inferred


def _document_ends(file: DataFile, tokens: int) -> Array:
    table = decompressed(file)
    try:
        text = io.StringIO(decode(table.read(0, table.size)) or "0,0")
        starts, ends = np.loadtxt(text, np.int64, delimiter=",", ndmin=2).T
    except ValueError as error:
        raise file.damaged(reason(error)) from error
    if not np.array_equal(np.append(starts, tokens), np.append(0, ends)):
        raise file.damaged(f"its documents do not cover the {tokens:,} tokens end to end")
    return np.asarray(ends)


def open_file(file: DataFile, stage: Stage | None, window: TokenWindow) -> Source:
    names = olmo_pair(file.path.name)
    if names is None or (ids_file := file.beside(names[0])) is None:
        raise BatchlensError(
            f"{file.path} has no {names[0] if names else 'token_ids_part_N.npy'} beside it.",
            "Put the ids and their mask in one folder.",
        )
    mask_file = file.beside(names[1])
    mask = _mask(mask_file) if mask_file else ()
    guessed = None
    if (ids := _saved_array(ids_file)) is None:
        named = window.dtype or (_dtype(ids_file, len(mask)) if mask_file else None)
        ids = raw_ids(ids_file, integer_dtype(named or infer_dtype(ids_file)))
        guessed = None if named else ids.dtype
    if mask_file:
        require_same_count(ids_file, len(ids), mask_file, len(mask))

    fields = {FIELD: ids, _MASK: mask} if mask_file else {FIELD: ids}
    if only_int_vector({FIELD: ids}) is None:
        source = source_of(fields, "olmo", stage)
    elif window.length is None and (index := ids_file.with_suffix(".csv.gz")):
        source = Source.of("olmo", DocumentSplit(fields, _document_ends(index, len(ids)), index))
    else:
        source = stream_source("olmo", fields, window, guessed)
    notes = () if mask_file else (f"{names[1]} is missing, so no token is shown as masked.",)
    return replace(source, notes=(*source.notes, *notes))
