"""The loss of tokens under a model. It has a process of its own, the only one to see a GPU."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

from . import runtime
from .checkpoint import first_line, library, load_model
from .logits import LogitReader
from .naming import UsageError
from .wire import to_wire

_GUESSES = 3
_WEIGHTS_AT_ONCE = 1 << 22
_PROBE = [5, 6, 7, 8]
_POSITION_OFFSET = 2  # BART and OPT have that many rows more than they have positions.


class Scorer:
    """Each public method answers a request."""

    def __init__(self, setup: Mapping[str, Any]) -> None:
        self._setup = setup

    def open(self) -> dict[str, Any]:
        runtime.seed("model")
        self._torch = torch = library("torch")
        self._model = model = load_model(self._setup)
        self._is_seq2seq = bool(model.config.is_encoder_decoder)
        embedding = model.get_input_embeddings().weight
        self._device = embedding.device
        names = ("input_ids", "decoder_input_ids")[: 1 + self._is_seq2seq]
        probe = {name: self._padded([_PROBE]) % len(embedding) for name in names}
        try:
            with torch.inference_mode():
                self._logits = LogitReader(model, probe)
        except Exception as error:
            cause = f"{self._setup['name']} gives no logits for token ids: {first_line(error)}."
            raise UsageError(cause, "score takes a causal or seq2seq language model.") from None
        return {
            "is_seq2seq": self._is_seq2seq,
            "vocabulary": min(len(embedding), self._logits.size),
            "max_positions": self._learned_positions(),
            "is_sliced": self._logits.is_sliced,
        }

    def fingerprint(self) -> str:
        """For a model that code built, and so has no files to compare."""
        weights = filter(self._torch.is_tensor, self._model.state_dict().values())
        parts = (part for each in weights for part in each.flatten().split(_WEIGHTS_AT_ONCE))
        sums = [float(part.cpu().double().abs().sum()) for part in parts]
        return hashlib.sha256(" ".join(f"{total:.9g}" for total in sums).encode()).hexdigest()

    def score(self, rows: Sequence[Mapping[str, Any]]) -> Any:
        """The losses, likeliest tokens and their probabilities, of all rows end to end."""
        torch, parts = self._torch, []
        try:
            with torch.inference_mode():
                at = [(n, position) for n, row in enumerate(rows) for position in row["outputs"]]
                targets = self._padded([[token for row in rows for token in row["targets"]]])[0]
                for logits in self._logits.slices(self._batch(rows), *torch.tensor(at).T):
                    wanted, targets = targets[: len(logits), None], targets[len(logits) :]
                    log_probabilities = logits.log_softmax(-1)
                    losses = 0 - log_probabilities.gather(1, wanted.to(logits.device))[:, 0]
                    best = log_probabilities.topk(_GUESSES)
                    parts.append((losses, best.indices, best.values.exp()))
        except Exception as error:
            raise UsageError(f"The model raised {first_line(error)}.", "") from None
        return to_wire([torch.cat(column).cpu() for column in zip(*parts, strict=True)])

    def _batch(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        masks = [row["attended"] or [1] * len(row["ids"]) for row in rows]
        batch = {"input_ids": self._padded([row["ids"] for row in rows])}
        # No token attends to the padding after it, and without a mask attention is faster.
        if self._is_seq2seq or any(row["attended"] for row in rows):
            batch["attention_mask"] = self._padded(masks)
        if self._is_seq2seq:
            decoded = [row["decoder_ids"] or self._shifted(row["labels"]) for row in rows]
            batch["decoder_input_ids"] = self._padded(decoded)
        return batch

    def _shifted(self, labels: list[int]) -> list[int]:
        """The decoder's input, as the model makes it when it is given only labels."""
        model, config = self._model, self._model.config
        if prepare := getattr(model, "prepare_decoder_input_ids_from_labels", None):
            return list(prepare(labels=self._torch.tensor([labels]))[0].tolist())
        earlier = (config.pad_token_id if label < 0 else label for label in labels[:-1])
        return [config.decoder_start_token_id, *earlier]

    def _padded(self, rows: Sequence[list[int]]) -> Any:
        width = max(map(len, rows))
        padded = [row + [0] * (width - len(row)) for row in rows]
        return self._torch.tensor(padded, dtype=self._torch.long, device=self._device)

    def _learned_positions(self) -> int | None:
        """The longest input, if the model has a table of positions. Rotary ones have no end."""
        limit = getattr(self._model.config, "max_position_embeddings", None)
        vocabulary = self._model.get_input_embeddings().weight
        tables = (m for m in self._model.modules() if isinstance(m, self._torch.nn.Embedding))
        sizes = (table.num_embeddings for table in tables if len(table.weight) != len(vocabulary))
        return limit if limit and any(0 <= n - limit <= _POSITION_OFFSET for n in sizes) else None
