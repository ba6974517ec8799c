"""Evidence for preference pairs: two sequences that share their prompt."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from batchlens.core.conventions.convention import Role, Task
from batchlens.core.conventions.roles import role_value
from batchlens.core.detection.evidence import NO_FIT, Candidate, Evidence
from batchlens.core.detection.labels import by_labels
from batchlens.core.ragged import NO_OFFSETS, common_prefix, runs
from batchlens.core.reading.track import BlockTrack
from batchlens.core.sample import Batch
from batchlens.core.values import Array

_MAX_BATCHES = 4
_MAX_PAIRS = 8
_MIN_PROMPT_TOKENS = 3
_REASONING_MARK_TOKENS = 2  # Only one answer may start with `<think>` and a line break.
_PAIR_FIELDS = {"margin", "ref_chosen_logps", "ref_rejected_logps"}
_ROLLOUT_VALUES = {"reward", "rewards", "score", "scores", "returns", "uid", "group_index"}
_MAY_BE_SEPARATE = (
    "Row i and row B+i share their prompt, and are read as a preference pair. If they are separate "
    "samples, pass --convention causal."
)
_Pair = tuple[BlockTrack, BlockTrack]


def has_prompt_lengths(candidate: Candidate) -> Evidence:
    """The tuple of a reward model has its margin in that place, which is far less than a prompt."""
    samples, guess, _ = candidate
    lengths = shared = 0
    for sample in samples:
        lengths += int(np.sum(role_value(sample, guess, Role.PROMPT_LENGTH) or 0))
        if len(sides := candidate.tracks(sample)) == 2:
            shared += common_prefix(_unpadded(sides[0]), _unpadded(sides[1]))
    return Evidence(guess) if 2 * lengths > shared else NO_FIT


def halves_share_prompts(candidate: Candidate) -> Evidence:
    """For rows whose mask or labels say where the prompt ends."""
    guess = candidate.convention
    if any(sample.batch is None for sample in candidate.samples):
        return NO_FIT
    as_rows = by_labels(candidate).convention
    if as_rows is None or as_rows.task is not Task.CAUSAL:
        return NO_FIT
    candidate = candidate._replace(convention=replace(guess, shifted=as_rows.shifted))
    if not (pairs := _pairs(candidate, _share_prompt)):
        return NO_FIT
    prompts = [max(map(_prompt, pair), key=len) for pair in pairs]
    longest = max(min(len(_prompt(side)) for side in pair) for pair in pairs)  # That is shared.
    # Ordinary batches have labels too, so these need more evidence.
    if Role.LABELS in guess.roles and (_are_copies(pairs) or longest < _MIN_PROMPT_TOKENS):
        return NO_FIT
    return _verdict(candidate, prompts) if longest else NO_FIT


def halves_start_alike(candidate: Candidate) -> Evidence:
    """For rows that are only ids. A system prompt that all of them share is no evidence."""
    if candidate.tokenizer is not None and candidate.tokenizer.encoder_decoder:
        return NO_FIT
    pairs = _pairs(candidate, partial(_share_start, candidate))
    if _are_copies(pairs):
        return NO_FIT
    sides = ((_unpadded(chosen), _unpadded(rejected)) for chosen, rejected in pairs)
    prompts = [one[: common_prefix(one, other)] for one, other in sides]
    verdict = _verdict(candidate, prompts, are_whole=False)
    if verdict.convention is None or len(candidate.turn_edges(pairs[0][0])[1]):
        return verdict
    # Without turns, the end of a prompt is not known. Texts may share only their instruction.
    is_slight = 2 * len(prompts[0]) < min(side.tokens[0] for side in pairs[0])
    repeated = len(prompts) - len({prompt.tobytes() for prompt in prompts})
    if (len(pairs) == 1 and is_slight) or 4 * repeated >= len(pairs):
        return NO_FIT
    is_sure = len(pairs) >= _MAX_PAIRS or _PAIR_FIELDS & candidate.samples[0].keys()
    return verdict if is_sure else verdict._replace(doubt=_MAY_BE_SEPARATE)


def _are_copies(pairs: list[_Pair]) -> bool:
    return all(np.array_equal(_unpadded(one), _unpadded(other)) for one, other in pairs)


def _verdict(candidate: Candidate, prompts: list[Array], are_whole: bool = True) -> Evidence:
    """Unless `are_whole`, a prompt may run on into the start that its two answers share."""
    guess, why = candidate.convention, "row i and row B+i share their prompt"
    shared = min(common_prefix(prompts[0], prompt) for prompt in prompts)
    margin = 1 if are_whole else _MIN_PROMPT_TOKENS
    differing = sum(len(prompt) >= shared + margin for prompt in prompts)
    if 2 * differing > len(prompts) or (are_whole and differing):
        return Evidence(guess, why)
    if _PAIR_FIELDS & candidate.samples[0].keys():
        return Evidence(guess, f"{why}, and it has a value for each pair")
    if Role.FEATURES in guess.roles or not (are_whole or len(prompts) == 1):
        return NO_FIT  # Many pictures may have one question.
    if len(prompts) == 1:
        return Evidence(guess, why, _MAY_BE_SEPARATE)
    return Evidence(
        None,
        doubt="All rows have one prompt, and are read as separate samples. If they are chosen "
        "answers followed by rejected ones, pass --convention preference.",
    )


def _pairs(candidate: Candidate, match: Callable[[BlockTrack, BlockTrack], bool]) -> list[_Pair]:
    """Some pairs of the samples' batches. There are none if over a quarter fail to match."""
    batches = dict.fromkeys(sample.batch for sample in candidate.samples)
    even = [batch for batch in batches if batch is not None and not batch.size % 2]
    if len(even) < len(batches) or candidate.convention.rollouts:
        return []
    if any(_ROLLOUT_VALUES & sample.fields.keys() for sample in candidate.samples):
        return []  # A pair needs no reward for each row.
    places = [(b, row) for b in even[:_MAX_BATCHES] for row in range(min(b.size // 2, _MAX_PAIRS))]
    as_rows, pairs = candidate.changed(task=Task.CAUSAL), []
    for tried, (batch, row) in enumerate(places, 1):
        if (pair := _pair_at(as_rows, batch, row)) is not None and match(*pair):
            pairs.append(pair)
        elif 4 * (tried - len(pairs)) > len(places):
            return []
    return pairs


def _pair_at(candidate: Candidate, batch: Batch, row: int) -> _Pair | None:
    chosen, rejected = (candidate.track(batch.row(n)) for n in (row, row + batch.size // 2))
    return None if chosen is None or rejected is None else (chosen, rejected)


def _unpadded(track: BlockTrack) -> Array:
    return track.unpadded_ids(0)


def _prompt(track: BlockTrack) -> Array:
    """All that comes before the last answer. Truncation may have left only that."""
    if track.trained is None:
        return NO_OFFSETS
    starts = runs(track.trained if track.shift or track.kept is None else track.kept)[0]
    return track.ids[track.first[0] : starts[-1] if len(starts) else track.end[0]]


def _share_prompt(chosen: BlockTrack, rejected: BlockTrack) -> bool:
    """Truncation from the left cuts more of the prompt from the row with the longer answer."""
    cut, whole = sorted((chosen, rejected), key=lambda track: len(_prompt(track)))
    short, long = _prompt(cut), _prompt(whole)
    may_be_cut = len(short) == len(long) or cut.tokens[0] >= whole.tokens[0]
    return bool(may_be_cut) and np.array_equal(short, long[len(long) - len(short) :])


def _share_start(candidate: Candidate, chosen: BlockTrack, rejected: BlockTrack) -> bool:
    """In a chat, all up to the last answer."""
    if (shared := common_prefix(_unpadded(chosen), _unpadded(rejected))) < _MIN_PROMPT_TOKENS:
        return False
    answers = candidate.turn_edges(chosen)[1] - chosen.first[0]
    return not len(answers) or bool(shared >= answers[-1] - _REASONING_MARK_TOKENS)
