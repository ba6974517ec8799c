"""A model's logits at chosen positions, a few at a time.

The forward pass is stopped at the output layer, and that layer is then run on slices of its input.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from .checkpoint import library

_LOGITS_AT_ONCE = 1 << 24


class _ReachedHead(Exception):
    """Its argument is what the output layer was about to get."""


class LogitReader:
    """`probe` is a short input. It shows which way of slicing gives this model's own logits."""

    def __init__(self, model: Any, probe: Mapping[str, Any]) -> None:
        self._model, self._head = model, model.get_output_embeddings()
        self._one_token = {name: ids[:, :1] for name, ids in probe.items()}
        expected = self._forward(probe)[0]
        self.size = int(expected.shape[-1])
        self._project = self._projection(probe, expected)

    @property
    def is_sliced(self) -> bool:
        return self._project is not None

    def slices(self, batch: Mapping[str, Any], rows: Any, positions: Any) -> Iterator[Any]:
        """The logits at each (row, position), in order and as float32."""
        states = self._hidden(batch) if self._project else self._forward(batch)
        step = max(_LOGITS_AT_ONCE // self.size, 1)
        for at in zip(rows.split(step), positions.split(step), strict=True):
            yield (self._project(states[at]) if self._project else states[at]).float()

    def _projection(self, probe: Mapping[str, Any], expected: Any) -> Callable[[Any], Any] | None:
        # Even the least difference means that the model caps or scales what its head gives.
        for project in (self._through_head, self._through_model):
            with suppress(Exception):
                if library("torch").equal(
                    project(self._hidden(probe)[0]).float(), expected.float()
                ):
                    return project
        return None

    def _forward(self, batch: Mapping[str, Any]) -> Any:
        return self._model(**batch, use_cache=False, return_dict=True).logits

    def _hidden(self, batch: Mapping[str, Any]) -> Any:
        def stop(head: Any, given: tuple[Any, ...]) -> None:
            raise _ReachedHead(given[0])

        with self._head.register_forward_pre_hook(stop):
            try:
                self._forward(batch)
            except _ReachedHead as reached:
                return reached.args[0]
        raise LookupError("the model does not call its output layer")

    def _through_head(self, hidden: Any) -> Any:
        return self._head(hidden[None])[0]

    def _through_model(self, hidden: Any) -> Any:
        """Run the model on one token, and give its head `hidden` instead of that token's state."""
        with self._head.register_forward_pre_hook(lambda head, given: (hidden[None],)):
            return self._forward(self._one_token)[0]
