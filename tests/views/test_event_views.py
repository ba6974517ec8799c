from dataclasses import replace

import numpy as np
import pytest

import batchlens
from batchlens.core.reading.sample import read
from batchlens.views.event_detail import EventDetails, targets
from batchlens.views.event_summary import event_facts, rounding_notes
from batchlens.views.tensor_stats import batch_stats, grouped, sample_stats
from tests.support.data import readings
from tests.support.events import NAMES, START, batch, collate, trades

UNKNOWN_ORDER = "order unknown: may be transposed"


def grid(labels, mask=None, horizons=(30, 60), quantiles=(0.1, 0.5, 0.9)):
    row = {"event_sequence": trades(1), "labels": np.array(labels, float)}
    (reading,) = readings([row if mask is None else {**row, "labels_mask": np.array(mask)}])
    convention = replace(reading.convention, horizons=horizons, quantiles=quantiles)
    rows = targets(read(reading.sample, convention))
    return [" ".join(note.text for note in row).strip() for row in rows]


@pytest.mark.parametrize(
    ("labels", "mask"),
    [
        ([[1, 2, 3], [4, 5, 6]], [1, 0]),
        ([[1, 4], [2, 5], [3, 6]], [1, 0]),
        ([[1, 4], [2, 5], [3, 6]], [[1, 0]] * 3),
        ([1, 4, 2, 5, 3, 6], [1, 0] * 3),
        ([1, 2, 3, 4, 5, 6], [1, 1, 1, 0, 0, 0]),
    ],
)
def test_the_shape_or_the_mask_settles_the_order_of_the_targets(labels, mask):
    assert grid(labels, mask) == ["q0.1 q0.5 q0.9", "30 s 1 2 3", "60 s (4) (5) (6)"]


def test_the_values_settle_it_or_it_is_marked():
    square = {"quantiles": (0.1, 0.9)}
    assert grid([[5, 1], [7, 2]], **square)[1:] == ["30 s 5 7", "60 s 1 2"]
    assert grid([3, 8, 3, 8], **square)[1:] == ["30 s 3 3", "60 s 8 8"]
    assert grid([[1, 2], [3, 4]], [[1, 0]], **square)[1:] == ["30 s 1 3", "60 s (2) (4)"]
    assert grid([[1, 2], [3, 4]], **square)[-1] == UNKNOWN_ORDER
    assert grid([1, 2, 3, 4, 5, 6])[-1] == UNKNOWN_ORDER


def test_targets_with_no_names_keep_their_rows():
    assert grid([[1, 4], [2, 5], [3, 6]], [1, 0], (), ()) == ["1 (4)", "2 (5)", "3 (6)"]


def details_of(reading):
    return EventDetails(reading, reading.events)


@pytest.mark.parametrize("table", [list("abcdef"), dict(zip("abcdef", range(6), strict=True))])
@pytest.mark.parametrize("first", [0, 1])
def test_the_payloads_show_where_pointers_count_from(table, first):
    raw = trades()
    reading = collate(
        raw, wallet_indices=lambda e: "abcde".index(e["wallet"]) + first, wallets=table
    )
    pointers = details_of(reading).pointers
    assert [pointers.at(n)[0][1].text[-1] for n in range(60)] == [e["wallet"] for e in raw]
    assert pointers.at(60) == []


@pytest.mark.parametrize(
    ("pointers", "expected"),
    [
        ([1, 3, 0], ["1 → a", "3 → c"]),
        ([1, 0, -1], ["1 → b", "0 → a"]),
        ([1, 0, 2], ["1 → unknown: b if from 0, a if from 1", "0 → unknown: a or none"]),
    ],
)
def test_without_payloads_their_range_shows_it_or_it_is_marked(pointers, expected):
    fields = {"event_type_ids": np.ones((1, 3), int), "user_indices": np.array([pointers])}
    (reading,) = readings({**fields, "user_names": ["a", "b", "c"]})
    assert [details_of(reading).pointers.at(n)[0][1].text for n in (0, 1)] == expected


def test_the_preview_starts_with_what_tells_events_apart():
    raw = trades()
    details = details_of(collate(raw))
    keys = [word.partition("=")[0] for word in details.preview(0).split()]
    assert keys == ["n", "wallet", "usd", "fee", "venue", "failed", "relative_ts"]
    unsure = details_of(collate([{**e, "event_type": "Trade"} for e in raw], [3, 9], np.float32))
    assert unsure.preview(0) == "(unknown)"
    assert unsure.payload(0)[0][1].tone == "warning"


