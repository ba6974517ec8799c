"""Small event samples, raw and collated."""

import datetime as dt

import numpy as np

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
