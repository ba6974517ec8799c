import numpy as np
import pytest

from batchlens.demo.events import EVENT_NAMES, Collator, Visits
from tests.support.data import write_code
from tests.support.events import NAMES, START, batch, event, samples
from tests.support.rules import faults, finding, places, planted, report_on


def test_healthy_events_with_ties_padding_and_one_at_the_cutoff():
    assert faults(samples(), notes=True) == {}
    assert faults(batch(), event_names=NAMES, notes=True) == {}


def test_future_event():
    rows = planted(samples(), event(-1, timestamp=START + 20.001), 2)
    assert faults(rows) == {"future-event": [2]}
    assert places(finding("future-event", rows)) == [(2, "event_sequence", 9)]
    late = batch(timestamps_float=((1, 2), START + 10))
    assert places(finding("future-event", late)) == [(1, "timestamps_float", 2)]
    assert faults(batch(timestamps_float=((1, 3), START + 99))) == {}


@pytest.mark.parametrize("keeps_it", [True, False])
def test_rounding_a_leaked_time_does_not_fix_it(keeps_it):
    def float32_batch(rows):
        events = [
            [e for e in r["event_sequence"] if keeps_it or e["timestamp"] != START + 21]
            for r in rows
        ]
        return {
            "event_type_ids": [[1] * len(row) for row in events],
            "timestamps_float": [np.float32([e["timestamp"] for e in row]) for row in events],
            "t_cutoffs": [row["t_cutoff"] for row in rows],
        }

    rows = planted(samples(), event(-1, timestamp=START + 21), 2)
    found = finding("future-event", rows, collate=float32_batch)
    assert (found.severity, found.where[0].index) == ("error" if keeps_it else "info", 2)


def test_time_backwards():
    found = finding("time-backwards", planted(samples(), event(5, timestamp=START), 1))
    assert places(found) == [(1, "event_sequence", 5)]
    assert "back by 10 s" in found.message


def test_float32_epochs_raise_one_rule():
    fields = batch()
    real = fields["attention_mask"]
    fields["timestamps_float"] = np.float32((fields["timestamps_float"] + 60) * real)
    fields["t_cutoffs"] = [START + 69] * 3
    assert fields["timestamps_float"].max() > np.float64(START + 69)
    assert faults(fields) == {"time-precision": [0, 1, 2]}
    assert "steps by 128 s" in finding("time-precision", fields).message


@pytest.mark.parametrize("times", [[0, 5, 5, 9], START - 86400 * np.array([9, 5, 5, 1])])
def test_float32_is_fine_for_relative_times_and_days(times):
    assert faults({**batch(), "timestamps_float": np.tile(np.float32(times), (3, 1))}) == {}


def test_unknown_event_types():
    rows = planted(samples(), lambda s: s["event_sequence"][3].pop("event_type") and None, 0)
    assert places(finding("unknown-event-type", rows)) == [(0, "event_sequence", 3)]
    unnamed = batch(event_type_ids=((0, 2), 9))
    assert faults(unnamed, event_names=NAMES) == {"unknown-event-type": [0]}
    assert faults(unnamed) == {}


def test_dead_feature():
    dead = batch(pool_created_numerical_features=(..., 0))
    found = finding("dead-feature", dead, event_names=NAMES)
    assert (found.severity, found.count) == ("warning", 2)
    assert places(found)[1] == (1, "pool_created_numerical_features", 0)
    unused = {**batch(), "mint_numerical_features": np.zeros((3, 4, 2))}
    assert faults(unused, event_names=NAMES) == {}
    assert faults(unused, event_names=NAMES, notes=True) == {"dead-feature": []}
    assert faults(batch(trade_numerical_features=(2, 0)), event_names=NAMES) == {}


@pytest.mark.parametrize(
    ("field", "value"), [("wallet_indices", 3), ("wallet_indices", -1), ("ohlc_indices", 2)]
)
def test_pointer_out_of_range(field, value):
    found = finding("pointer-out-of-range", batch(**{field: ((1, 2), value)}))
    assert places(found) == [(1, field, 2)]


def test_non_finite_payloads_and_targets():
    assert faults(planted(samples(), event(2, usd=float("inf")), 3)) == {"non-finite": [3]}
    assert faults(batch(labels=((1, 0), np.nan))) == {"non-finite": [1]}
    assert faults(batch(labels=((1, 0), np.nan), labels_mask=((1, 0), 0))) == {}


def test_samples_with_no_events_or_no_targets():
    rows = planted(samples(), lambda s: s["event_sequence"].clear(), 1)
    assert faults(rows) == {"empty-data": [1]}
    assert faults(batch(labels_mask=(2, 0))) == {"no-targets": [2]}


