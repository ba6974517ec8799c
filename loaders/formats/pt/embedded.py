"""A pickle or a `torch.save` that lies inside another file: a tar member, an array of objects."""

from __future__ import annotations

import io
import zipfile
from typing import Any

from batchlens.loaders.formats.pt.layouts import load_bytes
from batchlens.loaders.formats.pt.unpickler import SafeUnpickler, settled


def unpickled(data: bytes) -> Any:
    if not data.startswith(b"PK"):
        return settled(load_bytes(data))
    archive = zipfile.ZipFile(io.BytesIO(data))
    if any(member.compress_type for member in archive.infolist()):
        raise ValueError("it is a compressed archive, which torch.save does not write")
    name = next(name for name in archive.namelist() if name.endswith("data.pkl"))
    root = name.removesuffix("data.pkl")

    def storage(key: str) -> memoryview:
        return memoryview(archive.read(f"{root}data/{key}"))

    return settled(SafeUnpickler(io.BytesIO(archive.read(name)), storage, load_bytes).load())
