"""What the values of a file without a header tell: their type, and whether they are token ids."""

from __future__ import annotations

import re

import numpy as np

from batchlens.core.values import Array
from batchlens.loaders.file import DataFile

_PROBE_BYTES = 1 << 15
_MAX_ID = 1 << 22
_MIN_VALUES = 256  # Fewer say too little about what they are.
# A word, or a short one and then a small number. Few ids spell two letters, so this is no chance.
_MAGIC = re.compile(rb"[A-Z]{4}[\w.-]*|[\w.-]{7,}|[A-Za-z]{3}[\w.-]*(?=.{0,8}\0\0\0)", re.DOTALL)
_TEXT = re.compile(r"[^\0-\x08\x0e-\x1f\ufffd]{16,}")
_HEADER_SIZES = (64, 128, 256, 512, 1024, 2048, 4096)


def _probe(file: DataFile) -> bytes:
    """Its start, middle and end."""
    if file.size <= 3 * _PROBE_BYTES:
        return file.read(0, file.size // 8 * 8)
    offsets = (0, file.size // 16 * 8, (file.size - _PROBE_BYTES) // 8 * 8)
    return b"".join(file.read(offset, offset + _PROBE_BYTES) for offset in offsets)


def infer_dtype(file: DataFile) -> str:
    return _dtype_of(_probe(file))


def _dtype_of(raw: bytes) -> str:
    """Ids stay under about a million, so the upper 16 bits of a uint32 id are 0, or nearly."""
    words = np.frombuffer(raw, "<u4")
    nonzero = words[words != 0]
    if not len(nonzero):
        return "<u2"
    if not words[1::2].any():
        return "<i8"
    # Two uint16 ids of a tiny vocabulary also look like one uint32, but with a small lower half.
    limit = 1 << 20 if (nonzero & 0xFFFF).max() > 255 else 1 << 16
    return "<u4" if (nonzero < limit).mean() > 0.99 else "<u2"


def why_not_tokens(file: DataFile) -> str | None:
    """A clause, or None if the file looks like ids from its first byte on."""
    raw = _probe(file)
    if _TEXT.fullmatch(raw[:4096].decode(errors="replace").rstrip("\ufffd")):
        return "it holds text"
    if magic := _MAGIC.match(raw[:32]):
        return f"it starts with a header ({magic[0].decode()})"
    if (values := _other_values(raw)) is not None:
        return f"it seems to hold {values}"
    if _has_counts(raw, file.size) or _has_padded_header(raw) or _has_huge_start(raw):
        return "it seems to start with a header"
    return None


def _has_counts(raw: bytes, size: int) -> bool:
    """Whether one of its first numbers, or the product of two, gives the size of the rest."""
    words = np.frombuffer(raw[:32], "<u4").tolist()
    if len(words) > 1 and words[1] == 4 * (words[0] + 2) and words[1] < size:  # Items and offsets.
        table = np.frombuffer(raw[4 : words[1]], "<u4")
        return int(table[-1]) == size or len(table) <= words[0]  # The probe may end before it does.
    width = np.dtype(_dtype_of(raw)).itemsize
    for at, word in enumerate(words):
        is_64_bit = at % 2 == 0 and words[at + 1 : at + 2] == [0]
        # Any wide id could be a count by chance, so there it must come first or be wider still.
        counts = [word] if not at or width == 2 or (is_64_bit and width == 4) else []
        counts += [word * words[at - 1]] if at in (1, 2) else []
        rest = size - 4 * at - (8 if is_64_bit else 4)
        if rest >= 256 and any(rest in (count, count * width) for count in counts):
            return True
    return False


def _has_padded_header(raw: bytes) -> bool:
    """A few numbers and then zeros up to a round size, in a file with no other run of zeros."""
    gap = bytes(32)
    return any(
        raw[size // 2 : size] == bytes(size // 2)
        and any(raw[:8])
        and any(raw[size : size + 8])
        and len(raw) > 3 * size
        and gap not in raw[size:]
        for size in _HEADER_SIZES
    )


def _has_huge_start(raw: bytes) -> bool:
    """Wide ids leave room to tell a magic number from an id."""
    if len(raw) < 1024 or _dtype_of(raw[64:]) == "<u2":
        return False
    is_huge = np.frombuffer(raw, "<i4") > _MAX_ID
    return bool(is_huge[:16].any() and not is_huge[16:].any())


def _other_values(raw: bytes) -> str | None:
    """Any bytes can be read as uint16, so that type needs a closer look."""
    ids = np.frombuffer(raw, "<u2")
    if len(ids) < _MIN_VALUES or not ids.any() or _dtype_of(raw) != "<u2":
        return None
    if _are_floats(raw):
        return "floating-point numbers"
    if not (ids & 0xFEFE).any() and (ids == 0x0101).any():
        return "a mask of zeros and ones"
    # The last ids of a vocabulary are rare or special. Small negative numbers would be many there.
    top = ids[ids >= 0xFF00]
    if len(top) > len(ids) / 20 and len(np.unique(top)) > 16:
        return "signed numbers"
    expected = len(ids) / 16
    counts = np.bincount(ids >> 12, minlength=16)
    if counts.min() and ((counts - expected) ** 2 / expected).sum() < 50:
        return "random or compressed bytes"
    high, low = (ids >> 8).astype(int), (ids & 0xFF).astype(int)
    is_smooth = (high > 8) & (abs(high - low) <= 8)
    if is_smooth.mean() > 0.5 and len(np.unique(ids[is_smooth])) > 16:
        return "single bytes, such as pixels"
    return None


def _are_floats(raw: bytes) -> bool:
    """Read as floats, ids have sizes all over the range. bfloat16 passes for float32."""
    for dtype, least, most in (("<f8", 1e-9, 1e9), ("<f4", 1e-9, 1e9), ("<f2", 1e-4, 1e3)):
        values: Array = np.frombuffer(raw, dtype)
        with np.errstate(invalid="ignore"):
            values = values[values != 0]
            is_usual = (abs(values) > least) & (abs(values) < most)
            # Half of all ids are a usual float16, so ask for both signs too.
            is_mixed = dtype != "<f2" or 0.25 < (values < 0).sum() / max(len(values), 1) < 0.75
        if is_mixed and is_usual.sum() > 0.95 * len(values) and len(np.unique(values)) > 16:
            return True
    return False
