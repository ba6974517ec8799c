"""Samples of events, as the padded tensors and shared tables that the model reads.

A pointer is 1-based, and 0 means none: pointer p names row p - 1 of its table.
"""

import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

Row = dict[str, Any]

EMBEDDING_SIZE = 256
CHART_POINTS = 30

_TRADES = ("Trade", "LargeTrade", "DeployerTrade", "SmartWalletTrade")
_TRADE = ("sol_amount", "token_amount", "price_usd", "priority_fee", "slippage")

# Field: (the types of event that fill it, the payload key of each column).
FEATURES: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "transfer_numerical_features": (("Transfer", "LargeTransfer"), ("token_amount", "supply_pct")),
    "trade_numerical_features": (("Trade", "LargeTrade"), _TRADE),
    "deployer_trade_numerical_features": (("DeployerTrade",), _TRADE),
    "smart_wallet_trade_numerical_features": (("SmartWalletTrade",), _TRADE),
    "pool_created_numerical_features": (("PoolCreated",), ("token_amount", "sol_amount")),
    "liquidity_change_numerical_features": (("LiquidityChange",), ("sol_amount",)),
    "fee_collected_numerical_features": (("FeeCollected",), ("sol_amount",)),
    "token_burn_numerical_features": (("TokenBurn",), ("token_amount", "supply_pct")),
    "supply_lock_numerical_features": (("SupplyLock",), ("supply_pct", "lock_days")),
    "onchain_snapshot_numerical_features": (
        ("OnChainSnapshot",),
        ("holder_count", "market_cap_usd", "volume_usd", "top_ten_pct"),
    ),
    "trending_token_numerical_features": (("TrendingToken",), ("rank",)),
    "boosted_token_numerical_features": (("BoostedToken",), ("boosts", "rank")),
    "dexboost_paid_numerical_features": (("DexBoostPaid",), ("boosts", "paid_usd")),
    "global_trending_numerical_features": (("GlobalTrending",), ("rank",)),
    "chainsnapshot_numerical_features": (("ChainSnapshot",), ("sol_price_usd", "priority_fee")),
    "lighthousesnapshot_numerical_features": (
        ("LighthouseSnapshot",),
        ("volume_usd", "trader_count", "launch_count"),
    ),
    "dexprofile_updated_flags": (
        ("DexProfileUpdated",),
        ("website_changed", "socials_changed", "description_changed"),
    ),
}

# Field: (the types of event that fill it, the payload key).
CATEGORIES: dict[str, tuple[tuple[str, ...], str]] = {
    "trade_dex_ids": (_TRADES, "dex_id"),
    "trade_direction_ids": (_TRADES, "direction"),
    "trade_mev_protection_ids": (_TRADES, "mev_protection"),
    "trade_is_bundle_ids": (_TRADES, "is_bundle"),
    "pool_created_protocol_ids": (("PoolCreated",), "protocol_id"),
    "liquidity_change_type_ids": (("LiquidityChange",), "change_type_id"),
    "trending_token_source_ids": (("TrendingToken",), "source_id"),
    "trending_token_timeframe_ids": (("TrendingToken",), "timeframe_id"),
    "lighthousesnapshot_protocol_ids": (("LighthouseSnapshot",), "protocol_id"),
    "lighthousesnapshot_timeframe_ids": (("LighthouseSnapshot",), "timeframe_id"),
    "migrated_protocol_ids": (("Migrated",), "protocol_id"),
    "alpha_group_ids": (("AlphaGroupCall",), "group_id"),
    "channel_ids": (("ChannelCall",), "channel_id"),
    "exchange_ids": (("ExchangeListing",), "exchange_id"),
}

# Field: (the table that it points into, the payload key).
POINTERS: dict[str, tuple[str, str]] = {
    "wallet_indices": ("wallets", "wallet_address"),
    "dest_wallet_indices": ("wallets", "destination_address"),
    "original_author_indices": ("wallets", "original_author_address"),
    "token_indices": ("tokens", "token_address"),
    "quote_token_indices": ("tokens", "quote_token_address"),
    "trending_token_indices": ("tokens", "trending_address"),
    "boosted_token_indices": ("tokens", "boosted_address"),
    "ohlc_indices": ("charts", "prices"),
    "holder_snapshot_indices": ("holders", "top_holders"),
    "textual_event_indices": ("texts", "text"),
}


class Table:
    """The values that pointers name. Equal strings share a row."""

    def __init__(self) -> None:
        self.rows: list[Any] = []
        self.pointers: dict[str, int] = {}

    def pointer(self, value: Any) -> int:
        if value is None:
            return 0
        if not isinstance(value, str):
            self.rows.append(value)
            return len(self.rows)
        if value not in self.pointers:
            self.rows.append(value)
            self.pointers[value] = len(self.rows)
        return self.pointers[value]


def embed(text: str) -> np.ndarray[Any, Any]:
    """Stands in for a frozen text and image encoder."""
    return np.random.default_rng(zlib.crc32(text.encode())).standard_normal(EMBEDDING_SIZE)


