"""A private copy of a batch, made on the training thread, before the trainer can change it."""

from __future__ import annotations

import sys
from collections import UserDict
from enum import Enum
from typing import Any, TypeAlias

import numpy as np

from batchlens.core.values import MAX_DEPTH, PLAIN_TYPES, Opaque, as_mapping
from batchlens.runs.format.batch_file import SCALARS

Spares: TypeAlias = dict[str, tuple[Any, Any, Any, int]]
"""By field: a tensor that is free to be overwritten, and its shape, dtype and bytes."""

_OVERHEAD_BYTES = 1024
_ITEM_BYTES = 32


class BatchCopy:
    """`value` may be read once `wait` has returned, which only the writer calls."""

    skipped_type: str | None = None
    """The class of a value that could not be copied. Only its name is recorded."""
    _events: tuple[Any, ...] = ()

    def __init__(self, value: Any, spares: Spares | None = None) -> None:
        """A dict of CPU tensors is copied inline: after a step, cold caches make calls slow."""
        self.bytes = _OVERHEAD_BYTES
        torch: Any = sys.modules.get("torch")
        self._torch = torch
        if type(value) is not dict and isinstance(value, UserDict):
            value = value.data
        if not spares or type(value) is not dict:
            self.value = self._copy(value, 0)
            return
        plain, strided = torch.Tensor, torch.strided
        self.value = copied = {}
        for key, part in value.items():
            if key in spares and type(part) is plain and part.is_cpu and part.layout is strided:
                spare, shape, dtype, size = spares[key]
                if part.shape == shape and part.dtype is dtype and not part.requires_grad:
                    copied[key] = spare.copy_(part)
                    self.bytes += size
                    del spares[key]
                    continue
            copied[key if type(key) is str else self._copy(key, 1)] = self._copy(part, 1)

    def wait(self) -> Any:
        for event in self._events:
            event.synchronize()
        return self.value

    def spares(self) -> Spares:
        """Tensors to reuse for the next batch once this is written, which avoids page faults."""
        fields = self.value if self._torch and type(self.value) is dict else {}
        return {
            key: (part, part.shape, part.dtype, part.nbytes)
            for key, part in fields.items()
            if type(part) is self._torch.Tensor and part.is_cpu and not part.is_inference()
        }

    def _copy(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if self._torch is not None and isinstance(value, self._torch.Tensor):
            return self._tensor(value)
        if kind in PLAIN_TYPES:
            self.bytes += len(value) if kind is str or kind is bytes else _ITEM_BYTES
            return value
        if depth > MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} deep, or contains itself")
        if kind is not dict and isinstance(value, UserDict):
            return self._copy(value.data, depth)
        if (parts := value if kind is dict else as_mapping(value)) is not None:
            depth += 1
            return {
                key if type(key) is str else self._copy(key, depth): self._copy(part, depth)
                for key, part in parts.items()
            }
        if isinstance(value, np.ndarray):
            if value.dtype.hasobject:
                return self._copy(value.tolist(), depth + 1)
            self.bytes += value.nbytes
            return np.array(value, order="C")
        if isinstance(value, list | tuple | set | frozenset | range):
            if {int, float}.issuperset(map(type, value)):
                self.bytes += _ITEM_BYTES * len(value)
                items = list(value)
            else:
                items = [self._copy(item, depth + 1) for item in value]
            return tuple(items) if isinstance(value, tuple) else items
        return self._other(value, depth)

    def _tensor(self, tensor: Any) -> Any:
        if tensor.layout is not self._torch.strided:
            return self._opaque(tensor)
        self.bytes += tensor.nbytes
        tensor = tensor.detach() if tensor.requires_grad else tensor
        if tensor.is_cuda:  # Queued on the stream, into pinned memory: nothing waits for the GPU.
            copy = tensor.contiguous().to("cpu", non_blocking=True)
            event = self._torch.cuda.Event(blocking=True)  # So that the writer does not spin on it.
            event.record(self._torch.cuda.current_stream(tensor.device))
            self._events += (event,)
            return copy
        # Not through `numpy()`, after which the trainer could no longer resize its tensor.
        return tensor.clone(memory_format=self._torch.contiguous_format)

    def _other(self, value: Any, depth: int) -> Any:
        if isinstance(value, Enum):
            return self._copy(value.value, depth + 1)
        if isinstance(value, (np.generic, *SCALARS)):
            return value
        if type(value).__module__.startswith("jax") and hasattr(value, "nbytes"):
            self.bytes += value.nbytes
            return value  # It cannot change, and fetching it now would wait for its device.
        if hasattr(value, "__array__") or hasattr(value, "__array_interface__"):
            return self._copy(np.asarray(value), depth + 1)
        if not depth and getattr(value, "__dict__", None):
            # A batch class of the user's own. Deeper down, an object may well be a whole model.
            return self._copy({k: v for k, v in vars(value).items() if k[:1] != "_"}, 1)
        return self._opaque(value)

    def _opaque(self, value: Any) -> Opaque:
        self.skipped_type = f"{type(value).__module__}.{type(value).__qualname__}"
        return Opaque(self.skipped_type)
