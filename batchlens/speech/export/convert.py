"""One adapter, merged into Whisper and written as ONNX."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from batchlens.core.errors import BatchlensError
from batchlens.core.values import Array
from batchlens.speech.export import assembly, graphs
from batchlens.speech.model_folder import DECODER, ENCODER
from batchlens.speech.runtime import OnnxWhisper
from batchlens.speech.whisper import TorchWhisper

# A correct export is off by about 1e-4. Rounding to int8 moves logits by whole units.
_MAX_DIFFERENCE = 0.02
_MIN_INT8_CORRELATION = 0.9
_TEST_TEXT = " I ni ce, one two three."


def _test_features(processor: Any) -> Array:
    """The features of a rising tone in some noise."""
    rate = processor.feature_extractor.sampling_rate
    seconds = np.arange(4 * rate) / rate
    sound = 0.2 * np.sin(1500 * seconds**2) + np.random.default_rng(0).normal(0, 0.01, 4 * rate)
    return np.asarray(processor.feature_extractor(sound, sampling_rate=rate).input_features[0])


def export_model(
    whisper: TorchWhisper, folder: Path, int8: bool, threads: int, report: Callable[[str], None]
) -> float:
    """Merges `whisper` in place. Returns the largest logit difference from the unmerged model."""
    features = _test_features(whisper.processor)
    prompt = whisper.prompt(features)
    tokens = whisper.processor.tokenizer.encode(_TEST_TEXT, add_special_tokens=False)
    expected = whisper.logits(features, prompt + tokens)[len(prompt) - 1 :]
    whisper.save_settings(folder)
    _write_graphs(whisper.merged(), folder, int8, report)
    report("comparing logits")
    step = OnnxWhisper(folder, threads).start_decoding(features)
    actual = np.stack([step(prompt), *(step([token]) for token in tokens)])
    difference = float(np.abs(actual - expected).max())
    if not (_correlates(actual, expected) if int8 else difference <= _MAX_DIFFERENCE):
        raise BatchlensError(
            f"The exported model's logits differ from the adapter's by {difference:.3g}.",
            "Nothing was written. Try without --int8." if int8 else "Nothing was written.",
        )
    return difference


def _correlates(actual: Array, expected: Array) -> bool:
    pairs = zip(actual, expected, strict=True)
    return bool(np.mean([np.corrcoef(*pair)[0, 1] for pair in pairs]) >= _MIN_INT8_CORRELATION)


def _write_graphs(model: Any, folder: Path, int8: bool, report: Callable[[str], None]) -> None:
    # Beside the result, since /tmp is often too small for a large model.
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        report("tracing the encoder")
        assembly.save(onnx.load(graphs.trace_encoder(model, Path(scratch))), folder / ENCODER)
        report("tracing the decoder")
        tracers = graphs.trace_initial_cache, graphs.trace_step
        parts = [trace(model, Path(scratch)) for trace in tracers]
        if int8:
            report("quantising the decoder")
        start, step = (assembly.quantised(part) if int8 else onnx.load(part) for part in parts)
        assembly.save(assembly.merged(start, step, model.config), folder / DECODER)
