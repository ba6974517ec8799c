from random import Random

import numpy as np
import pytest

from tests.support.events import NAMES, collate, trades

COLLATORS = {
    "tail": list(range(20, 60)),
    "head": list(range(40)),
    "head and tail": [*range(15), *range(45, 60)],
    "first and tail": [0, *range(31, 60)],
    "every other": list(range(0, 60, 2)),
    "sampled": sorted(Random(1).sample(range(60), 25)),
    "newest first": list(range(59, -1, -1)),
    "shuffled": Random(2).sample(range(60), 60),
}


def numbers(reading):
    return [payload and payload["n"] for payload in reading.events.payloads[:-1]]


@pytest.mark.parametrize("times", [np.float64, np.float32, np.int64, None])
@pytest.mark.parametrize("kept", COLLATORS.values(), ids=COLLATORS)
def test_an_event_has_its_own_payload_or_none(kept, times):
    for seed in range(3):
        found = numbers(collate(trades(seed=seed), kept, times))
        assert [at if n is None else n for n, at in zip(found, kept, strict=True)] == kept
        assert times is not np.float64 or found == kept


@pytest.mark.parametrize("times", [np.float32, None])
@pytest.mark.parametrize("kept", COLLATORS.values(), ids=COLLATORS)
def test_a_copied_number_settles_events_that_share_a_time(kept, times):
    reading = collate(trades(), kept, times, features=lambda e: np.float32([1, e["usd"]]))
    assert numbers(reading) == kept


def test_head_and_tail_are_found_from_the_types_alone():
    kept = COLLATORS["head and tail"]
    assert sum(n is not None for n in numbers(collate(trades(), kept, None))) > 20


def test_an_id_with_no_name_goes_by_its_time():
    kept = COLLATORS["sampled"]
    assert numbers(collate(trades(), kept, names={1: NAMES[1]})) == kept
