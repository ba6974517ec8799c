"""One pass over a source, to name the samples that recorded rows were made from."""

from __future__ import annotations

from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple

from batchlens.core.conventions.convention import Task
from batchlens.core.coverage import LeftOut, samples_left_out
from batchlens.core.errors import BatchlensError
from batchlens.core.reading.sample import Reading
from batchlens.core.tokenizer import Tokenizer
from batchlens.loaders.dataset import Dataset
from batchlens.loaders.opening import open_dataset, process_for
from batchlens.loaders.request import Request
from batchlens.runs.format.folder import StepId
from batchlens.runs.matching.members import StepMembers, members_of, usual_losses, with_suspects
from batchlens.runs.matching.parts import Candidates, Part, Template, parts_of
from batchlens.runs.matching.placement import Placement, placements
from batchlens.runs.matching.probes import ProbeIndex
from batchlens.runs.matching.sample_texts import SampleTexts, TextReader
from batchlens.runs.matching.sequences import RecordedTexts, recorded_texts, sequences_of
from batchlens.runs.ranking import rank_rows
from batchlens.scan.executors import executor_for
from batchlens.scan.options import Options
from batchlens.scan.recorded_step import RecordedStep
from batchlens.scan.walk import ScanProgress, WalkStep, unreached

_SAMPLES_AT_ONCE = 1024
_EXAMPLE_TOKENS = 200_000


class SourceUpdate(NamedTuple):
    progress: ScanProgress
    parts: Sequence[list[Part]] | None = None
    """For each recorded text. Only the last update has them."""
    left_out: Sequence[LeftOut] = ()


def open_source(request: Request, tokenizer: Tokenizer | None) -> Dataset:
    """With the run's tokenizer and no other. The caller closes the dataset's process."""
    request = replace(request, tokenizer=tokenizer)
    return open_dataset(request, process_for(request)).with_tokenizer(tokenizer)


def find_parts(
    source: Dataset, recorded: RecordedTexts, options: Options
) -> Generator[SourceUpdate, None, None]:
    if not recorded.texts:
        raise BatchlensError("--data matches text, and the recorded rows have no tokens.")
    if source.split.on_demand:
        raise BatchlensError("An iterable may have no end.", "Give --data the file that it reads.")
    if source.convention.task is Task.UNKNOWN and source.tokenizer is None:
        raise BatchlensError(
            f"{source.request.name} is not tokenized, and the run has no tokenizer.",
            "Name the one that the job used with --tokenizer.",
        )
    index = ProbeIndex([each.text for each in recorded.texts])
    place = partial(_place_step, source, recorded, TextReader(recorded, source.tokenizer), index)
    placed: list[dict[Placement, Candidates]] = [{} for _ in recorded.texts]
    unread = reached = 0
    with closing(executor_for(source, options).map(place, options.walk(source, 0, None))) as steps:
        for reached, (found, failures) in steps:
            unread += failures
            for (number, placement), candidates in found.items():
                placed[number].setdefault(placement, {}).update(candidates)
            yield SourceUpdate(ScanProgress.of(source, reached, None))
    chat_templates = getattr(source.tokenizer, "chat_templates", None)
    jinja = "\n".join(chat_templates.sources.values()) if chat_templates else ""
    template = Template(recorded, placed, jinja)
    pairs = zip(recorded.texts, placed, strict=True)
    parts = [parts_of(text, each, template, recorded.is_stream) for text, each in pairs]
    left_out = source.source.left_out_of([source.split_name]) + unreached(source, reached, None)
    if unread:
        hint = "`batchlens check` says why."
        left_out.append(samples_left_out(source.split_name, unread, "they cannot be read", hint))
    yield SourceUpdate(ScanProgress.of(source, reached, None), parts, left_out)


def _place_step(
    source: Dataset, recorded: RecordedTexts, reader: TextReader, index: ProbeIndex, step: WalkStep
) -> tuple[dict[tuple[int, Placement], Candidates], int]:
    """By text and placement, the samples that have it. And how many could not be read."""
    found: dict[tuple[int, Placement], Candidates] = {}
    texts = _texts_in(step, source, reader)
    while some := list(islice(texts, _SAMPLES_AT_ONCE)):
        for sample, candidates in zip(some, index.candidates(some), strict=True):
            for number, rare in candidates.items():
                for placement in placements(sample, recorded.texts[number], rare):
                    found.setdefault((number, placement), {})[sample.index] = sample.digest
    return found, len(step.stored.failures)


def _texts_in(step: WalkStep, source: Dataset, reader: TextReader) -> Iterator[SampleTexts]:
    is_raw = source.convention.task is Task.UNKNOWN
    for block in step.stored.blocks:
        for sample in block.samples():
            yield from reader.of_raw(sample) if is_raw else reader.of_ids(source.interpret(sample))


class SourceSearch:
    """The recorded side of a search. Give `texts` to `find_parts`, and its result to `members`."""

    def __init__(self, steps: Sequence[RecordedStep], spikes: Collection[StepId]) -> None:
        self._spike_steps = {(each.attempt, each.step) for each in spikes}
        self._rows = {step.step_id: list(step.rows()) for step in steps}
        baselines = {step.step_id: step.baseline(spikes) for step in steps[:1]}
        # Rows of calm steps show what is template, and how long a row may be.
        examples = [row for rows in baselines.values() for row in _first_tokens(rows)]
        rows = [*examples, *(row for rows in self._rows.values() for row in rows)]
        self._sequences = {row: sequences_of(row) for row in rows}
        sequences = [each for row in rows for each in self._sequences[row]]
        self.texts, numbers = recorded_texts(sequences)
        self._numbers = dict(zip(sequences, numbers, strict=True))
        self._ranked, self._usual = {}, {}
        for step in (step for step in steps if self._is_spike(step.step_id)):
            baseline = baselines.get(step.step_id) or step.baseline(spikes)
            self._ranked[step.step_id] = rank_rows(self._rows[step.step_id], baseline)
            losses = (usual_losses(row, sequences_of(row)) for row in baseline)
            self._usual[step.step_id] = [loss for each in losses for loss in each]

    @property
    def has_rows(self) -> bool:
        return any(self._rows.values())

    def _is_spike(self, step_id: StepId, offset: int = 0) -> bool:
        """On any rank, since the loss may be an average."""
        return (step_id.attempt, step_id.step + offset) in self._spike_steps

    def members(self, parts: Sequence[list[Part]]) -> Mapping[StepId, StepMembers]:
        # A seq2seq target may have been made from a class number, and so be in no sample.
        named = {s.track for s, n in self._numbers.items() if any(p.candidates for p in parts[n])}
        result = {}
        for step_id, rows in self._rows.items():
            members: StepMembers = {
                row.sample.index: members_of(
                    row,
                    [
                        (each, parts[self._numbers[each]])
                        for each in self._sequences[row]
                        if each.track != "target" or each.track in named
                    ],
                )
                for row in rows
            }
            if step_id in self._ranked:
                is_isolated = not (self._is_spike(step_id, -1) or self._is_spike(step_id, 1))
                members = with_suspects(
                    members, self._ranked[step_id], self._usual[step_id], is_isolated
                )
            result[step_id] = members
        return result


def _first_tokens(rows: Sequence[Reading]) -> Iterator[Reading]:
    tokens = 0
    for row in rows:
        yield row
        if (tokens := tokens + row.tokens) > _EXAMPLE_TOKENS:
            return
