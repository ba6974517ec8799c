"""The columns of a pickled TensorDict, and of verl's DataProto, which wraps one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from batchlens.core.values import Opaque, normalise
from batchlens.loaders.formats.pt.arrays import LazyTensor, TensorStorage
from batchlens.loaders.formats.pt.layouts import unpickle
from batchlens.loaders.formats.pt.unpickler import resolve

_MAX_DEPTH = 4


def columns_of(content: Any, depth: int = 0) -> Any:
    """Anything else is returned as it is."""
    if not isinstance(content, Opaque) or depth > _MAX_DEPTH:
        return content
    match content.name.rpartition(".")[2], content.state:
        case "DataProto", (tensors, dict(others), dict(meta_info)):
            columns = {**_proto_tensors(tensors, depth), **others}
            return columns | ({"meta_info": meta_info} if meta_info else {})
        case "_rebuild_tensordict_files_consolidated", (dict(metadata), LazyTensor() as storage):
            return _consolidated(metadata, memoryview(normalise(storage)), depth)
        case ("_make_td", (_, {"_tensordict": dict(columns)})) | (
            "TensorDict",
            {"_tensordict": dict(columns)},
        ):
            return {name: columns_of(resolve(c, 0), depth + 1) for name, c in columns.items()}
    return content


def _proto_tensors(stored: Any, depth: int) -> Mapping[str, Any]:
    match stored:
        case (_, _, dict(encoded)):  # With VERL_DATAPROTO_SERIALIZATION_METHOD=numpy.
            return {name: _decoded(each) for name, each in encoded.items()}
        case bytes():
            stored = columns_of(unpickle(stored), depth + 1)
    if not isinstance(stored, dict | None):
        raise ValueError("the batch of its DataProto is not a TensorDict")
    return stored or {}


def _decoded(encoded: Any) -> Any:
    if len(encoded) == 2:  # A nested tensor: its layout, and its rows.
        return [_tensor(dtype, shape, normalise(data)) for dtype, shape, data in encoded[1]]
    dtype, shape, data = encoded
    return _tensor(dtype, shape, normalise(data))


def _consolidated(metadata: Mapping[str, Any], storage: memoryview, depth: int) -> dict[str, Any]:
    """Each tensor is a range of the bytes of one storage."""
    columns: dict[str, Any] = {}
    for name, (dtype, shape, start, stop, *_) in metadata["leaves"].items():
        columns[name] = _tensor(dtype, shape, storage[start:stop])
    for name in [name for name in columns if name.startswith("<NJT_VALUES>")]:
        key = name.removeprefix("<NJT_VALUES>")
        values, offsets = columns.pop(name), normalise(columns.pop(f"<NJT_OFFSETS>{key}"))
        lengths = normalise(columns.pop(f"<NJT_LENGTHS>{key}", None))
        stops = offsets[1:] if lengths is None else offsets[:-1] + lengths
        columns[key] = [values[start:stop] for start, stop in zip(offsets, stops, strict=False)]
    for name, (value, *_) in metadata["non_tensors"].items():
        columns[name] = value
    for name, nested in metadata.items() if depth < _MAX_DEPTH else ():
        if isinstance(nested, dict) and "leaves" in nested:
            columns[name] = _consolidated(nested, storage, depth + 1)
    return columns


def _tensor(dtype: str, shape: Any, data: Any) -> LazyTensor:
    """It checks its shape against its bytes when it is read."""
    dtype, strides = dtype.removeprefix("torch."), [1] * len(shape)
    for axis in reversed(range(len(shape) - 1)):
        strides[axis] = strides[axis + 1] * int(shape[axis + 1])
    storage = TensorStorage(lambda _: memoryview(data), "", dtype, swapped=False)
    return LazyTensor(storage, dtype, 0, tuple(map(int, shape)), tuple(strides), None)
