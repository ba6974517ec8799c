"""Evidence for where a loss mask stands: the edges of its spans, against those of the answers."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace

import numpy as np

from batchlens.core.conventions.convention import MaskOn, Role, Task
from batchlens.core.conventions.roles import role_value, role_vector
from batchlens.core.detection.evidence import NO_FIT, Candidate, Evidence
from batchlens.core.ragged import runs
from batchlens.core.reading.track import BlockTrack
from batchlens.core.sample import Sample
from batchlens.core.values import Array, real_array

_ENDS_PROMPT = re.compile(r"[:?.\n] *$")
_UNCLEAR = "unclear"  # It ends one token early, and its start fits either reading.
_READINGS = {
    MaskOn.TOKEN: "entry t is about token t",
    MaskOn.PREDICTING: "entry t is about token t+1",
    MaskOn.RESPONSE: "it covers the end of the row",
}


def by_edges(candidate: Candidate) -> Evidence:
    """The convention's own `mask_on` stands unless most samples contradict it."""
    guess = candidate.convention
    if guess.task is not Task.CAUSAL:
        return Evidence(guess)
    votes = _votes(candidate)
    usual, path = guess.mask_on or MaskOn.TOKEN, guess.roles[Role.LOSS_MASK]
    winner, count = votes.most_common(1)[0] if votes else (None, 0)
    if winner is None:
        return Evidence(guess, "the edges of the mask tell nothing")
    in_samples = f"in {count} of {votes.total()} samples"
    if winner == _UNCLEAR:
        why = f"the mask ends one token before the text {in_samples}"
        # With a tokenizer, the reading that shows an untrained stop token is the safer one.
        may_lack_stop = candidate.tokenizer is None and _last_tokens_vary(candidate)
        chosen = MaskOn.PREDICTING if may_lack_stop else usual
    else:
        chosen = MaskOn(winner)
        edge = "one token before" if chosen is MaskOn.PREDICTING else "at"
        why = f"the mask starts {edge} the answer {in_samples}"
    convention = replace(guess, mask_on=chosen)
    if chosen is usual and (winner != _UNCLEAR or usual is MaskOn.PREDICTING):
        return Evidence(convention, why)
    return Evidence(convention, why, _doubt(path, chosen, why))


def _last_tokens_vary(candidate: Candidate) -> bool:
    """Answers that all end on one token end on their stop token."""
    tracks = filter(None, map(candidate.changed(mask_on=None).track, candidate.samples))
    return len({t for track in tracks for t in track.ids[track.is_trained][-1:].tolist()}) > 1


def _doubt(path: str, chosen: MaskOn, why: str) -> str:
    if chosen is MaskOn.TOKEN:
        read = f"aligned ({_READINGS[chosen]}), although {why}"
        other = f"pre-shifted ({_READINGS[MaskOn.PREDICTING]}), pass --convention pre-shifted"
    elif chosen is MaskOn.PREDICTING:
        read = f"pre-shifted, on the predicting position ({_READINGS[chosen]}), since {why}"
        other = (
            f"aligned ({_READINGS[MaskOn.TOKEN]}), it is one token off: pass --convention aligned"
        )
    else:
        read = f"a mask of the response, at the end of the row, since {why}"
        other = "a mask of the whole row, it is too short: pass --mask-on token"
    return f"{path} is read as {read}. If your loss reads it as {other}."


def _votes(candidate: Candidate) -> Counter[str]:
    by_end = candidate.changed(mask_on=MaskOn.RESPONSE)  # A full mask then lies on its tokens.
    return Counter(filter(None, (_vote(by_end, sample) for sample in candidate.samples)))


def _vote(candidate: Candidate, sample: Sample) -> str | None:
    track, mask = candidate.track(sample), role_vector(sample, candidate.convention, Role.LOSS_MASK)
    if track is None or track.kept is None or mask is None or len(mask) > len(track.ids):
        return None
    starts, stops = runs(track.kept)
    if not len(starts):
        return None
    missing, (turn_starts, bodies) = len(track.ids) - len(mask), candidate.turn_edges(track)
    aligned, early = (int(np.isin(starts + by, bodies).sum()) for by in (0, 1))
    has_turn_edge = bool(aligned or early)
    if not has_turn_edge:
        aligned, early = (_after_prompts(candidate, track, starts + by) for by in (0, 1))
    if missing:
        narrow = MaskOn.PREDICTING if missing == 1 else MaskOn.RESPONSE
        return (
            narrow.value if aligned > early or candidate.convention.rollouts else MaskOn.TOKEN.value
        )
    if aligned > early:
        return MaskOn.TOKEN.value
    # Shifting must add the end of an answer, and not padding or the start of the next turn.
    added = stops[(stops < track.end[0]) & ~np.isin(stops, turn_starts)]
    if has_turn_edge and early > aligned:
        return MaskOn.PREDICTING.value if len(added) else None
    is_stop = np.isin(track.ids[added], list(candidate.specials.stops))
    if not (is_stop.any() if candidate.tokenizer else track.end[0] - 1 in added):
        return None
    return MaskOn.PREDICTING.value if early else _UNCLEAR


