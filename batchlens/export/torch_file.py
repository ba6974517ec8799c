"""A list of samples in the layout of `torch.save`, written without torch.

It holds only what `torch.load` accepts by default: tensors, containers, numbers and strings.
"""

from __future__ import annotations

import io
import pickle
import pickletools
import sys
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from batchlens.core.sample import Sample
from batchlens.core.values import PLAIN, Array, is_real
from batchlens.loaders.pt.unpickler import STORAGE_DTYPES
from batchlens.storage.strict_json import as_text

# Where two storage classes share a dtype, the first is the plain one.
_STORAGE_OF = {dtype: name for name, dtype in reversed(STORAGE_DTYPES.items())}


def torch_file(samples: Sequence[Sample]) -> bytes:
    writer = _Pickle()
    body = pickle.PROTO + b"\x02" + writer.value(list(samples)) + pickle.STOP
    members = {"data.pkl": body, "byteorder": sys.byteorder.encode(), "version": b"3\n"}
    members |= {f"data/{key}": data for key, data in enumerate(writer.storages)}
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in members.items():
            archive.writestr(f"archive/{name}", data)
    return content.getvalue()


def _global(module: str, name: str) -> bytes:
    return pickle.GLOBAL + f"{module}\n{name}\n".encode()


def _tuple(*parts: bytes) -> bytes:
    return pickle.MARK + b"".join(parts) + pickle.TUPLE


def _plain(value: Any) -> bytes:
    """The opcodes of a plain value, without the pickle's first and last."""
    return pickletools.optimize(pickle.dumps(value, 2))[2:-1]


class _Pickle:
    """Spelled out, because `pickle` will only name a function that it can import."""

    def __init__(self) -> None:
        self.storages: list[bytes] = []

    def value(self, value: Any) -> bytes:
        if isinstance(value, np.ndarray):
            if is_real(value) or value.dtype.kind == "c":
                return self._tensor(value)
            return self.value(value.astype(str).tolist())
        if isinstance(value, Mapping):
            items = b"".join(self.value(key) + self.value(part) for key, part in value.items())
            return pickle.EMPTY_DICT + pickle.MARK + items + pickle.SETITEMS
        if isinstance(value, list):
            items = b"".join(map(self.value, value))
            return pickle.EMPTY_LIST + pickle.MARK + items + pickle.APPENDS
        if value == b"":  # pickle would call `bytes`, which torch does not allow.
            return _global("_codecs", "encode") + _plain(("", "latin1")) + pickle.REDUCE
        if type(value) in PLAIN:
            return _plain(value)
        return _plain(as_text(value))

    def _tensor(self, array: Array) -> bytes:
        key, name = str(len(self.storages)), array.dtype.name
        self.storages.append(array.tobytes())
        if name in _STORAGE_OF:
            kind, count = _global("torch", f"{_STORAGE_OF[name]}Storage"), array.size
            version, dtype = "v2", b""
        else:
            kind, count = _global("torch.storage", "UntypedStorage"), array.nbytes
            version, dtype = "v3", _global("torch", name)
        storage = _tuple(_plain("storage"), kind, _plain(key), _plain("cpu"), _plain(count))
        strides = tuple(int(np.prod(array.shape[axis + 1 :])) for axis in range(array.ndim))
        hooks = _global("collections", "OrderedDict") + pickle.EMPTY_TUPLE + pickle.REDUCE
        geometry = b"".join(map(_plain, (0, array.shape, strides, False)))
        arguments = _tuple(storage + pickle.BINPERSID, geometry, hooks, dtype)
        return _global("torch._utils", f"_rebuild_tensor_{version}") + arguments + pickle.REDUCE
