"""A model with its weights, in a process of its own in the user's interpreter."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from batchlens.core.errors import BatchlensError, SampleError
from batchlens.core.reading.sample import Reading
from batchlens.core.token_scores import TokenScores
from batchlens.loaders.dataset import Dataset
from batchlens.loaders.pipeline.code import is_code
from batchlens.loaders.pipeline.failure import StoppedError
from batchlens.loaders.pipeline.process import Allowance, Process
from batchlens.pretrained import hub, tokenizer_search
from batchlens.pretrained.model_files import adapter_base, model_folder
from batchlens.scan.executors.local import default_workers
from batchlens.scoring.inputs import ModelFacts, ModelInput, model_inputs, require_scorable

GUESSES = 3
_CPU_BATCH_TOKENS = 2048
_GPU_BATCH_TOKENS = 16384
_MAX_PADDING = 0.2
_MODEL_FILES = ("config.json", "adapter_config.json", "*.safetensors", "*model*.bin")


class ScoringModel:
    """The weights are loaded when they are first needed."""

    def __init__(
        self, dataset: Dataset, threads: int | None = None, trust_remote_code: bool = False
    ) -> None:
        request = dataset.request
        if not isinstance(request.model, str | os.PathLike):
            raise BatchlensError(
                "There is no model to score with.",
                "Pass --model with a checkpoint's folder, a hub name or module:name.",
            )
        self.name = name = os.fspath(request.model)
        self._is_code, on_cpu = is_code(name), request.device == "cpu"
        self._batch_tokens = _CPU_BATCH_TOKENS if on_cpu else _GPU_BATCH_TOKENS
        allowance = Allowance(threads or default_workers(), not on_cpu, self._is_code)
        self.process = Process(request.code.python, allowance)
        tokenizer = dataset.tokenizer and tokenizer_search.local_name(dataset.tokenizer.name)
        self._setup = {
            "name": name,
            "model": name if self._is_code else None,
            "device": request.device,
            "arguments": dict(request.code.arguments),
            "tokenizer": tokenizer,
            "trust_remote_code": trust_remote_code,
        }

    @cached_property
    def _folder(self) -> Path:
        return model_folder(self.name, download=True)

    @cached_property
    def _opened(self) -> dict[str, Any]:
        # By its name, the weights of a model on the hub are downloaded too.
        is_local = not self._is_code and self._folder not in hub.snapshots(self.name)
        checkpoint = str(self._folder.absolute()) if is_local else self.name
        self.process.configure({**self._setup, "checkpoint": checkpoint})
        try:
            return self.process.opened()
        except StoppedError as error:
            raise _stopped(error) from None

    @property
    def facts(self) -> ModelFacts:
        return ModelFacts(*(self._opened[name] for name in ModelFacts._fields))

    @property
    def holds_all_logits(self) -> bool:
        """Its output layer cannot be run on a few positions at a time."""
        return not self._opened["is_sliced"]

    @cached_property
    def fingerprint(self) -> str:
        """It differs for other weights. Only a model that code builds is loaded for it."""
        if self._is_code:
            self._opened  # noqa: B018
            return str(self.process.ask("Reading the weights", "fingerprint"))
        stamps = [_stamp(self.name, self._folder)]
        if (base := adapter_base(self._folder)) is not None:
            stamps.append(_stamp(base, model_folder(base, download=False)))
        return hashlib.sha256(ascii(stamps).encode()).hexdigest()

    @property
    def is_loaded(self) -> bool:
        return "_opened" in vars(self)

    def score_reading(self, reading: Reading, cut: int | None) -> TokenScores:
        require_scorable(reading)
        results = dict(self.score(model_inputs(reading, self.facts, cut)))
        return joined([results[number] for number in sorted(results)])

    def close(self) -> None:
        self.process.close()

    def score(
        self, inputs: Sequence[ModelInput]
    ) -> Iterator[tuple[int, TokenScores | SampleError]]:
        """Each result with the number of its input. The longest come first, since they may fail."""
        waiting = sorted(range(len(inputs)), key=lambda number: -inputs[number].length)
        while waiting:
            longest = inputs[waiting[0]].length
            size = 1 if self.holds_all_logits else max(self._batch_tokens // longest, 1)
            shortest = longest * (1 - _MAX_PADDING) - 8
            batch = [number for number in waiting[:size] if inputs[number].length >= shortest]
            del waiting[: len(batch)]
            yield from zip(batch, self._run([inputs[number] for number in batch]), strict=True)

    def _run(self, batch: Sequence[ModelInput]) -> list[TokenScores | SampleError]:
        """A batch that fails is halved, until the sequence that is to blame stands alone."""
        try:
            reply = self.process.ask("Scoring", "score", [each.as_request() for each in batch])
        except StoppedError as error:
            raise _stopped(error) from None
        except BatchlensError as error:
            lacks_memory = re.search("out of memory|allocate memory", error.cause, re.I)
            if len(batch) == 1:
                return [
                    SampleError("The model ran out of memory." if lacks_memory else error.cause)
                ]
            if lacks_memory:
                self._batch_tokens = min(self._batch_tokens, len(batch) * batch[0].length // 2)
            return self._run(batch[: len(batch) // 2]) + self._run(batch[len(batch) // 2 :])
        cuts = np.cumsum([len(each.targets) for each in batch])[:-1]
        columns = (np.split(np.asarray(column), cuts) for column in reply)
        return [
            TokenScores(each.positions, each.targets, *parts)
            for each, *parts in zip(batch, *columns, strict=True)
        ]


def joined(results: Sequence[TokenScores | SampleError]) -> TokenScores:
    """The scores of a sample, from those of its inputs. Raises the first error among them."""
    if error := next((each for each in results if isinstance(each, SampleError)), None):
        raise error
    parts = [each for each in results if isinstance(each, TokenScores)]
    ids, floats = np.empty((0, GUESSES), np.int64), np.empty((0, GUESSES), np.float32)
    empty = TokenScores(ids[:, 0], ids[:, 0], floats[:, 0], ids, floats)
    return TokenScores(*map(np.concatenate, zip(empty, *parts, strict=True)))


def _stamp(name: str, folder: Path) -> object:
    if folder in hub.snapshots(name):
        return folder.name  # The commit.
    files = sorted(file for pattern in _MODEL_FILES for file in folder.glob(pattern))
    return [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]


def _stopped(error: StoppedError) -> StoppedError:
    cause = error.cause.replace("Your code", "The model's process")
    stopped = StoppedError(cause, error.hint, error.detail)
    stopped.cancelled = error.cancelled
    return stopped
