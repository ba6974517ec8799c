"""A tap that is thrown away says so, and no other does."""

import pickle

import pytest

import batchlens
from tests.support.runs import batch, job

USES = {
    "looped over": list,
    "asked for an iterator": iter,
    "asked for a batch": lambda tap: (next(tap), tap.flush()),
    "logged to": lambda tap: (tap.log(loss=1.0), tap.flush()),
    "closed": lambda tap: tap.close(),
    "sent to another process": pickle.dumps,
    "tapped again": lambda tap: list(batchlens.tap(tap, "other")),
}


def test_a_tap_that_is_thrown_away_warns_at_once_and_once(caplog):
    for _ in range(2):
        batchlens.tap([batch(0)], "run")
        (warning,) = caplog.messages
    assert "run was dropped unused" in warning and "loader = batchlens.tap(loader" in warning


@pytest.mark.parametrize("use", USES)
def test_a_tap_that_was_used_goes_in_silence(use, caplog):
    USES[use](batchlens.tap(iter([batch(0)]), "run"))
    assert "unused" not in caplog.text


def test_neither_a_fork_nor_the_end_of_the_process_warns():
    script = """
        before = batchlens.tap([batch(0)], "before")
        child = os.fork()
        del before
        after = batchlens.tap([batch(0)], "after")
        if child:
            os.waitpid(child, 0)
    """
    assert job(script, "-W", "ignore") == (0, "", "")
