"""WER, size and speed of one adapter in PyTorch, in ONNX, and in ONNX with an int8 decoder."""

from __future__ import annotations

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from tests.support.data import WHISPER

_THREADS = 2
_STEPS = 4
_MOST_RUNS = 5


def _export(project: Path, out: str, *flags: str) -> Path:
    command = [sys.executable, "-m", "batchlens", "onnx", "export", "--languages", "english"]
    command += ["--model", WHISPER, "--out", out, *flags]
    subprocess.run(command, cwd=project, check=True, capture_output=True)
    return project / out / "onnx/english"


def speech(folder: Path, runs: int) -> None:
    from batchlens.speech.libraries import libraries

    folder.mkdir(parents=True, exist_ok=True)
    with libraries(_THREADS), tempfile.TemporaryDirectory(dir=folder) as project:
        _measure(Path(project), min(runs, _MOST_RUNS))


def _measure(project: Path, runs: int) -> None:
    from batchlens.speech.model_folder import graph_bytes
    from batchlens.speech.parity.clips import transcript
    from batchlens.speech.parity.scoring import normalised, scored
    from batchlens.speech.runtime import OnnxWhisper
    from batchlens.speech.whisper import TorchWhisper
    from tests.support.speech import recordings, train_adapter

    cards, readings = recordings("cards"), recordings("librivox")
    adapter, clips = project / "adapters/english", [*cards[1:], readings[0], *readings[2:]]
    train_adapter(adapter, [(clip, f" {clip.text}") for clip in (cards[0], readings[1])], _STEPS)
    pytorch = TorchWhisper(WHISPER, adapter, "en")
    models, sizes = {"PyTorch, unmerged": pytorch}, [pytorch.size]
    for title, words in {"ONNX": ["float"], "ONNX, int8 decoder": ["int8", "--int8"]}.items():
        exported = _export(project, *words)
        models[title] = OnnxWhisper(exported, _THREADS)
        sizes.append(graph_bytes(exported, "onnx/*.onnx"))
    features = [clip.features for clip in clips]
    prompt = pytorch.prompt(features[0])
    decoded, times = {}, {title: [] for title in models}
    for _ in range(runs):  # Taking turns spreads the machine's noise over all of them.
        for title, model in models.items():
            started = time.perf_counter()
            decoded[title] = [model.transcribe(each, prompt) for each in features]
            times[title].append(time.perf_counter() - started)
    said = [normalised(clip.text) for clip in clips]
    words, expected = len(" ".join(said).split()), decoded["PyTorch, unmerged"]
    print(
        f"| {len(clips)} clips, {words} words | WER | CER | Identical tokens | "
        "Largest logit difference | MB | Times as fast |\n|---|--:|--:|--:|--:|--:|--:|"
    )
    for (title, found), size in zip(decoded.items(), sizes, strict=True):
        texts = (transcript(pytorch.processor.tokenizer, each.tokens) for each in found)
        heard, pairs = list(map(scored, said, texts)), list(zip(expected, found, strict=True))
        cells = [
            f"{sum(each.errors for each in heard) / words:.1%}",
            f"{sum(each.character_errors for each in heard) / sum(map(len, said)):.1%}",
            f"{sum(a.tokens == b.tokens for a, b in pairs)} of {len(clips)}",
            f"{max(a.distance(b) for a, b in pairs):.2g}",
            f"{size / 1e6:.0f}",
            f"{median(times['PyTorch, unmerged']) / median(times[title]):.1f}",
        ]
        print(f"| {title} | {' | '.join(cells)} |")
