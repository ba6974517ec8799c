"""What the tap costs the training thread."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from pathlib import Path
from statistics import mean, median
from typing import Any
from unittest.mock import patch

import batchlens

STEP_SECONDS = 0.05
_STEPS_A_RUN = 40
_TRAINER_STEPS = 10
_VOCABULARY = 4096
_KEEP = 16  # Less than a run, so that the writer deletes as it does in a long job.


def _batches(steps: int) -> Iterator[dict[str, Any]]:
    import torch

    ids = torch.randint(50_000, (8, 2048), generator=torch.Generator().manual_seed(0))
    batches = [
        {"input_ids": ids + n, "attention_mask": torch.ones_like(ids), "labels": ids + n}
        for n in range(steps)
    ]
    return iter(batches)


def _step() -> None:
    """Short torch calls, so that the writer has to compete for the GIL as it does in a job."""
    import torch

    weights, end = torch.ones(128, 128), time.perf_counter() + STEP_SECONDS
    while time.perf_counter() < end:
        weights @ weights


def _bare() -> list[float]:
    times, batches = [], _batches(_STEPS_A_RUN)
    for _ in range(_STEPS_A_RUN):
        started = time.perf_counter()
        copy = {name: tensor.clone() for name, tensor in next(batches).items()}
        times.append(time.perf_counter() - started)
        _step()
        del copy
    return times


def _tapped(folder: Path, log: bool) -> list[float]:
    import torch

    times, loss = [], torch.tensor(2.0, requires_grad=True)
    with tempfile.TemporaryDirectory(dir=folder) as run:
        with batchlens.tap(_batches(_STEPS_A_RUN), run, keep=_KEEP) as loader:
            for _ in range(_STEPS_A_RUN):
                started = time.perf_counter()
                batch = next(loader)
                spent = time.perf_counter() - started
                _step()
                started = time.perf_counter()
                if log:
                    loader.log(loss=loss)
                times.append(spent + time.perf_counter() - started)
                del batch
        if len(batchlens.open(run)) != 8 * _KEEP:
            raise SystemExit("The tap dropped batches.")
    return times


def tap(folder: Path, runs: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    kinds = {
        "bare copy of the batch (baseline)": _bare,
        "the tap": lambda: _tapped(folder, log=False),
        "the tap and `log(loss=tensor)`": lambda: _tapped(folder, log=True),
    }
    times: dict[str, list[float]] = {title: [] for title in kinds}
    for _ in range(runs):  # Taking turns spreads the machine's noise over all of them.
        for title, measure in kinds.items():
            times[title] += measure()[1:]  # The first step starts the writer.
    bare = median(next(iter(times.values())))
    print("| Three `[8, 2048]` int64 tensors, on the training thread ", end="")
    print("| Median ms | Mean ms | Of a 50 ms step | x bare copy |\n|---|--:|--:|--:|--:|")
    for title, seconds in times.items():
        usual = median(seconds)
        cells = f"{usual * 1e3:.3f} | {mean(seconds) * 1e3:.3f} | {usual / STEP_SECONDS:.2%}"
        print(f"| {title} | {cells} | {usual / bare:.2f} |")
    print()
    _trainers(folder, runs)


def _trainer(kind: str, out: str) -> Any:
    """A model of 2M parameters. The tap's cost follows the tokens, so a larger one hides it."""
    import datasets
    import tokenizers
    import torch
    import transformers
    import trl

    size = {"hidden_size": 128, "intermediate_size": 512, "num_attention_heads": 4}
    config = transformers.LlamaConfig(vocab_size=_VOCABULARY, num_hidden_layers=4, **size)
    model = transformers.LlamaForCausalLM(config)
    ids = torch.randint(_VOCABULARY, (4 * _TRAINER_STEPS, 256)).tolist()
    rows = datasets.Dataset.from_dict({"input_ids": ids, "labels": ids})
    options: dict[str, Any] = {"per_device_train_batch_size": 4, "num_train_epochs": 1}
    options |= {"report_to": [], "use_cpu": True, "disable_tqdm": True, "save_strategy": "no"}
    if kind == "Trainer":
        arguments = transformers.TrainingArguments(out, **options)
        return transformers.Trainer(model, arguments, train_dataset=rows)
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"<end>": 0}, "<end>"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<end>")
    arguments = trl.SFTConfig(out, bf16=False, gradient_checkpointing=False, **options)
    return trl.SFTTrainer(model, arguments, train_dataset=rows, processing_class=tokenizer)


def _timed(function: Callable[..., Any], seconds: list[float]) -> Callable[..., Any]:
    def timed(*args: Any, **kwargs: Any) -> Any:
        started = time.perf_counter()
        result = function(*args, **kwargs)
        seconds.append(time.perf_counter() - started)
        return result

    return timed


def _trainer_steps(kind: str, folder: Path) -> list[tuple[float, float]]:
    """For each step, the seconds without the tap and those in it.

    Both are timed in one step, since two steps differ by more than the tap costs.
    """
    from batchlens.runs.recorder import row_losses

    outer: list[float] = []
    inner: list[float] = []
    hook: list[float] = []
    with tempfile.TemporaryDirectory(dir=folder) as run, redirect_stdout(None):
        trainer = _trainer(kind, f"{run}/out")
        trainer.training_step = _timed(trainer.training_step, inner)
        batchlens.tap(trainer, f"{run}/run", keep=_KEEP)
        trainer.training_step = _timed(trainer.training_step, outer)
        with patch.object(row_losses, "_losses", _timed(row_losses._losses, hook)):
            trainer.train()
        if not all("token_loss" in row for row in batchlens.open(f"{run}/run")):
            raise SystemExit("The tap recorded no token losses.")
    return [(i - h, o - i + h) for o, i, h in zip(outer, inner, hook, strict=True)][1:]


def _trainers(folder: Path, runs: int) -> None:
    print("| `[4, 256]` tokens, with the loss of each | Forward and backward, ms ", end="")
    print("| The tap, ms | x untapped |\n|---|--:|--:|--:|")
    for kind in ("Trainer", "SFTTrainer"):
        steps = [step for _ in range(runs) for step in _trainer_steps(kind, folder)]
        bare, spent = map(median, zip(*steps, strict=True))
        print(f"| `{kind}` | {bare * 1e3:.1f} | {spent * 1e3:.3f} | {1 + spent / bare:.4f} |")
