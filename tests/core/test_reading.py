"""A sample is read as a block of one row."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from batchlens.core.block import blocks_of
from batchlens.core.conventions.convention import Convention, Role, Task
from batchlens.core.reading.block import BlockReading
from batchlens.core.reading.sample import read
from batchlens.core.sample import Sample
from batchlens.core.tokenizer import SpecialTokens
from batchlens.core.values import normalise
from batchlens.views.passage import Passage
from batchlens.views.summary import SampleSummary, list_entry
from tests.support.data import readings
from tests.support.rules import faults
from tests.support.trainers import HEALTHY, healthy

ROLES = {
    Role.INPUT: "input_ids",
    Role.ATTENTION_MASK: "attention_mask",
    Role.LABELS: "labels",
    Role.LOSS_MASK: "loss_mask",
    Role.POSITIONS: "position_ids",
}
ROW = {"input_ids": [5, 6, 7, 8], "attention_mask": [1, 1, 1, 0], "labels": [-100, 6, 7, -100]}


def assert_read_alike_in_one_block(rows):
    convention, tokenizer = rows[0].convention, rows[0].tokenizer
    (block,) = blocks_of([row.sample for row in rows], set(convention.roles.values()))
    reading = BlockReading(block, convention, tokenizer.specials if tokenizer else SpecialTokens())
    for number, row in enumerate(rows):
        for alone, together in zip(row.tracks, reading.tracks, strict=True):
            span = together.layout.span(number)
            for name in ("ids", "padding", "weights", "targets"):
                expected, found = getattr(alone, name), getattr(together, name)
                assert (found is None) == (expected is None)
                assert found is None or found[span].tolist() == expected.tolist()
            assert together.is_trained[span].tolist() == alone.trained.tolist()
            owners, starts = together.layout.locate(together.boundaries)
            assert starts[owners == number].tolist() == alone.documents[1:].tolist()
        share = list_entry(row).share
        assert reading.lengths[number] == row.tokens
        assert share is None or reading.shares[number] == pytest.approx(share)


@pytest.mark.parametrize("name", HEALTHY)
def test_a_trainers_row_reads_the_same_alone_and_among_others(name):
    assert_read_alike_in_one_block(readings(*healthy(name)))


TOKENS = st.tuples(
    st.integers(1, 9),
    st.integers(0, 1),
    st.sampled_from([-100, 3, 4]),
    st.sampled_from([0.0, 0.5, 1.0]),
    st.integers(0, 3),
)


@given(st.lists(st.lists(TOKENS, min_size=1, max_size=6), min_size=1, max_size=4), st.booleans())
def test_random_rows_are_read_as_a_plain_loop_reads_them(rows, shifted):
    convention = Convention(Task.CAUSAL, ROLES, shifted=shifted, packed=True)
    found = []
    for index, row in enumerate(rows):
        ids, attended, labels, mask, positions = columns = list(map(list, zip(*row, strict=True)))
        sample = Sample(index, normalise(dict(zip(ROLES.values(), columns, strict=True))))
        found.append(read(sample, convention))
        (track,) = found[-1].tracks

        weights = [0 if label == -100 else w for label, w in zip(labels, mask, strict=True)]
        has_last_label = weights[-1] or (attended[-1] and labels[-1] != -100)
        extra = labels[-1:] if shifted and has_last_label else []
        assert track.ids.tolist() == ids + extra
        assert track.weights.tolist() == [0, *(weights if shifted else weights[1:])][: len(track)]
        assert track.kept.tolist() == [t for t, w in zip(labels, weights, strict=True) if w]
        assert found[-1].tokens == sum(attended)
        real = [at for at in range(len(ids)) if attended[at]]
        restarts = [at for at in real[1:] if positions[at] != positions[at - 1] + 1]
        if real:
            assert track.documents.tolist() == [real[0], *restarts]
    assert_read_alike_in_one_block(found)


def after_healthy_rows(row, **more):
    return [{**ROW, **more}] * 8 + [{**ROW, **more, **row}]


@pytest.mark.parametrize(
    ("field", "value", "problem", "padding", "trained"),
    [
        ("labels", [-100, 6], "has 2 values for 4 tokens", [3], [1]),
        ("labels", [-100, 6, 7, 8, 9], "has 5 values for 4 tokens", [3], [1, 2, 3]),
        ("labels", np.uint16([5, 6]), "has 2 values for 4 tokens", [3], [1]),
        ("labels", None, "is missing", [3], []),
        ("attention_mask", [0, 1], "has 2 values for 4 tokens", [0], [1, 2]),
        ("token_type_ids", [0], "has 1 values for 4 tokens", [3], [1, 2]),
    ],
)
def test_a_row_that_check_sets_aside_shows_its_problem(field, value, problem, padding, trained):
    rows = after_healthy_rows({field: value}, token_type_ids=[0] * 4)
    assert list(faults(rows, ignore=["duplicate-samples"]).values()) == [[8]]
    reading = readings(rows)[8]
    assert reading.problems == (f"{field} {problem}",)
    assert list_entry(reading).broken
    (track,) = reading.tracks
    assert track.padding.tolist() == [at in padding for at in range(4)]
    assert track.trained.tolist() == [at in trained for at in range(4)]
    assert {piece.position for piece in Passage(reading, track).pieces(0, 4)} == {0, 1, 2, 3}


def test_labels_past_the_end_of_a_broken_row_are_still_its_target():
    facts = SampleSummary(readings(after_healthy_rows({"labels": [-100, 6, 7, 8, 9]}))[8]).as_json()
    assert (facts["target_ids"], facts["ignored"], facts["trained"]) == ([6, 7, 8, 9], 1, 3)


def test_a_loss_mask_that_is_text_is_a_problem():
    rows = after_healthy_rows({"loss_mask": "[0, 1, 1, 0]"}, loss_mask=[0, 1, 1, 0])
    assert readings(rows)[8].problems == ("loss_mask is str, not a row of numbers",)


def test_a_packed_row_shows_its_documents_although_the_first_rows_have_none():
    rows = after_healthy_rows({"position_ids": [0, 1, 0, 1]}, position_ids=[0, 1, 2, 3])
    found = readings(rows[:1] * 512 + rows)  # Detection looks no further.
    assert not found[0].convention.packed
    assert [row.tracks[0].documents.tolist() for row in found[-2:]] == [[], [0, 2]]


def test_a_uint64_label_is_shown_as_it_is_stored_and_is_not_the_ignore_value():
    rows = after_healthy_rows({"labels": np.int64([5, 6, -100, 8]).astype(np.uint64)})
    (track,) = readings(rows)[8].tracks
    assert track.targets[track.trained].tolist() == [6, 2**64 - 100, 8]


def test_a_loss_mask_that_fits_only_one_side_of_a_pair_is_a_length_mismatch():
    pair = {"chosen_ids": [5, 6], "rejected_ids": [5, 7, 8], "loss_mask": [1, 1]}
    rows = [{**pair, "chosen_labels": [-100, 6], "rejected_labels": [-100, 7, 8]}]
    assert faults(rows) == {"length-mismatch": [0]}
    assert readings(rows)[0].problems == ("loss_mask has 2 values for 3 tokens",)