DROPPING = """
    import numpy as np

    NAMES = {"__PAD__": 0, "Mint": 1, "Trade": 2, "Burn": 3}

    def data():
        def sample(n):
            kinds = ["Mint"] + ["Trade"] * (3 + n) + ["Burn"] * (n % 2) + ["Trade"] * 2
            events = [{"event_type": k, "timestamp": 1e9 + at} for at, k in enumerate(kinds)]
            return {"event_sequence": events}
        return [sample(n) for n in range(8)]

    def collate(samples, drop="", max_seq_len=99):
        rows = [[e for e in s["event_sequence"] if e["event_type"] != drop] for s in samples]
        rows = [row[-max_seq_len:] for row in rows]
        ids, times = np.zeros((len(rows), 16), int), np.zeros((len(rows), 16))
        for n, row in enumerate(rows):
            ids[n, : len(row)] = [NAMES[e["event_type"]] for e in row]
            times[n, : len(row)] = [e["timestamp"] for e in row]
        return {"event_type_ids": ids, "timestamps_float": times}
"""


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, []),
        ({"drop": "Burn"}, [("warning", [1, 3, 5, 7])]),
        ({"drop": "Mint"}, [("warning", list(range(8)))]),
        ({"max_seq_len": 10}, [("info", [5, 6, 7])]),
    ],
)
def test_events_dropped(arguments, expected):
    write_code(DROPPING)
    options = {"collate": "lens.py:collate", "event_names": "lens.py:NAMES"}
    report = report_on("lens.py:data", arguments=arguments, **options)
    assert {found.rule for found in report.findings} <= {"events-dropped"}
    assert [(f.severity, [p.index for p in f.where]) for f in report.findings] == expected


def test_the_event_demos_faults():
    rows = [Visits()[index] for index in (2, 3, 9)]
    assert faults(rows) == {"future-event": [1]}
    expected = {"future-event": [1], "dead-feature": [2]}
    assert faults(Collator()(rows), event_names=EVENT_NAMES) == expected


def test_times_that_cannot_be_read_do_not_pass_for_checked():
    rows = planted(samples(), lambda row: {**row, "t_cutoff": "03/14/2020 10:00"}, 1)
    assert faults(rows) == {"future-event": [1]}
    assert "its cutoff is 03/14/2020 10:00" in finding("future-event", rows).message
    rows = planted(samples(), lambda row: row["event_sequence"][3].update(timestamp="junk"), 2)
    found = finding("future-event", rows)
    assert (found.severity, places(found)) == ("info", [(2, "event_sequence", 3)])


SHOP = """
    import numpy as np

    NAMES = {"__PAD__": 0, "Buy": 1, "Gift": 2, "Ping": 3}

    def data():
        def event(at):
            kind = "Ping" if at == 10 else ("Buy", "Buy", "Gift")[at % 3]
            payload = {"user": f"u{at % 5}", "price": 1.5 + at, "tax": 9.0 - at % 7, "returned": 0}
            return {"event_type": kind, "timestamp": 1e9 + at, **payload}
        return [{"event_sequence": [event(at) for at in range(20 + n)]} for n in range(3)]

    def collate(samples, keys="price tax", user="user", skip="", first=1, ends=12):
        rows = [s["event_sequence"] for s in samples]
        rows = [row if len(row) <= 2 * ends else row[:ends] + row[-ends:] for row in rows]
        shape, keys = (len(rows), max(map(len, rows))), keys.split()
        ids, times, features = np.zeros(shape, int), np.zeros(shape), np.zeros((*shape, len(keys)))
        pointers, users = np.full(shape, -(first == 0)), [f"u{n}" for n in range(5)]
        for n, row in enumerate(rows):
            for at, e in enumerate(row):
                ids[n, at], times[n, at] = NAMES[e["event_type"]], e["timestamp"]
                if e["event_type"] == "Buy":
                    features[n, at] = [e.get(key, 0) for key in keys]
                if user in e and e["event_type"] != skip:
                    pointers[n, at] = users.index(e[user]) + first
        return {
            "event_type_ids": ids, "timestamps": times, "buy_features": features,
            "user_indices": pointers, "user_names": users,
        }
"""
LOST = "user_indices is 0 for events that have something to point at."


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, []),
        ({"keys": "price returned tax"}, []),
        ({"keys": "price tax spare spare"}, []),
        ({"first": 0}, []),
        ({"ends": 4}, []),
        ({"keys": "prize tax"}, ["In buy_features, column 0 is all zero."]),
        ({"keys": "price taxes"}, ["In buy_features, column 1 is all zero."]),
        ({"keys": "price returned taxes"}, ["In buy_features, columns 1, 2 are all zero."]),
        ({"user": "usr"}, [LOST]),
        ({"skip": "Gift"}, [LOST]),
    ],
)
def test_dead_columns_and_pointers(arguments, expected):
    write_code(SHOP)
    options = {"collate": "lens.py:collate", "event_names": "lens.py:NAMES"}
    report = report_on("lens.py:data", arguments=arguments, **options)
    assert [f.summary for f in report.findings if f.severity != "info"] == expected


def test_a_dead_column_of_a_saved_batch():
    fields = batch()
    fields["trade_numerical_features"] = fields["trade_numerical_features"] * [2.5, 0, 7]
    assert "column 1 is all zero" in finding("dead-feature", fields, event_names=NAMES).message
    fields["trade_numerical_features"][2, 0, 1] = 4
    assert faults(fields, event_names=NAMES) == {}


def test_a_mask_in_the_shape_of_the_targets_covers_a_missing_one():
    labels, mask = np.ones((3, 2, 3)), np.ones((3, 2, 3))
    labels[1, 0, 2], mask[1, 0, 2], mask[2] = np.nan, 0, 0
    assert faults({**batch(), "labels": labels, "labels_mask": mask}) == {"no-targets": [2]}
