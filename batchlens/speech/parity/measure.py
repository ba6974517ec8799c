"""Both models transcribe the same clips, from the same features and the same prompt."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

from batchlens.core.errors import BatchlensError, SampleError
from batchlens.speech.parity.clips import Clip, LoadedClip, transcript
from batchlens.speech.parity.results import ClipResult, Hypothesis
from batchlens.speech.parity.scoring import normalised, scored
from batchlens.speech.runtime import Decoded, OnnxWhisper
from batchlens.speech.whisper import TorchWhisper


def compare_clips(
    pytorch: TorchWhisper, onnx: OnnxWhisper, clips: Sequence[Clip], report: Callable[[str], None]
) -> tuple[list[ClipResult], list[str]]:
    """Returns the comparisons, and a message for each clip that could not be read."""
    comparisons, left_out = [], []
    for number, clip in enumerate(clips, 1):
        report(f"clip {number:,} of {len(clips):,}")
        try:
            loaded = clip.load(pytorch.processor)
        except SampleError as error:
            left_out.append(f"{clip.name} {error.cause.rstrip('.')}.")
        else:
            comparisons.append(_compare(pytorch, onnx, clip.name, loaded))
    if not comparisons:
        raise BatchlensError("No clip could be read.", detail="\n".join(left_out[:10]))
    if not any(clip.words for clip in comparisons):
        raise BatchlensError("Every transcript is empty, so there is no WER to measure.")
    return comparisons, left_out


def _compare(pytorch: TorchWhisper, onnx: OnnxWhisper, name: str, clip: LoadedClip) -> ClipResult:
    tokenizer, reference = pytorch.processor.tokenizer, normalised(clip.text)
    prompt = pytorch.prompt(clip.features[0])

    def transcribe(model: TorchWhisper | OnnxWhisper) -> tuple[Hypothesis, list[Decoded]]:
        started = time.perf_counter()
        parts = [model.transcribe(features, prompt) for features in clip.features]
        seconds = time.perf_counter() - started
        text = " ".join(transcript(tokenizer, part.tokens) for part in parts)
        return scored(reference, text, seconds), parts

    (expected, pytorch_parts), (actual, onnx_parts) = transcribe(pytorch), transcribe(onnx)
    pairs = list(zip(pytorch_parts, onnx_parts, strict=True))
    notes = [] if reference else ["empty transcript, so each word heard is an error"]
    return ClipResult(
        name,
        clip.text,
        reference,
        expected,
        actual,
        prompt="".join(tokenizer.convert_ids_to_tokens(prompt)),
        same_tokens=all(a.tokens == b.tokens for a, b in pairs),
        logit_difference=max(a.distance(b) for a, b in pairs),
        notes=(*clip.notes, *notes),
    )
