"""Frames: `FRM1`, then records of one size, each a prompt's length, a length, and 62 ids."""

from __future__ import annotations

import numpy as np

from batchlens import BatchlensError
from batchlens.core.sample import Sample
from batchlens.loaders.file import DataFile
from batchlens.loaders.source import Source, Split, Stage

SUFFIXES = (".frames",)
MAGIC = (b"FRM1",)
FRAME = np.dtype([("prompt", "<u4"), ("length", "<u4"), ("ids", "<u4", 62)])
_HEADER_BYTES = len(MAGIC[0])


class Frames(Split):
    def __init__(self, file: DataFile) -> None:
        self._file = file
        self.known = -((_HEADER_BYTES - file.size) // FRAME.itemsize)  # A cut frame counts too.

    def read(self, index: int) -> Sample:
        start = _HEADER_BYTES + index * FRAME.itemsize
        if len(stored := self._file.read(start, start + FRAME.itemsize)) < FRAME.itemsize:
            raise BatchlensError("The file ends inside it.", "Write the file again.")
        prompt, length, ids = np.frombuffer(stored, FRAME)[0]
        if not prompt <= length <= len(ids):
            raise BatchlensError(f"It claims {length} tokens, {prompt} of them the prompt.")
        labels = ids[:length].astype(np.int64)
        labels[:prompt] = -100
        return Sample(index, {"input_ids": ids[:length], "labels": labels})


def open_file(file: DataFile, stage: Stage | None) -> Source:
    if file.read(0, _HEADER_BYTES) not in MAGIC:
        raise file.damaged("it does not start with FRM1")
    return Source.of("frames", Frames(file))
