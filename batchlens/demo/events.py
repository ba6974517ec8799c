"""The event demo: visits to a shop, as a dataset and a collator that need only NumPy.

Sample 3 has events after its cutoff. The collator has a fault too: it never fills the features
of a review.
"""

from __future__ import annotations

import datetime as dt
from collections.abc import Iterator, Sequence
from random import Random
from typing import Any

import numpy as np

# What may follow each type, the likeliest first.
_NEXT_TYPES = {
    "SessionStart": ("PageView", "Search", "Login"),
    "PageView": ("Scroll", "ProductView", "Search", "PageView"),
    "Scroll": ("ProductView", "Scroll", "PageView", "AdClick"),
    "Search": ("ProductView", "Filter", "Search"),
    "Filter": ("ProductView", "Filter", "Scroll"),
    "ProductView": ("Scroll", "ImageZoom", "ProductView", "AddToCart", "Wishlist"),
    "ImageZoom": ("ProductView", "ImageZoom", "AddToCart"),
    "AddToCart": ("PageView", "Checkout", "RemoveFromCart"),
    "RemoveFromCart": ("Search",),
    "Wishlist": ("PageView",),
    "Login": ("PageView", "ProductView", "Search", "Review"),
    "AdClick": ("ProductView",),
    "Checkout": ("Purchase", "PageView", "Coupon", "PaymentFailed"),
    "Coupon": ("Purchase",),
    "PaymentFailed": ("Checkout", "SupportChat"),
    "Purchase": ("PageView",),
    "Review": ("PageView",),
    "SupportChat": ("PageView",),
}
EVENT_NAMES = dict(enumerate(["__PAD__", *_NEXT_TYPES, "Refund", "Chargeback"]))
_IDS = {name: number for number, name in EVENT_NAMES.items()}
_PRODUCTS = {
    f"{colour}-{thing}": price + 2.5 * number
    for thing, price in (("kettle", 39.9), ("lamp", 24.5), ("rucksack", 79.0), ("mug", 8.9))
    for number, colour in enumerate(("red", "slate", "sand", "teal"))
}
# The numbers that each type carries, which become its features.
_FEATURES = {
    "Scroll": ("depth",),
    "Search": ("results",),
    "ProductView": ("price", "dwell_seconds"),
    "AddToCart": ("price", "quantity"),
    "Coupon": ("percent",),
    "Purchase": ("price", "quantity"),
    "Review": ("stars",),
    "Refund": ("price",),
    "Chargeback": ("price",),
}
_DEVICES = ("phone", "laptop", "tablet")
_START = dt.datetime(2026, 3, 2, tzinfo=dt.timezone.utc).timestamp()
_LEAKY_INDEX = 3


def _payload(kind: str, product: str, random: Random) -> dict[str, Any]:
    numbers = {
        "price": _PRODUCTS[product],
        "depth": round(random.random(), 2),
        "dwell_seconds": round(random.lognormvariate(2, 0.8), 1),
        "percent": random.choice((5, 10, 20)),
        "quantity": random.choice((1, 1, 1, 2, 3)),
        "results": random.randint(1, 240),
        "stars": random.randint(1, 5),
    }
    names = _FEATURES.get(kind, ())
    named = {"product": product} if "price" in names or kind in ("Review", "Wishlist") else {}
    query = {"query": product.replace("-", " ")} if kind == "Search" else {}
    return named | query | {name: numbers[name] for name in names}


def _stream(random: Random) -> Iterator[dict[str, Any]]:
    """Sessions of quick clicks, with long silences between them."""
    time = _START + random.uniform(0, 86400)
    while True:
        kind, device = "SessionStart", random.choice(_DEVICES)
        product = random.choice(list(_PRODUCTS))
        for _ in range(int(random.paretovariate(1.3) * 40)):
            payload = _payload(kind, product, random)
            yield {"event_type": kind, "timestamp": round(time, 3), **payload, "device": device}
            time += random.expovariate(1 / 6)
            options = _NEXT_TYPES[kind]
            kind = random.choices(options, (12, 5, 2, 1, 0.3)[: len(options)])[0]
            product = random.choice(list(_PRODUCTS)) if kind == "ProductView" else product
        time += random.expovariate(1 / 9000)


class Visits:
    """A household's events up to a cutoff, and quantiles of what it spends after that."""

    horizons = (3600, 86400, 604800)
    quantiles = (0.1, 0.5, 0.9, 0.99)

    def __len__(self) -> int:
        return 500

    def __getitem__(self, index: int) -> dict[str, Any]:
        random = Random(index)
        length = 16_000 if index == 1 else min(int(random.lognormvariate(6.8, 0.7)) + 50, 4000)
        events = [event for event, _ in zip(_stream(random), range(length), strict=False)]
        refund = events[random.randrange(length // 2, length)]
        when = refund["timestamp"]
        refund.clear()
        refund.update(event_type="Refund", timestamp=when, **_payload("Refund", "teal-mug", random))
        last = events[length * 9 // 10 if index == _LEAKY_INDEX else -1]["timestamp"]
        spend = np.outer((0.05, 0.4, 1), (0.2, 1, 2.6, 4)) * random.uniform(20, 90)
        return {
            "event_sequence": events,
            "entity": f"home-{random.randrange(16**4):04x}",
            "cutoff": dt.datetime.fromtimestamp(int(last) + 60, dt.timezone.utc),
            "labels": spend.round(2).astype(np.float32),
            "labels_mask": np.array((True, True, index % 3 > 0)),
        }


class Collator:
    """Keeps the last `max_seq_len` events, and pads on the right."""

    def __init__(self, max_seq_len: int = 12_000) -> None:
        self.max_seq_len = max_seq_len

    def __call__(self, samples: Sequence[dict[str, Any]]) -> dict[str, Any]:
        rows = [sample["event_sequence"][-self.max_seq_len :] for sample in samples]
        shape = len(rows), max(map(len, rows))
        integer_fields = ("event_type_ids", "attention_mask", "product_indices", "device_ids")
        batch: dict[str, Any] = {name: np.zeros(shape, np.int64) for name in integer_fields}
        batch["timestamps"] = np.zeros(shape)
        features = {k: np.zeros((*shape, len(names)), np.float32) for k, names in _FEATURES.items()}
        products: dict[str, int] = {}
        for row, events in enumerate(rows):
            for position, event in enumerate(events):
                kind, at = event["event_type"], (row, position)
                batch["event_type_ids"][at], batch["attention_mask"][at] = _IDS[kind], 1
                batch["timestamps"][at] = event["timestamp"]
                if "device" in event:
                    batch["device_ids"][at] = _DEVICES.index(event["device"]) + 1
                if "product" in event:
                    pointer = products.setdefault(event["product"], len(products) + 1)
                    batch["product_indices"][at] = pointer
                if kind in features and kind != "Review":
                    features[kind][at] = [event[name] for name in _FEATURES[kind]]
        return {
            **batch,
            **{f"{kind.lower()}_features": values for kind, values in features.items()},
            **{name: np.stack([s[name] for s in samples]) for name in ("labels", "labels_mask")},
            "entities": [sample["entity"] for sample in samples],
            "cutoffs": [sample["cutoff"] for sample in samples],
            "product_to_index": products,
        }
