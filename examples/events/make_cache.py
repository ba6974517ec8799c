"""Fill a cache with invented samples, so that the project runs without its databases."""

import argparse
import math
import random
from collections.abc import Callable
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from collator import CHART_POINTS
from dataset import HORIZONS_SECONDS, QUANTILES, TOKEN_KEYS, WALLET_KEYS, mentioned, targets

Row = dict[str, Any]

START = datetime(2025, 3, 14, 9, tzinfo=timezone.utc)
BASE58 = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"
SOL = "So11111111111111111111111111111111111111112"
SUPPLY = 1e9
SOL_USD = 135.0
WORDS = ("moon", "frog", "turbo", "otter", "pixel", "waffle", "comet", "ninja", "mango", "yeti")
POSTS = ("{} is just getting started", "who is still holding {}?", "took profit on {}", "gm {}")

# Type: (its weight in a lull, its weight in a burst). SupplyLock, DexBoostPaid, GlobalTrending
# and ExchangeListing never occur, so their tensors stay all zero.
WEIGHTS = {
    "Trade": (400, 800),
    "LargeTrade": (6, 40),
    "DeployerTrade": (1, 1),
    "SmartWalletTrade": (8, 35),
    "Transfer": (120, 40),
    "LargeTransfer": (4, 2),
    "LiquidityChange": (10, 2),
    "FeeCollected": (8, 0),
    "TokenBurn": (1, 0),
    "ChartSegment": (50, 2),
    "OnChainSnapshot": (50, 2),
    "HolderSnapshot": (15, 0),
    "ChainSnapshot": (20, 0),
    "LighthouseSnapshot": (10, 0),
    "TrendingToken": (2, 4),
    "BoostedToken": (1, 0.5),
    "DexProfileUpdated": (0.8, 0),
    "AlphaGroupCall": (0, 0.6),
    "ChannelCall": (0.5, 2),
    "Post": (25, 10),
    "Reply": (20, 15),
    "Repost": (6, 10),
    "QuotePost": (2, 2),
}


