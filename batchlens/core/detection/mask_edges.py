"""Evidence for where a loss mask stands: the edges of its spans, against those of the answers."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace

import numpy as np

from batchlens.core.conventions.convention import MaskOn, Role, Task
from batchlens.core.conventions.roles import role_vector
from batchlens.core.detection.evidence import Candidate, Evidence
from batchlens.core.ragged import runs
from batchlens.core.reading.track import BlockTrack
from batchlens.core.sample import Sample
from batchlens.core.values import Array

_ENDS_PROMPT = re.compile(r"[:?.\n] *$")
_UNCLEAR = "unclear"  # It ends one token early, and its start fits either reading.
_EDGES = {
    MaskOn.TOKEN: "starts at the answer",
    MaskOn.PREDICTING: "starts one token before the answer",
    MaskOn.RESPONSE: "is narrower than its row",
}


def by_edges(candidate: Candidate) -> Evidence:
    """The convention's own `mask_on` stands unless most samples contradict it."""
    guess = candidate.convention
    if guess.task is not Task.CAUSAL:
        return Evidence(guess)
    votes = edge_votes(candidate)
    usual, path = guess.mask_on or MaskOn.TOKEN, guess.roles[Role.LOSS_MASK]
    winner, count = votes.most_common(1)[0] if votes else (None, 0)
    if winner is None or 3 * count < len(candidate.samples):  # A few broken rows must not decide.
        return Evidence(guess, "the edges of the mask tell nothing")
    in_samples = f"in {count} of {votes.total()} samples"
    if winner == _UNCLEAR:
        why = f"the mask ends one token before the text {in_samples}"
        # With a tokenizer, the reading that shows an untrained stop token is the safer one.
        may_lack_stop = candidate.tokenizer is None and _last_tokens_vary(candidate)
        chosen = MaskOn.PREDICTING if may_lack_stop else usual
    else:
        chosen = MaskOn(winner)
        why = f"the mask {_EDGES[chosen]} {in_samples}"
    convention = replace(guess, mask_on=chosen)
    if chosen is usual and (winner != _UNCLEAR or usual is MaskOn.PREDICTING):
        return Evidence(convention, why)
    return Evidence(convention, why, _doubt(path, chosen, why))


def _last_tokens_vary(candidate: Candidate) -> bool:
    """Answers that all end on one token end on their stop token."""
    tracks = filter(None, map(candidate.changed(mask_on=None).track, candidate.samples))
    return len({t for track in tracks for t in track.ids[track.is_trained][-1:].tolist()}) > 1


def _doubt(path: str, chosen: MaskOn, why: str) -> str:
    aligned = "aligned (entry t is about token t)"
    shifted = "pre-shifted, on the predicting position (entry t is about token t+1)"
    if chosen is MaskOn.TOKEN:
        read, other = f"{aligned}, although {why}", f"{shifted}, pass --convention pre-shifted"
    elif chosen is MaskOn.PREDICTING:
        read = f"{shifted}, since {why}"
        other = f"{aligned}, it is one token off: pass --convention aligned"
    else:
        read = f"a mask of the response, at the end of the row, since {why}"
        other = "a mask of the whole row, it is too short: pass --mask-on token"
    return f"{path} is read as {read}. If your loss reads it as {other}."


def edge_votes(candidate: Candidate) -> Counter[str]:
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
    if missing and aligned > early:
        return MaskOn.PREDICTING.value if missing == 1 else MaskOn.RESPONSE.value
    if missing:
        return MaskOn.RESPONSE.value if candidate.convention.rollouts else None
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
        is_special = token in tokenizer.specials.ids
        return is_special or _ENDS_PROMPT.search(tokenizer.decode([token])) is not None

    inside = starts[(starts > track.first[0]) & (starts < track.end[0])]
    return sum(ends_prompt(at - 1) and not ends_prompt(at) for at in inside[:16].tolist())
