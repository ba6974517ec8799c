"""A clip or a picture that a row names, and does not hold."""

from __future__ import annotations

from pathlib import Path

from batchlens.core.errors import SampleError, reason

_MAX_BYTES = 256 << 20


def named_file(path: Path) -> bytes:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise SampleError(f"is larger than the limit of {_MAX_BYTES >> 20} MB")
        if not path.is_file():  # Reading a pipe would never end.
            raise SampleError("is not a file")
        return path.read_bytes()
    except (OSError, ValueError) as error:
        raise SampleError(f"cannot be opened: {reason(error)}") from error