class Launch:
    """The first hours of one token."""

    def __init__(self, seed: int, events: int) -> None:
        self.random = random.Random(seed)
        self.time = (START + timedelta(hours=7 * seed)).timestamp() + self.random.random()
        self.price = 5e-6
        self.token = self.address()[:-4] + "pump"
        self.rivals = [self.address() for _ in range(5)]
        self.wallets = [self.address() for _ in range(max(4, events // 40))]
        self.activity = list(accumulate(1 / (rank + 1) for rank in range(len(self.wallets))))
        self.tokens = {address: self.token_row() for address in (self.token, *self.rivals)}
        self.tokens[SOL] = {"name": "Wrapped SOL", "symbol": "SOL", "protocol_id": 0}
        self.payloads = self.payload_table()

    def address(self) -> str:
        return "".join(self.random.choices(BASE58, k=44))

    def wallet(self) -> str:
        return self.random.choices(self.wallets, cum_weights=self.activity)[0]

    def around(self, median: float, spread: float = 1.0) -> float:
        return round(median * self.random.lognormvariate(0, spread), 6)

    def token_row(self) -> Row:
        first, second = self.random.sample(WORDS, 2)
        return {
            "name": f"{first} {second}".title(),
            "symbol": (first + second[0]).upper(),
            "image_url": f"ipfs://{self.address()}",
            "protocol_id": self.random.randint(1, 3),
        }

    def wallet_row(self) -> Row:
        rng = self.random
        since = START - timedelta(seconds=rng.randint(3600, 30_000_000))
        username = f"{rng.choice(WORDS)}_{rng.randint(1, 999)}" if rng.random() < 0.3 else None
        return {
            "profile": {
                "first_seen": since,
                "balance_sol": Decimal(f"{self.around(6):.9f}"),
                "trade_count": round(self.around(150)),
                "win_rate": round(rng.betavariate(3, 5), 3),
            },
            "social": {"username": username, "followers": round(self.around(300 * bool(username)))},
            "holdings": [
                {"token_address": token, "balance": Decimal(str(self.around(1e5))), "since": since}
                for token in rng.sample(self.rivals, rng.randint(0, 2))
            ],
        }

    def trade(self, size: float, wallet: str | None = None) -> Row:
        sol, sells = self.around(size, 0.8), self.random.random() < 0.48
        self.price *= math.exp(-sol / 600 if sells else sol / 600)
        return {
            "wallet_address": wallet or self.wallet(),
            "token_address": self.token,
            "direction": int(sells),
            "sol_amount": sol,
            "token_amount": round(sol * SOL_USD / self.price, 2),
            "price_usd": self.price,
            "priority_fee": self.around(5e-4),
            "slippage": self.around(0.02, 0.5),
            "dex_id": self.random.choice((1, 1, 1, 2, 3)),
            "mev_protection": self.random.random() < 0.3,
            "is_bundle": self.random.random() < 0.05,
        }

    def amount(self, median: float) -> Row:
        tokens = self.around(median, 0.7)
        return {
            "wallet_address": self.wallet(),
            "token_address": self.token,
            "token_amount": tokens,
            "supply_pct": 100 * tokens / SUPPLY,
        }

    def pool(self, sol: float) -> Row:
        return {
            "wallet_address": self.wallets[0],
            "token_address": self.token,
            "quote_token_address": SOL,
            "sol_amount": self.around(sol, 0.4),
        }

    def post(self) -> Row:
        text = self.random.choice(POSTS).format("$" + self.tokens[self.token]["symbol"])
        return {"wallet_address": self.wallet(), "text": text}

    def chart(self) -> Row:
        steps = accumulate(self.random.gauss(0, 0.004) for _ in range(CHART_POINTS + 1))
        path = [self.price * math.exp(step) for step in steps]
        return {"prices": [path[:-1], path[1:]]}

    def holders(self) -> Row:
        shares = sorted((self.around(2, 0.5) for _ in range(4)), reverse=True)
        ranked = zip(self.random.sample(self.wallets, 4), shares, strict=True)
        return {"top_holders": [{"wallet": wallet, "supply_pct": pct} for wallet, pct in ranked]}

    def payload_table(self) -> dict[str, Callable[[], Row]]:
        between, choice, around = self.random.randint, self.random.choice, self.around
        return {
            "Mint": lambda: {"wallet_address": self.wallets[0], "token_address": self.token},
            "Trade": lambda: self.trade(0.4),
            "LargeTrade": lambda: self.trade(12),
            "DeployerTrade": lambda: self.trade(3, self.wallets[0]),
            "SmartWalletTrade": lambda: self.trade(2, choice(self.wallets[1:4])),
            "Transfer": lambda: {**self.amount(2e5), "destination_address": self.wallet()},
            "LargeTransfer": lambda: {**self.amount(1e7), "destination_address": self.wallet()},
            "PoolCreated": lambda: {**self.pool(30), "token_amount": SUPPLY / 5, "protocol_id": 1},
            "LiquidityChange": lambda: {**self.pool(8), "change_type_id": between(1, 2)},
            "FeeCollected": lambda: self.pool(0.2),
            "TokenBurn": lambda: self.amount(5e6),
            "Migrated": lambda: {"token_address": self.token, "protocol_id": 2},
            "ChartSegment": self.chart,
            "OnChainSnapshot": lambda: {
                "holder_count": round(around(len(self.wallets), 0.05)),
                "market_cap_usd": round(self.price * SUPPLY, 2),
                "volume_usd": around(9000, 0.6),
                "top_ten_pct": around(24, 0.1),
            },
            "HolderSnapshot": self.holders,
            "ChainSnapshot": lambda: {
                "sol_price_usd": around(SOL_USD, 0.003),
                "priority_fee": around(5e-4, 0.3),
            },
            "LighthouseSnapshot": lambda: {
                "protocol_id": between(1, 3),
                "timeframe_id": between(1, 4),
                "volume_usd": around(4e6, 0.3),
                "trader_count": between(9000, 14000),
                "launch_count": between(600, 1100),
            },
            "TrendingToken": lambda: {
                "trending_address": choice([self.token, *self.rivals]),
                "source_id": between(1, 3),
                "timeframe_id": between(1, 4),
                "rank": between(1, 50),
            },
            "BoostedToken": lambda: {
                "boosted_address": choice(self.rivals),
                "boosts": choice((10, 30, 100)),
                "rank": between(1, 30),
            },
            "DexProfileUpdated": lambda: {
                "website_changed": choice((False, True)),
                "socials_changed": True,
                "description_changed": choice((False, True)),
            },
            "AlphaGroupCall": lambda: {"token_address": self.token, "group_id": between(1, 12)},
            "ChannelCall": lambda: {"token_address": self.token, "channel_id": between(1, 40)},
            "Post": self.post,
            "Reply": self.post,
            "Repost": lambda: {**self.post(), "original_author_address": self.wallet()},
            "QuotePost": lambda: {**self.post(), "original_author_address": self.wallet()},
        }

    def events(self, count: int, migrates: bool) -> list[Row]:
        fixed = {1: "PoolCreated", 0: "Mint"}
        if migrates:
            fixed[count * 5 // 8] = "Migrated"
        kinds = list(WEIGHTS)
        weights = [list(accumulate(column)) for column in zip(*WEIGHTS.values(), strict=True)]
        events, bursting = [], True
        for position in range(count):
            if self.random.random() < (1 / 500 if bursting else 1 / 250):
                bursting = not bursting
            self.time += self.random.expovariate(12 if bursting else 0.5)
            drawn = self.random.choices(kinds, cum_weights=weights[bursting])[0]
            kind = fixed.get(position, drawn)
            payload = self.payloads[kind]()
            events.append({"event_type": kind, "timestamp": round(self.time, 6), **payload})
        return events


def make_sample(index: int, longest: int) -> Row:
    share = random.Random(index).uniform(0.05, 0.8) if index else 1
    count = max(1, int(longest * share))
    launch = Launch(index, count)
    events = launch.events(count, migrates=index % 3 == 0)
    tokens = mentioned(events, TOKEN_KEYS)
    known = len(HORIZONS_SECONDS) - index % 3  # Some tokens stop trading before the last horizons.
    returns = [
        math.expm1(launch.random.gauss(0, 0.012 * math.sqrt(seconds))) if place < known else None
        for place, seconds in enumerate(HORIZONS_SECONDS)
    ]
    return {
        "event_sequence": events,
        "token_address": launch.token,
        "t_cutoff": datetime.fromtimestamp(math.ceil(launch.time) + 5, timezone.utc),
        "wallets": {key: launch.wallet_row() for key in sorted(mentioned(events, WALLET_KEYS))},
        "tokens": {address: row for address, row in launch.tokens.items() if address in tokens},
        **targets(returns, QUANTILES),
        "quality_score": known / len(HORIZONS_SECONDS),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path("data/cache"))
    parser.add_argument("--samples", type=int, default=8, metavar="N", help="default: 8")
    parser.add_argument("--events", type=int, default=16000, metavar="N", help="in sample 0: 16000")
    args = parser.parse_args()
    if args.samples < 1 or args.events < 2:
        parser.error("--samples must be at least 1, and --events at least 2")
    args.folder.mkdir(parents=True, exist_ok=True)
    for index in range(args.samples):
        torch.save(make_sample(index, args.events), args.folder / f"sample_{index}.pt")
    print(f"Wrote {args.samples} samples to {args.folder}")


if __name__ == "__main__":
    main()
