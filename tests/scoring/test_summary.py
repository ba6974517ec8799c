from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from batchlens.core.token_scores import TokenScores
from batchlens.scoring.folder import ScoredSample, ScoreFolder
from batchlens.scoring.standouts import standouts
from tests.support.data import SMOL, ours, save_lines
from tests.support.scoring import own_loss, ragged_rows, saved_model

END, SIZE = 2, 49152


def test_the_loss_by_a_field(score, cli):
    model, rows = saved_model(), ragged_rows(24)
    sources = ["web", "[b]books", "web", None] * 6
    extra = [{"source": s, "meta": {"year": 2000 + n}} for n, s in enumerate(sources)]
    save_lines("d.jsonl", [row | more for row, more in zip(rows, extra, strict=True)])
    by = score("--by", "source", "--by", "meta.year", "--by", "length").json["by"]
    for group in by["source"]:
        own = [row for row, source in zip(rows, sources, strict=True) if source == group["value"]]
        counts = [len(row["labels"]) - row["labels"].count(-100) for row in own]
        loss = np.average([own_loss(model, **row) for row in own], weights=counts)
        assert (group["samples"], group["trained"]) == (len(own), sum(counts))
        assert group["loss"] == approx(loss, rel=1e-4)
    assert len(by["source"]) == 3
    assert [group["value"] for group in by["meta.year"]][::4] == ["2000 to 2004", "2020 to 2023"]
    assert sum(group["samples"] for group in by["length"]) == 24
    printed = cli("score", "d.jsonl", "--model", "model").out
    assert "By source" in printed and "[b]books" in printed and "meta.year" not in printed
    assert "Did you mean source?" in score("--by", "sorce").err
    assert "many values" in score("--by", "labels").err


def found(change=lambda index, tokens, losses: None, lengths=(1, 2, 5, 40, 200)):
    """In 200 healthy samples, whose token losses have a long tail, after a change to each."""
    random, samples = np.random.default_rng(0), []
    for index in range(200):
        length = lengths[index % len(lengths)]
        tokens = np.append(random.integers(100, 400, length), END)
        losses = (0.2 + random.exponential(2, length + 1)).astype(np.float32)
        change(index, tokens, losses)
        guesses = np.full((len(tokens), 3), 198)
        scores = TokenScores(np.arange(len(tokens)), tokens, losses, guesses, guesses / 400)
        samples.append(ScoredSample(index, 0, 0, scores))
    (folder := ScoreFolder(Path("scores"))).add(samples)
    every = (scores for _, scores in folder.tokens(folder.table(), 3))
    return {each.kind: each for each in standouts(folder.table(), every, ours(SMOL), SIZE)}


def test_nothing_stands_out_in_healthy_losses():
    assert found() == {}


def test_rows_at_either_extreme():
    def change(index, tokens, losses):
        losses *= {3: 3, 9: 4, 14: 0.01}.get(index, 1)

    kinds = {kind: each.indices for kind, each in found(change).items()}
    assert kinds == {"far-above": (9, 3), "near-zero": (14,)}


@pytest.mark.parametrize(
    ("token", "every", "share", "is_found"),
    [(END, 1, 1, True), (END, 1, 2, False), (1, 20, 1, True), (30, 1, 1, True), (30, 20, 1, False)],
)
def test_a_structural_token_that_always_surprises(token, every, share, is_found):
    """A special one, or one that most samples have. A rare word may well surprise."""

    def change(index, tokens, losses):
        if index % every == 0:
            tokens[-1], losses[-1] = token, 12 if index % share == 0 else 1

    surprise = found(change, lengths=[50]).get("surprising-token")
    assert (surprise is not None) == is_found
    if is_found:
        assert (surprise.token, 'expects "\n"' in surprise.message) == (token, True)


def test_losses_no_better_than_guessing():
    assert list(found(lambda index, tokens, losses: losses.fill(11))) == ["near-chance"]
