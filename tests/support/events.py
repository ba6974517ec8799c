"""Small event samples, raw and collated."""

import datetime as dt
from dataclasses import replace
from random import Random

import numpy as np

from batchlens.core.reading.sample import read
from tests.support.data import readings

NAMES = {0: "__PAD__", 1: "Trade", 2: "PoolCreated", 3: "Mint"}
START = 1_760_000_000.0


def samples():
    return [
        {
            "event_sequence": [
                {"event_type": NAMES[1 + at % 2], "timestamp": START + at // 2 * 5, "usd": 1.5}
                for at in range(8 + n)
            ],
            "token_address": f"token-{n}",
            "t_cutoff": dt.datetime.fromtimestamp(START + (7 + n) // 2 * 5, dt.timezone.utc),
        }
        for n in range(4)
    ]


def batch(**changes):
    kinds = np.array([[1, 2, 1, 1], [2, 1, 1, 0], [1, 1, 0, 0]])
    fields = {
        "event_type_ids": kinds,
        "attention_mask": np.int64(kinds > 0),
        "timestamps_float": (START + np.array([0, 5, 5, 9])) * (kinds > 0),
        "t_cutoffs": [START + 9] * 3,
        "trade_numerical_features": np.float32(kinds == 1)[..., None],
        "pool_created_numerical_features": np.float32(kinds == 2)[..., None],
        "wallet_indices": np.array([[1, 0, 2, 2], [0, 1, 1, 0], [2, 0, 0, 0]]),
        "wallet_addr_to_batch_idx": {"a": 1, "b": 2},
        "ohlc_indices": np.int64(kinds == 2),
        "ohlc_price_tensors": np.ones((1, 2, 5)),
        "labels": np.ones((3, 2)),
        "labels_mask": np.ones((3, 2)),
    }
    for name, (at, value) in changes.items():
        fields[name][at] = value
    return fields


def event(position, **fields):
    return lambda sample: sample["event_sequence"][position].update(fields)


def collate(raw, kept=None, times=np.float64, names=NAMES, **fields):
    """The reading of a row made of these raw events. A function gives a field's value at each."""
    events = [raw[at] for at in (range(len(raw)) if kept is None else kept)]
    ids = {name: number for number, name in NAMES.items()}
    columns = {"event_type_ids": np.array([[*(ids[e["event_type"]] for e in events), 0]])}
    if times is not None:
        columns["timestamps"] = np.array([[*(e["timestamp"] for e in events), 0]]).astype(times)
    for name, value in fields.items():
        if callable(value):
            cells = np.array([value(e) for e in events])
            value = np.concatenate([cells, np.zeros_like(cells[:1])])[None]
        columns[name] = value
    (reading,) = readings(columns)
    row = replace(reading.sample.batch, raw_events=[raw]).row(0)
    return read(row, replace(reading.convention, event_names=names))


def trades(count=60, seconds=0.25, seed=0):
    random = Random(seed)
    return [
        {
            "event_type": random.choice(["Trade", "Trade", "PoolCreated"]),
            "timestamp": START + at * seconds,
            "relative_ts": at * seconds / 7,
            "venue": "main",
            "n": at,
            "wallet": random.choice("abcde"),
            "usd": round(random.uniform(1, 99), 3),
            "fee": round(random.uniform(1, 2), 3),
            "failed": False,
        }
        for at in range(count)
    ]
