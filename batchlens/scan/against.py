"""Read the sources of `--against`, in the form in which the checked data can be compared."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import count, takewhile
from typing import Any

from batchlens.checks.leaks.held_out import HeldOut
from batchlens.checks.leaks.passages import Passage, field_passages, media_of, token_passages
from batchlens.checks.leaks.prompts import HeldOutSample, prompts_of
from batchlens.core.chats.encoder import TextEncoder
from batchlens.core.coverage import first_names, samples_left_out
from batchlens.core.errors import BatchlensError, SampleError
from batchlens.core.printable import counted
from batchlens.core.sample import Sample
from batchlens.core.tokenizer import Tokenizer
from batchlens.loaders.dataset import Dataset
from batchlens.loaders.discovery.file_names import is_for_evaluation, is_for_training
from batchlens.loaders.opening import open_with_tokenizer, process_for
from batchlens.loaders.pipeline.code import Code
from batchlens.loaders.request import Request
from batchlens.loaders.samples.record import is_sentence

_PROBED_SAMPLES = 8
_PROBE = "Café Ünï 日本語 {x} <y> ~^`\\"  # What a small vocabulary may change or lose.


def read_held_out(dataset: Dataset, sources: Iterable[Any]) -> HeldOut:
    """`sources` are names, objects or datasets. One without a tokenizer gets the dataset's."""
    with ExitStack() as stack:
        others = [_open(dataset, source, stack) for source in sources]
        held_out = HeldOut(_checked_splits(dataset), _compares_ids(dataset, others))
        for other in others:
            _add(held_out, other, _lossy_tokenizer(dataset))
    return held_out


def _checked_splits(dataset: Dataset) -> list[str]:
    """A source's own `test` may be the held-out data, so it is checked only if it is named."""
    if dataset.request.split is not None:
        return [dataset.request.split]
    splits = list(dataset.source.splits)
    return [name for name in splits if not is_for_evaluation(name)] or splits


def _open(dataset: Dataset, source: Any, stack: ExitStack) -> Dataset:
    if isinstance(source, Dataset):  # It is open at one split, and only that is meant.
        splits = {source.split_name: source.source.splits[source.split_name]}
        other = replace(source, source=replace(source.source, splits=splits))
    else:
        code = Code(None, dataset.request.code.python, dataset.request.code.arguments)
        request = Request(source, code=code, databases=dataset.request.databases)
        if (process := process_for(request)) is not None:
            stack.callback(process.close)
        other = open_with_tokenizer(request, process)
    if any(split.on_demand for split in other.source.splits.values()):
        hint = "Save its samples to a file first."
        raise BatchlensError(f"{other.request.name} is an iterable, which may have no end.", hint)
    return other if other.tokenizer else replace(other, tokenizer=dataset.tokenizer)


def _first_samples(dataset: Dataset) -> Iterator[Sample]:
    for index in filter(dataset.split.reaches, range(_PROBED_SAMPLES)):
        with suppress(SampleError):
            yield dataset.split.sample(index)


def _has_only_ids(dataset: Dataset) -> bool:
    """Beside ids, a short text such as a `source` is not what they stand for."""
    if dataset.tokenizer is not None or not dataset.convention.has_tokens:
        return False
    passages = (each for sample in _first_samples(dataset) for each in field_passages(sample))
    return not any(each.kind in ("turn", "prompt") or is_sentence(each.text) for each in passages)


def _compares_ids(dataset: Dataset, others: list[Dataset]) -> bool:
    if (coded := next(filter(_has_only_ids, (dataset, *others)), None)) is None:
        return False
    if raw := next((each for each in (dataset, *others) if not each.convention.has_tokens), None):
        raise BatchlensError(
            f"{coded.request.name} holds token ids and {raw.request.name} does not, so they cannot "
            "be compared.",
            "Name the tokenizer of the ids with --tokenizer.",
        )
    return True


def _lossy_tokenizer(dataset: Dataset) -> Tokenizer | None:
    """BERT's drops accents and T5's braces, so a prompt is sought as it would come back."""
    tokenizer = dataset.tokenizer
    if not dataset.convention.has_tokens or not isinstance(tokenizer, TextEncoder):
        return None
    return None if _round_trip(tokenizer, _PROBE) == _PROBE else tokenizer


def _round_trip(tokenizer: Any, text: str) -> str:
    lines = tokenizer.encode_batch(text.splitlines(), False)
    return "\n".join(tokenizer.decode(ids, skip_special=True) for ids in lines)


def _add(held_out: HeldOut, other: Dataset, lossy: Tokenizer | None) -> None:
    """A benchmark's own training split is not held out."""
    name, splits = other.request.name, list(other.source.splits)
    wanted = [split for split in splits if not is_for_training(split)] or splits
    compared = 0
    for split in wanted:
        title = name if len(splits) == 1 else f"{name} ({split})"
        samples = list(_samples(replace(other, split_name=split, strict=False), held_out, lossy))
        indices = set()
        for prompt in prompts_of(samples):
            held_out.add(title, prompt)
            indices.add(prompt.row)
        if missed := other.source.splits[split].known - len(indices):
            why = "they cannot be read or have no prompt, so they were not looked for"
            held_out.left_out.append(samples_left_out(title, missed, why))
        compared += len(indices)
    if not compared:
        raise BatchlensError(
            f"{name} has no text, tokens or pictures to look for.",
            f"`batchlens show {name}` shows how it is read.",
        )
    held_out.left_out += other.source.left_out_of(wanted)
    chosen = f" ({first_names(wanted)})" if len(splits) > 1 else ""
    how = ", by their ids since there is no tokenizer" if held_out.by_ids else ""
    held_out.notes.append(f"Looked for {counted(compared, 'prompt')} of {name}{chosen}{how}.")


def _samples(other: Dataset, held_out: HeldOut, lossy: Tokenizer | None) -> Iterator[HeldOutSample]:
    tokenizer = None if held_out.by_ids else other.tokenizer
    reads_ids = other.convention.has_tokens and (tokenizer is not None or held_out.by_ids)
    for index in takewhile(other.split.reaches, count()):
        try:
            sample = other.split.sample(index)
        except SampleError:
            continue
        if reads_ids:
            packed = token_passages(other.interpret(sample), tokenizer)
        else:
            packed = [field_passages(sample)]
        for passages in packed:
            if lossy is not None:
                passages = [Passage(kind, _round_trip(lossy, text)) for kind, text in passages]
            yield HeldOutSample(index, passages, media_of(sample, other.convention))