def _after_prompts(candidate: Candidate, track: BlockTrack, starts: Array) -> int:
    """How many of these positions come right after what a prompt ends with, such as a colon."""
    if (tokenizer := candidate.tokenizer) is None:
        return 0

    def ends_prompt(position: int) -> bool:
        token = int(track.ids[position])
        return token in tokenizer.specials.ids or bool(
            _ENDS_PROMPT.search(tokenizer.decode([token]))
        )

    inside = starts[(starts > track.first[0]) & (starts < track.end[0])]
    return sum(ends_prompt(at - 1) and not ends_prompt(at) for at in inside[:16].tolist())


def by_edges_if_narrow(candidate: Candidate) -> Evidence:
    """A training loop may keep only the response's part of its mask. A stored row would not."""
    guess = candidate.convention

    def is_narrow(sample: Sample) -> bool:
        ids, mask = (role_vector(sample, guess, role) for role in (Role.INPUT, Role.LOSS_MASK))
        is_of_loop = guess.rollouts or sample.batch is not None
        return is_of_loop and ids is not None and mask is not None and len(mask) < len(ids)

    return by_edges(candidate) if all(map(is_narrow, candidate.samples)) else Evidence(guess)


def tuple_part_is_mask(candidate: Candidate) -> Evidence:
    """The 0s and 1s of `(ids, attention, x)` are tags or token types, unless they mark answers."""
    samples, guess, tokenizer = candidate
    parts = (role_vector(sample, guess, Role.LOSS_MASK) for sample in samples)
    if not all(part is not None and np.isin(part, (0, 1)).all() for part in parts):
        return NO_FIT
    has_edges = tokenizer is not None and guess.task is Task.CAUSAL and any(_votes(candidate))
    return by_edges(candidate) if has_edges else NO_FIT


def mask_hides_text(candidate: Candidate) -> Evidence:
    """A field that is only called `mask` is for attention if it hides nothing but padding."""
    guess, hides_text = candidate.convention, []
    for sample in candidate.samples:
        ids, mask = (role_vector(sample, guess, role) for role in (Role.INPUT, Role.LOSS_MASK))
        if ids is not None and mask is not None and len(ids) == len(mask):
            hides_text.append(len(set(ids[mask == 0].tolist())) > 2)
    is_loss_mask = guess.task is Task.CAUSAL and 2 * sum(hides_text) > len(candidate.samples)
    return by_edges(candidate) if is_loss_mask else NO_FIT


def prompt_fits_row(candidate: Candidate) -> Evidence:
    """A length that is past the end of the row counts something else, such as characters."""
    guess = candidate.convention
    trained = (track.is_trained.any() for track in map(candidate.track, candidate.samples) if track)
    return Evidence(guess) if 2 * sum(trained) > len(candidate.samples) else NO_FIT


def mask_fits_response(candidate: Candidate) -> Evidence:
    """A length beside the ids may be only a statistic. It counts if no mask contradicts it."""
    guess, fits = candidate.convention, []
    for sample in candidate.samples:
        length = real_array(role_value(sample, guess, Role.RESPONSE_LENGTH))
        if (mask := role_vector(sample, guess, Role.LOSS_MASK)) is not None and length is not None:
            fits.append(bool((length == len(mask)).all()))
    if 2 * sum(fits) > len(fits):
        return Evidence(guess, "the mask is as long as the response")
    return Evidence(guess) if guess.roles[Role.INPUT] == "tokens" and not fits else NO_FIT


def predicting_in_tuple(candidate: Candidate) -> Evidence:
    is_tuple = all(sample.form == "tuple" for sample in candidate.samples)
    return by_edges(candidate) if is_tuple else NO_FIT