class EventCollator:
    def __init__(
        self,
        event_type_to_id: Mapping[str, int],
        device: str | torch.device,
        dtype: torch.dtype = torch.float32,
        max_seq_len: int = 16000,
    ) -> None:
        if max_seq_len < 1:
            raise ValueError(f"max_seq_len must be at least 1, not {max_seq_len}.")
        self.event_type_to_id = event_type_to_id
        self.device = torch.device(device)
        self.dtype = dtype
        self.max_seq_len = max_seq_len

    def __call__(self, samples: Sequence[Row]) -> Row:
        streams = [sample["event_sequence"][-self.max_seq_len :] for sample in samples]
        shape = (len(streams), max(map(len, streams)))
        tables: dict[str, Table] = defaultdict(Table)
        return {
            **self._sequence(streams, shape),
            **self._pointers(streams, shape, tables),
            **self._payloads(streams, shape),
            **self._tables(samples, tables),
            "labels": self._stacked(samples, "labels"),
            "labels_mask": self._stacked(samples, "labels_mask"),
            "quality_score": self._stacked(samples, "quality_score"),
            "token_addresses": [sample["token_address"] for sample in samples],
            "t_cutoffs": [sample["t_cutoff"] for sample in samples],
            "sample_indices": [sample.get("sample_idx") for sample in samples],
        }

    def _sequence(self, streams: list[list[Row]], shape: tuple[int, int]) -> Row:
        ids, mask = np.zeros(shape, np.int64), np.zeros(shape, np.int64)
        times, offsets = np.zeros(shape), np.zeros(shape)
        for row, events in enumerate(streams):
            real = np.s_[row, : len(events)]
            ids[real] = [self.event_type_to_id.get(e.get("event_type", ""), 0) for e in events]
            times[real] = [event["timestamp"] for event in events]
            offsets[real] = times[real] - times[row, :1]
            mask[real] = 1
        return {
            "event_type_ids": self._integers(ids),
            # In float32, neighbouring epoch times are 128 seconds apart.
            "timestamps_float": torch.as_tensor(times, dtype=torch.float64, device=self.device),
            "relative_ts": self._floats(offsets[..., None]),
            "attention_mask": self._integers(mask),
        }

    def _pointers(
        self, streams: list[list[Row]], shape: tuple[int, int], tables: dict[str, Table]
    ) -> Row:
        fields = {}
        for name, (table, key) in POINTERS.items():
            values, pointer = np.zeros(shape, np.int64), tables[table].pointer
            for row, events in enumerate(streams):
                values[row, : len(events)] = [pointer(event.get(key)) for event in events]
            fields[name] = self._integers(values)
        return fields

    def _payloads(self, streams: list[list[Row]], shape: tuple[int, int]) -> Row:
        by_type: dict[str, list[tuple[int, int, Row]]] = defaultdict(list)
        for row, events in enumerate(streams):
            for position, event in enumerate(events):
                by_type[event.get("event_type", "")].append((row, position, event))

        def columns(kinds: Sequence[str], keys: Sequence[str]) -> np.ndarray[Any, Any]:
            values = np.zeros((*shape, len(keys)))
            if found := [entry for kind in kinds for entry in by_type[kind]]:
                rows, positions, events = zip(*found, strict=True)
                values[rows, positions] = [[event.get(key, 0) for key in keys] for event in events]
            return values

        fields = {name: self._floats(columns(*source)) for name, source in FEATURES.items()}
        for name, (kinds, key) in CATEGORIES.items():
            fields[name] = self._integers(columns(kinds, [key])[..., 0])
        return fields

    def _tables(self, samples: Sequence[Row], tables: dict[str, Table]) -> Row:
        def details(name: str) -> list[Row]:
            known = {key: row for sample in samples for key, row in sample.get(name, {}).items()}
            return [known.get(address, {}) for address in tables[name].rows]

        pool = Table()

        def embedded(rows: list[Row], key: str) -> torch.Tensor:
            return self._integers([pool.pointer(row.get(key)) for row in rows])

        wallets, tokens, addresses = details("wallets"), details("tokens"), tables["tokens"].rows
        socials = [wallet.get("social", {}) for wallet in wallets]
        fields = {
            "wallet_addr_to_batch_idx": tables["wallets"].pointers,
            "wallet_encoder_inputs": {
                "profile_rows": [wallet.get("profile", {}) for wallet in wallets],
                "social_rows": socials,
                "holdings_batch": [wallet.get("holdings", []) for wallet in wallets],
                "username_embed_indices": embedded(socials, "username"),
            },
            "token_encoder_inputs": {
                "_addresses_for_lookup": addresses,
                "protocol_ids": self._integers([token.get("protocol_id", 0) for token in tokens]),
                "is_vanity_flags": self._integers([a.endswith("pump") for a in addresses]).bool(),
                "name_embed_indices": embedded(tokens, "name"),
                "symbol_embed_indices": embedded(tokens, "symbol"),
                "image_embed_indices": embedded(tokens, "image_url"),
            },
            "ohlc_price_tensors": self._floats(tables["charts"].rows).reshape(-1, 2, CHART_POINTS),
            "holder_snapshot_data": tables["holders"].rows,
            "textual_event_data": [
                {"text": text, "embed_index": pool.pointer(text)} for text in tables["texts"].rows
            ],
        }
        vectors = np.reshape([embed(text) for text in pool.rows], (-1, EMBEDDING_SIZE))
        return {**fields, "embedding_pool": self._floats(vectors)}

    def _stacked(self, samples: Sequence[Row], key: str) -> torch.Tensor | None:
        """None unless every sample has the target, as at inference."""
        if any(sample.get(key) is None for sample in samples):
            return None
        return torch.stack([self._floats(sample[key]) for sample in samples])

    def _floats(self, values: Any) -> torch.Tensor:
        return torch.as_tensor(values, dtype=self.dtype, device=self.device)

    def _integers(self, values: Any) -> torch.Tensor:
        return torch.as_tensor(values, dtype=torch.int64, device=self.device)
