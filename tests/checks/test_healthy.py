"""Healthy data of each producer, made by its own code where that installs, raises nothing."""

import pytest

from batchlens.core.block import blocks_of
from batchlens.core.reading.block import BlockReading
from batchlens.core.tokenizer import Specials
from batchlens.views.summary import row_of
from tests.support.data import readings
from tests.support.rules import faults
from tests.support.trainers import HEALTHY


@pytest.mark.parametrize("name", HEALTHY)
def test_nothing_above_a_note(name):
    make, tokenizer = HEALTHY[name]
    assert faults(make(), tokenizer) == {}


@pytest.mark.parametrize("name", HEALTHY)
def test_a_block_is_read_as_its_samples_are(name):
    make, tokenizer = HEALTHY[name]
    rows = readings(make(), tokenizer)
    convention = rows[0].convention
    specials = rows[0].tokenizer.specials if tokenizer else Specials()
    (block,) = blocks_of([row.sample for row in rows], set(convention.roles.values()))
    reading = BlockReading(block, convention, specials)
    for number, row in enumerate(rows):
        own = [track for track in row.tracks if track.path]
        for track, many in zip(own, reading.tracks, strict=True):
            span = many.layout.span(number)
            assert many.ids[span].tolist() == track.ids.tolist()
            assert many.padding[span].tolist() == track.padding.tolist()
            assert (many.trained is None) == (track.weights is None)
            assert many.trained is None or many.trained[span].tolist() == track.trained.tolist()
            starts = many.documents[many.layout.rows_of(many.documents) == number] - span.start
            assert starts.tolist() == track.documents[1:].tolist()
        if len(own) == len(row.tracks):
            share = row_of(row).share
            assert reading.lengths[number] == row.tokens
            assert reading.shares[number] == pytest.approx(share or 0) or share is None
