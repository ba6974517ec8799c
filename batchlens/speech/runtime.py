"""Greedy decoding of an exported model in ONNX Runtime, with the cache."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from batchlens.core.errors import BatchlensError, reason
from batchlens.core.values import Array
from batchlens.files.text import read_json_object
from batchlens.speech.layout import DECODER, ENCODER, cache_names

_AGAIN = "Run `batchlens onnx export` again."
_SETTINGS = {"decoder_layers", "decoder_attention_heads", "d_model", "max_target_positions"}


@dataclass(frozen=True, eq=False)
class Decoded:
    tokens: list[int]
    """Those after the prompt, with the one that ends the text."""
    logits: Array
    """A row for each, before any token is suppressed."""

    def distance(self, other: Decoded) -> float:
        """The largest logit difference, as far as both had read the same tokens."""
        alike = [a == b for a, b in zip(self.tokens, other.tokens, strict=False)]
        steps = len(alike) if all(alike) else alike.index(False) + 1
        return float(np.abs(self.logits[:steps] - other.logits[:steps]).max())


def _session(path: Path, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    # Threads that spin between runs would take the cores from PyTorch, whose turn it is.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if not path.is_file():
        raise BatchlensError(f"{path} does not exist.", _AGAIN)
    try:
        return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    except Exception as error:
        raise BatchlensError(f"Cannot load {path}: {reason(error)}.", _AGAIN) from error


class OnnxWhisper:
    """It uses nothing but the folder, so that what is measured is what is shipped."""

    def __init__(self, folder: Path, threads: int) -> None:
        self.config = read_json_object(folder / "config.json")
        self._generation = read_json_object(folder / "generation_config.json")
        if _SETTINGS - self.config.keys() or "eos_token_id" not in self._generation:
            raise BatchlensError(f"The configuration in {folder} is missing or damaged.", _AGAIN)
        self._encoder = _session(folder / ENCODER, threads)
        self._decoder = _session(folder / DECODER, threads)

    def listen(self, features: Array) -> Callable[[Sequence[int]], Array]:
        """A function that takes the next tokens, and gives the logits after the last of them."""
        layers, heads = self.config["decoder_layers"], self.config["decoder_attention_heads"]
        names = cache_names("past_key_values", layers)
        empty = np.zeros((1, heads, 0, self.config["d_model"] // heads), np.float32)
        feed: dict[str, Any] = dict.fromkeys(names, empty)
        (feed["encoder_hidden_states"],) = self._encoder.run(
            None, {"input_features": features[None]}
        )
        feed["use_cache_branch"] = np.array([False])

        def step(tokens: Sequence[int]) -> Array:
            logits, *present = self._decoder.run(None, {**feed, "input_ids": np.array([tokens])})
            for name, value in zip(names, present, strict=True):
                if ".decoder." in name or not feed["use_cache_branch"][0]:
                    feed[name] = value
            feed["use_cache_branch"] = np.array([True])
            return np.asarray(logits[0, -1])

        return step

    def transcribe(self, features: Array, prompt: Sequence[int]) -> Decoded:
        never = self._generation.get("suppress_tokens") or []
        not_first = [*never, *(self._generation.get("begin_suppress_tokens") or [])]
        ends, step = np.ravel(self._generation["eos_token_id"]), self.listen(features)
        tokens: list[int] = []
        logits = []
        while len(prompt) + len(tokens) < self.config["max_target_positions"]:
            logits.append(step(tokens[-1:] or prompt))
            allowed = logits[-1].copy()
            allowed[never if tokens else not_first] = -np.inf
            tokens.append(int(allowed.argmax()))
            if tokens[-1] in ends:
                break
        return Decoded(tokens, np.stack(logits))