def of_trades(*keys):
    return lambda e: np.float32([e.get(key, 0) * (e["event_type"] == "Trade") for key in keys])


def test_columns_are_described_over_the_events_of_their_kind():
    raw = trades()
    reading = collate(raw, trade_features=of_trades("usd", "fees", "n"))
    stats = next(s for s in sample_stats(reading) if s.path == "trade_features")
    usd = [e["usd"] for e in raw if e["event_type"] == "Trade"]
    assert stats.notes[0] == (
        f"column 1 zero at {len(usd)} Trade events; no column holds the payload's fee",
        "warning",
    )
    first, second, _ = stats.columns()
    assert first[1].text.startswith(f"{min(usd):.4g} ")
    assert first[2].text.startswith(f"μ {np.mean(usd):.3g} ")
    assert second[1] == ("all zero", "warning")
    assert event_facts(reading, reading.events)["columns"][1][2] == "all zero"


def test_each_zero_has_its_reason_and_only_faults_are_suspect():
    reading = collate(
        trades(),
        trade_features=of_trades("usd", "failed", "fee", "n"),
        pool_created_features=lambda e: np.zeros(2),
        mint_features=lambda e: np.zeros(2),
        other_features=lambda e: np.zeros(2),
        wallet_indices=lambda e: 0,
        trade_venue_ids=lambda e: 0,
        trade_wallet_ids=lambda e: 0,
        mint_kind_ids=lambda e: 0,
        **{f"extra{n}": lambda e: 1 for n in range(3)},
    )
    stats = {s.path: s for s in sample_stats(reading)}
    suspect = {path for path, s in stats.items() if s.is_suspect}
    assert suspect == {"pool_created_features", "wallet_indices", "trade_wallet_ids"}
    assert stats["mint_features"].notes[1] == ("no Mint event", "muted")
    assert "unknown" in stats["other_features"].notes[1].text
    assert "as is the payload's failed" in stats["trade_features"].notes[0].text
    alone, features, *_ = grouped(list(stats.values()))
    assert alone.path == "wallet_indices"
    assert [note.text for note in features.notes] == [
        "1 all zero: pool_created",
        "1 all zero for no known reason: other",
        "1 all zero as expected: mint",
    ]


def test_a_batch_is_described_without_its_padding():
    fields = batch(trade_numerical_features=((2, 3), 99))
    rows = [read(r.sample, replace(r.convention, event_names=NAMES)) for r in readings(fields)]
    stats = next(s for s in batch_stats(rows) if s.path == "trade_numerical_features")
    assert [note.text for note in stats.notes][-1] == "at 7 Trade events"
    assert "99" not in stats.notes[0].text


def test_rounding_comes_before_the_events_that_it_moved():
    raw = [{**e, "timestamp": e["timestamp"] + 70} for e in trades(4)]
    reading = collate(raw, times=np.float32, cutoffs=[START + 71])
    (note,) = rounding_notes(reading, reading.events)
    assert note.text.startswith("timestamps is float32, which rounds to 128 s, and may be why 4")


def test_show_gives_what_the_screen_does(capsys):
    fields = batch()
    fields["trade_numerical_features"] = fields["trade_numerical_features"] * [2.5, 0, 7]
    data = batchlens.open(fields, event_names=NAMES)
    assert data.describe(0)["event_details"]["payloads"][1] == ["", "wallet_indices 1 → a"]
    data.show(0)
    assert "column 1  all zero  at 3 Trade events" in capsys.readouterr().out


def test_a_zero_column_of_a_wide_tensor_and_a_value_that_is_truly_zero():
    wide = {
        "trade_features": of_trades(*["usd"] * 40, "fees", "fee"),
        "trade_failed": lambda e: 0.0,
    }
    stats = {s.path: s for s in sample_stats(collate(trades(), **wide))}
    assert stats["trade_features"].notes[0].text.startswith("column 40 zero at 40 Trade events")
    assert stats["trade_failed"].notes[1] == ("failed has one value in 40 Trade events", "muted")


def test_types_that_share_a_tensor_are_described_apart():
    keys = {"Trade": ("usd", "fee"), "PoolCreated": ("usd", "fees")}
    reading = collate(trades(), numbers=lambda e: [e.get(k, 0) for k in keys[e["event_type"]]])
    stats = next(s for s in sample_stats(reading) if s.path == "numbers")
    assert [note.text for note in stats.columns()[3]] == [
        *("PoolCreated", "column 1", "all zero"),
        "at 20 PoolCreated events; no column holds the payload's fee",
    ]
