"""safetensors. Its library wants a local path and, for bfloat16, torch, so we read the header."""

from __future__ import annotations

from batchlens.core.values import TensorArray, dtype_named
from batchlens.files import strict_json
from batchlens.loaders.file import DataFile, Read
from batchlens.loaders.formats.file_array import FileArray
from batchlens.loaders.formats.registry import TokenWindow
from batchlens.loaders.formats.token_stream import arrays_source
from batchlens.loaders.source import Source, Stage

MAX_HEADER_BYTES = 100 << 20
_DTYPES = {
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E8M0": "float8_e8m0fnu",
}


def read_safetensors(read: Read, size: int) -> dict[str, FileArray]:
    start = 8 + int.from_bytes(read(0, 8), "little")
    if start > min(size, MAX_HEADER_BYTES):
        raise ValueError(f"its header claims to be {start:,} bytes long")
    header, tensors = strict_json.parse(read(8, start)), {}
    header.pop("__metadata__", None)
    for name, entry in header.items():
        if entry["dtype"] not in _DTYPES:
            raise ValueError(f"{name} has the type {entry['dtype']}, which NumPy cannot hold")
        dtype, (first, last) = dtype_named(_DTYPES[entry["dtype"]]), entry["data_offsets"]
        tensor = FileArray(read, start + first, dtype, tuple(entry["shape"]), TensorArray)
        if first < 0 or tensor.validated(size).nbytes != last - first:
            raise ValueError(f"the shape of {name} does not fit its bytes")
        tensors[name] = tensor
    return tensors


def open_file(file: DataFile, stage: Stage | None, window: TokenWindow) -> Source:
    return arrays_source("safetensors", read_safetensors(file.read, file.size), stage, window)
