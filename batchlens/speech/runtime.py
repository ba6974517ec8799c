"""Greedy decoding of an exported model in ONNX Runtime, with the key-value cache."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime

from batchlens.core.errors import BatchlensError, reason
from batchlens.core.values import Array
from batchlens.files.text import read_json_object
from batchlens.speech.model_folder import DECODER, ENCODER, cache_names

_EXPORT_AGAIN = "Run `batchlens onnx export` again."
_REQUIRED_CONFIG = {"decoder_layers", "decoder_attention_heads", "d_model", "max_target_positions"}


class Decoded(NamedTuple):
    tokens: list[int]
    """The generated tokens: without the prompt, with the end-of-text token."""
    logits: Array
    """One row per token, before any token is suppressed."""

    def distance(self, other: Decoded) -> float:
        """The largest logit difference, up to the first token on which the two disagree."""
        same = [a == b for a, b in zip(self.tokens, other.tokens, strict=False)]
        steps = len(same) if all(same) else same.index(False) + 1
        return float(np.abs(self.logits[:steps] - other.logits[:steps]).max())


def _session(path: Path, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    # Threads that spin between runs would take the cores while PyTorch decodes.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if not path.is_file():
        raise BatchlensError(f"{path} does not exist.", _EXPORT_AGAIN)
    try:
        return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    except Exception as error:
        raise BatchlensError(f"Cannot load {path}: {reason(error)}.", _EXPORT_AGAIN) from error


class OnnxWhisper:
    """It uses nothing but the folder, so that what is measured is what is shipped."""

    def __init__(self, folder: Path, threads: int) -> None:
        self.config = read_json_object(folder / "config.json")
        self._generation = read_json_object(folder / "generation_config.json")
        if _REQUIRED_CONFIG - self.config.keys() or "eos_token_id" not in self._generation:
            raise BatchlensError(
                f"The configuration in {folder} is missing or damaged.", _EXPORT_AGAIN
            )
        self._encoder = _session(folder / ENCODER, threads)
        self._decoder = _session(folder / DECODER, threads)

    def start_decoding(self, features: Array) -> Callable[[Sequence[int]], Array]:
        """Encode the audio. Returns a function from the next tokens to the logits after them."""
        layers, heads = self.config["decoder_layers"], self.config["decoder_attention_heads"]
        names = cache_names("past_key_values", layers)
        empty = np.zeros((1, heads, 0, self.config["d_model"] // heads), np.float32)
        feed: dict[str, Any] = dict.fromkeys(names, empty)
        (states,) = self._encoder.run(None, {"input_features": features[None]})
        feed["encoder_hidden_states"] = states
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
        suppressed = self._generation.get("suppress_tokens") or []
        suppressed_at_start = [*suppressed, *(self._generation.get("begin_suppress_tokens") or [])]
        eos_ids, step = np.ravel(self._generation["eos_token_id"]), self.start_decoding(features)
        tokens: list[int] = []
        logits = []
        while len(prompt) + len(tokens) < self.config["max_target_positions"]:
            logits.append(step(tokens[-1:] or prompt))
            allowed = logits[-1].copy()
            allowed[suppressed if tokens else suppressed_at_start] = -np.inf
            tokens.append(int(allowed.argmax()))
            if tokens[-1] in eos_ids:
                break
        return Decoded(tokens, np.stack(logits))
