import datetime as dt
from dataclasses import replace

import numpy as np
import pytest

import batchlens
from batchlens.core.conventions.convention import Overrides
from batchlens.core.reading.sample import read
from batchlens.core.times import seconds_of
from batchlens.views.event_detail import EventDetails
from batchlens.views.note import Note
from batchlens.views.timeline import by_position, by_time
from tests.support.data import readings

T = 1_760_000_000
NAMES = {0: "__PAD__", 1: "A", 2: "B"}
RAW = [{"event_type": kind, "timestamp": T + n // 2, "n": n} for n, kind in enumerate("ABABAA")]


@pytest.mark.parametrize(
    "moment",
    [
        *(T, float(T), T * 10**3, T * 10**9, str(T)),
        *(np.asarray(T), np.asarray(np.datetime64(T, "s"))),
        *("2025-10-09T08:53:20Z", dt.datetime(2025, 10, 9, 8, 53, 20)),
        dt.datetime(2025, 10, 9, 17, 53, 20, tzinfo=dt.timezone(dt.timedelta(hours=9))),
    ],
)
def test_a_moment_in_any_form(moment):
    expected = pytest.approx([T, np.nan, np.nan], abs=1e-6, nan_ok=True)
    assert seconds_of([moment, None, "soon"]) == expected


def test_raw_events_and_the_cutoff():
    events = readings([{"event_sequence": [*RAW, {"timestamp": T}], "t_cutoff": T + 1}])[0].events
    assert events.counts == {"A": 4, "B": 2, "UNKNOWN": 1}
    assert np.flatnonzero(events.late).tolist() == [4, 5]


def test_a_field_without_a_name_does_not_stand_in_for_a_missing_role():
    (reading,) = readings([{"": 0, "event_sequence": RAW}])
    assert np.isnan(reading.events.cutoff)
    assert batchlens.check([{"": 0.5, "text": "a"}, {"": 1.5, "text": "b"}]).ok
    assert batchlens.check([{"": [0.5, 0.0, 2.5, 0.0], "input_ids": [5, 6, 7, 8]}]).ok


def test_other_names_for_the_type_and_the_time():
    row = {"log": [{"level": "warn", "at": T}], "until": T - 1}
    fields = {"events": "log", "event_type": "level", "time": "at", "cutoff": "until"}
    events = readings([row], overrides=Overrides.parse(fields))[0].events
    assert (events.counts, events.late.tolist()) == ({"warn": 1}, [True])


def collated(kept, names=NAMES, dtype=np.float64, **more):
    ids = [[*(" AB".index(RAW[n]["event_type"]) for n in kept), 0]]
    times = np.array([[*(RAW[n]["timestamp"] for n in kept), 0]], dtype)[..., None]
    (reading,) = readings({"event_type_ids": np.array(ids), "timestamps_float": times, **more})
    row = replace(reading.sample.batch, raw_events=[RAW]).row(0)
    return read(row, replace(reading.convention, event_names=names))


@pytest.mark.parametrize("kept", [[0, 1, 2, 3, 4, 5], [2, 3, 4, 5], [0, 1, 2], [1, 3], [1, 0]])
def test_a_collated_event_finds_its_raw_payload(kept):
    events = collated(kept).events
    assert [payload and payload["n"] for payload in events.payloads] == [*kept, None]
    assert events.raw_counts == {"A": 4, "B": 2}


def test_payloads_are_found_through_coarse_times_and_without_names():
    assert collated([3, 4, 5], dtype=np.float32).events.payloads[0]["n"] == 3
    events = collated([2, 3, 4, 5], names={}).events
    assert (events.payloads[0]["n"], events.counts) == (2, {"UNK_1": 3, "UNK_2": 1})


def test_a_dropped_type_keeps_an_empty_lane():
    lanes = by_position(collated([1, 3])).lanes
    assert [(lane.name, lane.count) for lane in lanes] == [("B", 2), ("A", 0)]


def test_features_and_pointers():
    reading = collated(
        [0, 1],
        a_features=np.array([[[0, 1.5], [0, 0], [0, 0]]]),
        dest_wallet_indices=np.array([[2, 7, 0]]),
        quote_token_indices=np.array([[1, 0, 0]]),
        wallet_addr_to_batch_idx={"alice": 1, "bob": 2},
        token_encoder_inputs={"_addresses_for_lookup": ["gold"]},
    )
    details = EventDetails(reading, reading.events)
    assert (details.features(0), details.features(1)) == ([("a_features", Note("[1]=1.5"))], [])
    assert [note.text for _, note in details.pointers.at(0)] == ["2 → bob", "1 → gold"]
    assert details.pointers.at(1)[0][1] == ("7, which wallet_addr_to_batch_idx lacks", "error")


def test_the_clock_axis():
    events = [{"event_type": "A", "timestamp": T + gap} for gap in (0, 1, 2, 900)]
    axis = by_time(readings([{"event_sequence": events, "t_cutoff": T + 1000}])[0])
    assert axis.step_of(3) / axis.length == pytest.approx(0.9)
    assert axis.cutoff == axis.length
    assert (axis.position_at(axis.length // 4), axis.position_at(axis.length // 4, 1)) == (2, 3)
    ticks = axis.ticks(0, axis.length, axis.length / 4)
    assert [label for _, label in ticks][:2] == ["08:55:00", "09:00:00"]


@pytest.mark.parametrize("content", ['{"1": "A"}', '{"A": 1}', '["__PAD__", "A"]'])
def test_event_names_from_a_file(content, tmp_path):
    (tmp_path / "names.json").write_text(content)
    data = batchlens.open([{"event_type_ids": [1, 9, 0]}], event_names=str(tmp_path / "names.json"))
    assert data.describe(0)["event_counts"] == {"A": 1, "UNK_9": 1}


def test_the_first_events_of_a_burst_are_not_taken_for_the_last():
    (reading,) = readings(
        {"event_type_ids": np.ones((1, 2), int), "timestamps": np.array([[T, T + 1.0]])}
    )
    raw = [{"event_type": "A", "timestamp": T + n, "n": n} for n in range(9)]
    row = replace(reading.sample.batch, raw_events=[raw]).row(0)
    events = read(row, replace(reading.convention, event_names=NAMES)).events
    assert [payload["n"] for payload in events.payloads] == [0, 1]


@pytest.mark.parametrize(
    "table", [{"<pad>": 0, "a": 1, "b": 2}, {"a": 0, "b": 1}, ["a", "b"], ["__PAD__", "a", "b"]]
)
def test_a_table_may_or_may_not_hold_the_padding(table):
    reading = collated([0], user_indices=np.array([[2, 0]]), user_to_index=table)
    assert EventDetails(reading, reading.events).pointers.at(0)[0][1].text == "2 → b"


def test_an_event_shows_the_features_of_its_kind_even_if_they_are_zero():
    zeros = np.zeros((1, 3, 2))
    reading = collated([0, 1], a_features=zeros, b_numerical_features=zeros)
    details = EventDetails(reading, reading.events)
    assert [reading.events.name_at(at) for at in (0, 1)] == ["A", "B"]
    assert details.features(0) == [("a_features", ("all zero", "warning"))]
    assert details.features(1) == [("b_numerical_features", ("all zero", "warning"))]
